"""The visible sheets of an Excel workbook, with each cell as the sheet shows it."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.number_formats import shown
from fairseq_emmt.formats.sheets import Grid, Shown, Unreadable, cell_text, library

MAX_WORKBOOK_BYTES = 128 << 20  # unpacked; about half a million rows of captions

UNCALCULATED = Unreadable("a formula with no saved value; open the workbook in a spreadsheet program and save it")


@contextmanager
def reading_workbook(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong in the block into a message."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of styles and extensions, which are not needed
            yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except Exception as error:  # a damaged file can fail in the zip reader, the XML parser or openpyxl
        raise InputError(f"{path}: not a whole workbook, or one with a password ({error}); save it anew") from None


def unsaved_values(archive: zipfile.ZipFile) -> tuple[int | None, ...]:
    """XlsxWriter, which pandas uses, saves 0 for each formula and asks that all be calculated on opening."""
    return (None, 0) if _holds(archive, "/workbook.", rb'fullCalcOnLoad="(1|true)"') else (None,)


def read_workbook(path: Path) -> list[Grid]:
    openpyxl = library("openpyxl", path)
    with reading_workbook(path), path.open("rb") as file:
        archive = zipfile.ZipFile(file)
        if sum(part.file_size for part in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_WORKBOOK_BYTES:,} bytes, unpacked; save it as UTF-8 CSV")
        # openpyxl gives either the formulas or their values, so a workbook with formulas is loaded twice.
        formulas = set()
        if _holds(archive, "/worksheets/", rb"<(\w+:)?f[ >/]"):
            for sheet in openpyxl.load_workbook(file).worksheets:
                formulas |= {(sheet.title, place) for place, cell in sheet._cells.items() if cell.data_type == "f"}
        book, unsaved = openpyxl.load_workbook(file, data_only=True), unsaved_values(archive)
    grids = []
    for sheet in book.worksheets:
        rows: dict[int, dict[int, str]] = {}
        for (row, column), cell in sheet._cells.items():  # iter_rows would create every cell up to the last styled one
            if (sheet.title, (row, column)) in formulas and cell.data_type == "n" and cell.value in unsaved:
                rows.setdefault(row, {})[column - 1] = UNCALCULATED
            elif cell.value is not None:
                rows.setdefault(row, {})[column - 1] = shown_text(cell)
        for merged in sheet.merged_cells.ranges:  # one image may stand beside several captions
            if value := rows.get(merged.min_row, {}).get(merged.min_col - 1):
                for row in range(merged.min_row, merged.max_row + 1):
                    rows.get(row, {})[merged.min_col - 1] = value
        if rows and sheet.sheet_state == "visible":
            hidden = {row for row, dimension in sheet.row_dimensions.items() if dimension.hidden}
            grids.append(Grid(rows, sheet.title, hidden=hidden))
    for grid in grids if len(grids) > 1 else ():
        grid.unit = f"sheet {grid.name!r}, row"
    return grids or [Grid({})]


def shown_text(cell: Any) -> str:
    """The text of one of openpyxl's cells."""
    from openpyxl.utils.escape import unescape

    if cell.value is None or isinstance(cell.value, str):
        return cell_text(unescape(cell.value or ""))
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    try:
        text = shown(cell.value, cell.number_format)
    except (ArithmeticError, ValueError):  # infinity, or the last second of the year 9999
        text = None
    if text is None:
        return Unreadable(f"the number format {cell.number_format} is not read; type this cell as text, or save as CSV")
    number = Shown(text.strip())
    number.stored = cell_text(cell.value)
    return number


def _holds(archive: zipfile.ZipFile, parts: str, pattern: bytes) -> bool:
    return any(re.search(pattern, archive.read(name)) for name in archive.namelist() if parts in name)
