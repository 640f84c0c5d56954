"""What the target language's dictionary can tell: the letters that a model lacks, and the words that it left."""

import itertools
from collections.abc import Container, Iterable
from functools import cache, cached_property
from typing import Any

import regex

UNKNOWN = "\ufffd"

_GAPPED = regex.compile(rf"[\p{{L}}{UNKNOWN}]*{UNKNOWN}[\p{{L}}{UNKNOWN}]*")
_MAX_GAPS = 2  # in one word


@cache
def word_list(language: str) -> Any:
    """The words of a language with their counts; None where there is no list."""
    from spellchecker import SpellChecker

    return SpellChecker(language).word_frequency if language in SpellChecker.languages() else None


class Spelling:
    """`added` are the letters that tuning gave the model. It has seen so few of them that it may mix them up."""

    def __init__(self, language: str, pieces: Iterable[str], added: str = "") -> None:
        self._language, self._pieces, self._added = language, pieces, "".join(filter(str.isalpha, added))

    def restore(self, text: str) -> str:
        """Put back letters written as `<unk>`. `UNKNOWN` stays where the word does not decide."""
        text = text.replace("<unk>", UNKNOWN)
        if any(letter in text for letter in self._added):
            text = regex.sub(rf"\p{{L}}*[{self._added}]\p{{L}}*", lambda match: self._respelt(match[0]), text)
        return _GAPPED.sub(lambda match: self._word(match[0]), text) if UNKNOWN in text else text

    def is_foreign(self, word: str) -> bool:
        """False where there is no dictionary to say."""
        return self._dictionary is not None and word.lower() not in self._dictionary

    def _respelt(self, word: str) -> str:
        if len(word) < 2 or not self.is_foreign(word):
            return word
        others = (
            word.replace(old, new) for old in self._added for new in self._added if old.isupper() == new.isupper()
        )
        known = {other for other in others if other.lower() in self._dictionary}
        return known.pop() if len(known) == 1 else word

    def _word(self, word: str) -> str:
        gaps = word.count(UNKNOWN)
        if gaps == len(word) or gaps > _MAX_GAPS or not self._missing:
            return word
        known = {}
        for letters in itertools.product(self._missing, repeat=gaps):
            filled = word.replace(UNKNOWN, "{}").format(*letters)
            # A compound is not in the dictionary, but the word that it begins with is.
            lengths = range(max(word.rindex(UNKNOWN) + 1, 2), len(word) + 1)
            known[filled] = max((n for n in lengths if filled[:n].lower() in self._dictionary), default=0)
        longest = max(known.values())
        best = [filled for filled, length in known.items() if length == longest > 0]
        if len({filled.lower() for filled in best}) != 1:
            return word
        return max(best, key=lambda filled: filled.isupper() if word[1:].isupper() else filled.islower())

    @property
    def _dictionary(self) -> Any:
        return word_list(self._language)

    @cached_property
    def _missing(self) -> list[str]:
        """The language's letters that the model lacks."""
        own: Container[str] = set("".join(self._pieces))
        letters = (form for letter in getattr(self._dictionary, "letters", ()) for form in (letter, letter.upper()))
        return sorted({letter for letter in letters if len(letter) == 1 and letter.isalpha() and letter not in own})
