"""Flickr30K Entities: `Sentences/ID.txt` and `Annotations/ID.xml`, unpacked or in `annotations.zip`."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import Box
from fairseq_emmt.formats.text import decode_lines, unescape

MAX_ANNOTATION_BYTES = 1 << 20

_PHRASE = re.compile(r"\[/EN#(\d+)(/[^\s\]]*)?\s((?:(?!\[/EN#)[^\]])*)\]", re.IGNORECASE)


@dataclass(frozen=True)
class GoldPhrase:
    """A half-open span of our words, and all the boxes of its chain."""

    span: tuple[int, int]
    boxes: tuple[Box, ...]


class LinkedPhrase(NamedTuple):
    """A span of a caption's lowercased words. The phrases of one chain name the same object."""

    words: Sequence[str]
    span: tuple[int, int]
    chain: str
    types: frozenset[str]


class _Piece(NamedTuple):
    """A phrase of an annotated caption or, with no chain, the text between two."""

    text: str
    chain: str | None = None
    types: frozenset[str] = frozenset()


class FlickrEntities:
    def __init__(self, path: Path) -> None:
        if not (path / "Sentences").is_dir() and (path / "annotations.zip").is_file():
            path = path / "annotations.zip"
        self._root: Path | zipfile.Path = zipfile.Path(path) if zipfile.is_zipfile(path) else path
        if not all((self._root / name).exists() for name in ("Sentences/", "Annotations/")):
            raise InputError(
                f"{path}: not Flickr30K Entities, which has the folders Sentences and Annotations, "
                "or a whole annotations.zip with them"
            )

    def _files(self, image: str) -> tuple[Path | zipfile.Path, Path | zipfile.Path]:
        stem = PurePosixPath(image).stem
        return self._root / f"Sentences/{stem}.txt", self._root / f"Annotations/{stem}.xml"

    def missing(self, image: str) -> str | None:
        """The first of the image's two files that does not exist."""
        return next((str(path) for path in self._files(image) if not path.is_file()), None)

    def contents(self, image: str) -> tuple[bytes, bytes]:
        sentences, annotations = self._files(image)
        return _read(sentences), _read(annotations)

    def phrases(self, image: str, words: Sequence[str]) -> list[GoldPhrase] | None:
        """The phrases of whichever caption of the image these words are; None if they are none of them."""
        sentences, annotations = self._files(image)
        boxes = _parse_boxes(_read(annotations), annotations)
        found = _match(_parse_captions(sentences), words)
        if found is None:
            return None
        return [GoldPhrase(span, tuple(boxes.get(piece.chain or "", ()))) for span, piece in found[1]]

    def links(self, image: str, words: Sequence[str]) -> tuple[list[LinkedPhrase], list[LinkedPhrase]] | None:
        """As `phrases`, but with their chains, and then the phrases of the image's other captions."""
        captions = _parse_captions(self._files(image)[0])
        found = _match(captions, words)
        if found is None:
            return None
        others = []
        for caption in (caption for caption in captions if caption is not found[0]):
            theirs = [word for piece in caption for word in piece.text.lower().split()]
            ends = list(itertools.accumulate((len(piece.text.split()) for piece in caption), initial=0))
            others += _linked(theirs, zip(itertools.pairwise(ends), caption, strict=True))
        return _linked(_plain_words(words), found[1]), others


_Spans = Iterable[tuple[tuple[int, int], _Piece]]


def _linked(words: Sequence[str], spans: _Spans) -> list[LinkedPhrase]:
    # Chain 0 holds whatever cannot be seen, so its phrases have nothing in common.
    return [
        LinkedPhrase(words, span, piece.chain, piece.types)
        for span, piece in spans
        if piece.chain and piece.chain != "0"
    ]


def _match(captions: list[list[_Piece]], words: Sequence[str]) -> tuple[list[_Piece], _Spans] | None:
    """The caption that these words are, and its phrases as spans of them."""
    ours = _plain_words(words)
    # The two tokenisations differ, so compare characters: all of them, else letters and digits.
    for keep in (r"\S", r"[^\W_]"):
        letters = [_letters(keep, word) for word in ours]
        owners = [position for position, word in enumerate(letters) for _ in word]
        key = [letter for word in letters for letter in word]
        for caption in captions:
            parts = [(piece, _letters(keep, piece.text)) for piece in caption]
            if key and [letter for _, part in parts for letter in part] == key:
                return caption, _to_spans(parts, owners)
    return None


