"""Numbers with their signs, units and currencies. They keep their meaning and order, in the target's notation."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from functools import cache, cached_property, partial
from typing import Any

import regex
from babel import Locale

from fairseq_emmt.formats.markup import TAG
from fairseq_emmt.translate.protectors.number_words import NumberWords
from fairseq_emmt.translate.protectors.numbers import (
    CURRENCIES,
    DURATIONS,
    MEASURES,
    PREFIX,
    SPACE,
    Notation,
    either,
)
from fairseq_emmt.translate.protectors.spans import Span
from fairseq_emmt.translate.protectors.wordings import JOIN, WHOLE, Quantity, Wordings
from fairseq_emmt.translate.sentences import ordinal_mark

_MAX_LENGTH = 24  # a longer number is rather a code, and more than Babel can write
_DIGIT = regex.compile(r"[\d\p{No}]")
_FRACTION = r"(?:\d{1,3} )?\d{1,3}/\d{1,3}|\d*[¼-¾⅐-⅞]"
# "Bluetooth 5.0" and "section 3.2" are names, and have a point in every language.
_NUMBERED = """version section chapter article clause paragraph page table figure fig step v
    android bluetooth java python ubuntu windows"""
_LABEL = regex.compile(rf"(?:\b(?i:{either(_NUMBERED.split())}s?)\.?|\w\p{{Lu}}\w*|\w \p{{Lu}}\w+) $")
_SHORT_SCALES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}  # of money, in English
RANGE = regex.compile(r" ?[-–—x×] ?| (?i:to|through|and|or|by|bis|und|oder|à|et|a|y|e|tot|до|и) ")


class Quantities:
    def __init__(self, source: Locale, target: Locale) -> None:
        self._source, self._wordings = Notation(source), Wordings(Notation(target))
        self._source_words = NumberWords(self._source)
        self._pattern = cache(self._compile)

    @cached_property
    def _units(self) -> dict[str, str]:
        """Each of the source's names of a unit, in lower case, with short ones such as "sq ft"."""
        names = {name: unit for unit in [*MEASURES, *DURATIONS] for name in self._source.unit_names(unit)}
        short = {name: unit for unit in MEASURES for name in self._source.unit_names(unit, "short") if " " in name}
        dotted = {name.replace(" ", ". "): unit for name, unit in short.items()}
        return {name.lower(): unit for name, unit in (short | dotted | names).items()}

    @cached_property
    def _currencies(self) -> dict[str, str]:
        """The symbol for each code, and for dollars and euros. "pounds", "won", "try" and "rub" are other words too."""
        codes = {code.lower(): symbol for symbol, code in CURRENCIES.items() if code not in ("TRY", "RUB")}
        names = ((name.lower(), symbol) for symbol in "$€" for name in self._source.currency_names(symbol))
        return codes | {name: symbol for name, symbol in names if regex.search("d[oó]l+ar|euro", name)}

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
            rf"|{JOIN}(?P<currency>(?i:{either(self._currencies)}))"
            rf"|(?P<gap>{JOIN})(?:(?P<name>(?i:{either(self._units)}))|(?P<symbol>{symbol}))(?![/²³]|-(?i:shirt|neck))"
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
        written = self._wordings.write(quantity)
        accepts = partial(self._wordings.pattern, quantity, written)
        return Span(start, end, "value", written, accepts, wording=quantity.ordinal or bool(match["words"]))

    def _is_label(self, match: Any) -> bool:
        if self._source.decimal != "." or not regex.fullmatch(r"\d+\.\d+[a-f]?", match[0]):
            return False
        before = _LABEL.search(match.string, max(0, match.start() - 40), match.start())
        return bool(before) or match["number"].endswith(".0")

    def _read(self, match: Any) -> Quantity | None:
        unit = self._units.get((match["name"] or "").lower()) or _unit_of(match["symbol"])
        money = match["money"] or self._currencies.get((match["currency"] or "").lower())
        if match["words"]:
            if (spelt := self._source_words.certain(match.string, *match.span("words"))) is None:
                return None
            number = Decimal(spelt.value)
            size = 1000 ** (number.adjusted() // 3)
            scale = size if size >= 10**6 and not number % (size // 10) else 1
            return Quantity(match, number, scale, number >= 10_000 or not number % 100, spelt.ordinal, unit, money)
        digits = match["number"] or "2"  # a fraction takes the plural
        scale = (_SHORT_SCALES | self._source.scales)[match["scale"].lower()] if match["scale"] else 1
        grouped = scale > 1 or bool(regex.search(r"\d\D\d", digits.partition(self._source.decimal)[0]))
        return Quantity(match, self._source.read(digits) * scale, scale, grouped, bool(match["suffix"]), unit, money)

    def spells(self, text: str, digits: str) -> bool:
        """Whether a source has in words the number that its translation has in `digits`."""
        if not digits.isdecimal() or len(digits) > 7:
            return False
        words = [word for ordinal in (False, True) for word in self._source.words(Decimal(digits), ordinal)]
        return bool(regex.search(rf"(?<!\p{{Latin}})(?i:{either(words)})", text))


class PartedNumbers:
    """Numbers with a tag inside, as shops set a price's cents. Only the separators change, so the tags can stay."""

    _NUMBER = regex.compile(rf"(?<![\p{{Latin}}\d.,])\d(?:{TAG}*+[.,]?{TAG}*+\d)++")

    def __init__(self, source: Locale, target: Locale) -> None:
        ours, theirs = Notation(source), Notation(target)
        self._whole = regex.compile(ours.pattern)
        self._separators = {ord(ours.group): theirs.group, ord(ours.decimal): theirs.decimal}

    def find(self, text: str) -> Iterator[Span]:
        for number in self._NUMBER.finditer(text) if TAG in text else ():
            if TAG in number[0]:
                separators = self._separators if self._whole.fullmatch(number[0].replace(TAG, "")) else {}
                for part in regex.finditer(f"[^{TAG}]+", text, pos=number.start(), endpos=number.end()):
                    written = part[0].translate(separators)
                    yield Span(part.start(), part.end(), "value", written, lambda _: "(?!)", readable=False)


def _unit_of(symbol: str | None) -> str | None:
    listed = ((unit, symbols.lower().split()) for unit, symbols in MEASURES.items())
    return next((unit for unit, symbols in listed if (symbol or "").lower().replace('"', "″") in symbols), None)
