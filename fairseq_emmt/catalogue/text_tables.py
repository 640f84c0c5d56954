"""CSV, TSV and JSON Lines. The new cells go at the end of each row's own bytes, so nothing else can change."""

import dataclasses
import gzip
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from fairseq_emmt.catalogue.columns import NewCells, Selection
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import folded
from fairseq_emmt.formats.records import MAX_KEYS, json_lines
from fairseq_emmt.formats.sheets import Delimited, Grid
from fairseq_emmt.formats.tables import body, guard
from fairseq_emmt.formats.text import stream_lines


class DelimitedTable:
    def __init__(self, path: Path, columns: Sequence[str], target_lang: str) -> None:
        self._path, self._sheet = path, Delimited(path)
        self._chosen = Selection.find(path, self._sheet, columns, target_lang)
        if len(self._chosen.header) == 1:
            layout = self._chosen.layout._replace(separator=self._unused_separator())
            self._chosen = dataclasses.replace(self._chosen, layout=layout)

    def rows(self) -> Iterator[list[str]]:
        return (self._chosen.texts(*row) for row in body(self._path, self._sheet, self._chosen.layout))

    def write(self, file: IO[bytes], new_cells: NewCells) -> None:
        layout, separator = self._chosen.layout, self._chosen.layout.separator
        # Rows may end in spare separators, and the new columns come after them all.
        width = max(len(cells) for _, cells, _ in self._records(separator))
        quote_all = False
        for line, cells, raw in self._records(separator):
            record = "".join(raw)
            if line == layout.line:
                quote_all = record.strip("\r\n\ufeff") == _join(cells, separator, True)
            if line >= layout.line and record.strip("\r\n \ufeff"):
                is_header = line == layout.line or folded(cells) == layout.header  # cat repeats it
                new = self._chosen.new_names if is_header else new_cells(self._chosen.texts(line, cells))
                added = _join([*map(guard, new)], separator, quote_all)
                # A cell's own line breaks need not be those between rows.
                inner = _ending(raw[0]) if len(raw) > 1 or record.endswith("\r") else "\n"
                padding = separator * (1 + width - len(cells))
                record = _opened(record, cells, separator) + padding + added.replace("\n", inner) + _ending(record)
            file.write(record.encode())

    def _records(self, separator: str) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each record's first line, its cells and its raw lines, beginning with what is above the header."""
        layout, raw = self._chosen.layout, _raw_lines(self._path)
        top = [(1, []), (layout.line, self._chosen.header)]
        rows = itertools.chain(top, self._sheet.rows(layout.line, separator, len(layout.names)), [(0, [])])
        for (line, cells), (following, _) in itertools.pairwise(rows):
            if lines := list(itertools.islice(raw, following - line if following else None)):
                yield line, cells, lines

    def _unused_separator(self) -> str:
        """A table of one column does not show its separator, so take one that splits none of its rows."""
        for separator in ",;" if ".csv" in self._path.name.lower() else "":
            with suppress(InputError):
                if all(len(cells) < 2 for _, cells in self._sheet.rows(self._chosen.layout.line, separator, 1)):
                    return separator
        return "\t"


class JsonLinesTable:
    def __init__(self, path: Path, columns: Sequence[str], target_lang: str) -> None:
        self._path, keys = path, dict[str, str]()
        if next(stream_lines(path), "").lstrip().startswith("["):
            raise InputError(f"{path} is a JSON array, and --table takes JSON Lines; convert it with: jq -c '.[]'")
        for line, cells in json_lines(path):
            keys |= cells
            if len(keys) > MAX_KEYS:
                raise InputError.at(path, line, f"over the limit of {MAX_KEYS} different keys")
        self._chosen = Selection.find(path, Grid({0: dict(enumerate(keys))}), columns, target_lang)

    def rows(self) -> Iterator[list[str]]:
        return (texts for _, texts in self._numbered())

    def write(self, file: IO[bytes], new_cells: NewCells) -> None:
        escapes = all(map(str.isascii, _raw_lines(self._path))) and any("\\u" in one for one in _raw_lines(self._path))
        rows = self._numbered()
        line, texts = next(rows, (0, []))
        for number, raw in enumerate(_raw_lines(self._path), 1):
            if number == line:
                start, _, end = raw.rpartition("}")
                space = " " * bool(re.match(r'\W*?{\s*"([^"\\]|\\.)*"\s*: ', raw))
                cells = [cell.replace("\n", "\r\n") if r"\r\n" in raw else cell for cell in new_cells(texts)]
                new = dict(zip(self._chosen.new_names, cells, strict=True))
                members = json.dumps(new, ensure_ascii=escapes, separators=(f",{space}", f":{space}"))[1:]
                raw = start + f",{space}" * (not start.rstrip().endswith("{")) + members + end
                line, texts = next(rows, (0, []))
            file.write(raw.encode())

    def _numbered(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in json_lines(self._path):
            yield line, self._chosen.texts(line, [cells.get(key, "") for key in self._chosen.header])


def _raw_lines(path: Path) -> Iterator[str]:
    """The lines that the readers count, with their endings and any byte order mark."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8", newline="") as file:
        yield from file


def _ending(line: str) -> str:
    return line[len(line.rstrip("\r\n")) :]


def _opened(record: str, cells: list[str], separator: str) -> str:
    """A record without its line's end, or spaces after a closing quote, which CSV allows before no separator."""
    bare = record.rstrip()
    closed = separator != "\t" and bare.endswith('"""' if cells[-1].endswith('"') else '"')
    return bare if closed else record.rstrip("\r\n")


def _join(cells: Sequence[str], separator: str, quote_all: bool) -> str:
    def quoted(cell: str) -> str:
        # Between tabs, a quote inside a cell is read alike by those who know quoting and those who do not.
        if not quote_all and not re.search('^"|[\t\r\n]' if separator == "\t" else f'["\r\n{separator}]', cell):
            return cell
        return '"' + cell.replace('"', '""') + '"'

    return separator.join(map(quoted, cells))
