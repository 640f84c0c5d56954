"""Noun phrases and entity words, as positions among the corpus's own words."""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import Phrase
from fairseq_emmt.formats.text import unescape
from fairseq_emmt.prepare.pipelines import load_pipeline

ENTITY_RULES = ("author", "paper")

_ENTITY_TAGS = {"author": {"NOUN", "PROPN", "PRON"}, "paper": {"NOUN", "PROPN"}}
# Like the list of the paper's first author, this leaves out orange and gold.
_COLOURS = frozenset(
    "white black blue red green yellow brown pink gray grey purple tan silver beige khaki amber aqua azure "
    "burgundy crimson cyan fuchsia indigo ivory lavender magenta maroon navy scarlet teal turquoise violet".split()
)


@dataclass(frozen=True)
class Analysis:
    """A caption's words, which of them are entity words, and the spans of its noun phrases."""

    words: Sequence[str]
    entity_words: frozenset[int]
    spans: list[tuple[int, int]]

    def phrase(self, span: tuple[int, int]) -> Phrase:
        inside = tuple(position for position in range(*span) if position in self.entity_words)
        return Phrase(span, " ".join(self.words[span[0] : span[1]]), inside)


class PhraseFinder:
    """The `author` rule drops a phrase's leading "a", and counts pronouns and colours as entity words.

    The `paper` rule takes whole phrases and only their nouns. "a" and the colours apply to English alone.
    """

    def __init__(self, pipeline: str, rule: str, tokenized: bool, parse: bool) -> None:
        self._nlp = load_pipeline(pipeline, parse)
        self._name, self._tokenized, self._parse = pipeline, tokenized, parse
        self._tags = _ENTITY_TAGS[rule]
        self._english_extras = rule == "author" and self._nlp.lang == "en"

    def analyse(self, sentences: Iterable[str]) -> Iterator[Analysis]:
        inputs = (self._document(sentence.split()) for sentence in sentences)
        for doc, (words, owners) in self._nlp.pipe(inputs, as_tuples=True, batch_size=256):
            entity_words = frozenset(owners[token.i] for token in doc if self._is_entity(token))
            yield Analysis(words, entity_words, self._spans(doc, owners) if self._parse else [])

    def _document(self, words: list[str]) -> tuple[Any, tuple[list[str], list[int]]]:
        """spaCy's input, and for each of its tokens the number of our word that holds it."""
        from spacy.tokens import Doc

        if self._tokenized:
            return Doc(self._nlp.vocab, [unescape(word) for word in words]), (words, list(range(len(words))))
        doc = self._nlp.make_doc(" ".join(words))
        ends = list(itertools.accumulate(len(word) + 1 for word in words))
        return doc, (words, [bisect.bisect_right(ends, token.idx) for token in doc])

    def _is_entity(self, token: Any) -> bool:
        return token.pos_ in self._tags or (self._english_extras and token.lower_ in _COLOURS)

    def _spans(self, doc: Any, owners: list[int]) -> list[tuple[int, int]]:
        try:
            chunks = sorted(doc.noun_chunks, key=lambda chunk: chunk.start) if len(doc) else []
        except (NotImplementedError, ValueError):
            raise InputError(f"the spaCy pipeline {self._name} finds no noun chunks; use another") from None
        spans: list[tuple[int, int]] = []
        for chunk in chunks:
            first = chunk.start + (self._english_extras and chunk[0].lower_ == "a")
            if first < chunk.end:
                start, end = max(owners[first], spans[-1][1] if spans else 0), owners[chunk.end - 1] + 1
                if start < end:
                    spans.append((start, end))
        return spans
