"""The value of `--columns`, which says how to read tables whose header does not.

image,en,de                    all the columns in order
en=English,de=German           what the header calls some of them
Locale==de                     only the rows that have this value
valid.csv:en=Source,de=Target  the items from here on are for this file alone
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import squeeze

FILE_PREFIX = re.compile(r"([^=:]*\.[A-Za-z]+):(.*)")


@dataclass(frozen=True)
class Columns:
    """What `--columns` says of one file. `shared` is whether it says so of the command's other files too."""

    order: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)  # from the command's name to the header's
    only: Mapping[str, set[str]] = field(default_factory=dict)
    shared: bool = True

    @classmethod
    def of(cls, path: Path, items: Sequence[str] | None) -> "Columns":
        groups = _groups(items or ())
        own = max((name for name in groups if name and _is_named(path, name)), key=len, default="")
        order, renamed, only = [], dict[str, str](), dict[str, set[str]]()
        for item in groups[own]:
            if "==" in item:
                name, value = item.split("==", 1)
                only.setdefault(fold(name), set()).add(squeeze(value).casefold())
            elif "=" in item:
                ours, theirs = map(fold, item.split("=", 1))
                if renamed.setdefault(ours, theirs) != theirs:
                    raise InputError(f"--columns names {ours} twice; put FILE: before the items that are for one file")
            else:
                order.append(item)
        if (order := folded(order)) and renamed:
            raise InputError("--columns takes every column's name in order, or pairs such as en=English, but not both")
        return cls(order, renamed, only, not own)


def check_files(items: Sequence[str] | None, paths: Iterable[Path | str | None]) -> None:
    """Refuse a `FILE:` that is none of a command's files, whose items would be passed over."""
    known = [Path(path) for path in paths if path is not None]
    for name in _groups(items or ()):
        if name and not any(_is_named(path, name) for path in known):
            raise InputError(f"--columns names the file {name}, which is not among: {', '.join(map(str, known))}")


def fold(name: str) -> str:
    """A column's name in the form in which names are compared."""
    # Mechanical Turk names its columns Input.image and Answer.deletion.
    return re.sub(r"^(input|answer)\.", "", squeeze(name).casefold())


def folded(cells: Sequence[str]) -> list[str]:
    names = list(map(fold, cells))
    while names and not names[-1]:
        names.pop()
    return names


def _groups(items: Sequence[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {"": []}
    group = groups[""]
    for item in items:
        if match := FILE_PREFIX.fullmatch(item):
            group, item = groups.setdefault(match[1].strip(), []), match[2]
        group.append(item)
    return groups


def _is_named(path: Path, name: str) -> bool:
    parts = Path(name).parts
    return path.absolute().parts[-len(parts) :] == parts or path.resolve() == Path(name).resolve()
