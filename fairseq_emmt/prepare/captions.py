"""Reading a user's pairs of captions, and keeping each with its image."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.errors import InputError, listed
from fairseq_emmt.formats.bitext import read_bitext
from fairseq_emmt.formats.corpus import NO_IMAGE
from fairseq_emmt.formats.headers import IMAGE_FILE, is_header
from fairseq_emmt.formats.markup import plain_blocks
from fairseq_emmt.formats.sheets import Shown
from fairseq_emmt.formats.tables import Row, kind_of
from fairseq_emmt.formats.text import read_lines, squeeze, stream_lines

logger = logging.getLogger(__name__)

MAX_WORDS = 250
MAX_CHARACTERS = 4000

# fairseq would read the first four as its own symbols, and SentencePiece the last as a space.
_RESERVED = re.compile(r"(?<!\S)(?:</?s>|<pad>|<unk>)(?!\S)|▁")
_DESCRIPTION = re.compile(r"<(p|div|[uo]l|h[1-6]|table|meta|section)[\s>]", re.IGNORECASE)
# What a failed formula leaves in a cell, in English and in a few other languages of Excel.
_FAILED_FORMULA = re.compile(
    r"#(N/A|NV|N/D|N/B|Н/Д|GETTING_DATA|#{2,}|(NAME|NOM|¿?NOMBRE|NOME|ИМЯ)\?"
    r"|¡?(VALUE|WERT|VALEUR|VALOR|VALORE|ЗНАЧ|REF|BEZUG|DIV/0|NUM|ZAHL|NULL|ERROR|SPILL|CALC|BUSY|CONNECT)!)|Err:\d{3}"
)


class Pair(NamedTuple):
    line: int
    source: str
    target: str
    image: str | None
    row: int = 0  # its place among the input's lines, or among a table's filled rows, from 0


@dataclass(frozen=True)
class CaptionFiles:
    """Where a split comes from. Untranslated captions stand as their own `target`."""

    source: Path
    target: Path
    images: Path | None = None
    table: bool = False

    @classmethod
    def find(cls, data: Path, langs: Sequence[str]) -> "CaptionFiles":
        """`data` is a table, or the prefix of one file a language and an optional image list."""
        if data.is_file():
            return cls(data, data, table=True)
        source, target, images = (find_file(f"{data}.{suffix}") for suffix in (*langs, "images"))
        if source is None or target is None:
            missing = f"{data}.{langs[0] if source is None else langs[1]}"
            raise InputError(f"{missing} does not exist, with or without .gz, and {data} is not a table")
        return cls(source, target, images)

    @classmethod
    def find_untranslated(cls, data: Path, lang: str) -> "CaptionFiles":
        """As for `find`, where the one file of captions may be named in full."""
        prefix = Path(re.sub(rf"\.{lang}(\.gz)?$", "", str(data)))
        if prefix != data and data.is_file() and re.match(r"[^\t]+\.\w+#\d+\t", next(stream_lines(data), "")):
            return cls(data, data, table=True)  # Flickr8k's `name.jpg#0`, under the language's suffix
        return cls.find(prefix, [lang, lang])

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.source, self.target, self.images) if path is not None]


def find_file(name: str) -> Path | None:
    """The file of this name, or else its gzipped form."""
    return next((path for path in (Path(name), Path(name + ".gz")) if path.is_file()), None)


def read_pairs(files: CaptionFiles, langs: Sequence[str], columns: Sequence[str] | None = None) -> list[Pair]:
    """Pairs to train on. For untranslated captions, `langs` has their language twice."""
    pairs = _from_table(files.source, langs, columns) if files.table else _from_lines(files, langs)
    if not pairs:
        raise InputError(f"{files.source}: no captions")
    pairs = [pair._replace(source=squeeze(pair.source), target=squeeze(pair.target)) for pair in pairs]
    refuse_reserved(pairs, files)
    return pairs


def read_raw_pairs(files: CaptionFiles, langs: Sequence[str], columns: Sequence[str] | None = None) -> list[Pair]:
    """Pairs as the file has them, with any HTML and line breaks, and without a table's images. There may be none."""
    if not files.table:
        return _from_lines(files, langs)
    return _pairs(read_bitext(files.source, langs, columns, images=False).rows, langs)


def refuse_reserved(pairs: Sequence[Pair], files: CaptionFiles) -> None:
    for pair in pairs:
        for path, text in ((files.source, pair.source), (files.target, pair.target)):
            if reserved := _RESERVED.search(text):
                raise InputError.at(path, pair.line, f"{reserved.group()} is a reserved symbol; remove it")


def caption_fault(text: str) -> str | None:
    """Why this sentence could not be one side of a training pair, or None if it could."""
    reserved = _RESERVED.search(text)
    return f"{reserved.group()} is a reserved symbol" if reserved else length_fault(text, MAX_WORDS)


def length_fault(text: str, max_words: int | None) -> str | None:
    if not normalize(text):
        return "empty caption"
    if _FAILED_FORMULA.fullmatch(text):
        return f"empty caption: {text} is a spreadsheet's error value"
    if max_words is not None and (words := text.count(" ") + 1) > max_words:
        return f"{words} words, over the limit of {max_words}"
    if len(text) > MAX_CHARACTERS:
        return f"{len(text)} characters, over the limit of {MAX_CHARACTERS}"
    return None


