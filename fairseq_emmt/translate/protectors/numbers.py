"""How one language writes numbers, units and money, by Unicode's CLDR."""

import contextlib
from collections.abc import Iterable
from decimal import Decimal
from functools import cached_property
from typing import Any

import regex
from babel import Locale, numbers, units

SPACE = "[ \xa0\u202f\u2009]"

# With the abbreviations that most languages understand. One that is also a common word, such as "in", is left out.
MEASURES = {
    "length-millimeter": "mm", "length-centimeter": "cm", "length-meter": "m", "length-kilometer": "km",
    "length-inch": "″", "length-foot": "ft ′", "length-yard": "yd", "length-mile": "mi",
    "area-square-meter": "m² sqm qm", "area-square-foot": "ft²", "area-hectare": "ha", "area-acre": "",
    "area-square-kilometer": "km²", "area-square-mile": "mi²", "volume-cubic-meter": "m³", "volume-cubic-foot": "ft³",
    "mass-milligram": "mg", "mass-gram": "g", "mass-kilogram": "kg", "mass-ounce": "oz", "mass-pound": "lb lbs",
    "volume-milliliter": "ml", "volume-liter": "l L", "volume-gallon": "gal", "volume-pint": "",
    "volume-fluid-ounce": "",
    "speed-kilometer-per-hour": "km/h kph", "speed-mile-per-hour": "mph",
    "temperature-celsius": "°C", "temperature-fahrenheit": "°F", "angle-degree": "°", "concentr-percent": "%",
    "power-watt": "W", "power-kilowatt": "kW", "electric-volt": "V", "frequency-hertz": "Hz",
    "digital-kilobyte": "kB", "digital-megabyte": "MB", "digital-gigabyte": "GB", "digital-terabyte": "TB",
}  # fmt: skip
# These inflect and join other words so freely ("dreijährig") that only another unit in their place is wrong.
DURATIONS = [f"duration-{name}" for name in "second minute hour day week month year".split()]
CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "¥": "JPY", "₹": "INR", "₩": "KRW", "₽": "RUB", "₺": "TRY"}
PREFIX = f"(?:[xX]|{'|'.join(CURRENCIES.values())}|AUD|CAD|CHF|CNY|Rs)"  # may touch a number, as in "USD1,500"
_SCALE = regex.compile(r"0\s?([\p{L}\p{M}]+)")


def either(words: Iterable[str]) -> str:
    """A pattern of these words, the longest first."""
    ordered = sorted(set(words) - {""}, key=lambda word: (-len(word), word))
    return f"(?:{'|'.join(map(regex.escape, ordered)) or '(?!)'})"


def stems(words: Iterable[str]) -> str:
    """A pattern of these words in any case and with any ending. An abbreviation has to stand as it is."""
    words = set(words)
    long = (word[:-1] if len(word) > 4 else word for word in words if len(word) > 2 and word[-1].isalpha())
    return rf"(?:(?i:{either(long)})\p{{Ll}}*|{either(words)}(?!\p{{Latin}}))"


