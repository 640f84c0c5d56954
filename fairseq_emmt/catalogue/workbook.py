"""Excel workbooks. Each visible sheet that has the columns gets the new ones, and every other part is copied."""

import copy
import itertools
import logging
import shutil
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import openpyxl
from openpyxl.packaging.relationship import get_dependents, get_rels_path

from fairseq_emmt.catalogue.columns import NewCells, Selection
from fairseq_emmt.catalogue.spreadsheet_xml import Addition, SheetCopier, Survey, TableCopier
from fairseq_emmt.errors import InputError, Place
from fairseq_emmt.formats.headers import MAX_TITLE_LINES, NoHeader
from fairseq_emmt.formats.sheets import Grid
from fairseq_emmt.formats.text import MAX_TEXT_BYTES
from fairseq_emmt.formats.workbooks import UNCALCULATED, reading_workbook, shown_text, unsaved_values

logger = logging.getLogger(__name__)

_MAX_COLUMNS, _MAX_CELL = 16_384, 32_767  # Excel's limits; the second is in UTF-16 units


class _Sheet(NamedTuple):
    cells: Any  # openpyxl's read-only worksheet
    chosen: Selection
    addition: Addition


class WorkbookTable:
    """It holds the workbook's shared strings, and one row at a time."""

    def __init__(self, path: Path, columns: Sequence[str], target_lang: str) -> None:
        self._path, self._sheets = path, dict[str, _Sheet]()
        refusals = {}
        with reading_workbook(path):
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                    raise InputError(f"{path}: over the limit of {MAX_TEXT_BYTES:,} bytes, unpacked")
            book = openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)
            self._archive = book._archive
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # many programs state them wrongly
                try:
                    self._sheets[sheet._worksheet_path] = self._open(sheet, columns, target_lang)
                except NoHeader as error:
                    refusals[sheet.title] = error
        if not self._sheets:
            raise next(iter(refusals.values()), InputError(f"{path} has no visible sheet"))
        for title in refusals:
            logger.info(f"{path}: the sheet {title!r} lacks {' or '.join(map(repr, columns))}, so it stays as it is")

    def rows(self) -> Iterator[list[str]]:
        return (texts for sheet in self._sheets.values() for _, texts in self._numbered(sheet))

    def write(self, file: IO[bytes], new_cells: NewCells) -> None:
        tables = {name: sheet for part, sheet in self._sheets.items() for name in self._tables(part)}
        with zipfile.ZipFile(file, "w") as output:
            for part in self._archive.infolist():
                with self._archive.open(part) as source, output.open(copy.copy(part), "w") as target:
                    if sheet := self._sheets.get(part.filename):
                        header = (sheet.addition.header_row, sheet.addition.names)
                        rows = ((number, _fitted(new_cells(texts))) for number, texts in self._numbered(sheet))
                        SheetCopier(target, sheet.addition, itertools.chain([header], rows)).copy(source)
                    elif sheet := tables.get(part.filename):
                        TableCopier(target, sheet.addition).copy(source)
                    else:
                        shutil.copyfileobj(source, target)

    def _open(self, sheet: Any, columns: Sequence[str], target_lang: str) -> _Sheet:
        filled = (row for row in enumerate(sheet.iter_rows(), 1) if any(cell.value is not None for cell in row[1]))
        top = {n: dict(enumerate(map(shown_text, row))) for n, row in itertools.islice(filled, MAX_TITLE_LINES + 1)}
        chosen = Selection.find(self._path, Grid(top), columns, target_lang)
        with self._archive.open(sheet._worksheet_path) as source:
            survey = Survey(source, chosen.layout.line, 0 in unsaved_values(self._archive))
        for position in chosen.positions:
            if row := survey.uncalculated.get(position + 1):
                raise InputError.at(self._path, _place(sheet, row), UNCALCULATED)
        like = [position + 1 for position in chosen.positions for _ in range(2)]
        addition = Addition(chosen.layout.line, survey.width, chosen.new_names, like)
        if addition.end > _MAX_COLUMNS:
            raise InputError(f"{self._path}: the sheet {sheet.title!r} has no room for more columns")
        return _Sheet(sheet, chosen, addition)

    def _numbered(self, sheet: _Sheet) -> Iterator[tuple[int, list[str]]]:
        """The rows below the header that have a text."""
        first, positions = sheet.addition.header_row + 1, sheet.chosen.positions
        with reading_workbook(self._path):
            for number, row in enumerate(sheet.cells.iter_rows(first, max_col=max(positions) + 1), first):
                cells = [shown_text(cell) if n in positions else "" for n, cell in enumerate(row)]
                if any(cells):
                    yield number, sheet.chosen.texts(_place(sheet.cells, number), cells)

    def _tables(self, part: str) -> list[str]:
        if get_rels_path(part) not in self._archive.namelist():
            return []
        return [one.target for one in get_dependents(self._archive, get_rels_path(part)) if one.Type.endswith("/table")]


def _place(sheet: Any, row: int) -> Place:
    return Place.of(f"sheet {sheet.title!r}, row", row)


def _fitted(cells: list[str]) -> list[str]:
    for translation in range(0, len(cells), 2):
        if len(cells[translation].encode("utf-16-le")) > 2 * _MAX_CELL:
            cells[translation : translation + 2] = "", f"not translated: over a cell's {_MAX_CELL:,} characters"
    return cells
