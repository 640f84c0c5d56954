import itertools
import unicodedata

import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_emmt.core.bleu import bleu_tokenizer, guess_bleu_tokenizer
from fairseq_emmt.core.tokenizer import Tokenizer, normalize
from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.binarize import Vocabulary

LOSSLESS = {"tokenizer": "lossless", "lowercase": False, "subwords": "sentencepiece"}
WORDS = {
    "A dog's ball, (too)!": "A dog 's ball , ( too ) !",
    "Um 10:30 fährt er 3,5 km/h.": "Um 10:30 fährt er 3,5 km / h .",
    "L’homme en t-shirt - info@example.com": "L ’ homme en t-shirt - info @ example . com",
    "Хлопчик б'є м'яч.": "Хлопчик б ' є м ' яч .",
    "क्\u200dषेत्र में कुत्ता।": "क्\u200dषेत्र में कुत्ता ।",
    "سگ می\u200cدود، نه؟": "سگ می\u200cدود ، نه ؟",
    "子犬が、ボールで遊ぶ。": "子 犬 が 、 ボール で 遊 ぶ 。",
    "Hi👩\u200d🚀! <unk>'s <s>": "Hi 👩\u200d🚀 ! <unk> 's < s >",
}
TEXTS = st.lists(
    st.sampled_from([*" ".join(WORDS.values()).split(), *"  \u200b\u200c\u200d\u200f\xad\u0301ก", "<0x41>", "</s>"])
    | st.characters(codec="utf-8")
).map("".join)


@pytest.fixture(scope="module", params=["bpe:300", "unigram:300"])
def vocabulary(request):
    return Vocabulary.learn({"xx": LOSSLESS}, {"xx": [*WORDS] * 20}, request.param)


@settings(max_examples=300)
@given(TEXTS)
def test_any_text_comes_back_and_no_piece_is_unknown(vocabulary, raw):
    tokenizer = Tokenizer(**vocabulary.tokenizers["xx"].state())
    pieces = tokenizer.encode(raw)
    assert tokenizer.decode(pieces) == normalize(raw) == normalize(normalize(raw))
    assert all(vocabulary.dictionary.index(piece) >= vocabulary.dictionary.nspecial for piece in pieces)
    assert sentencepiece.SentencePieceProcessor(model_proto=tokenizer.model).decode(pieces) == normalize(raw)


@given(st.lists(st.text(st.characters(categories=["Lu", "Ll", "Nd", "P", "Sc"], max_codepoint=0xFAFF), min_size=1)))
def test_visible_text_is_not_changed(words):
    text = unicodedata.normalize("NFC", " ".join(words))
    assert normalize(text) == text


@given(TEXTS)
def test_whole_words_as_pieces_are_lossless_too(raw):
    tokenizer = Tokenizer("xx", LOSSLESS)
    assert tokenizer.decode(tokenizer.encode(raw)) == normalize(raw)


@pytest.mark.parametrize(("text", "expected"), [*WORDS.items(), ("(Ωmega), ball«ß»", "( Ωmega ) , ball « ß »")])
def test_a_word_has_its_own_pieces_without_its_punctuation(vocabulary, text, expected):
    tokenizer = vocabulary.tokenizers["xx"]
    assert tokenizer.words(text) == [text[slice(*span)] for span in tokenizer.word_spans(text)] == expected.split()
    groups = itertools.groupby(zip(*tokenizer.segment(text), strict=True), lambda pair: pair[1])
    assert [(n, tokenizer.merge([piece for piece, _ in group])) for n, group in groups] == [
        *enumerate(expected.split())
    ]


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        ("A ﬁreman is ﬂying", "A fireman is flying"),
        ("A d\xadog on\u200b the\u2060 \u200ebeach\x07", "A dog on the beach"),
        ("Auf\u200clage e\u0301", "Auflage é"),
        ("\u200b", ""),
        *[
            (text, text)
            for text in ("می\u200cدود", "അവന്\u200d വന്നു", "👩\u200d🚀", "หมา\u200bวิ่ง", "כלב\u200f (1)", "m² ½")
        ],
    ],
)
def test_only_what_means_nothing_is_normalised_away(raw, expected):
    assert normalize(raw) == expected


def test_moses_text_is_normalised_and_pretokenised_text_is_not():
    moses = Tokenizer("en", {"tokenizer": "moses", "lowercase": True, "subwords": "none"})
    assert moses.encode("A girl's ﬁsh.") == ["a", "girl", "&apos;s", "fish", "."]
    assert moses.decode(["a", "girl", "&apos;s", "fish", "."]) == "a girl's fish."
    given = Tokenizer("en", {"tokenizer": "pretokenized", "lowercase": False, "subwords": "none"})
    assert given.encode("A ﬁsh. </s>") == ["A", "ﬁsh.", "<unk>"]


def test_adopted_pieces_merge_without_their_model_and_split_with_it():
    adopted = {"tokenizer": "pretokenized", "lowercase": False, "subwords": "subword_nmt"}
    assert Tokenizer("en", adopted).decode(["do@@", "g", "is"]) == "dog is"
    with pytest.raises(InputError, match="--subword-model"):
        Tokenizer("en", adopted).encode("dog")
    assert Tokenizer("en", adopted, b"#version: 0.2\nd o\n").segment("a dog") == (["a", "do@@", "g"], [0, 1, 1])


@pytest.mark.parametrize(
    ("lang", "line", "expected"),
    [
        ("de", "Ein Hund.", "13a"),
        ("de", "ein hund .", "none"),
        ("zh_TW", "一只狗。", "zh"),
        ("txt", "一只狗。", "zh"),
        ("txt", "犬が走る。", "ja-mecab"),
        ("zh", "一只 狗 。", "none"),
        ("th", "หมาวิ่ง", "char"),
    ],
)
def test_a_bare_reference_gets_the_bleu_tokeniser_of_its_language(lang, line, expected):
    assert guess_bleu_tokenizer(lang, [line]) == expected
    assert lang == "txt" or bleu_tokenizer(lang, " " in line[-2:]) == expected
