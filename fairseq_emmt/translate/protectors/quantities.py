"""Numbers with their signs, units and currencies. They keep their meaning and order, in the target's notation."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import regex
from babel import Locale

from fairseq_emmt.translate.protectors.number_words import NumberWords
from fairseq_emmt.translate.protectors.numbers import (
    CURRENCIES,
    DURATIONS,
    MEASURES,
    PREFIX,
    SPACE,
    Notation,
    either,
    stems,
)
from fairseq_emmt.translate.protectors.spans import Span
from fairseq_emmt.translate.sentences import ordinal_mark

ALONE = r"(?<!\d[.,:/]?)"  # before a number of the output, which must not be the end of another
UNSIGNED = r"(?<!(?<![^\s(])[-−–])"
WHOLE = r"(?![.,:/]?\d)"

_MAX_LENGTH = 24  # a longer number is rather a code, and more than Babel can write
_DIGIT = regex.compile(r"[\d\p{No}]")
_FRACTION = r"(?:\d{1,3} )?\d{1,3}/\d{1,3}|\d*[¼-¾⅐-⅞]"
_JOIN = f"(?:{SPACE}|-)?"
_OF = f"{_JOIN}(?:(?:de|di) |d['’])?"
# "Bluetooth 5.0" and "section 3.2" are names, and have a point in every language.
_NUMBERED = """version section chapter article clause paragraph page table figure fig step v
    android bluetooth java python ubuntu windows"""
_LABEL = regex.compile(rf"(?:\b(?i:{either(_NUMBERED.split())}s?)\.?|\w\p{{Lu}}\w*|\w \p{{Lu}}\w+) $")
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}  # of money, in English
_CLOCK = regex.compile(r"(2[0-3]|1?\d)\.([0-5]\d)")  # a decimal, or a time as the British write it
_MINUS = "(?:[-−–]|(?i:minus) )"
_SIGNS = {None: UNSIGNED, "+": r"(?:\+|(?i:plus) )"}
RANGE = regex.compile(r" ?[-–—x×] ?| (?i:to|through|and|or|by|bis|und|oder|à|et|a|y|e|tot|до|и) ")


class _Quantity(NamedTuple):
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


class Quantities:
    def __init__(self, source: Locale, target: Locale) -> None:
        self._source, self._target = Notation(source), Notation(target)
        self._source_words, self._target_words = NumberWords(self._source), NumberWords(self._target)
        self._pattern = cache(self._compile)
        self._names = cache(self._target.unit_names)

    @cached_property
    def _units(self) -> dict[str, str]:
        """Each of the source's names of a unit, in lower case, with short ones such as "sq ft"."""
        names = {name: unit for unit in [*MEASURES, *DURATIONS] for name in self._source.unit_names(unit)}
        short = {name: unit for unit in MEASURES for name in self._source.unit_names(unit, "short") if " " in name}
        dotted = {name.replace(" ", ". "): unit for name, unit in short.items()}
        return {name.lower(): unit for name, unit in (short | dotted | names).items()}

    @cached_property
    def _currencies(self) -> dict[str, str]:
        """The symbol for each code, and for names that mean nothing else, as "pounds" and "won" do."""
        names = ((name.lower(), symbol) for symbol in "$€" for name in self._source.currency_names(symbol))
        return {code.lower(): symbol for symbol, code in CURRENCIES.items() if code not in ("TRY", "RUB")} | {
            name: symbol for name, symbol in names if regex.search("d[oó]l+ar|euro", name)
        }

    @property
    def _english(self) -> bool:
        return self._source.locale.language == "en"

    def _compile(self, with_words: bool) -> Any:
        symbols = [symbol for listed in MEASURES.values() for symbol in listed.split()]
        symbol = f"{either(symbols)}|(?i:{either(symbol for symbol in symbols if len(symbol) > 1)})"
        inch = r'(?<!(?:^|[\s(])"[^"]{0,300})"'  # one that closes no quotation
        ordinal = rf"\.(?={SPACE}\p{{L}})" if ordinal_mark(self._source.locale.language) else "(?!)"
        suffix = r"(?<!\.\d+)(?i:st|nd|rd|th|(?<=0)['’]?s)" if self._english else ordinal
        number, grouped = self._source.pattern, self._source.grouped
        words = self._source_words.pattern if with_words else "(?!)"
        short_scale = either(_SHORT_SCALES if self._english else ())
        return regex.compile(
            # A number with a slash is a fraction or a date, but not if it is grouped, as in "1,200/1,400".
            rf"(?:(?<![\p{{Latin}}\d_]|\d[.,:/])|(?<=\d[xX]|\b{PREFIX})|(?<=/)(?={grouped}))"
            rf"(?P<bound>(?:[<>]=?|[≤≥~≈±]){SPACE}?)?"
            rf"(?P<sign>(?<![^\s(\[:=]|\d\S* )[-−–+]|−)?(?:(?P<money>\p{{Sc}}){SPACE}?)?"
            rf"(?:(?:(?P<fraction>{_FRACTION})|(?P<number>{number})){WHOLE}|(?P<number>{grouped})(?=/)"
            rf"|(?P<words>{words}))"
            rf"(?:(?:{SPACE}?(?P<scale>(?i:{either(self._source.scales)}))"
            rf"|(?<=\p{{Sc}}[\d.,]+)(?P<scale>(?i:{short_scale})))(?!\p{{Latin}}))?"
            rf"(?:(?<=\d)(?<!\d{{4}}(?=\.))(?P<suffix>{suffix})|{SPACE}?(?P<money>\p{{Sc}})(?!{SPACE}?\d)"
            rf"|{_JOIN}(?P<currency>(?i:{either(self._currencies)}))"
            rf"|(?P<gap>{_JOIN})(?:(?P<name>(?i:{either(self._units)}))|(?P<symbol>{symbol}))(?![/²³]|-(?i:shirt|neck))"
            # The letters of "10,000mAh" are a unit that is not listed. Without a separator, as in "4K", it is a code.
            rf'|(?=")(?P<symbol>{inch})|(?<=[.,]\d+)(?P<letters>[A-Za-zµμΩ]{{1,5}}))?'
            rf"(?:(?=[xX]\d)|(?![\p{{Latin}}\d_]))"
        )

    def find(self, text: str) -> Iterator[Span]:
        spans: list[Span] = []
        with_words = self._source_words.may_be_in(text)
        for match in self._pattern(with_words).finditer(text) if with_words or _DIGIT.search(text) else ():
            if (span := self._span(match)) is None:
                continue
            if spans and RANGE.fullmatch(text, spans[-1].end, span.start):
                spans[-1] = replace(spans[-1], sequence=spans[-1].sequence or span.start)
                span = replace(span, sequence=spans[-1].sequence)
            spans.append(span)
        return iter(spans)

    def _span(self, match: Any) -> Span | None:
        (start, end), digits = match.span(), match["number"] or ""
        if len(digits) > _MAX_LENGTH or regex.match(r"0\d", digits) or self._is_label(match):
            return Span(start, end, "exact")
        if self._source.may_be_several(digits):
            return Span(match.start("number"), match.end("number"), "exact")
        if (quantity := self._read(match)) is None:
            return None
        end = match.start("gap") if quantity.is_age else end
        written = f"{match['bound'] or ''}{match['sign'] or ''}{self._write(quantity)}{match['letters'] or ''}"
        accepts = partial(self._accepts, quantity, written)
        return Span(start, end, "value", written, accepts, wording=quantity.ordinal or bool(match["words"]))

    def _is_label(self, match: Any) -> bool:
        if self._source.decimal != "." or not regex.fullmatch(r"\d+\.\d+[a-f]?", match[0]):
            return False
        before = _LABEL.search(match.string, max(0, match.start() - 40), match.start())
        return bool(before) or match["number"].endswith(".0")

    def _read(self, match: Any) -> _Quantity | None:
        unit = self._units.get((match["name"] or "").lower()) or _unit_of(match["symbol"])
        money = match["money"] or self._currencies.get((match["currency"] or "").lower())
        if match["words"]:
            if (spelt := self._source_words.certain(match.string, *match.span("words"))) is None:
                return None
            number = Decimal(spelt.value)
            size = 1000 ** (number.adjusted() // 3)
            scale = size if size >= 10**6 and not number % (size // 10) else 1
            return _Quantity(match, number, scale, number >= 10_000 or not number % 100, spelt.ordinal, unit, money)
        digits = match["number"] or "2"  # a fraction takes the plural
        scale = (_SHORT_SCALES | self._source.scales)[match["scale"].lower()] if match["scale"] else 1
        grouped = scale > 1 or bool(regex.search(r"\d\D\d", digits.partition(self._source.decimal)[0]))
        return _Quantity(match, self._source.read(digits) * scale, scale, grouped, bool(match["suffix"]), unit, money)

    def _write(self, quantity: _Quantity) -> str:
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

    def _accepts(self, quantity: _Quantity, written: str, output: str) -> str:
        match, unit, spelt = quantity.match, quantity.unit, dict(self._target_words.find(output))
        wording = "|".join(self._wordings(quantity))
        if spelt:  # "sixty" is not in "sixty-seven"
            right = either(run for run, value in spelt.items() if value == quantity.number and not match["fraction"])
            wrong = either(run for run, value in spelt.items() if value != quantity.number)
            wording = rf"(?<!\p{{L}})(?:{right}(?!\p{{L}})|{wrong}(?!\p{{L}})(*SKIP)(*FAIL))|{wording}"
        wording = f"(?:{wording})"
        if match["letters"]:
            wording += rf"{_JOIN}{match['letters']}(?!\p{{Latin}})"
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
            pattern += f"(?!{_JOIN}{stems(others)})"
        return pattern

    def _wordings(self, quantity: _Quantity) -> Iterator[str]:
        """The patterns of the number alone: with a word such as "million", in digits, and in words."""
        target, (match, number, _, grouped, ordinal, *_) = self._target, quantity
        if match["fraction"]:
            yield regex.escape(match["fraction"]) + WHOLE
            return
        for word, size in (target.scales | target.short_scales).items():
            if size <= number:
                count = rf"{target.digits(number / size, False)}|(?<!\p{{L}}){either(target.words(number / size))}"
                yield rf"(?i:(?:{count}){SPACE}?{regex.escape(word)})(?!\p{{Latin}})(?:\.(?={SPACE}\S))?"
        copied = self._english and match["suffix"] and target.locale.language != "en"  # "1st" is no German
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

    def spells(self, text: str, digits: str) -> bool:
        """Whether a source has in words the number that its translation has in `digits`."""
        if not digits.isdecimal() or len(digits) > 7:
            return False
        words = [word for ordinal in (False, True) for word in self._source.words(Decimal(digits), ordinal)]
        return bool(regex.search(rf"(?<!\p{{Latin}})(?i:{either(words)})", text))


def _unit_of(symbol: str | None) -> str | None:
    listed = ((unit, symbols.lower().split()) for unit, symbols in MEASURES.items())
    return next((unit for unit, symbols in listed if (symbol or "").lower().replace('"', "″") in symbols), None)
