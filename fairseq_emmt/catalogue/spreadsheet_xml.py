"""Adding columns to a worksheet's XML as it streams past.

openpyxl would hold the whole workbook to save it, and would lose its shapes and its formulas' values.
"""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any
from xml.sax.handler import ContentHandler
from xml.sax.saxutils import XMLGenerator

from defusedxml.sax import parse
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter, range_boundaries

_COLUMN_WIDTH = "50"
# What XML cannot hold is written as _xHHHH_, and so is the start of text that looks like that.
_ESCAPED = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@dataclass(frozen=True)
class Addition:
    """Rows and columns count from 1. The new columns follow `width`, and each looks like the one in `like`."""

    header_row: int
    width: int
    names: Sequence[str]
    like: Sequence[int]

    @property
    def end(self) -> int:
        return self.width + len(self.names)

    def widen(self, cells: str) -> str:
        """A range such as A1:C9, reaching to the last new column."""
        left, top, right, bottom = range_boundaries(cells)
        if None in (left, top):
            return cells
        return f"{get_column_letter(left)}{top}:{get_column_letter(max(right, self.end))}{bottom}"


class _Cursor(ContentHandler):
    """Knows the row and column, which a worksheet may leave unsaid."""

    prefix: str | None = None
    row = column = 0

    def enter(self, name: str, attributes: Any) -> str:
        """The element's name without the document's own prefix."""
        if self.prefix is None:
            self.prefix = name[: name.find(":") + 1]
        tag, place = name.removeprefix(self.prefix), attributes.get("r")
        if tag == "row":
            self.row, self.column = int(float(place)) if place else self.row + 1, 0
        elif tag == "c":
            self.column = coordinate_to_tuple(place)[1] if place else self.column + 1
        return tag


class Survey(_Cursor):
    """A worksheet's last used column, and for each column the first row whose formula has no saved value."""

    def __init__(self, source: IO[bytes], header_row: int, zero_is_unsaved: bool) -> None:
        super().__init__()
        self.width, self._header_row, self._zero_is_unsaved = 0, header_row, zero_is_unsaved
        self.uncalculated: dict[int, int] = {}
        self._tag, self._is_text, self._lacks_value = "", False, False
        parse(source, self)

    def startElement(self, name: str, attributes: Any) -> None:
        self._tag = self.enter(name, attributes)
        if self._tag == "c":
            self._is_text = attributes.get("t") == "str"  # whose value may well be empty
        elif self._tag in ("f", "v", "is"):
            self.width = max(self.width, self.column)
            self._lacks_value |= self._tag == "f" and not self._is_text and self.row > self._header_row
        elif self._tag == "mergeCell" and (merged := range_boundaries(attributes["ref"]))[3] >= self._header_row:
            self.width = max(self.width, merged[2])

    def characters(self, content: str) -> None:
        self._lacks_value &= self._tag != "v" or not content.strip() or (self._zero_is_unsaved and content == "0")

    def endElement(self, name: str) -> None:
        if self._lacks_value and name == f"{self.prefix}c":
            self.uncalculated.setdefault(self.column, self.row)
            self._lacks_value = False


class _Copier(_Cursor, XMLGenerator):
    def __init__(self, target: IO[bytes], addition: Addition) -> None:
        self._text, self.addition = io.TextIOWrapper(target, "utf-8", newline=""), addition
        XMLGenerator.__init__(self, self._text, "UTF-8", short_empty_elements=True)

    def copy(self, source: IO[bytes]) -> None:
        parse(source, self)
        self._text.detach()

    def characters(self, content: str) -> None:
        for number, part in enumerate(content.split("\r")):
            self.ignorableWhitespace("&#13;" * bool(number))  # written as it is; a bare one would be read as \n
            super().characters(part)

    def add(self, *elements: tuple[str, dict[str, str]], text: str = "") -> None:
        """Write elements, each inside the one before."""
        for tag, attributes in elements:
            XMLGenerator.startElement(self, f"{self.prefix}{tag}", attributes)  # type: ignore[arg-type]
        self.characters(_escape(text))
        for tag, _ in reversed(elements):
            XMLGenerator.endElement(self, f"{self.prefix}{tag}")


