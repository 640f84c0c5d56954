"""What a paraphrase is checked for. A person's can break the rules that only warn; a model's must keep them all."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from fairseq_emmt.formats.corpus import base_language
from fairseq_emmt.formats.text import unescape
from fairseq_emmt.paraphrase.words import Words, bare_words
from fairseq_emmt.prepare.captions import caption_fault
from fairseq_emmt.translate.spelling import word_list

# What people and spreadsheets put in a cell that they leave empty, such as N/A or #NAME?.
_PLACEHOLDERS = frozenset("na nan none null name value ref error same skip".split())

FAULTS = ("copied", "garbled", "other operation", "too far")
"""Why a model's output is not kept."""

_USUAL_SHARE = 0.995
_COMMON = 100  # a word seen this often, and never last, cannot end a sentence


class Verdict(NamedTuple):
    """`level` is ok, warn or reject."""

    level: str
    message: str = ""


class Checker:
    def __init__(self, words: Words) -> None:
        self._words = words

    @cached_property
    def _dictionary(self) -> Any:
        return word_list(base_language(self._words.lang))

    @cached_property
    def _vocabulary(self) -> set[str]:
        return {bare for word in self._words.vocabulary for bare in bare_words(word)}

    def check(self, operation: str, original: str, text: str) -> Verdict:
        """Both sentences are in the corpus's stored form."""
        old, new = bare_words(original), bare_words(text)
        if not new or "".join(new) in _PLACEHOLDERS:
            return Verdict("reject", "There is no sentence here.")
        if fault := caption_fault(text):
            return Verdict("reject", f"This cannot be stored: {fault}.")
        if new == old:
            return Verdict("reject", "This is still the same as the caption.")
        if 2 * sum(word not in old and not self._is_known(word) for word in new) > len(new):
            return Verdict("reject", "Most of these words are not in the dictionary.")
        warning = _warning(operation, _compared(original), _compared(text))
        return Verdict("warn", warning) if warning else Verdict("ok")

    def _is_known(self, word: str) -> bool:
        # With no word list for the language, an unknown word proves nothing.
        return self._dictionary is None or word in self._dictionary or word in self._vocabulary


class Sieve:
    """Judges a model's paraphrases of one operation by the form's checks, and by the pairs that it learnt from.

    Those pairs say how much may change: a rule's deletion adds no word, while a person's may inflect one.
    """

    def __init__(self, checker: Checker, operation: str, lessons: Sequence[tuple[str, str]]) -> None:
        self._checker, self._operation = checker, operation
        self._limits = np.quantile([self._change(*pair) for pair in lessons], _USUAL_SHARE, axis=0, method="higher")
        sentences = [_compared(side) for pair in lessons for side in pair]
        counts = Counter(word for words in sentences for word in words)
        last = {word for words in sentences for word in words[-1:]}
        self._never_last = {word for word, count in counts.items() if count >= _COMMON} - last

    def fault(self, original: str, text: str) -> str | None:
        """One of `FAULTS`, or None if the paraphrase is fit to train on."""
        if bare_words(text) == bare_words(original):
            return "copied"
        level = self._checker.check(self._operation, original, text).level
        if level == "reject" or "<unk>" in text or _stumbles(text) - _stumbles(original):
            return "garbled"
        if _compared(text)[-1] in self._never_last.difference(_compared(original)[-1:]):
            return "garbled"
        if level == "warn":
            return "other operation"
        change = self._change(original, text)
        # However free the lessons were, half of the shorter sentence must be in the other.
        return "too far" if min(change[-2:]) > 0.5 or any(change > self._limits) else None

    def _change(self, original: str, text: str) -> tuple[float, ...]:
        """A lost full stop; the new pairs of neighbours; the words lost and gained, as counts and then as shares."""
        old, new = _compared(original), _compared(text)
        kept = _shared(old, new) if self._operation == "reordering" else _shared_in_order(old, new)
        lost, gained = len(old) - kept, len(new) - kept
        seams = len(set(pairwise(new)) - set(pairwise(old)))
        cut = original.endswith(".") and not text.endswith(".")
        return cut, seams, lost, gained, lost / max(len(old), 1), gained / max(len(new), 1)


def _compared(text: str) -> list[str]:
    """The bare words, in which "t-shirt" is one and "an" is "a"."""
    return ["a" if word == "an" else word for word in bare_words(re.sub(r"(?<=\w)-(?=\w)", "", text))]


def _stumbles(text: str) -> set[tuple[str, ...]]:
    """The marks of a decoder that has lost its way: a phrase said twice running, or a comma with nothing before it."""
    plain = unescape(text).lower()
    found = {tuple(marks.split()) for marks in re.findall(r"(?:^|[,;:])\s*[,.;:]", plain)}
    words = bare_words(plain)
    for size in (1, 2, 3, 4):
        phrases = [tuple(words[start : start + size]) for start in range(len(words) - size + 1)]
        found |= {phrase for phrase, following in zip(phrases, phrases[size:], strict=False) if phrase == following}
    return found


def _warning(operation: str, old: list[str], new: list[str]) -> str | None:
    if operation == "deletion" and len(new) >= len(old):
        return "A deletion is usually shorter than the caption."
    if operation == "insertion" and len(new) <= len(old):
        return "An insertion is usually longer than the caption."
    if operation == "reordering" and _shared_in_order(old, new) == _shared(old, new):
        return "The caption's words are still in their old order."
    if operation == "substitution" and set(new) <= set(old):
        return "No word here is new."
    if operation == "substitution" and _shared(old, new) == len(old):
        return "No word of the caption was replaced."
    return None


def _shared(old: list[str], new: list[str]) -> int:
    return (Counter(old) & Counter(new)).total()


def _shared_in_order(old: list[str], new: list[str]) -> int:
    """The length of the longest common subsequence."""
    lengths = [0] * (len(new) + 1)
    for word in old:
        above = lengths.copy()
        for place, other in enumerate(new, 1):
            lengths[place] = above[place - 1] + 1 if word == other else max(above[place], lengths[place - 1])
    return lengths[-1]
