"""The rows of cells in a CSV or TSV file, a workbook or JSON Lines. `tables.py` gives their columns names."""

import csv
import itertools
import json
import re
import unicodedata
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines

MAX_WORKBOOK_BYTES = 128 << 20  # unpacked; about half a million rows of captions
MAX_JSON_KEYS = 1000
MAX_CELL_LINES = 50
NOT_TEXT = "\0"  # stands for a JSON list, which matters only in a column that is read

Rows = Iterator[tuple[int, list[str]]]

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_READABLE = "save it as CSV, TSV, .xlsx or JSON Lines, with one row for each caption"
_OTHER_FORMATS = {
    ".xls": "an old Excel workbook",
    ".ods": "an OpenDocument spreadsheet",
    ".numbers": "a Numbers spreadsheet",
    ".docx": "a Word document",
    ".parquet": "Parquet",
    ".tmx": "TMX",
    ".xlf": "XLIFF",
    ".xliff": "XLIFF",
    ".xml": "XML",
}


class Grid:
    """A file whose cells need no separator. Row 0 holds the keys of JSON Lines."""

    separators = ("",)

    def __init__(self, rows: dict[int, dict[int, str]]) -> None:
        self._rows = rows

    def top(self, count: int, separator: str) -> Rows:
        return itertools.islice(self.rows(-1, separator, 0), count)

    def rows(self, after: int, separator: str, width: int) -> Rows:
        for number, cells in sorted(self._rows.items()):
            if number > after:
                yield number, [cells.get(column, "") for column in range(max(width, max(cells, default=0) + 1))]


class Delimited:
    separators = ("\t", ",", ";", "|")

    def __init__(self, path: Path) -> None:
        self._path, self._lines = path, read_lines(path)

    def top(self, count: int, separator: str) -> Rows:
        """The first lines that are not blank, each split on its own."""
        filled = ((number, line) for number, line in enumerate(self._lines, 1) if line.strip())
        return ((number, _split_line(line, separator)) for number, line in itertools.islice(filled, count))

    def rows(self, after: int, separator: str, width: int) -> Rows:
        return self._tab_rows(after, width) if separator == "\t" else self._csv_rows(after, separator)

    def _csv_rows(self, after: int, separator: str) -> Rows:
        lines = (line.rstrip() + "\n" for line in self._lines[after:])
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
        while done < len(self._lines):
            line, used = self._lines[done], 1
            cells = line.split("\t")
            if '"' in line:
                cells = [match[1].replace('""', '"') if (match := _QUOTED.fullmatch(c)) else c for c in cells]
                reader = csv.reader(
                    (line + "\n" for line in self._lines[done : done + MAX_CELL_LINES]), delimiter="\t", strict=True
                )
                try:
                    quoted = next(reader)
                except csv.Error:
                    quoted = []
                # A cell with both a line break and a tab is rather two rows that each have a stray quote.
                if len(quoted) == width and not any("\t" in cell and "\n" in cell for cell in quoted):
                    cells, used = quoted, reader.line_num
            yield done + 1, cells
            done += used


Sheet = Grid | Delimited


def open_sheet(path: Path) -> Sheet:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{path}: {_OTHER_FORMATS[suffix]} is not read; {_READABLE}")
    if suffix in (".xlsx", ".xlsm"):
        return _read_workbook(path)
    return _read_json_lines(path) if suffix in (".jsonl", ".ndjson", ".json") else Delimited(path)


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return line.split(separator)


def _cell(value: Any) -> str:
    if isinstance(value, list | dict):
        return NOT_TEXT
    if isinstance(value, float):  # pandas writes the id 17 as 17.0, and an empty cell as NaN
        value = None if value != value else int(value) if value.is_integer() else value
    return "" if value is None else unicodedata.normalize("NFC", str(value).replace("\ufeff", "").replace("\0", ""))


def _read_workbook(path: Path) -> Grid:
    """The first visible sheet, with each formula's saved value."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    try:
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not needed
            unpacked = sum(part.file_size for part in zipfile.ZipFile(file).infolist())
            book = None if unpacked > MAX_WORKBOOK_BYTES else openpyxl.load_workbook(file, data_only=True)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file can fail in the zip reader, the XML parser or openpyxl
        raise InputError(f"{path}: not a whole workbook, or one with a password ({error}); {_READABLE}") from None
    if book is None:
        raise InputError(f"{path}: over the limit of {MAX_WORKBOOK_BYTES:,} bytes, unpacked; save it as UTF-8 CSV")
    rows: dict[int, dict[int, str]] = {}
    for sheet in [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"][:1]:
        for (row, column), cell in sheet._cells.items():  # iter_rows would create every cell up to the last styled one
            if cell.value is not None:
                rows.setdefault(row, {})[column - 1] = unescape(_cell(cell.value))
        for merged in sheet.merged_cells.ranges:  # one image may stand beside several captions
            if value := rows.get(merged.min_row, {}).get(merged.min_col - 1):
                for row in range(merged.min_row, merged.max_row + 1):
                    rows.get(row, {})[merged.min_col - 1] = value
    return Grid(rows)


def _read_json_lines(path: Path) -> Grid:
    columns: dict[str, int] = {}
    rows = {}
    for number, line in enumerate(read_lines(path), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict) or isinstance(record.get("annotations", record.get("images")), list):
            cause = f"not one caption's JSON object (JSON arrays and COCO JSON are not read); {_READABLE}"
            raise InputError.at(path, number, cause)
        # Hugging Face keeps both languages in one object, as in {"translation": {"en": ..., "de": ...}}.
        inner = {key: value for part in record.values() if isinstance(part, dict) for key, value in part.items()}
        cells = {key: _cell(value) for key, value in (inner | record).items()}
        if re.search("[\ud800-\udfff]", "".join(cells.values())):
            raise InputError.at(path, number, "half of a character, such as \\ud83d; mend or remove it")
        rows[number] = {columns.setdefault(key, len(columns)): cell for key, cell in cells.items()}
        if len(columns) > MAX_JSON_KEYS:
            raise InputError.at(path, number, f"over the limit of {MAX_JSON_KEYS} different keys")
    return Grid({0: dict(enumerate(columns)), **rows})