def read_image_list(path: Path, captions: int, captions_path: Path) -> list[str | None]:
    """A list that must name an image for each of a known number of captions."""
    lines = _without_trailing_blanks(path)
    _check_counts(captions_path, captions, path, len(lines))
    return [_listed_image(line, path, number) for number, line in enumerate(lines, 1)]


def image_name(text: str) -> str | None:
    if isinstance(text, Shown) and "E+" in text:  # the workbook still has the digits that this form hides
        text = text.stored
    # Multi30K's MSCOCO list appends a caption number to each file name.
    name = re.sub(r"(\.\w+)#\d+$", r"\1", text.strip()).replace("\\", "/").replace("\n", " ")
    # A spreadsheet may write the id 17 as 17.0 or 1.7E+01. One that has lost digits is left to be found missing.
    if re.fullmatch(r"(\d{1,30}|\d{1,3}(,\d{3})+)(\.00?)?", name):
        name = name.partition(".")[0].replace(",", "")
    elif (number := re.fullmatch(r"(\d)\.(\d+)[eE]\+(\d\d)", name)) and len(number[2]) == int(number[3]):
        name = number[1] + number[2]
    return None if name in ("", NO_IMAGE) or _FAILED_FORMULA.fullmatch(name) else name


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


def _from_lines(files: CaptionFiles, langs: Sequence[str]) -> list[Pair]:
    columns = [_without_trailing_blanks(path) for path in files.paths]
    for path, lines in zip(files.paths[:2], columns, strict=False):
        if not lines:
            raise InputError(f"{path}: no captions")
    for path, lines in zip(files.paths[1:], columns[1:], strict=True):
        _check_counts(files.source, len(columns[0]), path, len(lines))
    if is_header([lines[0] for lines in columns], langs):
        cause = f"{columns[0][0].strip()!r} looks like a column's name; delete this line in each of the files"
        raise InputError.at(files.source, 1, cause)
    pairs = []
    for number, row in enumerate(zip(*columns, strict=True), 1):
        if any(cell.strip() for cell in row):
            image = _listed_image(row[2], files.images, number) if files.images else None
            pairs.append(Pair(number, row[0].strip(), row[1].strip(), image, number - 1))
    return pairs


def _from_table(path: Path, langs: Sequence[str], columns: Sequence[str] | None) -> list[Pair]:
    rows, reviewed = read_bitext(path, list(dict.fromkeys(langs)), columns)
    if reviewed and not rows:
        raise InputError(f"{path}: no translation is approved; write ok in the check cell of each one to train on")
    if rows and "image" not in rows[0].cells and not reviewed and kind_of(path) != "XML":
        logger.warning(f"{path}: these captions have no images; if a column has them, give --columns image=NAME")
    pairs = _pairs(rows, langs)
    if kind_of(path) == "delimited":
        _refuse_shifted_rows(path, {pair.line: pair.image for pair in pairs if pair.image})
    return _as_blocks(path, pairs, reviewed)


def _as_blocks(path: Path, pairs: list[Pair], reviewed: bool) -> list[Pair]:
    """A shop's description becomes a pair for each block or line. In a plain caption, `<b>` and `&amp;` are text."""
    blocks, left_out = [], []
    for pair in pairs:
        if not (reviewed or _DESCRIPTION.match(pair.source) or _DESCRIPTION.match(pair.target)):
            blocks.append(pair)
        elif len(sources := plain_blocks(pair.source)) == len(targets := plain_blocks(pair.target)):
            blocks += [pair._replace(source=s, target=t) for s, t in zip(sources, targets, strict=True)]
        else:
            left_out.append(pair.line)
    if left_out:
        cause = "whose two sides differ in their number of paragraphs, items or lines"
        logger.warning(f"{path}: left out {len(left_out):,} pairs {cause}, at {listed(left_out)}")
    return blocks


def _pairs(rows: list[Row], langs: Sequence[str]) -> list[Pair]:
    return [
        Pair(line, cells[langs[0]], cells[langs[1]], image_name(cells.get("image", "")), row)
        for row, (line, cells) in enumerate(rows)
    ]


def _refuse_shifted_rows(path: Path, images: dict[int, str]) -> None:
    """In a row with no image, a caption's unquoted comma pushes its last words into the image's column."""
    bare = {line: name for line, name in images.items() if not IMAGE_FILE.search(name)}
    wordy = {line for line, name in bare.items() if " " in name or not re.search(r"\d", name)}
    for line, name in bare.items():
        # Among a thousand random ids, a few have no digit.
        stands_out = line in wordy and 2 * len(wordy) <= len(images) and (" " in name or len(bare) == len(wordy))
        if stands_out or name.endswith(tuple(".!?。")):
            advice = "put a caption that holds the separator in quotes, or give this image's name with its suffix"
            raise InputError.at(path, line, f"{name[:60]!r} does not look like an image's name; {advice}")
