"""Reading numbers that are spelt out, such as "two hundred and fifty-six". A model often writes another."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from typing import NamedTuple

import regex

from fairseq_emmt.formats.markup import TAG
from fairseq_emmt.translate.protectors.numbers import Notation, either

# A smaller one has many right translations that are no number, such as "Trio", or another, as "half past five" has.
SMALLEST = 13

# Each language's "and", "between" and bare "hundred". In others a number may be a word: Italian "venti" are winds too.
_LANGUAGES = {
    "en": ("and", "between", "hundred"),
    "de": ("und", "zwischen", "hundert"),
    "es": ("y", "entre", "cien", "ciento"),
    "fr": ("et", "entre", "cent"),
    "nl": ("en", "tussen", "honderd"),
    "pt": ("e", "entre", "cem", "cento"),
}
_GAP = rf"[\s\p{{Pd}}{TAG}]+"
_WORD_BEFORE, _WORD_AFTER = regex.compile(rf"(?r)(\p{{L}}+){_GAP}"), regex.compile(rf"{_GAP}(\p{{L}}+)")


class Spelt(NamedTuple):
    value: int
    ordinal: bool = False
    multiplies: bool = False


class NumberWords:
    def __init__(self, notation: Notation) -> None:
        self._notation, self._known = notation, notation.locale.language in _LANGUAGES
        self._and, self._between, *self._hundreds = _LANGUAGES.get(notation.locale.language, ("", ""))

    @cached_property
    def _parts(self) -> dict[str, Spelt]:
        """What numbers are made of, in lower case and with a space for each hyphen."""
        if not self._known:
            return {}
        kinds = [(value, ordinal) for ordinal in (True, False) for value in range(1, 100)]
        kinds += [(value, False) for value in range(200, 1000, 100)]
        parts = {word: Spelt(*kind) for kind in kinds for word in self._notation.words(Decimal(kind[0]), kind[1])}
        sizes = self._notation.scales | dict.fromkeys(self._hundreds, 100)
        parts |= {word: Spelt(size, multiplies=True) for word, size in sizes.items()}
        return {_plain(word): part for word, part in parts.items()}

    @cached_property
    def _sign(self) -> re.Pattern[str]:
        large = {word for word, part in self._parts.items() if part.value >= SMALLEST}
        return re.compile(either(word for word in large if not any(other in word for other in large - {word})))

    @cached_property
    def _part(self) -> re.Pattern[str]:
        return re.compile(either(self._parts))

    @cached_property
    def pattern(self) -> str:
        """Of a whole run of such words, which may or may not be one number."""
        if not self._known:
            return "(?!)"
        part = self._part.pattern.replace(r"\ ", "[ -]")
        large = either(word for word, one in self._parts.items() if one.value >= 100)
        joint = f"(?<={large}) ?{self._and} ?"
        # Bounded, since "achtzehn" may be one part or two, and each way is tried.
        return rf"(?<![\p{{L}}\p{{Sc}}+−–-]|\d ?)(?fi:(?>(?:(?:(?<=\p{{L}})[ -]|{joint})?{part}){{1,12}}(?!\p{{L}})))"

    def may_be_in(self, text: str) -> bool:
        """Far quicker than the pattern, and false for most texts."""
        return bool(self._sign.search(_plain(text)))

    def read(self, run: str) -> Spelt | None:
        """None if it is no single number, as "five thirty" is not."""
        parts = [self._parts[word] for word in self._part.findall(_plain(run))]
        terms: list[int] = []  # which add up to the number, the largest first
        for part in parts:
            factor = 0
            while part.multiplies and terms and terms[-1] < part.value:
                factor += terms.pop()
            term = part.value * (factor or 1)
            if terms and (terms[-1] < 100 or terms[-1] % 10 ** len(str(term))):
                return None
            terms.append(term)
        if not 0 < sum(terms) < 10**15 or any(part.ordinal for part in parts[:-1]):
            return None
        return Spelt(sum(terms), parts[-1].ordinal, len(parts) == 1 and parts[0].multiplies)

    def certain(self, text: str, start: int, end: int) -> Spelt | None:
        """The number that a run of a source means, unless it is small or may mean something else."""
        run, before = text[start:end], text[max(0, start - 12) : start]
        if (number := self.read(run)) is None or number.value < SMALLEST or number.multiplies:  # "a few hundred"
            return None
        begins = not regex.search(rf"[\p{{L}}\d,]{TAG}* {TAG}*$", before)
        neighbours = _WORD_BEFORE.match(text, 0, start), _WORD_AFTER.match(text, end)
        doubts = [
            any(one and _plain(one[1]) in self._parts for one in neighbours),  # "two <b>hundred</b> fifty"
            not (run.islower() or run.isupper() or (begins and run[1:].islower())),  # "Ocean's Thirteen"
            " " in run and (number.ordinal or text.startswith("-", end)),  # "twenty one-dollar bills"
            run.lower().endswith("second"),  # "a thirty-second film"
            f" {self._and} " in run and _plain(before).endswith(f"{self._between} "),
        ]
        return None if any(doubts) else number

    def find(self, text: str) -> Iterator[tuple[str, int]]:
        """Each run that is a number, with its value."""
        for run in regex.findall(self.pattern, text) if self.may_be_in(text) else ():
            if number := self.read(run):
                yield run, number.value


def _plain(text: str) -> str:
    return text.casefold().replace("-", " ")
