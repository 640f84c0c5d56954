"""The one reader of tables, in whatever format and as spreadsheets and people save them; and a writer."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import Columns, fold, folded
from fairseq_emmt.formats.headers import (
    IMAGE_FILE,
    MAX_TITLE_LINES,
    Aliases,
    Layout,
    NoHeader,
    find_layout,
    image_columns,
)
from fairseq_emmt.formats.memories import read_memory
from fairseq_emmt.formats.outputs import Inputs, check_output, write_output
from fairseq_emmt.formats.records import read_json, read_parquet
from fairseq_emmt.formats.sheets import Delimited, Grid, Rows, Several, Sheet, Shown, Unreadable
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.formats.workbooks import read_workbook

logger = logging.getLogger(__name__)

_KINDS = {
    "workbook": ".xlsx .xlsm",
    "JSON Lines": ".jsonl .ndjson",
    "JSON": ".json",
    "Parquet": ".parquet",
    "XML": ".tmx .xlf .xliff .sdlxliff .mqxliff .mxliff .xml",
    "an old Excel workbook": ".xls",
    "an OpenDocument spreadsheet": ".ods",
    "a Numbers spreadsheet": ".numbers",
    "a Word document": ".docx",
}
_READERS: dict[str, Callable[[Path], Sequence[Sheet]]] = {
    "delimited": lambda path: [Delimited(path)],
    "workbook": read_workbook,
    "JSON Lines": read_json,
    "JSON": read_json,
    "Parquet": read_parquet,
    "XML": read_memory,
}
_HELD_OUT = re.compile(r"(?<![a-z])(val|valid|validation|dev|test|testing|eval)(?![a-z])", re.IGNORECASE)
# What a spreadsheet takes for the start of a formula, after any apostrophes that were put there to prevent it.
_FORMULA = re.compile(r"'*\s*[-=+@－＝＋＠]")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


@dataclass
class Table:
    """A sheet under its header. `names` are the columns as the command knows them."""

    path: Path
    sheet: Sheet
    layout: Layout
    names: list[str]
    rows: Iterable[tuple[int, list[str]]]

    def keep(self, column: int, values: Collection[str]) -> None:
        """Keep the rows that have one of `values`, which are in lower case, in this column."""
        self.rows = [row for row in self.rows if squeeze(row[1][column]).casefold() in values]

    def select(
        self, required: Sequence[str], optional: Sequence[str] = (), *, lists: bool = False, hidden: bool = False
    ) -> Iterator[Row]:
        """The named cells. With `lists`, a list of texts gives a row for each. With `hidden`, hidden rows count."""
        wanted, positions = [*required, *optional], {}
        if "image" in wanted and not image_columns([name for name in self.names if name in wanted]):
            self._find_images(wanted)
        for name in wanted:
            count = self.names.count(fold(name))
            if count > 1 or (count == 0 and name in required):
                cause = f"{count} columns are named {name!r}; one is needed"
                raise InputError.at(self.path, self.layout.line or 1, cause)
            if count:
                positions[name] = self.names.index(fold(name))
        unfinished = 0
        for line, row in self.rows:
            cells = {name: row[position] for name, position in positions.items()}
            if line in self.sheet.hidden and not hidden and any(cells.values()):
                cause = "this row is hidden or filtered out, so it may or may not be meant; show it, or delete it"
                raise InputError.at(self.path, line, cause)
            if self.sheet.sparse and not all(cells[name].strip() for name in required):
                unfinished += 1
            elif lists and isinstance(several := cells[required[0]], Several):
                yield from (self._row(line, cells | {required[0]: text}) for text in several.texts)
            else:
                yield self._row(line, cells)
        if unfinished:
            logger.info(f"{self.path}: left out {unfinished:,} units with no finished text in {' or '.join(required)}")

    def _row(self, line: int, cells: dict[str, str]) -> Row:
        for cell in cells.values():
            if isinstance(cell, Unreadable):
                raise InputError.at(self.path, line, cell)
        return Row(line, {name: cell if isinstance(cell, Shown) else cell.strip() for name, cell in cells.items()})

    def _find_images(self, wanted: Sequence[str]) -> None:
        """Give the name `image` to the spare column that has a usual name for images, or else holds their files."""
        self.rows, names = list(self.rows), self.names
        spare = [column for column, name in enumerate(names) if name not in folded(wanted)]
        # A list under the key `images` is not a caption's image.
        spare = [column for column in spare if not all(isinstance(row[column], Unreadable) for _, row in self.rows[:1])]
        found = [names.index(name) for name in image_columns([names[column] for column in spare])[:1]]
        if not found or names[found[0]].startswith("file"):
            for column in sorted(set(spare) - set(found)):
                cells = list(itertools.islice(filter(None, (row[column].strip("- ") for _, row in self.rows)), 1000))
                found += [column] * (2 * sum(bool(IMAGE_FILE.search(cell)) for cell in cells) > len(cells))
        if len(found) > 1:
            choices = " and ".join(repr(names[column]) for column in found)
            cause = f"the columns {choices} could each hold the images; choose with --columns image=NAME"
            raise InputError(f"{self.path}: {cause}")
        self.names = ["image" if [column] == found else name for column, name in enumerate(names)]


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), columns: Sequence[str] | None = None
) -> list[Row]:
    """The named cells of each row that is not empty. Other columns are ignored.

    `columns` is the value of `--columns`. The column `image` is also found under its usual other names, or by the file
    names in it.
    """
    tables = open_tables(path, required, optional, Columns.of(path, columns))
    return [row for table in tables for row in table.select(required, optional)]


def kind_of(path: Path) -> str:
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    return next((kind for kind, suffixes in _KINDS.items() if suffix in suffixes.split()), "delimited")


def open_sheets(path: Path) -> Sequence[Sheet]:
    if (kind := kind_of(path)) not in _READERS:
        raise InputError(f"{path}: {kind} is not read; save it as CSV or .xlsx, with one row for each caption")
    return _READERS[kind](path)


def open_tables(
    path: Path, required: Sequence[str], optional: Sequence[str], columns: Columns, aliases: Aliases = lambda header: {}
) -> list[Table]:
    """Each sheet of a file that has the required columns."""
    sheets, tables, others, errors = open_sheets(path), [], [], []
    for sheet in sheets:
        try:
            if len(sheets) > 1 and _width(sheet) < len(required):
                raise NoHeader(f"{path}: no sheet has the {len(required)} columns {', '.join(required)}")
            layout = find_layout(path, sheet, required, optional, columns, aliases)
            tables.append(Table(path, sheet, layout, layout.names, body(path, sheet, layout)))
        except NoHeader as error:
            others.append(sheet)
            errors.append(error)
    if not tables:
        raise errors[0]
    if len(sheets) > 1:
        _check_sheets(path, tables, others, required)
    for name, values in columns.only.items():
        having = [table for table in tables if name in (*table.layout.header, *table.names)]
        for table in having:
            table.keep((table.layout.header if name in table.layout.header else table.names).index(name), values)
        if having and not any(table.rows for table in having):
            raise InputError(f"{path}: no row has {' or '.join(sorted(values))} in the column {name}")
    return tables


def body(path: Path, sheet: Sheet, layout: Layout) -> Rows:
    """The rows below the header that are not empty."""
    width, first = len(layout.names), layout.header[:1]
    for line, cells in sheet.rows(layout.line, layout.separator, width):
        # Joining tables with cat repeats their header.
        if not any(cell.strip() for cell in cells) or ([fold(cells[0])] == first and folded(cells) == layout.header):
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError.at(path, line, f"{len(cells)} cells for {width} columns")
        yield line, cells


def _width(sheet: Sheet) -> int:
    return len({column for row in sheet.cells.values() for column in row}) if isinstance(sheet, Grid) else 0


def _check_sheets(path: Path, tables: list[Table], others: list[Sheet], required: Sequence[str]) -> None:
    """All sheets with the columns are read as one table, unless that could lose captions or mix sets."""
    read = ", ".join(repr(table.sheet.name) for table in tables)
    first = tables[0]
    names = {theirs for theirs, ours in zip(first.layout.header, first.names, strict=False) if ours in folded(required)}
    for sheet in others:
        top = {fold(cell) for _, cells in sheet.top(MAX_TITLE_LINES + 1, "") for cell in cells}
        if _width(sheet) == _width(first.sheet) > 1 or names & top:
            cause = f"the sheet {sheet.name!r} looks like more of {first.sheet.name!r}, but lacks its header"
            raise InputError(f"{path}: {cause}; give it that header, or hide it")
    if len(tables) > 1 and any(_HELD_OUT.search(table.sheet.name) for table in tables):
        raise InputError(f"{path}: the sheets {read} seem to be different sets; save each as a file of its own")
    lacking = f", but not {', '.join(repr(sheet.name) for sheet in others)}, without the columns" * bool(others)
    logger.info(f"{path}: read the sheets {read}{lacking}")


def write_table(path: Path, rows: Iterable[Sequence[str]], overwrite: bool = False, inputs: Inputs = ()) -> None:
    """Write CSV or TSV, by the suffix. A cell that would be a formula gets an apostrophe, which `unguard` removes."""
    suffix, text = path.suffix.lower(), io.StringIO()
    if suffix not in (".csv", ".tsv", ".txt"):
        raise InputError(f"{path}: a table's name must end in .csv or .tsv")
    if suffix == ".csv":
        text.write("\ufeff")  # without it, Excel does not read UTF-8
        writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    else:
        writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(guard, row) for row in rows)
    content = text.getvalue().encode()
    if path.is_file() and path.read_bytes() == content:
        return
    check_output(path, "table", inputs, overwrite=overwrite)
    if path.is_file() and not overwrite:  # even untouched, it may be the only copy of what people wrote
        raise InputError(f"{path} exists, and may hold someone's work; choose another name, or give --overwrite")
    write_output(path, content, "table", inputs, overwrite=overwrite)


def guard(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
