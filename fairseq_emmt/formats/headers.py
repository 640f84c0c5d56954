"""Finding a table's header, and which of its columns are those that a command wants."""

import itertools
import logging
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import Columns, fold, folded
from fairseq_emmt.formats.sheets import Sheet

logger = logging.getLogger(__name__)

MAX_TITLE_LINES = 20
IMAGE_FILE = re.compile(r"\.(jpe?g|png|webp|bmp|gif|tiff?|ppm|avif|heic)(#\d+)?$", re.IGNORECASE)

# In order of preference, and without the spaces or marks that a header may put between their parts.
_IMAGE_COLUMNS = [
    f"{thing}{detail}"
    for thing in ("image", "img", "photo", "picture", "pic", "file")
    for detail in ("", "s", "id", "name", "file", "filename", "path", "key")
]
_HEADER_WORDS = frozenset(
    "caption captions text sentence description source src target tgt trg translation original english id".split()
)
# A column's name is a few words, with no sentence's punctuation and no number but that of `x1`.
_LABEL = re.compile(r"(?:(?:[^\W\d_]|[\u0300-\u0dff]){1,30}\d?(?:[ _()-]{1,2}|$)){1,3}")
LANGUAGE_TAG = re.compile(
    r"([a-z]{2,3})(?:[-_](latn|cyrl|arab|deva|han[st]))?(?:[-_](?!id$)([a-z]{2}|\d{3}))?", re.IGNORECASE
)

Aliases = Callable[[list[str]], Mapping[str, str]]
"""Given a header, what it calls the columns that it does not have under the command's names."""


class NoHeader(InputError):
    """No line of a sheet names the columns that are required."""


class Layout(NamedTuple):
    line: int  # of the header, or 0
    separator: str
    header: list[str]  # as the file has it
    names: list[str]  # as the command knows the columns


def find_layout(
    path: Path,
    sheet: Sheet,
    required: Sequence[str],
    optional: Sequence[str] = (),
    columns: Columns | None = None,
    aliases: Aliases = lambda header: {},
) -> Layout:
    """The header may stand below a title, in any letter case, and decides the separator."""
    columns = columns or Columns()
    if not columns.order:
        return _find_header(path, sheet, required, optional, columns, aliases)
    with suppress(NoHeader):  # a file whose own header will do need not fit the order given for another
        own = _find_header(path, sheet, required, optional, columns, aliases)
        if columns.shared and set(required) != {"image"} and (len(own.names) != len(columns.order) or own.line == 0):
            return own
    return _given_layout(path, sheet, required, list(columns.order))