def _letters(keep: str, text: str) -> list[str]:
    """Without case. Turkish lowers I to a dotless i, which `casefold` cannot know."""
    return re.findall(keep, text.casefold().replace("\u0131", "i"))


def _read(path: Path | zipfile.Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_ANNOTATION_BYTES + 1)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: damaged in its archive ({error})") from None
    if len(data) > MAX_ANNOTATION_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_ANNOTATION_BYTES:,} bytes for annotations")
    return data


def _plain_words(words: Sequence[str]) -> list[str]:
    plain = [unescape(word).lower() for word in words]
    # Some Multi30K lines were escaped twice, and hold `&amp; amp ;` for `&`.
    for i in range(len(plain) - 2):
        if plain[i : i + 3] == ["&", "amp", ";"]:
            plain[i + 1 : i + 3] = ["", ""]
    return plain


def _to_spans(parts: list[tuple[_Piece, list[str]]], owners: list[int]) -> _Spans:
    spans, offset, end = [], 0, 0
    for piece, letters in parts:
        if piece.chain is not None and letters:
            # A phrase that ends inside one of our words takes all of it.
            start, end = max(owners[offset], end), owners[offset + len(letters) - 1] + 1
            if start < end:
                spans.append(((start, end), piece))
        offset += len(letters)
    return spans


def _parse_captions(path: Path | zipfile.Path) -> list[list[_Piece]]:
    return [_parse_caption(line, path, number) for number, line in enumerate(decode_lines(_read(path), path), 1)]


def _parse_caption(line: str, name: object, number: int) -> list[_Piece]:
    pieces = _PHRASE.split(line)
    if any("/en#" in between.lower() for between in pieces[::4]):
        raise InputError.at(name, number, "a phrase is unclosed, or not of the form [/EN#id/type words]")
    caption = [_Piece(pieces[0])]
    for chain, types, text, after in zip(*(pieces[first::4] for first in (1, 2, 3, 4)), strict=True):
        caption += [_Piece(text, chain, frozenset((types or "").lower().split("/")[1:])), _Piece(after)]
    return caption


def _parse_xml(data: bytes, name: object) -> tuple[Element, dict[Element, int]]:
    """The tree, with the line of each element, which ElementTree's own parser drops."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    lines: dict[Element, int] = {}

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag.lower(), attributes)] = parser.CurrentLineNumber

    def refuse_entity(*_: object) -> None:
        raise InputError.at(name, parser.CurrentLineNumber, "XML entity declarations are not allowed")

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: builder.end(tag.lower())
    parser.CharacterDataHandler = builder.data
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse("\n".join(decode_lines(data, name)), True)
    except expat.ExpatError as error:
        cause = f"truncated or malformed XML ({expat.ErrorString(error.code)})"
        raise InputError.at(name, error.lineno, cause) from None
    return builder.close(), lines


def _parse_boxes(data: bytes, name: object) -> dict[str, list[Box]]:
    """Each chain's boxes, as fractions of the annotated size, so that they fit a resized image too."""
    root, lines = _parse_xml(data, name)

    def number(parent: Element, tag: str) -> float:
        text = (parent.findtext(tag) or "").strip()
        if not re.fullmatch(r"-?\d{1,9}(\.\d+)?", text):
            raise InputError.at(name, lines[parent], f"<{tag}> must hold a number of pixels, not {text!r}")
        return float(text)

    width, height = number(root, "size/width"), number(root, "size/height")
    boxes: dict[str, list[Box]] = {}
    for item in root.iter("object"):
        for element in item.findall("bndbox"):
            left, top, right, bottom = (number(element, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
            shown = f"the box ({left:g}, {top:g}, {right:g}, {bottom:g})"
            if left > right or top > bottom:
                raise InputError.at(name, lines[element], f"{shown} is reversed: a minimum is above its maximum")
            if min(left, top) < 0 or not (0 < right <= width and 0 < bottom <= height):
                raise InputError.at(name, lines[element], f"{shown} is outside the {width:g}x{height:g} image")
            # Pixels count from 1, and both ends are inside the box.
            box = (max(left - 1, 0) / width, max(top - 1, 0) / height, right / width, bottom / height)
            for chain in item.findall("name"):
                boxes.setdefault((chain.text or "").strip(), []).append(box)
    return boxes
