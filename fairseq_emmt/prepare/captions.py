"""Reading a user's pairs of captions, and keeping each with its image."""

import logging
import random
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import NO_IMAGE
from fairseq_emmt.formats.tables import read_table
from fairseq_emmt.formats.text import read_lines, squeeze
from fairseq_emmt.prepare.images import image_id

logger = logging.getLogger(__name__)

MAX_WORDS = 250
MAX_CHARACTERS = 4000
_CHANCE_OVERLAP = 0.05  # short captions recur by themselves

# fairseq would read the first four as its own symbols, and SentencePiece the last as a space.
_RESERVED = re.compile(r"(?<!\S)(?:</?s>|<pad>|<unk>)(?!\S)|▁")
_IMAGE_COLUMNS = ("image", "images", "image_id", "image id", "img")


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    image: str | None


@dataclass(frozen=True)
class CaptionFiles:
    """Where a split comes from. For a table, `source` and `target` are the same file."""

    source: Path
    target: Path
    images: Path | None = None

    @classmethod
    def find(cls, data: Path, langs: Sequence[str]) -> "CaptionFiles":
        """`data` is a table, or the prefix of one file a language and an optional image list."""
        if data.is_file():
            return cls(data, data)
        source, target, images = (find_file(f"{data}.{suffix}") for suffix in (*langs, "images"))
        if source is None or target is None:
            missing = f"{data}.{langs[0] if source is None else langs[1]}"
            raise InputError(f"{missing} does not exist, with or without .gz, and {data} is not a table")
        return cls(source, target, images)

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.source, self.target, self.images) if path is not None]


def find_file(name: str) -> Path | None:
    """The file of this name, or else its gzipped form."""
    return next((path for path in (Path(name), Path(name + ".gz")) if path.is_file()), None)


def read_pairs(
    files: CaptionFiles, langs: Sequence[str], columns: Sequence[str] | None = None, drop_bad: bool = False
) -> list[Pair]:
    """The checked pairs of a split. `drop_bad` drops those with an empty or over-long side."""
    pairs = _from_table(files.source, langs, columns) if files.source == files.target else _from_lines(files)
    kept: list[Pair] = []
    dropped: list[Pair] = []
    for pair in pairs:
        sides = ((files.source, pair.source), (files.target, pair.target))
        for path, text in sides:
            refuse_reserved(text, path, pair.line)
        faults = [(path, fault) for path, text in sides if (fault := _length_fault(text))]
        if faults and not drop_bad:
            path, fault = faults[0]
            advice = "mend it, or drop such training pairs with --drop-bad-pairs"
            raise InputError.at(path, pair.line, f"{fault}; {advice}")
        (dropped if faults else kept).append(pair)
    if dropped:
        lines = ", ".join(str(pair.line) for pair in dropped)
        logger.warning(f"{files.source}: dropped {len(dropped)} empty or over-long pairs, at lines {lines}")
    if not kept:
        raise InputError(f"{files.source}: no captions")
    return kept


def refuse_reserved(text: str, path: Path, line: int) -> None:
    if reserved := _RESERVED.search(text):
        raise InputError.at(path, line, f"{reserved.group()} is a reserved symbol; remove it")


def caption_fault(text: str) -> str | None:
    """Why this sentence could not be one side of a pair, or None if it could."""
    reserved = _RESERVED.search(text)
    return f"{reserved.group()} is a reserved symbol" if reserved else _length_fault(text)


def read_image_list(path: Path, captions: int, captions_path: Path) -> list[str | None]:
    """A list that must name an image for each of a known number of captions."""
    lines = _without_trailing_blanks(path)
    _check_counts(captions_path, captions, path, len(lines))
    return [_listed_image(line, path, number) for number, line in enumerate(lines, 1)]


