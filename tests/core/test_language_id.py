"""The language identifier, under the names that users and public models give to languages."""

import pytest

from fairseq_emmt.core.language_id import identify, label

TEXTS = {
    "en": "Two men are rowing a boat across the lake.",
    "de": "Zwei Männer rudern mit einem Boot über den See.",
    "fr": "Deux hommes traversent le lac dans un bateau.",
    "ja": "二人の男性がボートで湖を渡っています。",
}


def test_each_text_gets_its_language():
    found = identify(TEXTS.values())
    assert [language for language, _ in found] == list(TEXTS) and all(0.5 < p <= 1 for _, p in found)


def test_the_answer_is_a_candidate_as_it_was_spelled():
    found = identify([TEXTS["de"], TEXTS["en"], TEXTS["fr"]], ["src", "en-GB", "deu_Latn"])
    assert [language for language, _ in found[:2]] == ["deu_Latn", "en-GB"] and found[2][0] in ("deu_Latn", "en-GB")


def test_without_letters_or_a_known_candidate_there_is_no_answer():
    assert identify(["", "12.50 %"]) + identify([TEXTS["en"]], ["src", "tgt"]) == [("und", 0.0)] * 3


@pytest.mark.parametrize(
    ("name", "code"),
    [("zho_Hant", "zh"), ("pt_BR", "pt"), ("nb", "no"), ("arb_Arab", "ar"), ("iw", "he"), ("und", None), ("xx1", None)],
)
def test_a_language_is_known_under_its_other_names(name, code):
    assert label(name) == code