class SheetCopier(_Copier):
    """`rows` gives each row's number and new cells, in order. The cells are text, so none can be a formula."""

    def __init__(self, target: IO[bytes], addition: Addition, rows: Iterator[tuple[int, Sequence[str]]]) -> None:
        super().__init__(target, addition)
        self._rows, self._next = rows, next(rows, None)
        self._styles: dict[int, str] = {}
        self._dropped, self._has_widths = "", False

    def startElement(self, name: str, attributes: Any) -> None:
        tag, attributes, addition = self.enter(name, attributes), dict(attributes), self.addition
        if tag == "row":
            attributes.pop("spans", None)  # a hint of the row's extent
            self._styles = {}
        elif tag == "c":
            self._styles[self.column] = attributes.get("s", "0")
            if self.column > addition.width:  # it is empty, so at most its style gives way
                self._add_cells()
                self._dropped = name * (self.column <= addition.end)
                attributes["r"] = f"{get_column_letter(self.column)}{self.row}"
        elif tag == "col":
            self._dropped = name * (int(attributes["min"]) > addition.width)  # unused, and perhaps hidden
            attributes["max"] = str(min(int(attributes["max"]), addition.width))
        elif tag == "sheetData" and not self._has_widths:
            super().startElement(f"{self.prefix}cols", {})  # type: ignore[arg-type]
            self.endElement(f"{self.prefix}cols")
        elif tag in ("dimension", "autoFilter") and "ref" in attributes:
            # Sorting by a filter that left the new columns out would part each text from its translation.
            attributes["ref"] = addition.widen(attributes["ref"])
        if not self._dropped:
            super().startElement(name, attributes)

    def endElement(self, name: str) -> None:
        if self._dropped:
            self._dropped *= name != self._dropped
            return
        if name == f"{self.prefix}row":
            self._add_cells()
        elif name == f"{self.prefix}cols":
            span = {"min": str(self.addition.width + 1), "max": str(self.addition.end)}
            self.add(("col", {**span, "width": _COLUMN_WIDTH, "customWidth": "1"}))
            self._has_widths = True
        super().endElement(name)

    def _add_cells(self) -> None:
        if self._next is None or self._next[0] != self.row:
            return
        for column, (text, like) in enumerate(zip(self._next[1], self.addition.like, strict=True), 1):
            cell = {"r": f"{get_column_letter(self.addition.width + column)}{self.row}"}
            cell["s"] = self._styles.get(like, "0")
            if text:
                self.add(("c", {**cell, "t": "inlineStr"}), ("is", {}), ("t", {"xml:space": "preserve"}), text=text)
        self._next = next(self._rows, None)


class TableCopier(_Copier):
    """For a range that is formatted as a table. It sorts on its own, so it takes in the new columns beside it."""

    _widens, _last_id = False, 0

    def startElement(self, name: str, attributes: Any) -> None:
        tag, attributes, addition = self.enter(name, attributes), dict(attributes), self.addition
        if tag == "table":
            self._widens = range_boundaries(attributes["ref"])[1:3] == (addition.header_row, addition.width)
        if self._widens and tag in ("table", "autoFilter") and "ref" in attributes:
            attributes["ref"] = addition.widen(attributes["ref"])
        elif self._widens and tag == "tableColumns" and "count" in attributes:
            attributes["count"] = str(int(attributes["count"]) + len(addition.names))
        elif tag == "tableColumn":
            self._last_id = max(self._last_id, int(attributes["id"]))
        super().startElement(name, attributes)

    def endElement(self, name: str) -> None:
        if self._widens and name == f"{self.prefix}tableColumns":
            for number, column in enumerate(self.addition.names, self._last_id + 1):
                self.add(("tableColumn", {"id": str(number), "name": _escape(column)}))
        super().endElement(name)


def _escape(text: str) -> str:
    return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
