"""How the target language writes a quantity, and which other wordings of it are right too."""

from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from typing import Any, NamedTuple

import regex

from fairseq_emmt.translate.protectors.number_words import NumberWords
from fairseq_emmt.translate.protectors.numbers import (
    CURRENCIES,
    DURATIONS,
    MEASURES,
    SPACE,
    Notation,
    either,
    stems,
)
from fairseq_emmt.translate.sentences import ordinal_mark

ALONE = r"(?<!\d[.,:/]?)"  # before a number of the output, which must not be the end of another
UNSIGNED = r"(?<!(?<![^\s(])[-−–])"
WHOLE = r"(?![.,:/]?\d)"
JOIN = f"(?:{SPACE}|-)?"

_OF = f"{JOIN}(?:(?:de|di) |d['’])?"
_CLOCK = regex.compile(r"(2[0-3]|1?\d)\.([0-5]\d)")  # a decimal, or a time as the British write it
_MINUS = "(?:[-−–]|(?i:minus) )"
_SIGNS = {None: UNSIGNED, "+": r"(?:\+|(?i:plus) )"}


class Quantity(NamedTuple):
    """What a match of the source's pattern means."""

    match: Any
    number: Decimal
    scale: int  # such as a million, which is written as a word
    grouped: bool  # and so no year
    ordinal: bool
    unit: str | None
    money: str | None  # its symbol

    @property
    def is_decade(self) -> bool:
        return (self.match["suffix"] or "").endswith(("s", "S"))

    @property
    def is_age(self) -> bool:
        """The unit of "a 3-year-old" cannot be written by rule."""
        return self.unit in DURATIONS and self.match["gap"] == "-"


class Wordings:
    def __init__(self, target: Notation) -> None:
        self._target, self._words, self._names = target, NumberWords(target), cache(target.unit_names)

    def write(self, quantity: Quantity) -> str:
        match = quantity.match
        return f"{match['bound'] or ''}{match['sign'] or ''}{self._unsigned(quantity)}{match['letters'] or ''}"

    def _unsigned(self, quantity: Quantity) -> str:
        target, (match, number, scale, grouped, ordinal, unit, money) = self._target, quantity
        written = target.scaled(number / scale, scale) if scale > 1 else target.write(number, grouped)
        written = match["fraction"] or written
        if quantity.is_decade:
            return written + ("er" if target.locale.language == "de" else "s")  # bare digits would be one year
        if ordinal:
            mark = ordinal_mark(target.locale.language)
            # Bare digits would be a count. But a source's stop may only have ended its sentence.
            words = [] if mark or match["suffix"] == "." else target.words(number, ordinal=True)
            return words[0] if words else written + mark
        if money:
            code = match["currency"] in CURRENCIES.values()
            return f"{written} {match['currency']}" if code else target.amount(written, money)
        if match["symbol"]:
            return f"{written}{match['gap'] or ''}{match['symbol']}"
        return target.measure(number, written, unit) if unit and not quantity.is_age else written

    def pattern(self, quantity: Quantity, written: str, output: str) -> str:
        """What finds its right wordings in this output. `written` is our own."""
        match, unit, spelt = quantity.match, quantity.unit, dict(self._words.find(output))
        wording = "|".join(self._numbers(quantity))
        if spelt:  # "sixty" is not in "sixty-seven"
            right = either(run for run, value in spelt.items() if value == quantity.number and not match["fraction"])
            wrong = either(run for run, value in spelt.items() if value != quantity.number)
            wording = rf"(?<!\p{{L}})(?:{right}(?!\p{{L}})|{wrong}(?!\p{{L}})(*SKIP)(*FAIL))|{wording}"
        wording = f"(?:{wording})"
        if match["letters"]:
            wording += rf"{JOIN}{match['letters']}(?!\p{{Latin}})"
        if quantity.money:
            names = stems(self._target.currency_names(quantity.money))
            wording = rf"(?:{names}{SPACE}?{wording}|{wording}{_OF}{names})"
        elif unit in MEASURES:
            wording += _OF + stems({*self._names(unit), *self._names(unit, "short"), *MEASURES[unit].split()})
        sign = _SIGNS.get(match["sign"], _MINUS)
        bound = f"{regex.escape(match['bound'].strip())}{SPACE}?" if match["bound"] else ""
        own = rf"{UNSIGNED}{regex.escape(written)}{WHOLE}(?!\p{{Latin}})"
        pattern = f"{ALONE}(?:{own}|{bound}{sign}{wording})"
        if unit in DURATIONS:
            others = (name for other in [*MEASURES, *DURATIONS] if other != unit for name in self._names(other))
            pattern += f"(?!{JOIN}{stems(others)})"
        return pattern

    def _numbers(self, quantity: Quantity) -> Iterator[str]:
        """The patterns of the number alone: with a word such as "million", in digits, and in words."""
        target, (match, number, _, grouped, ordinal, *_) = self._target, quantity
        if match["fraction"]:
            yield regex.escape(match["fraction"]) + WHOLE
            return
        for word, size in (target.scales | target.short_scales).items():
            if size <= number:
                count = rf"{target.digits(number / size, False)}|(?<!\p{{L}}){either(target.words(number / size))}"
                yield rf"(?i:(?:{count}){SPACE}?{regex.escape(word)})(?!\p{{Latin}})(?:\.(?={SPACE}\S))?"
        copied = (match["suffix"] or ".") != "." and target.locale.language != "en"  # "1st" is no German
        yield target.digits(number, grouped) + WHOLE + (rf"(?!(?i:{match['suffix']})\b)" if copied else "")
        if clock := _CLOCK.fullmatch(match[0]):
            yield rf"{clock[1]}(?:[.:]{clock[2]}(?=(?: bis [\d.:]+)? Uhr)|{SPACE}?h{SPACE}?{clock[2]}){WHOLE}"
        if quantity.is_decade and number // 100 == 19:
            yield rf"{number % 100:02}{WHOLE}"
        words = [*target.words(number), *(target.words(number, ordinal=True) if ordinal else ())]
        if match.string.startswith(("月", "월"), match.end()) and number in range(1, 13):
            words.append(target.locale.months["format"]["wide"][int(number)])
        # "3-year-old" may become one word.
        joins = ordinal or match["name"] or match.string.startswith("-", match.end())
        yield rf"(?<!\p{{Latin}})(?i:{either(words)})" + r"(?!\p{Latin})" * (not joins)