def is_header(cells: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row names its columns: each cell could be a name, and one is among `names` or the usual ones."""
    labels = [cell for cell in folded(cells) if cell]
    known = _HEADER_WORDS | {*_IMAGE_COLUMNS, *folded(names)}
    usual = (_bare(label) in known or known.issuperset(re.findall(r"[^\W_]+", label)) for label in labels)
    return _could_be_header(labels) and any(usual)


def image_columns(names: Sequence[str]) -> list[str]:
    """Those of `names` that are usual for a column of images, the most usual first."""
    ranked = [(_bare(form), name) for name in names for form in (name, name.rpartition(".")[2])]
    return list(dict.fromkeys(name for usual in _IMAGE_COLUMNS for bare, name in ranked if bare == usual))


def language_matches(lang: str, tags: Sequence[str]) -> list[str]:
    """The tags that are `lang` itself, or else those that add a script or region to it, as `de-CH` does to `de`."""

    def parts(tag: str) -> set[tuple[int, str]]:
        match = LANGUAGE_TAG.fullmatch(tag.lower())
        return {(n, part) for n, part in enumerate(match.groups()) if part} if match else {(-1, tag.lower())}

    wanted = parts(lang)
    return [tag for tag in tags if parts(tag) == wanted] or [tag for tag in tags if parts(tag) > wanted]


def _bare(name: str) -> str:
    return re.sub("[ _./-]", "", name)


def _could_be_header(cells: Sequence[str]) -> bool:
    filled = [cell for cell in folded(cells) if cell]
    return len(filled) > 1 and all(map(_LABEL.fullmatch, filled))


def _called(name: str, cells: list[str], keys: bool) -> list[str]:
    """The header's names that `name` can mean. Of nested `keys`, `en` means `translation.en` or `en.caption`."""
    if name in (header := folded(cells)):
        return [name]
    stems = {key: re.sub(r"\.(captions?|text)$", "", key) for key in header} if keys else {}
    nested = [key for key, stem in stems.items() if f".{key}".endswith(f".{name}") or f".{stem}".endswith(f".{name}")]
    regional = [key for key, stem in stems.items() if language_matches(name, [stem.rpartition(".")[2]])]
    # de-DE and de_DE are tags, where de_mt is rather a machine's translation.
    return nested or regional or language_matches(name, [fold(c) for c in cells if "-" in c or not c.islower()])


def _find_header(
    path: Path, sheet: Sheet, required: Sequence[str], optional: Sequence[str], columns: Columns, aliases: Aliases
) -> Layout:
    wanted = folded([*required, *optional])
    given = {ours: theirs for ours, theirs in columns.renamed.items() if ours in wanted}
    # The image's column can have many names, so any other that is required shows better where the header is.
    needed = list(dict.fromkeys([*(name for name in folded(required) if name != "image"), *given]))
    tops = [(line, mark, cells) for mark in sheet.separators for line, cells in sheet.top(MAX_TITLE_LINES + 1, mark)]
    tops.sort(key=lambda top: top[0])
    tops = tops[:1] if tops and tops[0][0] == 0 else tops
    closest, missing = tops[0][0] if tops else 1, [given.get(name, name) for name in needed] or ["image"]
    for line, separator, cells in sorted(tops, key=lambda top: len(folded(top[2])) < 2):  # one cell may be a title
        header = folded(cells)
        usual = {name: _called(name, cells, line == 0) for name in wanted}
        usual |= {ours: [theirs] for ours, theirs in aliases(header).items()}
        found = usual | {ours: _called(theirs, cells, line == 0) for ours, theirs in given.items()}
        # Names that were given for another file do not hold where no column is left that they could be a slip for.
        plain = columns.shared and {*itertools.chain(*usual.values()), *image_columns(header), "id", ""} >= set(header)
        if plain and not all(found[name] for name in given):
            found = usual
        lacking = [given.get(n, n) for n in needed if not found[n] and (not plain or n in folded(required))]
        lacking += [name for name in columns.only if name not in header and not plain]
        if not lacking and (needed or image_columns(header)):
            return Layout(line, separator, header, _renamed(path, header, found, needed))
        if 0 < len(lacking) < len(missing) or (lacking and set(lacking) <= set(columns.only)):
            closest, missing = line, lacking
    for line, separator, cells in tops if "image" in wanted and len(set(needed) - {"image"}) == 1 else ():
        # Flickr8k's shape has no header: `name.jpg#0`, and a caption.
        if line == tops[0][0] and len(folded(cells)) == 2 and IMAGE_FILE.search(cells[0].strip()):
            return Layout(0, separator, [], ["image", *set(needed) - {"image"}])
    shown = [given.get(name, name) for name in dict.fromkeys([*folded(required), *given])]
    listed = " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
    lacks = f" (this line lacks {' and '.join(missing)})" if set(missing) != {given.get(n, n) for n in needed} else ""
    own = f"{path.name}:" * bool(given or columns.order or columns.only)
    advice = f"say what the header calls them with --columns {own}{','.join(f'{n}=NAME' for n in needed or missing)}"
    if tops and tops[0][0] == 0:
        raise NoHeader(f"{path}: none of {', '.join(tops[0][2][:40])[:500]} is {' or '.join(missing)}; {advice}")
    cause = f"no header names the columns {listed}{lacks}; {advice}"
    order = f"or name all the columns in their order, as in --columns {own}{','.join(required)}"
    raise NoHeader.at(path, closest, f"{cause}, {order}")


def _renamed(path: Path, header: list[str], found: dict[str, list[str]], needed: list[str]) -> list[str]:
    if unclear := [name for name in needed if len(found[name]) > 1]:
        cause = f"{' and '.join(found[unclear[0]])} could each be the column {unclear[0]}"
        choice = ",".join(f"{name}={found[name][0]}" for name in unclear)
        raise InputError(f"{path}: {cause}; choose, as with --columns {choice}")
    # A column that is needed keeps its meaning, if an optional name could mean it too.
    ours = {found[name][0]: name for name in [*found, *needed] if len(found[name]) == 1}
    return [ours.get(name, "" if name in ours.values() else name) for name in header]


def _given_layout(path: Path, sheet: Sheet, required: Sequence[str], names: list[str]) -> Layout:
    """The user has named the columns in order. The table may have a header all the same."""
    separator = _find_separator(path, sheet, len(names))
    top = [(line, cells) for line, cells in sheet.top(2 * MAX_TITLE_LINES, separator) if folded(cells)]
    # A title has one cell.
    first = next((n for n, (_, cells) in enumerate(top) if sum(map(bool, folded(cells))) > 1), 0)
    line, cells = top[first] if top else (1, [])
    if line == 0 or is_header(cells, names):
        header = folded(cells)
        for theirs, ours in zip(header, names, strict=False):
            image_for_text = image_columns([theirs]) and ours in set(required) - {"image"}
            if theirs != ours and theirs and (theirs in names or image_for_text):
                raise InputError.at(path, line or 1, f"--columns has {ours} where this header has {theirs}")
        if line and header != names:
            logger.info(f"{path}: line {line} is taken for a header, and not for a caption")
        return Layout(line, separator, header, names)
    below = [row for _, row in top[first + 1 :]]
    if below and _could_be_header(cells) and not any(map(_could_be_header, below)):
        own = ",".join(f"{ours}={theirs}" for ours, theirs in zip(names, folded(cells), strict=False) if theirs)
        cause = (
            f'this looks like a header. If it is, give --columns "{own}"; if not, add a header of your columns\' names'
        )
        raise InputError.at(path, line, cause)
    return Layout(0, separator, names, names)


def _find_separator(path: Path, sheet: Sheet, width: int) -> str:
    if len(sheet.separators) == 1 or width == 1:
        return sheet.separators[0]
    unfit = []
    for splits in zip(*(sheet.top(MAX_TITLE_LINES + 1, separator) for separator in sheet.separators), strict=True):
        cells = {separator: cells for separator, (_, cells) in zip(sheet.separators, splits, strict=True)}
        if len(cells["\t"]) > 1:  # captions hold commas but not tabs, so a tab settles it
            return "\t"
        fitting = [separator for separator, row in cells.items() if len(folded(row)) <= width <= len(row)]
        if len(fitting) == 1 and not cells[fitting[0]][0].startswith("sep="):
            return fitting[0]
        unfit.append(splits[0][0])
    if unfit:
        cause = f"no one separator gives the {width} columns of --columns; name every column, or use tabs"
        raise InputError.at(path, unfit[0], cause)
    return "\t"