class Notation:
    def __init__(self, locale: Locale) -> None:
        self.locale = locale
        self.decimal, self.group = numbers.get_decimal_symbol(locale), numbers.get_group_symbol(locale)
        typed = {self.group, *("’'" if self.group in "’'" else ""), *"\xa0\u202f\u2009"}
        self._group = SPACE if self.group.isspace() else either(typed)

    @property
    def grouped(self) -> str:
        """The pattern of a whole number whose thousands are set apart. In any language, a space may do that."""
        return rf"[1-9]\d{{0,2}}(?:(?:{self._group}\d{{3}})+|(?: \d{{3}}){{1,5}})"

    def may_be_several(self, text: str) -> bool:
        """Whether a number may as well be two, or a telephone's, as "38 100" may and "10 000" may not."""
        return " " in text and not text.endswith(" 000") and not self.group.isspace()

    @property
    def pattern(self) -> str:
        """Of a number without its sign."""
        point = regex.escape(self.decimal)
        bare = r"|(?<![\w.])\.\d+" if self.decimal == "." else ""
        return rf"(?:(?:{self.grouped}|\d+)(?:{point}\d+)?{bare})"

    def read(self, text: str) -> Decimal:
        return Decimal(".".join(regex.sub(r"\D", "", part) for part in text.split(self.decimal)))

    def write(self, number: Decimal, grouped: bool) -> str:
        return f"{number:{',' * grouped}f}".translate({ord(","): self.group, ord("."): self.decimal})

    def digits(self, number: Decimal, grouped: bool) -> str:
        """The pattern of a number. Four digits that the source did not group may be a year, and stay together."""
        whole, _, fraction = f"{number:{',' * (grouped or number >= 10_000)}f}".partition(".")
        point, fraction = regex.escape(self.decimal), fraction.rstrip("0")
        whole = whole.replace(",", f"(?:{self._group}|{SPACE})?")
        return whole + (f"{point}{fraction}0*" if fraction else f"(?:{point}0{{1,2}})?")

    def words(self, number: Decimal, ordinal: bool = False) -> list[str]:
        """A whole number spelt out, in each gender and case. The plain form is the first."""
        from unicode_rbnf import FormatPurpose

        if self._speller is not None and number == int(number) and number <= 1_000_000:
            with contextlib.suppress(Exception):  # some languages have no rule for it, and the library no one error
                purpose = FormatPurpose.ORDINAL if ordinal else FormatPurpose.CARDINAL
                spelt = self._speller.format_number(int(number), purpose)
                forms = [form.replace("\xad", "") for form in (spelt.text, *spelt.text_by_ruleset.values())]
                # German mostly drops the "ein" of these.
                return forms + [form[3:] for form in forms if form.startswith(("einhundert", "eintausend"))]
        return []

    def unit_names(self, unit: str, length: Any = "long") -> set[str]:
        locales = [self.locale, *(Locale("en", region) for region in ("US", "GB") if self.locale.language == "en")]
        forms = (units.format_unit(count, unit, length, "0", one) for one in locales for count in (1, 2, 5, 1.5))
        names = {regex.sub(r"\d", "", form).strip() for form in forms}
        return names | {f"{name}n" for name in names if self.locale.language == "de" and name.endswith(("e", "er"))}

    def measure(self, number: Decimal, written: str, unit: str) -> str:
        """A number that is `written` already, with the name of its unit."""
        layout = units.format_unit(number, unit, "long", "0", self.locale).replace("\xa0", " ")
        return regex.sub(r"\d+", written, layout, count=1)

    def currency_names(self, symbol: str) -> set[str]:
        """Such as $, USD, US-Dollar and Dollar."""
        if (code := CURRENCIES.get(symbol)) is None:
            return {symbol}
        names = {numbers.get_currency_name(code, count, self.locale) for count in (1, 2)}
        return {symbol, code, *names, *(word for name in names for word in regex.findall(r"\p{L}{3,}", name))}

    def amount(self, written: str, symbol: str) -> str:
        layout = self.locale.currency_formats["standard"]
        return f"{layout.prefix[0]}{written}{layout.suffix[0]}".replace("¤", symbol).replace("\xa0", " ")

    def scaled(self, number: Decimal, size: int) -> str:
        """So many millions, say, with the language's word for that size if it has one."""
        layouts = self.locale.compact_decimal_formats["long"]
        layout = layouts.get(self.locale.plural_form(number), layouts["other"]).get(str(size))
        if layout is None or not _SCALE.fullmatch(layout.pattern):
            return self.write((number * size).normalize(), True)
        return layout.pattern.replace("0", self.write(number, False))

    @cached_property
    def scales(self) -> dict[str, int]:
        """Words such as "million", in lower case, each with its size."""
        return self._scales("long")

    @cached_property
    def short_scales(self) -> dict[str, int]:
        """Such as "Mio.", without its stop. A single letter may as well be a unit."""
        return {word: size for word, size in self._scales("short").items() if len(word) > 1}

    def _scales(self, length: str) -> dict[str, int]:
        layouts = (item for form in self.locale.compact_decimal_formats[length].values() for item in form.items())
        words = ((_SCALE.fullmatch(one.pattern.removesuffix("'.'")), size) for size, one in layouts)
        return {word[1].lower(): int(size) for word, size in words if word}

    @cached_property
    def _speller(self) -> Any:
        from unicode_rbnf import RbnfEngine

        known = self.locale.language in RbnfEngine.get_supported_languages()
        return RbnfEngine.for_language(self.locale.language) if known else None
