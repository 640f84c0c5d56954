"""The columns of a sheet that are to be translated, and the names of those that are added."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import fold
from fairseq_emmt.formats.headers import MAX_TITLE_LINES, Layout, NoHeader, find_layout
from fairseq_emmt.formats.sheets import Sheet, Unreadable
from fairseq_emmt.formats.text import squeeze

NewCells = Callable[[Sequence[str]], list[str]]
"""Given a row's texts, each one's translation and check cell in turn."""


@dataclass(frozen=True)
class Selection:
    """`header` is the row of names as the file has it, and `positions` count from 0."""

    path: Path
    layout: Layout
    header: list[str]
    positions: list[int]
    new_names: list[str]

    @classmethod
    def find(cls, path: Path, sheet: Sheet, columns: Sequence[str], target_lang: str) -> "Selection":
        try:
            layout = find_layout(path, sheet, columns)
            positions = list(dict.fromkeys(layout.names.index(fold(name)) for name in columns))
        except ValueError:  # its advice is about --columns, which is another command's option
            raise _no_header(path, sheet, columns) from None
        header = dict(sheet.top(MAX_TITLE_LINES + 1, layout.separator))[layout.line]
        new = [f"{squeeze(header[n])}_{target_lang}{end}" for n in positions for end in ("", "_check")]
        for name in columns:
            if (count := layout.names.count(fold(name))) > 1:
                raise InputError.at(path, layout.line or 1, f"{count} columns are named {name!r}; rename all but one")
        if taken := [name for name in new if fold(name) in layout.header]:
            advice = "rename it, or translate the table without it and give this one as --memory"
            raise InputError.at(path, layout.line or 1, f"there is already a column {taken[0]!r}; {advice}")
        return cls(path, layout, header, positions, new)

    def texts(self, line: int, row: Sequence[str]) -> list[str]:
        texts = [row[position] if position < len(row) else "" for position in self.positions]
        for text in texts:
            if isinstance(text, Unreadable):
                raise InputError.at(self.path, line, text)
        return texts


def _no_header(path: Path, sheet: Sheet, columns: Sequence[str]) -> NoHeader:
    """Show the line that is most like the header: it has most of the columns, and then most cells."""
    wanted = set(map(fold, columns))
    tops = [top for separator in sheet.separators for top in sheet.top(MAX_TITLE_LINES + 1, separator)]
    tops.sort(key=lambda top: (-len(wanted & set(map(fold, top[1]))), not any(top[1][1:]), top[0], -len(top[1])))
    cells = [squeeze(cell)[:60] for cell in tops[0][1][:60] if cell.strip()] if tops else []
    missing = [name for name in columns if fold(name) not in map(fold, cells)] or columns
    found = f"its columns seem to be {', '.join(map(repr, cells))}" if cells else "it is empty"
    return NoHeader(f"{path} has no column {' or '.join(map(repr, missing))}; {found}")
