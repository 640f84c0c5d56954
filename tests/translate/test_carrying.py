"""Numbers, codes, addresses and unknown characters reach the output, whatever the model makes of them."""

import string

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.core.stand_ins import with_stand_ins
from fairseq_emmt.core.tokenizer import STAND_INS, Tokenizer
from fairseq_emmt.translate.carrying import Carrier, hide, restore

SETTINGS = {"tokenizer": "lossless", "lowercase": False, "subwords": "sentencepiece"}
TOKENIZERS = [Tokenizer(lang, SETTINGS) for lang in ("en", "de")]
LITERALS = [
    "24",
    "€149.99",
    "10:30",
    "50%",
    "XK-4471",
    "B52",
    "info@example.com",
    "https://example.com/a_b",
    "東京",
    "🙂",
]


def carrier(taught=True):
    return Carrier(TOKENIZERS[0], set(string.printable), taught)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("A vase, 24 cm, €149.99.", "A vase, \x01 cm, \x02."),
        ("A sign says 東京 🙂.", "A sign says \x01."),
        ("See https://example.com/a_b.", "See \x01."),
        ("A 3-year-old comes 5th in the 1980s.", "A \x01-year-old comes 5th in the 1980s."),
        ("Two dogs play.", "Two dogs play."),
    ],
)
def test_what_is_carried(text, hidden):
    assert hide(text, carrier().spans(text, hide_all=True)) == hidden


def test_a_public_model_reads_what_it_can_write_and_may_change_the_decimal_mark():
    text = "Room X1 says 東京 for 3.50."
    spans = carrier(taught=False).spans(text, hide_all=False)
    assert hide(text, spans) == "Room X1 says X2 for 3.50."
    assert restore("Raum X1 sagt X2 für 3,50.", text, spans) == ("Raum X1 sagt 東京 für 3,50.", True)
    assert restore("Raum X1 sagt X2 <unk> für.", text, spans) == ("Raum X1 sagt 東京 für 3.50.", False)
    assert restore("Raum X1 sagt X2 für 3,50 X2.", text, spans) == ("Raum X1 sagt 東京 für 3,50.", True)


@given(
    st.lists(st.sampled_from(LITERALS), min_size=1, max_size=7, unique=True),
    st.lists(st.sampled_from(["Hund", "rennt", "<unk>", ".", *STAND_INS]), max_size=8),
)
def test_each_arrives_once_whatever_the_model_writes(literals, written):
    text = "A dog and " + " and ".join(literals) + " runs."
    output, _ = restore(" ".join(written), text, carrier().spans(text, hide_all=True))
    assert [output.count(literal) for literal in literals] == [1] * len(literals)
    assert output.isprintable() and "<unk>" not in output


def test_a_stand_in_takes_the_place_of_a_word_and_of_its_translation():
    rng = np.random.default_rng(0)
    pairs = [[f"word{n}" for n in rng.choice(60, 3, replace=False)] for _ in range(400)]
    texts = [(f"The {' '.join(words)}.", f"Die {' '.join(words[::-1]).replace('word', 'Wort')}.") for words in pairs]
    twins = list(with_stand_ins(texts, TOKENIZERS, rng))
    assert len(twins) == 400
    for source, target in twins:
        assert set(source) & set(STAND_INS) and source.startswith("The ")
        assert sorted(source[4:-1].replace("word", "Wort").split()) == sorted(target[4:-1].split())
