"""Rows of cells, which is what every table's format is read into. `tables.py` gives the columns their names."""

import csv
import importlib
import itertools
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from fairseq_emmt.errors import InputError, Place
from fairseq_emmt.formats.text import MAX_TEXT_BYTES, read_lines, stream_lines

Rows = Iterator[tuple[int, list[str]]]

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')

csv.field_size_limit(MAX_TEXT_BYTES)  # a shop's description may hold a whole image


class Unreadable(str):
    """A cell with no text to give, which matters only in a column that is read. The string says why."""


class Several(Unreadable):
    """A list of texts in one cell."""

    texts: list[str]


class Shown(str):
    """A number as a spreadsheet shows it, perhaps rounded."""

    stored: str


@dataclass
class Grid:
    """Cells that need no separator, by row and column. Row 0 holds the keys of a file that has keys for a header."""

    cells: dict[int, dict[int, str]]
    name: str = ""  # of a workbook's sheet
    unit: str = ""  # what messages call a row, if not a line
    hidden: Collection[int] = ()
    sparse: bool = False  # whether a row need not have each language, as in a translation memory
    lines: list[int] | None = None  # where each row starts, if that is not its number

    separators = ("",)

    def top(self, count: int, separator: str) -> Rows:
        return itertools.islice(self.rows(-1, separator, 0), count)

    def rows(self, after: int, separator: str, width: int) -> Rows:
        for number in sorted(self.cells):
            if number > after:
                cells, line = self.cells[number], self.lines[number] if self.lines else number
                row = [cells.get(column, "") for column in range(max(width, max(cells, default=0) + 1))]
                yield Place.of(self.unit, line) if self.unit else line, row


class Delimited:
    """CSV or TSV. The file is read anew for each pass, so that a large one is never held."""

    separators = ("\t", ",", ";", "|")
    name, sparse = "", False
    hidden: Collection[int] = ()

    def __init__(self, path: Path) -> None:
        self._path, self._piped = path, None if path.is_file() else read_lines(path)

    def top(self, count: int, separator: str) -> Rows:
        """The first lines that are not blank, each split on its own."""
        filled = ((number, line) for number, line in enumerate(self._lines(0), 1) if line.strip())
        return ((number, _split_line(line, separator)) for number, line in itertools.islice(filled, count))

    def rows(self, after: int, separator: str, width: int) -> Rows:
        return self._tab_rows(after, width) if separator == "\t" else self._csv_rows(after, separator)

    def _lines(self, after: int) -> Iterator[str]:
        return itertools.islice(stream_lines(self._path) if self._piped is None else self._piped, after, None)

    def _csv_rows(self, after: int, separator: str) -> Rows:
        def tidy(line: str) -> str:
            """The reader would refuse a space after a closing quote. One after a doubled quote is in a cell."""
            bare = line.rstrip()
            closed = (len(bare) - len(bare.rstrip('"'))) % 2 or bare.endswith(f'{separator}""')
            return (bare if closed else line) + "\n"

        lines = map(tidy, self._lines(after))
        reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True), after + 1
        try:
            for cells in reader:
                yield number, cells
                number = after + reader.line_num + 1
        except csv.Error as error:
            cause = f'bad quoting ({error}); put the whole cell in quotes and write each " inside it as ""'
            raise InputError.at(self._path, number, cause) from None

    def _tab_rows(self, done: int, width: int) -> Rows:
        """Between tabs a quote is an ordinary character, unless it encloses a whole cell."""
        lines = self._lines(done)
        while (line := next(lines, None)) is not None:
            cells, used = line.split("\t"), 1
            if '"' in line:
                cells = [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(c)) else c for c in cells]
                lines, ahead = itertools.tee(lines)
                reader = csv.reader((f"{one}\n" for one in itertools.chain([line], ahead)), delimiter="\t", strict=True)
                try:
                    quoted = next(reader)
                except csv.Error:
                    quoted = []
                if len(quoted) == width:
                    cells, used, spanned = quoted, reader.line_num, "\t".join(quoted).split("\n")
                    if len(spanned) > 1 and all(part.count("\t") == width - 1 > 0 for part in spanned):
                        cause = (
                            f"a quote opens here and closes on line {done + used}, so these lines may be {used} rows "
                            "or one; save the table as CSV or as a workbook, or remove one of the two quotes"
                        )
                        raise InputError.at(self._path, done + 1, cause)
                del ahead, reader  # which would keep every later line
            yield done + 1, cells
            done += used
            for _ in range(used - 1):
                next(lines)


Sheet = Grid | Delimited


def cell_text(value: Any) -> str:
    """A value of JSON, Parquet or a workbook as a cell."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        several = Several("a list stands for a cell, and two lists need not translate each other; give each pair a row")
        several.texts = list(map(cell_text, value))
        return several
    if isinstance(value, list | dict):
        return Unreadable("a list or an object stands for a cell; give each caption its own line")
    if isinstance(value, float):  # pandas writes the id 17 as 17.0, and an empty cell as NaN
        value = None if value != value else int(value) if value.is_integer() else value
    text = "" if value is None else str(value)
    if text.isascii() and text.isprintable():
        return text
    if re.search("[\ud800-\udfff]", text):
        return Unreadable("half of a character, such as \\ud83d; mend or remove it")
    return unicodedata.normalize("NFC", text.replace("\ufeff", "").replace("\0", "").replace("\r\n", "\n"))


def library(module: str, path: Path) -> ModuleType:
    """The module that reads a format, which an install for translating alone may lack."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(f"{path}: to read this format, run: pip install {module.partition('.')[0]}") from None


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return line.split(separator)