def hold_out(pairs: list[Pair], count: int) -> tuple[list[Pair], list[Pair]]:
    """Split off at least `count` pairs for validation, so that no image is on both sides."""
    keys = [image_id(pair.image) if pair.image else pair.line for pair in pairs]
    sizes = Counter(keys)
    groups = list(sizes)
    random.Random(0).shuffle(groups)
    held, size = set(), 0
    while groups and size < count:
        held.add(group := groups.pop())
        size += sizes[group]
    if count < 1 or not groups:
        raise InputError(f"--holdout {count} must be at least 1 and leave some of the {len(pairs)} pairs")
    train = [pair for pair, key in zip(pairs, keys, strict=True) if key not in held]
    return train, [pair for pair, key in zip(pairs, keys, strict=True) if key in held]


def warn_of_overlap(splits: Mapping[str, list[Pair]]) -> None:
    """Names each split that repeats many training pairs. The same text for another image is no repeat."""
    trained = {(pair.source, pair.target, image) for pair in splits["train"] for image in (pair.image, None)}
    for split, pairs in splits.items():
        repeats = sum((pair.source, pair.target, pair.image) in trained for pair in pairs)
        if split != "train" and repeats > _CHANCE_OVERLAP * len(pairs):
            logger.warning(
                f"{split}: {repeats:,} of its {len(pairs):,} pairs are also training pairs, which will raise its scores"
            )


def _length_fault(text: str) -> str | None:
    if not text:
        return "empty caption"
    if (words := text.count(" ") + 1) > MAX_WORDS:
        return f"{words} words, over the limit of {MAX_WORDS}"
    if len(text) > MAX_CHARACTERS:
        return f"{len(text)} characters, over the limit of {MAX_CHARACTERS}"
    return None


def image_name(text: str) -> str | None:
    # Multi30K's MSCOCO list appends a caption number to each file name.
    name = re.sub(r"(\.\w+)#\d+$", r"\1", text.strip()).replace("\\", "/").replace("\n", " ")
    # A spreadsheet may write the id 17 as 17.0 or 1.7E+01. One that has lost digits is left to be found missing.
    if re.fullmatch(r"\d{1,30}\.00?", name):
        name = name.partition(".")[0]
    elif (number := re.fullmatch(r"(\d)\.(\d+)[eE]\+(\d\d)", name)) and len(number[2]) == int(number[3]):
        name = number[1] + number[2]
    return None if name in ("", NO_IMAGE) else name


def _listed_image(line: str, path: Path, number: int) -> str | None:
    if not line.strip():
        raise InputError.at(path, number, f"empty line; `{NO_IMAGE}` marks a caption with no image")
    return image_name(line)


def _without_trailing_blanks(path: Path) -> list[str]:
    lines = read_lines(path)
    while lines and not lines[-1].strip():
        lines.pop()
    return lines


def _check_counts(first: Path, expected: int, second: Path, found: int) -> None:
    if expected != found:
        raise InputError(
            f"{first} has {expected} lines but {second} has {found}; line n of each must be the same caption"
        )


def _from_lines(files: CaptionFiles) -> list[Pair]:
    columns = [_without_trailing_blanks(path) for path in files.paths]
    for path, lines in zip(files.paths[:2], columns, strict=False):
        if not lines:
            raise InputError(f"{path}: no captions")
    for path, lines in zip(files.paths[1:], columns[1:], strict=True):
        _check_counts(files.source, len(columns[0]), path, len(lines))
    pairs = []
    for number, row in enumerate(zip(*columns, strict=True), 1):
        if any(cell.strip() for cell in row):
            image = _listed_image(row[2], files.images, number) if files.images else None
            pairs.append(Pair(number, squeeze(row[0]), squeeze(row[1]), image))
    return pairs


def _from_table(path: Path, langs: Sequence[str], columns: Sequence[str] | None) -> list[Pair]:
    rows = read_table(path, langs, _IMAGE_COLUMNS, columns)
    column = next((name for name in _IMAGE_COLUMNS if rows and name in rows[0].cells), None)
    if column is None:
        logger.warning(f"{path}: no column is named `image`, so these captions have no images")
    return [
        Pair(line, squeeze(cells[langs[0]]), squeeze(cells[langs[1]]), column and image_name(cells[column]))
        for line, cells in rows
    ]
