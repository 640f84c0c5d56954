"""A workbook's numbers and dates as its sheet shows them, by the format codes of ECMA-376, section 18.8.31.

The separators and the names of months are English, since a workbook does not record its writer's language.
"""

import re
from datetime import date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*]|General|AM/PM|E[-+]0+|y+|m+|d+|h+|s+|.', re.IGNORECASE | re.DOTALL)
_BUILT_IN = {
    # These stand for the short date of whichever computer opens the file.
    "mm-dd-yy": "yyyy-mm-dd",
    "m/d/yy h:mm": "yyyy-mm-dd hh:mm",
    # openpyxl's code for the accounting format lacks its semicolons.
    r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)': r'"$"#,##0.00;"$"\(#,##0.00\);"$-"',
}
_PLACEHOLDERS = {"0": "0", "#": "", "?": " "}
_ROUNDING = Context(prec=400, rounding=ROUND_HALF_UP)


def shown(value: float | date | time | timedelta, code: str) -> str | None:
    """None for a format that is not known here: a fraction, a condition, or a month's name in another language."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(_BUILT_IN.get(code, code)):
        if token == ";":
            sections.append([])
        elif re.match(r"\[([<>=]|DBNum|NatNum)", token, re.IGNORECASE):
            return None
        else:
            sections[-1].append(token)
    if not isinstance(value, int | float):
        return _moment(value, sections[0])
    section = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    text = _number(Decimal(f"{abs(value):.15g}" if isinstance(value, float) else abs(value)), sections[section])
    return text and "-" * (value < 0 and section == 0 and bool(re.search("[1-9]", text))) + text


def _literal(token: str) -> str:
    if token[0] == "[":  # a colour, or a currency and a locale as in [$€-407]
        return token[2:-1].partition("-")[0] if token[1] == "$" else ""
    return {'"': token[1:-1], "\\": token[1:], "_": " ", "*": ""}.get(token[0], token)


def _number(value: Decimal, tokens: list[str]) -> str | None:
    texts = [f"{value:f}" if token.lower() in ("general", "@") else _literal(token) for token in tokens]
    slots = [n for n, token in enumerate(tokens) if token in _PLACEHOLDERS]
    if not slots:
        return "".join(texts)
    if "/" in tokens[slots[0] : slots[-1] + 2] and "?" in tokens:
        return None
    point = tokens.index(".") if "." in tokens else len(tokens)
    whole, decimals = [n for n in slots if n < point], [n for n in slots if n > point]
    commas = [n for n, token in enumerate(tokens) if token == "," and n > slots[0]]
    grouped = [n for n in commas if whole and n < whole[-1]]
    thousands = [n for n in commas if n not in grouped and tokens[n - 1] in ("0", "#", "?", ",")]
    for n in grouped + thousands:
        texts[n] = ""
    value = value.scaleb(2 * tokens.count("%") - 3 * len(thousands))
    for n, token in enumerate(tokens):
        if re.fullmatch("[Ee][-+]0+", token):
            if len(whole) != 1:
                return None
            power = Context(len(decimals) + 1, ROUND_HALF_UP).plus(value).adjusted() if value else 0
            texts[n] = token[0] + ("-" if power < 0 else token[1].strip("-")) + str(abs(power)).zfill(len(token) - 2)
            value = value.scaleb(-power)
    before, _, after = f"{_ROUNDING.quantize(value, Decimal(1).scaleb(-len(decimals))):f}".partition(".")
    before, after = before.lstrip("0"), after.rstrip("0")
    for place, n in enumerate(decimals):
        texts[n] = after[place : place + 1] or _PLACEHOLDERS[tokens[n]]
    for n in reversed(whole):  # the first slot takes all the digits that are left
        texts[n] = (before if n == whole[0] else before[-1:]) or _PLACEHOLDERS[tokens[n]]
        before = before[:-1]
    if not whole:
        texts[point] = before + "."
    elif grouped:
        digits = "".join(texts[whole[0] : whole[-1] + 1])
        texts[whole[0] : whole[-1] + 1] = [re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)]
    return "".join(texts)


def _moment(value: date | time | timedelta, tokens: list[str]) -> str | None:
    if isinstance(value, timedelta):
        moment = datetime.min + abs(value)
    elif isinstance(value, time):
        moment = datetime.combine(date.min, value)
    else:
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    moment += timedelta(microseconds=500_000)
    seconds, codes = int((moment - datetime.min).total_seconds()), [token.lower() for token in tokens]
    foreign = any(re.fullmatch(r"\[\$.*-(?![0-9a-f]*09]|en\b).*", code) for code in codes)
    if "0" in codes or (foreign and any(re.fullmatch("m{3,}|d{3,}", code) for code in codes)):
        return None
    fields = [n for n, code in enumerate(codes) if re.fullmatch(r"\[?([ymdhs])\1*]?", code)]
    kinds = [" ", *(codes[n].lstrip("[")[0] for n in fields), " "]
    texts = [f"{moment:%p}" if token.lower() == "am/pm" else _literal(token) for token in tokens]
    hour = (moment.hour % 12 or 12) if "am/pm" in codes else moment.hour
    for n, before, kind, after in zip(fields, kinds, kinds[1:], kinds[2:], strict=False):
        size = codes[n].count(kind)
        if codes[n][0] == "[":
            texts[n] = str(seconds // {"h": 3600, "m": 60}.get(kind, 1)).zfill(size)
        elif kind == "y":
            texts[n] = moment.strftime("%Y" if size > 2 else "%y")
        elif size > 2:
            name = moment.strftime("%B" if kind == "m" else "%A")
            texts[n] = name[: {3: 3, 5: 1}.get(size)]
        else:
            month_or_minute = moment.minute if before == "h" or after == "s" else moment.month
            texts[n] = str({"d": moment.day, "h": hour, "s": moment.second}.get(kind, month_or_minute)).zfill(size)
    return "".join(texts)
