"""The tables of a TOML file, read so that every refusal names the line and the key."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines

MAX_FILE_BYTES = 1 << 20

_KINDS = {
    str: "text in quotes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "a list in brackets",
    dict: "a table",
}


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a message about a word that is not one of the `known`."""
    spellings = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), spellings, 1)
    if close:
        return f"; did you mean {spellings[close[0]]}?"
    return f"; there are: {', '.join(spellings.values())}" if 0 < len(spellings) <= 30 else ""


class _Located(InputError):
    """A refusal that names its line already."""


@dataclass(frozen=True)
class Section:
    path: Path
    lines: list[str]
    values: dict[str, Any]
    trail: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "Section":
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes for an experiment file")
        lines = read_lines(path)
        try:
            return cls(path, lines, tomllib.loads("\n".join(lines) + "\n"))
        except RecursionError:
            raise InputError(f"{path}: not valid TOML (nested too deeply)") from None
        except tomllib.TOMLDecodeError as error:
            cause, _, place = str(error).partition(" (at ")
            number = int(match[1]) if (match := re.match(r"line (\d+)", place)) else len(lines)
            raise InputError.at(path, number, f"not valid TOML ({cause}): {lines[number - 1].strip()[:80]}") from None

    def error(self, key: str, cause: str) -> InputError:
        """The parser keeps no positions, so this looks for each key of the trail after the one before it."""
        number, trail = 0, [part for part in (*self.trail, key) if part]
        for part in trail:
            pattern = re.compile(rf"""(?:^|[\[.{{,])\s*["']?{re.escape(part)}["']?\s*[=\].]""")
            found = (n for n in range(number, len(self.lines)) if pattern.search(self.lines[n].partition("#")[0]))
            number = next(found, number)
        return _Located.at(self.path, number + 1, f"{'.'.join(trail)}: {cause}")

    @contextmanager
    def blame(self, key: str) -> Iterator[None]:
        try:
            yield
        except _Located:
            raise
        except InputError as error:
            raise self.error(key, str(error)) from None

    def allow(self, *keys: str) -> None:
        for key in self.values:
            if key not in keys:
                raise self.error(key, f"unknown key{suggestion(key, keys)}")

    def get(self, key: str, *kinds: type, default: Any = None) -> Any:
        if key in self.values and type(self.values[key]) not in kinds:
            raise self.error(key, f"must be {' or '.join(_KINDS[kind] for kind in kinds)}")
        return self.values.get(key, default)

    def place(self, key: str) -> Path | None:
        """A path, which starts at the file's folder."""
        text = self.get(key, str)
        if text and "\0" in text:
            raise self.error(key, "a path cannot hold a NUL character")
        return self.path.resolve().parent / os.path.expanduser(text) if text else None

    def number(self, key: str, default: float) -> float:
        """Text may hold one too, since a grid fills its values into text."""
        try:
            return float(self.get(key, float, int, str, default=default))
        except ValueError:
            raise self.error(key, "must be a number") from None

    def many(self, key: str, *kinds: type, default: Any = None) -> Any:
        """A list without repeats. One piece of text counts as a list of one."""
        if key not in self.values:
            return default
        items = self.values[key]
        items = [items] if isinstance(items, str) else items
        if not isinstance(items, list) or any(type(item) not in kinds for item in items):
            raise self.error(key, f"must be a list in brackets, each item {' or '.join(_KINDS[k] for k in kinds)}")
        if len(set(items)) < len(items):
            raise self.error(key, "repeats an item")
        return items

    def child(self, key: str) -> "Section":
        return replace(self, values=self.get(key, dict, default={}), trail=(*self.trail, key))

    def children(self) -> list["Section"]:
        return [self.child(key) for key in self.values]
