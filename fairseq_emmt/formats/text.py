"""The one way in which bytes become lines of text."""

import functools
import gzip
import itertools
import re
import unicodedata
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from fairseq_emmt.errors import InputError

MAX_TEXT_BYTES = 1 << 30

_ESCAPES = {
    "&amp;": "&",
    "&#124;": "|",
    "&lt;": "<",
    "&gt;": ">",
    "&apos;": "'",
    "&quot;": '"',
    "&#91;": "[",
    "&#93;": "]",
}
_ESCAPE = re.compile("|".join(_ESCAPES))
_FORBIDDEN = {
    "\0": "a NUL character, so this is not UTF-8 text (perhaps UTF-16); save the file as UTF-8",
    "\r": "a lone carriage return, which some tools read as a line end and others do not; "
    "remove it, or save the file with LF or CRLF line ends",
}


def decode_lines(data: bytes | bytearray, name: object, first: int = 1) -> list[str]:
    """Decode UTF-8 into NFC lines, which end at a line feed only. Messages give `name`, and count from `first`."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + first
        raise InputError.at(name, line, "not UTF-8; save the file as UTF-8") from None
    # Joining files with cat leaves byte order marks inside.
    text = text.replace("\ufeff", "").replace("\r\n", "\n").removesuffix("\r")
    for character, cause in _FORBIDDEN.items():
        if (position := text.find(character)) >= 0:
            raise InputError.at(name, text.count("\n", 0, position) + first, cause)
    return unicodedata.normalize("NFC", text).removesuffix("\n").split("\n") if text else []


def read_blocks(path: Path) -> Iterator[bytes]:
    """A user's file in blocks of whole lines. It is gzipped if its name ends in `.gz`."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            left = MAX_TEXT_BYTES if path.stat().st_size <= MAX_TEXT_BYTES else -1
            while left >= 0 and (block := file.read(1 << 16)):
                block += file.readline(left)
                if (left := left - len(block)) >= 0:
                    yield block
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path}: not a whole gzip file ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if left < 0:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES:,} bytes for a text file")


def stream_lines(path: Path) -> Iterator[str]:
    """The lines of a user's text file, of which few are held at a time."""
    done = 0
    for block in read_blocks(path):
        if not done and b"\n" not in block:  # Excel's "CSV (Macintosh)" ends every line with a carriage return
            block = block.replace(b"\r", b"\n")
        lines = decode_lines(block, path, done + 1)
        done += len(lines)
        yield from lines


def read_lines(path: Path) -> list[str]:
    return list(stream_lines(path))


def squeeze(line: str) -> str:
    """The line's words, with one space between them."""
    return " ".join(line.split())


def direction(texts: Iterable[str]) -> str:
    """HTML's `dir` for the language of `texts`. `auto` would go by a text's first letter, which may be a brand's."""
    has_letter = [bool({"R", "AL"} & {*map(unicodedata.bidirectional, t)}) for t in itertools.islice(texts, 500)]
    return "rtl" if 2 * sum(has_letter) > len(has_letter) else "ltr"


@functools.lru_cache(maxsize=1 << 16)
def spelling(text: str) -> str:
    """A text's letters and digits in lower case, which tokenising leaves as they were."""
    return "".join(map(_word_spelling, text.split()))


@functools.lru_cache(maxsize=1 << 16)
def _word_spelling(word: str) -> str:
    return "".join(character for character in unescape(word).casefold() if unicodedata.category(character)[0] in "LMN")


def unescape(word: str) -> str:
    """Undo the escapes that the Moses tokeniser writes."""
    return _ESCAPE.sub(lambda match: _ESCAPES[match.group()], word) if "&" in word else word
