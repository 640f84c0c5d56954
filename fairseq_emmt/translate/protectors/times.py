"""Times of day and dates. "5 pm" may become "17 Uhr", and never "5 Uhr"."""

import datetime
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import regex
from babel import Locale, dates

from fairseq_emmt.translate.protectors.numbers import SPACE, either, stems
from fairseq_emmt.translate.protectors.quantities import RANGE
from fairseq_emmt.translate.protectors.spans import Span
from fairseq_emmt.translate.protectors.wordings import ALONE, WHOLE

_DIGIT = regex.compile(r"\d")
_START = r"(?<![\p{Latin}\d_]|\d[.,:/])"
# The last stop of "p.m." is the sentence's too, if one ends there.
_HALF = r"(?i:m(?!\p{L})|\.m(?!\p{L}))(?:(?<=\..)\.(?!\W*$|\s+\p{Lu}(?!\p{Ll}+day\b|\p{Lu})))?"
_TWELVE = r"(?:1[0-2]|0?[1-9])"
_TWELVE_HOURS = (
    rf"(?P<hour>{_TWELVE})(?:[:.](?P<minute>[0-5]\d))?(?:{SPACE}?(?P<half>[apAP]){_HALF}"
    rf"|(?=(?: ?[-–] ?| (?i:to|and|or|until|till) )(?P<until>{_TWELVE})(?:[:.]\d\d)?{SPACE}?(?P<half>[apAP]){_HALF}))"
)
_HOUR = r"(?P<hour>2[0-4]|[01]?\d)"
_ALL_HOURS = (
    rf"{_HOUR}(?:[:.](?P<minute>[0-5]\d))?(?:{SPACE}?(?:Uhr|uur)\b|(?=(?: ?[-–] ?| bis | und )[\d:.]+ Uhr\b))"
    rf"|{_HOUR}(?::|{SPACE}?h{SPACE}?)(?P<minute>[0-5]\d){WHOLE}(?!\p{{Latin}})"
)


