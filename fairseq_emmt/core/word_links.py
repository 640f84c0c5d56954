"""Which words of a pair surely translate each other, by how often they come together in the corpus."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from fairseq_emmt.core.tokenizer import Tokenizer

_SURE = 0.5  # Dice's coefficient of two such words
_COMMON = 0.1  # a word in a larger share of the sentences is grammar, for which no name could stand

Place = tuple[int, int]


class LinkedPair(NamedTuple):
    """Each of `links` has where a word starts and ends in the source, and in the target. They are in source order."""

    source: str
    target: str
    links: list[tuple[Place, Place]]

    def words(self, link: tuple[Place, Place]) -> tuple[str, str]:
        return self.source[slice(*link[0])], self.target[slice(*link[1])]


def link_words(pairs: Sequence[tuple[str, ...]], tokenizers: Sequence[Tokenizer]) -> list[LinkedPair]:
    once = [[_single_words(*side) for side in zip(pair, tokenizers, strict=True)] for pair in pairs]
    sources, targets = (Counter(word for pair in once for word in pair[side]) for side in (0, 1))
    together = Counter(link for source, target in once for link in itertools.product(source, target))

    def sureness(link: tuple[str, str]) -> float:
        if link[0] == link[1]:
            return 2.0
        rare_enough = sources[link[0]] < _COMMON * len(pairs) and together[link] > 1
        return rare_enough * 2 * together[link] / (sources[link[0]] + targets[link[1]])

    linked = []
    for pair, (source, target) in zip(pairs, once, strict=True):
        best = {max(((s, t) for t in target), key=sureness, default=None) for s in source}
        best &= {max(((s, t) for s in source), key=sureness, default=None) for t in target}
        links = sorted((source[link[0]], target[link[1]]) for link in best if link and sureness(link) >= _SURE)
        linked.append(LinkedPair(pair[0], pair[1], links))
    return linked


def _single_words(text: str, tokenizer: Tokenizer) -> dict[str, Place]:
    """Where each word of letters or digits stands, if it does so only once."""
    spans = [(text[start:end].lower(), (start, end)) for start, end in tokenizer.word_spans(text)]
    counts = Counter(word for word, _ in spans)
    return {
        word: span
        for word, span in spans
        if counts[word] == 1 and word.isalnum() and not (word.isalpha() and len(word) < 3)
    }
