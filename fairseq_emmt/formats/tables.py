"""Tables as spreadsheets and people save them: finding the header, and the columns that a command wants."""

import csv
import io
import itertools
import logging
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.outputs import Inputs, check_output, write_output
from fairseq_emmt.formats.sheets import NOT_TEXT, Rows, Sheet, open_sheet
from fairseq_emmt.formats.text import squeeze

logger = logging.getLogger(__name__)

MAX_TITLE_LINES = 20
IMAGE_FILE = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?|ppm|avif|heic)(#\d+)?$", re.IGNORECASE)

# In order of preference, and without the spaces, hyphens or underscores that a header may put between their parts.
_IMAGE_COLUMNS = [
    f"{thing}{detail}"
    for thing in ("image", "img", "photo", "picture", "pic", "file")
    for detail in ("", "s", "id", "name", "file", "filename", "path")
]
_HEADER_WORDS = frozenset(
    "caption captions text sentence description source src target tgt trg translation original english id".split()
)
# A column's name is a few words, with no sentence's punctuation and no number but that of `x1`.
_LABEL = re.compile(r"(?:(?:[^\W\d_]|[\u0300-\u0dff]){1,30}\d?(?:[ _()-]{1,2}|$)){1,3}")
# What a spreadsheet takes for the start of a formula, after any apostrophes that were put there to prevent it.
_FORMULA = re.compile(r"'*\s*[-=+@－＝＋＠]")


class Row(NamedTuple):
    line: int
    cells: dict[str, str]


class _Layout(NamedTuple):
    line: int  # of the header, or 0
    separator: str
    header: list[str]  # as the file has it
    names: list[str]  # as the command knows the columns


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), columns: Sequence[str] | None = None
) -> list[Row]:
    """The named cells of each row that is not empty. Other columns are ignored.

    The header may stand below a title, in any letter case, and decides the separator. `columns` either names all the
    columns in order, or says what the header calls some of them, as in `en=English`. The column `image` is also found
    under its usual other names, or by the file names in it.
    """
    sheet, wanted = open_sheet(path), [*required, *optional]
    if columns and not any("=" in column for column in columns):
        layout = _given_layout(path, sheet, required, _names(columns))
    else:
        layout = _find_header(path, sheet, required, columns or ())
    names, body = layout.names, _body(path, sheet, layout)
    if "image" in wanted and not any(_bare(name) in _IMAGE_COLUMNS and name in wanted for name in names):
        body = iter(held := list(body))
        names = _with_image(path, names, wanted, held)
    positions = {}
    for name in wanted:
        count = names.count(name.casefold())
        if count > 1 or (count == 0 and name in required):
            raise InputError.at(path, max(layout.line, 1), f"{count} columns are named {name!r}; one is needed")
        if count:
            positions[name] = names.index(name.casefold())
    rows = []
    for line, cells in body:
        rows.append(Row(line, {name: cells[position].strip() for name, position in positions.items()}))
        if NOT_TEXT in rows[-1].cells.values():
            raise InputError.at(path, line, "a list or an object stands for a cell; give each caption its own line")
    return rows


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row names its columns: each cell could be a name, and one is among `names` or the usual ones."""
    labels = [cell for cell in _names(cells) if cell]
    known = _HEADER_WORDS | {*_IMAGE_COLUMNS, *_names(names)}
    usual = (_bare(label) in known or known.issuperset(re.findall(r"[^\W_]+", label)) for label in labels)
    return _could_be_header(labels) and any(usual)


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
    writer.writerows([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    content = text.getvalue().encode()
    if path.is_file() and path.read_bytes() == content:
        return
    check_output(path, "table", inputs, overwrite=overwrite)
    if path.is_file() and not overwrite:  # even untouched, it may be the only copy of what people wrote
        raise InputError(f"{path} exists, and may hold someone's work; choose another name, or give --overwrite")
    write_output(path, content, "table", inputs, overwrite=overwrite)


def unguard(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell


def _names(cells: Sequence[str]) -> list[str]:
    # Mechanical Turk names its columns Input.image and Answer.deletion.
    names = [re.sub(r"^(input|answer)\.", "", squeeze(cell).casefold()) for cell in cells]
    while names and not names[-1]:
        names.pop()
    return names


def _bare(name: str) -> str:
    return re.sub("[ _-]", "", name)


def _could_be_header(cells: Sequence[str]) -> bool:
    filled = [cell for cell in _names(cells) if cell]
    return len(filled) > 1 and all(map(_LABEL.fullmatch, filled))


def _find_header(path: Path, sheet: Sheet, required: Sequence[str], columns: Sequence[str]) -> _Layout:
    if not all("=" in column for column in columns):
        raise InputError("--columns takes every column's name in order, or only pairs such as en=English, but not both")
    pairs = [[*_names(column.split("=", 1)), "", ""][:2] for column in columns]
    renamed = {theirs: ours for ours, theirs in pairs}
    # The image's column can have many names, so any other that is required shows better where the header is.
    needed = [name for name in required if name != "image" and name.casefold() not in renamed.values()] + [*renamed]
    tops = [(line, mark, cells) for mark in sheet.separators for line, cells in sheet.top(MAX_TITLE_LINES + 1, mark)]
    closest, missing = 1, needed or ["image"]
    for line, separator, cells in sorted(tops, key=lambda top: top[0]):
        header = _names(cells)
        lacking = [name for name in needed if name.casefold() not in header]
        if not lacking and (needed or any(_bare(name) in _IMAGE_COLUMNS for name in header)):
            names = [renamed.get(name, "" if name in renamed.values() else name) for name in header]
            return _Layout(line, separator, header, names)
        if 0 < len(lacking) < len(missing):
            closest, missing = max(line, 1), lacking
    lacks = f" (this line lacks {' and '.join(missing)})" if len(missing) < len(needed) else ""
    shown = [*renamed] or required
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    example = ",".join(f"{name}=NAME" for name in ([ours for ours, _ in pairs] or missing))
    raise InputError.at(
        path,
        closest,
        f"no header names the columns {listed}{lacks}; say what the header calls them with --columns {example}, "
        f"or name all the columns in their order, as in --columns {','.join(required)}",
    )


def _given_layout(path: Path, sheet: Sheet, required: Sequence[str], names: list[str]) -> _Layout:
    """The user has named the columns in order. The table may have a header all the same."""
    separator = _find_separator(path, sheet, len(names))
    top = [(line, cells) for line, cells in sheet.top(2 * MAX_TITLE_LINES, separator) if _names(cells)]
    # A title has one cell.
    first = next((n for n, (_, cells) in enumerate(top) if sum(map(bool, _names(cells))) > 1), 0)
    line, cells = top[first] if top else (1, [])
    if line == 0 or is_header(cells, names):
        header = _names(cells)
        for theirs, ours in zip(header, names, strict=False):
            image_for_text = _bare(theirs) in _IMAGE_COLUMNS and "image" in names and ours in set(required) - {"image"}
            if theirs != ours and theirs and (theirs in names or image_for_text):
                raise InputError.at(path, max(line, 1), f"--columns has {ours} where this header has {theirs}")
        if header != names:
            logger.info(f"{path}: line {max(line, 1)} is taken for a header, and not for a caption")
        return _Layout(line, separator, header, names)
    below = [row for _, row in top[first + 1 :]]
    if below and _could_be_header(cells) and not any(map(_could_be_header, below)):
        own = ",".join(f"{ours}={theirs}" for ours, theirs in zip(names, _names(cells), strict=False) if theirs)
        cause = (
            f'this looks like a header. If it is, give --columns "{own}"; if not, add a header of your columns\' names'
        )
        raise InputError.at(path, line, cause)
    return _Layout(0, separator, names, names)


def _find_separator(path: Path, sheet: Sheet, width: int) -> str:
    if len(sheet.separators) == 1:
        return sheet.separators[0]
    unfit = []
    for splits in zip(*(sheet.top(MAX_TITLE_LINES + 1, separator) for separator in sheet.separators), strict=True):
        cells = {separator: cells for separator, (_, cells) in zip(sheet.separators, splits, strict=True)}
        if len(cells["\t"]) > 1:  # captions hold commas but not tabs, so a tab settles it
            return "\t"
        fitting = [separator for separator, row in cells.items() if len(_names(row)) <= width <= len(row)]
        if len(fitting) == 1 and not cells[fitting[0]][0].startswith("sep="):
            return fitting[0]
        unfit.append(splits[0][0])
    if unfit:
        cause = f"no one separator gives the {width} columns of --columns; name every column, or use tabs"
        raise InputError.at(path, unfit[0], cause)
    return "\t"


def _body(path: Path, sheet: Sheet, layout: _Layout) -> Rows:
    width = len(layout.names)
    for line, cells in sheet.rows(layout.line, layout.separator, width):
        # Joining tables with cat repeats their header.
        if not any(cell.strip() for cell in cells) or _names(cells) == layout.header:
            continue
        if len(cells) < width or any(cell.strip() for cell in cells[width:]):
            raise InputError.at(path, line, f"{len(cells)} cells for {width} columns")
        yield line, cells


def _with_image(path: Path, names: list[str], wanted: Sequence[str], rows: list[tuple[int, list[str]]]) -> list[str]:
    """`names`, with `image` for the spare column that has a usual name for images, or else holds their file names."""
    spare = [column for column, name in enumerate(names) if name not in _names(wanted)]
    found = [column for usual in _IMAGE_COLUMNS for column in spare if _bare(names[column]) == usual][:1]
    if not found or names[found[0]].startswith("file"):
        for column in set(spare) - set(found):
            cells = list(itertools.islice(filter(None, (row[column].strip("- ") for _, row in rows)), 1000))
            found += [column] * (2 * sum(bool(IMAGE_FILE.search(cell)) for cell in cells) > len(cells))
    if len(found) > 1:
        choices = " and ".join(repr(names[column]) for column in found)
        raise InputError(f"{path}: the columns {choices} could each hold the images; choose with --columns image=NAME")
    return ["image" if [column] == found else name for column, name in enumerate(names)]
