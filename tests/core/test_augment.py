"""The further pairs are right translations, here of a language whose dictionary is known."""

import numpy as np
import pytest

from fairseq_emmt.core import augment
from fairseq_emmt.core.tokenizer import PLACEHOLDERS, Tokenizer
from fairseq_emmt.core.word_links import link_words

from scripted import SETTINGS


def german(text):
    """A noun takes an ending after "mit"."""
    words = text.replace("The", "Die").replace("with", "mit").replace("word", "Wort").replace(".", " .").split()
    return " ".join(word + "en" * (before == "mit") for before, word in zip(["", *words], words, strict=False)).replace(
        " .", "."
    )


@pytest.fixture(scope="module")
def linked():
    rng = np.random.default_rng(0)
    texts = ["The word{} word{} with word{}.".format(*rng.choice(range(10, 70), 3, replace=False)) for _ in range(400)]
    return link_words([(text, german(text)) for text in texts], [Tokenizer(lang, SETTINGS) for lang in ("en", "de")])


def made(kind, linked):
    pairs = list(kind(linked, np.random.default_rng(0)))
    assert len(pairs) >= 50
    return pairs


def test_a_placeholder_takes_the_place_of_a_word_and_of_its_translation(linked):
    for source, target in made(augment.with_placeholders, linked):
        assert set(source) & set(PLACEHOLDERS) and german(source).replace("en", "") == target.replace("en", "")


def test_a_term_stands_in_its_plain_form_and_the_target_inflects_it(linked):
    for source, target in made(augment.with_terms, linked):
        assert "Wort" in source and "en" not in source and german(source) == target


def test_a_phrase_is_two_neighbours_on_both_sides(linked):
    assert all(source.count(" ") == 1 and german(source) == target for source, target in made(augment.phrases, linked))


def test_titles_words_and_other_cases_stay_translations(linked):
    for kind in (augment.titles, augment.single_words, augment.in_other_forms):
        pairs = made(kind, linked)
        assert all(
            german(source.capitalize().replace("Word", "word")).lower() == target.lower() for source, target in pairs
        )
        assert sum(not source.endswith(".") for source, _ in pairs) > len(pairs) / 2
    assert all(source.isupper() == target.isupper() for source, target in pairs) and any(s.isupper() for s, _ in pairs)
