"""A user's table of boxes."""

import re
import sys
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import Box
from fairseq_emmt.formats.sheets import Shown
from fairseq_emmt.formats.tables import Row, kind_of, read_table

_EXTENTS = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))
_CORNERS = (("left", "top", "right", "bottom"), ("xmin", "ymin", "xmax", "ymax"), ("x1", "y1", "x2", "y2"))
_SIZE = ("image_width", "image_height")
_NUMERIC = dict.fromkeys(name for layout in (*_EXTENTS, *_CORNERS, _SIZE) for name in layout)

_NUMBER = re.compile(r"[-+]?(\d{1,12}([.,]\d*)?|[.,]\d+)(e[-+]?\d{1,2})?", re.IGNORECASE)
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?\d{1,3}(?:([ '’])\d{3}(?:[.,]\d+)?|([.,])\d{3}(?!\2)[.,]\d+)")


class BoxRow(NamedTuple):
    """`corners` are left, top, right and bottom, in pixels unless `size` is (1, 1). An unknown `size` is None.

    `fault` says why a row that holds part of a box holds no whole one.
    """

    path: Path
    line: int
    image: str
    caption: str
    phrase: str
    corners: Box | None
    size: tuple[float, float] | None
    fault: str | None = None

    def error(self, cause: str) -> InputError:
        return InputError.at(self.path, self.line, cause)


def read_boxes(path: Path, lang: str, columns: Sequence[str] | None = None) -> list[BoxRow]:
    """`lang` is the name of the captions' column, and `columns` is as for `read_table`."""
    rows = _read_rows(path, [*_NUMERIC, lang, "caption", "phrase"], columns)
    found = rows[0].cells.keys()
    layouts = [layout for layout in (*_CORNERS, *_EXTENTS) if found >= set(layout)]
    if not layouts:
        raise InputError(
            f"{path}: a box needs the columns x, y, width and height, or left, top, right and bottom; say what the "
            "header calls them with --columns x=NAME,y=NAME,width=NAME,height=NAME"
        )
    layout = layouts[0]
    numbers = _Numbers(path, rows, [*layout, *(name for name in _SIZE if name in found)])
    boxes = [numbers.read(row, layout) for row in rows]
    # A box of one pixel is no box, so small numbers can only be fractions. A few may overhang the image.
    fractions = all(value < 2 for box in boxes if isinstance(box, tuple) for value in box)
    sizes: dict[tuple[float, ...], tuple[float, float]] = {}
    result = []
    while rows:  # from the end, so that a large table's cells are freed as its boxes are made
        row, box = rows.pop(), boxes.pop()
        size = (1.0, 1.0) if fractions else numbers.read(row, _SIZE) if found >= set(_SIZE) else None
        if isinstance(size, tuple) and min(size) <= 0:
            size = "the image's width and height must be above 0"
        fault = box if isinstance(box, str) else size if box and isinstance(size, str) else None
        corners = _corners(box, layout) if isinstance(box, tuple) and not fault else None
        caption, phrase = row.cells.get(lang, row.cells.get("caption", "")), row.cells.get("phrase", "")
        extent = sizes.setdefault(size, (size[0], size[1])) if isinstance(size, tuple) else None
        result.append(BoxRow(path, row.line, row.cells["image"], caption, phrase, corners, extent, fault))
    return result[::-1]


def as_fractions(corners: Box, size: tuple[float, float]) -> Box:
    """The part of a box that is inside the image. ValueError says why a box cannot be meant for this image."""
    left, top, right, bottom = (value / extent for value, extent in zip(corners, size * 2, strict=True))
    shown = "the box from ({:g}, {:g}) to ({:g}, {:g})".format(*corners)
    if right <= left or bottom <= top:
        raise ValueError(f"{shown} is empty or reversed")
    if size != (1, 1) and max(corners[2] - corners[0], corners[3] - corners[1]) < 1:
        raise ValueError(f"{shown} is smaller than a pixel, and other rows are too large to be fractions")
    box = (max(left, 0.0), max(top, 0.0), min(right, 1.0), min(bottom, 1.0))
    if 2 * max(box[2] - box[0], 0) * max(box[3] - box[1], 0) < (right - left) * (bottom - top):
        raise ValueError(f"{shown} lies mostly outside the {size[0]:g}x{size[1]:g} image")
    return box


def _corners(box: Sequence[float], layout: Sequence[str]) -> Box:
    left, top, third, fourth = box
    return (left, top, third, fourth) if layout in _CORNERS else (left, top, left + third, top + fourth)


def _read_rows(path: Path, names: list[str], columns: Sequence[str] | None) -> list[Row]:
    """The rows, under our names for the columns. `Image Width` and `x-min` are spellings of two of them."""
    spellings = {name: name for name in names}
    for name in names:
        parts = re.sub(r"(?<=[xy])(?=m..$)", "_", name).split("_")
        spellings |= {mark.join(parts): name for mark in ("", " ", "_", "-")}
    rows = read_table(path, ["image"], list(spellings), columns)
    for number, row in enumerate(rows):
        cells = {spellings.get(spelt, spelt): cell for spelt, cell in row.cells.items()}
        for name, cell in cells.items():
            # A sheet may show a coordinate rounded. Most cells repeat, and take half the memory if they are shared.
            cells[name] = sys.intern(cell.stored if isinstance(cell, Shown) and name in _NUMERIC else str(cell))
        rows[number] = Row(row.line, cells)
    if not rows:
        raise InputError(f"{path}: no boxes")
    return rows


class _Numbers:
    """Reads a table's numbers, with a decimal point or a decimal comma."""

    def __init__(self, path: Path, rows: list[Row], columns: Sequence[str]) -> None:
        self._path, self._typed = path, kind_of(path) != "delimited"  # a stored number's point is a decimal one
        self._values: dict[str, float | None] = {}
        cells = {row.cells[column] for row in rows for column in columns}
        plain = [cell for cell in cells if _NUMBER.fullmatch(cell) and not _MAYBE_THOUSANDS.fullmatch(cell)]
        self._decimal_marks = {mark for mark in ".," if any(mark in cell for cell in plain)}

    def read(self, row: Row, columns: Sequence[str]) -> tuple[float, ...] | str | None:
        """The numbers; or why there are none, or None if every cell is empty."""
        if all(row.cells[column] in ("", "-") for column in columns):
            return None
        values = []
        for column in columns:
            cell = row.cells[column]
            if cell not in self._values:
                self._values[cell] = self._parse(row, column, cell)
            if (value := self._values[cell]) is None:
                return f"{column} is {cell[:40]!r}, where a number is needed"
            values.append(value)
        return tuple(values)

    def _parse(self, row: Row, column: str, cell: str) -> float | None:
        text = unicodedata.normalize("NFKC", cell).replace("−", "-")
        if grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1] or grouped[2], "")
        elif _MAYBE_THOUSANDS.fullmatch(text) and not (self._typed and "." in text):
            if len(self._decimal_marks) != 1:
                cause = f"{column} is {cell}, which may be thousands or decimals; write numbers as 1234 or 1.2340"
                raise InputError.at(self._path, row.line, cause)
            text = text if text[-4] in self._decimal_marks else text[:-4] + text[-3:]
        return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
