"""Numbers with their signs, units and currencies. They keep their meaning and order, in the target's notation."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any

import regex
from babel import Locale

from fairseq_emmt.translate.protectors.numbers import DURATIONS, MEASURES, SPACE, Notation, either, stems
from fairseq_emmt.translate.protectors.spans import Span
from fairseq_emmt.translate.sentences import ordinal_mark

ALONE = r"(?<!\d[.,:/]?)"  # before a number of the output, which must not be the end of another
UNSIGNED = r"(?<!(?<![^\s(])[-−–])"
WHOLE = r"(?![.,:/]?\d)"

_MAX_LENGTH = 24  # a longer number is rather a code, and more than Babel can write
_DIGIT = regex.compile(r"[\d\p{No}]")
_FRACTION = r"(?:\d{1,3} )?\d{1,3}/\d{1,3}|\d*[¼-¾⅐-⅞]"
_JOIN = f"(?:{SPACE}|-)?"
# "Bluetooth 5.0" and "section 3.2" are names, and have a point in every language.
_LABEL = regex.compile(r"(?:\b(?i:version|section|chapter|figure|fig|step|v)\.?|\w\p{Lu}\w*|\w \p{Lu}\w+) $")
_MINUS = "(?:[-−–]|(?i:minus) )"
_SIGNS = {None: UNSIGNED, "+": r"(?:\+|(?i:plus) )"}
_DECADES = {"de": "er", "en": "s"}
_RANGE = regex.compile(r" ?[-–—x×] ?| (?i:to|through|and|or|by|bis|und|oder|à|et|a|y|e|tot|до|и) ")


class Quantities:
    def __init__(self, source: Locale, target: Locale) -> None:
        self._source, self._target = Notation(source), Notation(target)
        self._names = cache(self._target.unit_names)

    @cached_property
    def _units(self) -> dict[str, str]:
        """Each of the source's names of a unit, in lower case."""
        notations = [self._source, *[Notation(Locale("en", region)) for region in ("US", "GB") if self._english]]
        units = [*MEASURES, *DURATIONS]
        return {name.lower(): unit for one in notations for unit in units for name in one.unit_names(unit)}

    @property
    def _english(self) -> bool:
        return self._source.locale.language == "en"

    @cached_property
    def _pattern(self) -> Any:
        symbols = [symbol for listed in MEASURES.values() for symbol in listed.split()]
        symbol = f"{either(symbols)}|(?i:{either(symbol for symbol in symbols if len(symbol) > 1)})"
        inch = r'(?<!(?:^|[\s(])"[^"]{0,300})"'  # one that closes no quotation
        ordinal = r"\.(?= \p{L})" if ordinal_mark(self._source.locale.language) else "(?!)"
        suffix = "(?i:st|nd|rd|th|['’]?s)" if self._english else ordinal
        return regex.compile(
            rf"(?:(?<![\p{{Latin}}\d_])|(?<=\d[xX]))(?<!\d[.,:/])(?P<bound>(?:[<>]=?|[≤≥~≈±]){SPACE}?)?"
            rf"(?P<sign>(?<![^\s(\[:=]|\d\S* )[-−–+]|−)?(?:(?P<money>\p{{Sc}}){SPACE}?)?"
            rf"(?:(?P<fraction>{_FRACTION})|(?P<number>{self._source.pattern}))(?![.,:/]?\d)"
            rf"(?:{SPACE}?(?P<scale>(?i:{either(self._source.scales)}))(?!\p{{Latin}}))?"
            rf"(?:(?<!\d{{4}}(?=\.))(?P<suffix>{suffix})|{SPACE}?(?P<money>\p{{Sc}})(?!{SPACE}?\d)"
            rf"|(?P<gap>{_JOIN})(?:(?P<name>(?i:{either(self._units)}))|(?P<symbol>{symbol}))(?![/²³]|-(?i:shirt|neck))"
            rf'|(?=")(?P<symbol>{inch}))?(?:(?=[xX]\d)|(?![\p{{Latin}}\d_]))'
        )

    def find(self, text: str) -> Iterator[Span]:
        spans: list[Span] = []
        for match in self._pattern.finditer(text) if _DIGIT.search(text) else ():
            span = self._span(match)
            if spans and _RANGE.fullmatch(text, spans[-1].end, span.start):
                spans[-1] = replace(spans[-1], sequence=spans[-1].sequence or span.start)
                span = replace(span, sequence=spans[-1].sequence)
            spans.append(span)
        return iter(spans)

    def _span(self, match: Any) -> Span:
        (start, end), target, digits = match.span(), self._target, match["number"] or ""
        if len(digits) > _MAX_LENGTH or (match[0] == digits and _is_label(match) and self._source.decimal == "."):
            return Span(start, end, "exact")
        unit = self._units.get((match["name"] or "").lower()) or _unit_of(match["symbol"])
        number = self._source.read(digits) if digits else Decimal(2)  # a fraction takes the plural
        grouped = bool(regex.search(r"\d\D\d", digits.partition(self._source.decimal)[0]))
        written = match["fraction"] or target.write(number, grouped)
        if match["scale"]:
            size = self._source.scales[match["scale"].lower()]
            written, number, grouped = target.scaled(number, size), number * size, True
        if (match["suffix"] or "").lower().lstrip("'’") == "s":
            written += _DECADES.get(target.locale.language, "")
        elif match["suffix"]:
            written += ordinal_mark(target.locale.language)
        elif match["money"]:
            written = target.amount(written, match["money"])
        elif match["symbol"]:
            written += f"{match['gap'] or ''}{match['symbol']}"
        elif unit in DURATIONS and match["gap"] == "-":
            end = match.start("gap")  # "a 3-year-old" cannot be written by rule
        elif unit:
            written = target.measure(number, written, unit)
        written = f"{match['bound'] or ''}{match['sign'] or ''}{written}"
        accepts = partial(self._accepts, match, number, grouped, unit, written)
        return Span(start, end, "value", written, accepts, wording=bool(match["suffix"]))

    def _accepts(self, match: Any, number: Decimal, grouped: bool, unit: str | None, written: str, _output: str) -> str:
        wording = f"(?:{'|'.join(self._wordings(match, number, grouped))})"
        if match["money"]:
            names = stems(self._target.currency_names(match["money"]))
            wording = rf"(?:{names}{SPACE}?{wording}|{wording}{_JOIN}(?:(?:de|di) |d')?{names})"
        elif unit in MEASURES:
            wording += _JOIN + stems({*self._names(unit), *MEASURES[unit].split()})
        sign = _SIGNS.get(match["sign"], _MINUS)
        bound = f"{regex.escape(match['bound'].strip())}{SPACE}?" if match["bound"] else ""
        own = rf"{UNSIGNED}{regex.escape(written)}{WHOLE}(?!\p{{Latin}})"
        pattern = f"{ALONE}(?:{own}|{bound}{sign}{wording})"
        if unit in DURATIONS:
            others = (name for other in [*MEASURES, *DURATIONS] if other != unit for name in self._names(other))
            pattern += f"(?!{_JOIN}{stems(others)})"
        return pattern

    def _wordings(self, match: Any, number: Decimal, grouped: bool) -> Iterator[str]:
        """The patterns of the number alone: with a word such as "million", in digits, and in words."""
        target = self._target
        if match["fraction"]:
            yield regex.escape(match["fraction"]) + WHOLE
            return
        for word, size in target.scales.items():
            if size <= number:
                yield rf"{target.digits(number / size, False)}{SPACE}?(?i:{regex.escape(word)})(?!\p{{Latin}})"
        copied = self._english and match["suffix"] and target.locale.language != "en"  # "1st" is no German
        yield target.digits(number, grouped) + WHOLE + (rf"(?!(?i:{match['suffix']})\b)" if copied else "")
        words = [*target.words(number), *(target.words(number, ordinal=True) if match["suffix"] else ())]
        if match.string.startswith(("月", "월"), match.end()) and number in range(1, 13):
            words.append(target.locale.months["format"]["wide"][int(number)])
        joins = match["name"] or match.string.startswith("-", match.end())  # "3-year-old" may become one word
        yield rf"(?<!\p{{Latin}})(?i:{either(words)})" + r"(?!\p{Latin})" * (not joins)

    def spells(self, text: str, digits: str) -> bool:
        """Whether a source has in words the number that its translation has in `digits`."""
        if not digits.isdecimal() or len(digits) > 7:
            return False
        words = [word for ordinal in (False, True) for word in self._source.words(Decimal(digits), ordinal)]
        return bool(regex.search(rf"(?<!\p{{Latin}})(?i:{either(words)})", text))


def _is_label(match: Any) -> bool:
    before = _LABEL.search(match.string, max(0, match.start() - 40), match.start())
    return bool(regex.fullmatch(r"\d+\.\d+", match[0]) and (before or match[0].endswith(".0")))


def _unit_of(symbol: str | None) -> str | None:
    listed = ((unit, symbols.lower().split()) for unit, symbols in MEASURES.items())
    return next((unit for unit, symbols in listed if (symbol or "").lower().replace('"', "″") in symbols), None)
