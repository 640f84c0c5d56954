"""TSV and CSV tables as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines, squeeze

SEPARATORS = "\t,;|"
MAX_TITLE_LINES = 20

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), columns: Sequence[str] | None = None
) -> list[Row]:
    """The named cells of each row that is not empty.

    The header may stand below a title, in any letter case, and decides the separator. `columns` names the
    columns of a table that has no header. Other columns are ignored.
    """
    lines = read_lines(path)
    if columns is None:
        start, separator, header = _find_header(path, lines, required)
    else:
        start, header = 0, _names(columns)
        separator = _find_separator(path, lines, len(header))
    positions = {}
    for name in (*required, *optional):
        count = header.count(name.casefold())
        if count > 1 or (count == 0 and name in required):
            raise InputError.at(path, max(start, 1), f"{count} columns are named {name!r}; one is needed")
        if count:
            positions[name] = header.index(name.casefold())
    rows = []
    for line, cells in _split_rows(path, lines, start, separator, len(header)):
        if not any(cell.strip() for cell in cells) or _names(cells) == header:
            continue
        if len(cells) < len(header) or any(cell.strip() for cell in cells[len(header) :]):
            raise InputError.at(path, line, f"{len(cells)} cells for {len(header)} columns")
        rows.append(Row(line, {name: cells[position].strip() for name, position in positions.items()}))
    return rows


def _names(cells: Sequence[str]) -> list[str]:
    names = [squeeze(cell).casefold() for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str, list[str]]:
    wanted = set(_names(required))
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1], 1):
        for separator in SEPARATORS:
            header = _names(_split_line(line, separator))
            if wanted <= set(header):
                return number, separator, header
    raise InputError.at(
        path,
        1,
        f"no header names the columns {' and '.join(required)}; add one, or name the columns with --columns",
    )


def _find_separator(path: Path, lines: list[str], width: int) -> str:
    number, line = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
    # Captions hold commas but not tabs, so a tab settles it.
    if "\t" in line:
        return "\t"
    fitting = [separator for separator in SEPARATORS if len(_split_line(line, separator)) == width]
    if len(fitting) != 1:
        raise InputError.at(path, number, f"cannot tell which separator gives {width} columns; use tabs")
    return fitting[0]


def _split_rows(
    path: Path, lines: list[str], start: int, separator: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    if separator == "\t":
        for number, line in enumerate(lines[start:], start + 1):
            yield number, _split_tabs(line, width)
        return
    reader = csv.reader(
        (line.rstrip() + "\n" for line in lines[start:]),
        delimiter=separator,
        skipinitialspace=True,
        strict=True,
    )
    number = start + 1
    try:
        for cells in reader:
            yield number, cells
            number = start + reader.line_num + 1
    except csv.Error as error:
        cause = f'bad quoting ({error}); put the whole cell in quotes and write each " inside it as ""'
        raise InputError.at(path, number, cause) from None


def _split_tabs(line: str, width: int) -> list[str]:
    """Between tabs a quote is an ordinary character, unless it encloses a whole cell."""
    cells = line.split("\t")
    if len(cells) > width and len(quoted := _split_line(line, "\t")) == width and line.count('"') % 2 == 0:
        return quoted
    return [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(cell)) else cell for cell in cells]
