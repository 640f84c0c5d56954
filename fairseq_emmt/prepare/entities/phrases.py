"""Noun phrases and entity words, as positions among the corpus's own words."""

import bisect
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.formats.corpus import base_language
from fairseq_emmt.formats.entities import Phrase
from fairseq_emmt.formats.text import spelling, unescape
from fairseq_emmt.prepare.entities.pipelines import load_pipeline, pipeline_language

logger = logging.getLogger(__name__)

ENTITY_RULES = ("author", "paper")

_NOUNS = frozenset({"NOUN", "PROPN"})
_ENTITY_TAGS = {"author": _NOUNS | {"PRON"}, "paper": _NOUNS}
_LETTERS = {"DET": "d", "NUM": "d", "ADV": "v", "ADJ": "a", "NOUN": "n", "PROPN": "n", "PRON": "p"}
# Adjectives may stand on either side of their noun. One between two nouns goes with the second.
_PHRASE = re.compile(r"d*(?:v?a)*n+(?:a+(?![an]))?|p")
# Like the list of the paper's first author, this leaves out orange and gold.
_COLOURS = frozenset(
    "white black blue red green yellow brown pink gray grey purple tan silver beige khaki amber aqua azure "
    "burgundy crimson cyan fuchsia indigo ivory lavender magenta maroon navy scarlet teal turquoise violet".split()
)


@dataclass(frozen=True)
class Analysis:
    """A caption's words, which of them are entity words, the spans of its noun phrases, and a word of the head one.

    `punctuation` holds the words of lossless text that can never be entity words.
    """

    words: Sequence[str]
    entity_words: frozenset[int]
    punctuation: frozenset[int]
    spans: list[tuple[int, int]]
    head: int | None
    queries: list[str]  # each noun phrase as it was typed, for a detector

    def phrase(self, span: tuple[int, int], named: bool = False) -> Phrase:
        """If `named`, the words are known to name a thing, and all of them count where the tagger saw no noun."""
        inside = [position for position in range(*span) if position not in self.punctuation]
        nouns = tuple(position for position in inside if position in self.entity_words)
        return Phrase(span, " ".join(self.words[span[0] : span[1]]), tuple(inside) if named and not nouns else nouns)


class PhraseFinder:
    """The `author` rule drops a phrase's leading "a", and counts pronouns and colours as entity words.

    The `paper` rule takes whole phrases and only their nouns. "a" and the colours apply to English alone.
    """

    def __init__(self, pipeline: str, rule: str, tokenizer: Tokenizer, parse: bool) -> None:
        self._nlp, lang = load_pipeline(pipeline, parse), tokenizer.lang
        self._tokenizer, self._parse = tokenizer, parse
        self._tags = _ENTITY_TAGS[rule]
        # A code such as `src` says nothing, so the pipeline is believed.
        foreign = len(base_language(lang)) == 2 and pipeline_language(lang) != self._nlp.lang
        if foreign and self._nlp.lang != "xx":
            logger.warning(f"the spaCy pipeline {pipeline} is for {self._nlp.lang}, and the captions are in {lang}")
        self._english_extras = rule == "author" and self._nlp.lang == "en" and not foreign
        self._has_chunks = "noun_chunks" in self._nlp.Defaults.syntax_iterators and self._nlp.has_pipe("parser")
        if parse and not self._has_chunks and self._nlp.pipe_names:
            logger.info(f"{pipeline} has no noun chunks, so phrases are taken from its part-of-speech tags")

    def gives_tags(self, sentences: Iterable[str]) -> bool:
        return any(token.pos_ for doc in self._nlp.pipe(map(self._document, sentences)) for token in doc)

    def analyse(self, sentences: Iterable[str]) -> Iterator[Analysis]:
        """`sentences` are in the form in which a corpus stores them."""
        inputs = ((self._document(sentence), sentence) for sentence in sentences)
        for doc, sentence in self._nlp.pipe(inputs, as_tuples=True, batch_size=256):
            places = self._tokenizer.word_spans(sentence)
            words = [sentence[start:end] for start, end in places]
            lossless = self._tokenizer.settings["tokenizer"] == "lossless"
            punctuation = frozenset(n for n, word in enumerate(words) if lossless and not spelling(word))
            owners = [[token.i] for token in doc] if self._tokenizer.tokenized else _owners(doc, places, punctuation)
            # With no tagger, phrases come from the user, and all their words count.
            nouns = filter(self._is_entity, doc) if doc.has_annotation("POS") else doc
            entity_words = frozenset(word for token in nouns for word in owners[token.i])
            chunks = self._chunks(doc) if self._parse and len(doc) else []
            spans, head = self._spans(chunks, owners), _head_chunk(chunks)
            typed = [sentence[places[start][0] : places[end - 1][1]] for start, end in spans]
            queries = list(map(unescape, typed)) if self._tokenizer.tokenized else typed
            yield Analysis(words, entity_words, punctuation, spans, head and owners[head.end - 1][-1], queries)

    def _document(self, sentence: str) -> Any:
        from spacy.tokens import Doc

        if self._tokenizer.tokenized:
            return Doc(self._nlp.vocab, [unescape(word) for word in sentence.split()])
        return self._nlp.make_doc(sentence)

    def _chunks(self, doc: Any) -> list[Any]:
        if self._has_chunks:
            return sorted(doc.noun_chunks, key=lambda chunk: chunk.start)
        # From tags alone: a run of nouns with its determiners, numbers and adjectives, or a pronoun.
        letters = "".join(_LETTERS.get(token.pos_, "-") for token in doc)
        return [doc[match.start() : match.end()] for match in _PHRASE.finditer(letters)]

    def _is_entity(self, token: Any) -> bool:
        return token.pos_ in self._tags or (self._english_extras and token.lower_ in _COLOURS)

    def _spans(self, chunks: list[Any], owners: list[list[int]]) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        for chunk in chunks:
            first = chunk.start + (self._english_extras and chunk[0].lower_ == "a")
            if first < chunk.end:
                start, end = max(owners[first][0], spans[-1][1] if spans else 0), owners[chunk.end - 1][-1] + 1
                if start < end:
                    spans.append((start, end))
        return spans


def _owners(doc: Any, places: list[tuple[int, int]], punctuation: frozenset[int]) -> list[list[int]]:
    """For each of spaCy's tokens, our words that it overlaps. A token such as "B." leaves its full stop out."""
    ends, owners = [end for _, end in places], []
    for token in doc:
        first = min(bisect.bisect_right(ends, token.idx), len(ends) - 1)
        words = range(first, min(bisect.bisect_left(ends, token.idx + len(token)), len(ends) - 1) + 1)
        owners.append([word for word in words if word not in punctuation] or list(words))
    return owners


def _head_chunk(chunks: list[Any]) -> Any:
    """What a caption is about: its first noun outside a phrase such as "on the table". None without chunks."""
    return min(chunks, key=lambda c: (not any(token.pos_ in _NOUNS for token in c), _has_adposition(c)), default=None)


def _has_adposition(chunk: Any) -> bool:
    if chunk.start and chunk.doc[chunk.start - 1].pos_ == "ADP":
        return True
    # A postposition is told from the next phrase's preposition only by the parse.
    return chunk.root.head.pos_ == "ADP" or any(t.dep_ == "case" and t.pos_ == "ADP" for t in chunk.root.children)
