"""Finding the sentences that repeat one another, exactly or nearly, as one product in three sizes does."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator

import regex

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.formats.text import spelling
from fairseq_emmt.formats.words import UNSPACED

# Where a script does not part its words, each two neighbouring characters stand for one.
_WORD = regex.compile(rf"(?=({UNSPACED}{{2}})).|([[\p{{L}}\p{{M}}0]--{UNSPACED}]+)", regex.V1)
_NUMBER = regex.compile(r"\p{N}+(?:[.,]\p{N}+)*")


def folded(sentence: str) -> str:
    """The same for sentences that differ only in letter case, spacing or punctuation."""
    return spelling(normalize(sentence)) or sentence


def _words(sentence: str) -> tuple[str, ...]:
    """Its different words, among which all numbers are one."""
    found = _WORD.findall(_NUMBER.sub("0", normalize(sentence).casefold()))
    return tuple({sys.intern(pair or word) for pair, word in found})


def _needed(words: int) -> int:
    """How many of so many words a near-duplicate shares: all but one, or four fifths, and at least two."""
    return max(2, words - max(1, words // 5))


class Duplicates:
    """An index of sentences, which it names by their places from 0."""

    def __init__(self, sentences: Iterable[str]) -> None:
        self._words: list[tuple[str, ...]] = []
        self._equal, self._holding = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
        for number, sentence in enumerate(sentences):
            self._equal[folded(sentence)].append(number)
            self._words.append(words := _words(sentence))
            for word in words:
                self._holding[word].append(number)

    def of(self, sentence: str) -> Iterator[int]:
        """Its duplicates and near-duplicates, some of them more than once."""
        yield from self._equal.get(folded(sentence), ())
        words = set(_words(sentence))
        # One that lacks at most k of the words has one of any k + 1, so only the rarest need looking up.
        rarest = sorted(words, key=lambda word: (len(self._holding.get(word, ())), word))
        for word in rarest[: len(words) - _needed(len(words)) + 1]:
            for number in self._holding.get(word, ()):
                other = self._words[number]
                if len(words.intersection(other)) >= _needed(max(len(words), len(other))):
                    yield number