class Times:
    def __init__(self, source: Locale, target: Locale) -> None:
        self._target = target
        hours = f"{_TWELVE_HOURS}|{_ALL_HOURS}" if source.language == "en" else _ALL_HOURS
        self._pattern = regex.compile(f"{_START}(?:{hours})")

    def find(self, text: str) -> Iterator[Span]:
        for match in self._pattern.finditer(text) if _DIGIT.search(text) else ():
            hour, minute, half = int(match["hour"]) % 24, int(match["minute"] or 0), match.groupdict().get("half")
            if half:
                crosses_noon = hour % 12 > int(match["until"] or hour) % 12  # "9 to 5 pm"
                hour = hour % 12 + 12 * ((half in "pP") != crosses_noon)
                written = dates.format_time(datetime.time(hour, minute), "short", locale=self._target)
            else:  # which may as well be a score or a duration
                written = f"{match['hour']}:{minute:02}"
            sure = bool(half) or not 1 <= hour <= 12
            yield Span(
                match.start(), match.end(), "value", written, partial(self._accepts, hour, minute, sure, written)
            )

    def _accepts(self, hour: int, minute: int, sure: bool, written: str, _output: str) -> str:
        """`sure` is whether the source says which half of the day it means."""
        minutes = f"(?:[:.]|{SPACE}?h{SPACE}?| Uhr |[时点時시] ?){minute:02}" if minute else "(?:[:.]00|h00)?"
        full, half = (f"0?{number}{minutes}{WHOLE}" for number in (hour or "(?:0|24)", hour % 12 or 12))
        if not sure:
            return f"{ALONE}(?:{full}|{hour + 12}{minutes}{WHOLE})"
        own, other = (self._periods(one) for one in (hour, (hour + 12) % 24))
        near = r"[^\d,;]{0,12}(?:\d[\d:.]*[^\d,;]{0,6})?"  # a range names its half of the day once
        forms = [f"{full}(?![^\\d,;]{{0,6}}{other})", f"{half}(?={near}{own})", f"(?<={own}{near}){half}"]
        return f"{ALONE}(?:{regex.escape(written)}|{'|'.join(forms)})"

    def _periods(self, hour: int) -> str:
        """The pattern of the target's words for this time of day, such as "pm" and "abends"."""
        names = self._target.day_periods["format"]["wide"]
        close = [datetime.time(one, 30) for one in range(hour - 1, hour + 2) if one // 12 == hour // 12]
        words = (names.get(dates.get_period_id(time, locale=self._target), "") for time in close)
        half = "ap"[hour // 12]
        return rf"(?<!\p{{Latin}})(?:(?i:{half}\.? ?m)(?!\p{{L}})|{stems(word.split()[-1] for word in words if word)})"


class Dates:
    def __init__(self, source: Locale, target: Locale) -> None:
        self._source, self._target = source, target

    @cached_property
    def _months(self) -> dict[str, int]:
        named = ((name.rstrip("."), month) for month in range(1, 13) for name in _month_names(self._source, month))
        return {form: month for name, month in named if name.isalpha() for form in (name, name.upper(), name.title())}

    @cached_property
    def _pattern(self) -> Any:
        month = rf"(?P<month>{either(self._months)})(?!\p{{L}})"
        day = r"(?P<day>3[01]|[12]\d|0?[1-9])(?:(?i:st|nd|rd|th|er)|(?![,:/]?\d|\.\d))(?![\p{Latin}%°])"
        year = rf"(?:\.?,?{SPACE}(?:de )?(?P<year>[12]\d{{3}}){WHOLE})?"
        numeric = r"(?P<parts>\d{1,2}(?P<mark>[./])\d{1,2}(?P=mark)(?:[12]\d{3}|(?<=/)\d\d)|[12]\d{3}-\d\d-\d\d)"
        # In "December 24 and 25" the month is of both days, which are left as numbers for the model to arrange.
        other, joint = r"(?<![\d:.,])\d\d?(?:st|nd|rd|th|er)?", rf"(?:,?(?:{RANGE.pattern})|, | & )"
        first = rf"(?<!{other}\.?{joint})"
        last = rf"(?!{joint}{other}(?![.,:]?\d| ?(?i:[ap]\.?m)\b))"
        count = r"(?!(?<=\b[Ii]n )\p{L}+ \d\d? \p{Ll})"  # "In May 20 people came"
        named = rf"(?:{first}{day}\.?{SPACE}(?:(?i:of|de) )?{month}|{count}{month}\.?{SPACE}{day}{last}){year}"
        return regex.compile(rf"{_START}(?:{numeric}{WHOLE}(?![\w-])|{named})")

    def find(self, text: str) -> Iterator[Span]:
        for match in self._pattern.finditer(text) if _DIGIT.search(text) else ():
            readings = self._readings(match)
            if len(readings) > 1:
                yield Span(match.start(), match.end(), "exact", flag="date")
            elif readings:
                date, dated = readings[0], bool(match["parts"] or match["year"])
                layout: Any = self._target.datetime_skeletons["MMMMd"]
                if match["parts"]:
                    layout = regex.sub("y+", "y", self._target.date_formats["short"].pattern)
                elif dated:
                    layout = "long"
                written = match[0] if "-" in match[0] else dates.format_date(date, layout, self._target)
                yield Span(match.start(), match.end(), "value", written, partial(self._accepts, date, dated, written))

    def _readings(self, match: Any) -> list[datetime.date]:
        if match["month"]:
            found = [(int(match["year"] or 2000), self._months[match["month"]], int(match["day"]))]
        elif match["mark"]:
            first, second, year = map(int, match["parts"].split(match["mark"]))
            year += 0 if year > 99 else 2000 if year < 50 else 1900
            found = [(year, second, first), (year, first, second)]
        else:
            year, month, day = map(int, match["parts"].split("-"))
            found = [(year, month, day)]
        valid = list(dict.fromkeys(date for parts in found if (date := _date(*parts))))
        # Only English with no region leaves the order open.
        if len(valid) > 1 and (self._source.language != "en" or self._source.territory):
            return [valid[self._source.date_formats["short"].pattern.startswith("M")]]
        return valid

    def _accepts(self, date: datetime.date, dated: bool, written: str, _output: str) -> str:
        month = stems(_month_names(self._target, date.month))
        day = rf"0?{date.day}(?!\d)(?:\.(?={SPACE}\p{{L}})|st|nd|rd|th|er|º)?"
        year = rf"[.,]?{SPACE}(?:de )?{date.year}" if dated else ""
        digits = regex.sub(r"(?<!\d)0?(?=\d(?!\d))", "0?", regex.escape(written))
        return rf"{ALONE}(?:{digits}|{day}{SPACE}(?:(?:of|de) )?{month}{year}|{month}\.?{SPACE}{day}{year}){WHOLE}"


def _month_names(locale: Locale, month: int) -> set[str]:
    return {locale.months[use][width][month] for use in ("format", "stand-alone") for width in ("wide", "abbreviated")}


def _date(year: int, month: int, day: int) -> datetime.date | None:
    try:
        return datetime.date(year, month, day)
    except ValueError:
        return None
