"""Phrases among the words of raw text, where punctuation touches its word."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.prepare.entities.phrases import PhraseFinder
from fairseq_emmt.reconstruction.masking import KEPT, build_masks

from toys import CASES


def found(name):
    """Each caption's phrases, with their entity words."""
    words = Corpus.open("c").words("train", Corpus.open("c").source_lang)
    captions = EntitySet.open(Corpus.open("c"), name).read("train")
    return [
        [(phrase.text, [own[n] for n in phrase.words]) for phrase in caption.phrases]
        for caption, own in zip(captions, words, strict=True)
    ]


def annotate(*sentences):
    """Each image gets one annotated caption, and the boxes of the drawn case."""
    for folder in ("Sentences", "Annotations"):
        Path("gold", folder).mkdir(parents=True)
    for image, sentence in enumerate(sentences, 1):
        Path(f"gold/Sentences/{image}.txt").write_text(sentence, "utf-8")
        shutil.copy(CASES / "entities/Annotations/1.xml", f"gold/Annotations/{image}.xml")


def test_entity_words_leave_their_punctuation_alone(emmt, captions):
    texts = [
        "The woman's T-shirt, a gift, shows the dog.",
        "The man doesn’t see red hats (again)!",
        "They fly to the U.S.",
    ]
    corpus = captions(*(("-", text) for text in texts), raw=True)
    emmt("ground c --no-boxes --splits train")
    shirt, hats, flight = found("phrases")
    assert shirt == [("The woman 's T-shirt", ["woman", "T-shirt"]), ("gift", ["gift"]), ("the dog", ["dog"])]
    assert [word for _, words in hats for word in words] == ["man", "red", "hats"]
    assert flight == [("They", ["They"]), ("the U . S", ["U", "S"])]

    entities = EntitySet.open(corpus)
    assert entities.meta["splits"]["train"]["counts"]["words"] == 12 + 11 + 8
    masks = build_masks(entities.read("train"), corpus.token_words("train"), "word", None, boxed_only=False)
    pieces = Tokenizer.of(corpus, "en").encode(texts[0])
    kept = "".join(piece if mask == KEPT else "#" for piece, mask in zip(pieces, masks[0][:-1], strict=True))
    assert kept.replace("▁", " ") == " The#'s#, a#, shows the#."


def test_gold_phrases_land_on_raw_words(emmt, captions):
    captions(("1.jpg", 'A woman’s red T-shirt, on Bob\'s "dog".'), raw=True)
    annotate("[/EN#1/people A woman] 's [/EN#2/clothing red t-shirt] , on Bob 's \" [/EN#3/animals dog] \" .")
    emmt("ground c --flickr30k-entities gold")
    assert found("gold") == [[("A woman", ["woman"]), ("red T-shirt", ["red", "T-shirt"]), ("dog", ["dog"])]]


def test_gold_phrases_need_no_pipeline_for_their_language(emmt, captions):
    captions(("1.jpg", "İki kırmızı, büyük top kutunun yanında."), ("2.jpg", "ışıklı top."), lang="tr", raw=True)
    annotate("[/EN#1/other İki kırmızı , büyük top] [/EN#2/other kutunun] yanında .", "[/EN#1/other Işıklı top] .")
    assert "every word of a phrase is an entity word" in emmt("ground c --flickr30k-entities gold")
    assert found("gold") == [
        [("İki kırmızı , büyük top", ["İki", "kırmızı", "büyük", "top"]), ("kutunun", ["kutunun"])],
        [("ışıklı top", ["ışıklı", "top"])],
    ]


def test_a_table_names_words_inside_punctuation_and_without_spaces(emmt, captions):
    captions(("1", "The woman's T-shirt, R&amp;D."), ("2", "一个红球，在桌上。"), lang="hi", raw=True)
    rows = ['1,"The woman\'s T-shirt, R&amp;D.",woman', '1,,"t-shirt,"', "2,一个红球，在桌上。,红球"]
    Path("b.csv").write_text("\n".join(["image,caption,phrase,x,y,w,h", *(f"{r},0,0,1,1" for r in rows)]), "utf-8")
    emmt("ground c --boxes b.csv")
    assert found("imported") == [[("woman", ["woman"]), ("T-shirt", ["T-shirt"])], [("红 球", ["红", "球"])]]


@pytest.mark.parametrize("kind", ["lossless", "none", "pretokenized"])
def test_phrases_are_ordered_runs_of_the_corpus_s_words(kind):
    tokenizer = Tokenizer("en", {"tokenizer": kind, "subwords": "none", "lowercase": False})
    finder = PhraseFinder("en_core_web_sm", "author", tokenizer, parse=True)
    parts = [
        "a ",
        "The ",
        "dog",
        "red ",
        "T-shirt",
        " runs ",
        "'s ",
        "n't",
        ", ",
        ".",
        '"',
        "(",
        "3.5",
        "犬",
        "🐕",
        " ",
    ]

    @given(st.lists(st.sampled_from(parts), max_size=10).map("".join).map(tokenizer.tokenize))
    def check(sentence):
        (analysis,) = finder.analyse([sentence])
        assert analysis.words == tokenizer.words(sentence)
        edges = [edge for span in analysis.spans for edge in span]
        assert edges == sorted(edges) and all(0 <= start < end <= len(analysis.words) for start, end in analysis.spans)
        assert all(query in sentence for query in analysis.queries) and len(analysis.queries) == len(analysis.spans)
        nouns = [analysis.words[n] for span in analysis.spans for n in analysis.phrase(span).words]
        assert kind != "lossless" or not any(set(noun) <= set(',."(') or noun[-1] in ",." for noun in nouns)

    check()
