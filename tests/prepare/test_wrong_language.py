"""Columns that are not in the language that they are named for."""

import random
from pathlib import Path

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.captions import Pair
from fairseq_emmt.prepare.wrong_language import refuse_wrong_languages

TEXTS = {
    "en": "A boy flies a kite.|A grey cat sleeps.|A red door.|Two men row a boat.|A girl reads.|A dog swims.",
    "de": "Ein Junge lässt einen Drachen steigen.|Eine graue Katze schläft.|Eine rote Tür.|Zwei Männer rudern."
    "|Ein Mädchen liest.|Ein Hund schwimmt.",
    "fr": "Un garçon fait voler un cerf-volant.|Un chat gris dort.|Une porte rouge.|Deux hommes rament.|Une fille lit.",
    "hr": "Dječak pušta zmaja.|Siva mačka spava.|Dvojica muškaraca veslaju rijekom.|Djevojčica čita tjednik.",
    "brands": "Air Max 90 Sneaker Herren|Slim Fit Jeans Stretch Blau|Bluetooth Headset Wireless|Softshell Jacke Damen",
    "romanised": "ek aadmi cycle chala raha hai|do bacche park mein khel rahe hain|ladki kitab padh rahi hai",
}


def check(langs, *stretches):
    """Each stretch is a number of rows, and the names of their source's and their target's texts."""
    draw = random.Random(0).choice
    rows = [[draw(TEXTS[name].split("|")) for name in names] for count, *names in stretches for _ in range(count)]
    pairs = [Pair(line, *row, None) for line, row in enumerate(rows, 2)]
    refuse_wrong_languages(pairs, langs, [Path("t.csv")] * 2)


@pytest.mark.parametrize(
    ("langs", "texts", "expected"),
    [
        (("en", "de"), ("de", "en"), "swapped"),
        (("eng_Latn", "de_AT"), ("de", "en"), "swapped"),
        (("en", "de"), ("en", "fr"), "the text for de is in fr"),
        (("en", "de"), ("en", "en"), "the text for de is in en"),
        (("en", "en"), ("de", "de"), "the text for en is in de"),
    ],
)
def test_a_wrong_column_is_refused(langs, texts, expected):
    with pytest.raises(InputError, match=expected):
        check(langs, (200, *texts))


@pytest.mark.parametrize(
    ("lang", "text"), [("de", "de"), ("de", "brands"), ("bs", "hr"), ("hi", "romanised"), ("tgt", "fr"), ("bar", "de")]
)
def test_a_right_doubtful_or_unknown_language_passes_in_silence(lang, text, caplog):
    check(("en", lang), (200, "en", text))
    assert not caplog.text


def test_a_swapped_stretch_is_named_by_its_line(caplog):
    check(("en", "de"), (300, "en", "de"), (100, "de", "en"))
    line = int(caplog.messages[0].partition("line ")[2].partition(":")[0])
    assert 290 < line < 330 and "in de" in caplog.messages[0]
