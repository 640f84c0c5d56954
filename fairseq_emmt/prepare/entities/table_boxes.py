"""`emmt ground --boxes`: the user's own boxes, joined to the captions by image and text, never by position."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.boxes import BoxRow, as_fractions, read_boxes
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import Box, Caption, Phrase
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.formats.text import spelling
from fairseq_emmt.prepare.captions import image_name
from fairseq_emmt.prepare.entities.phrases import Analysis
from fairseq_emmt.prepare.entities.sources import Item, PhrasesOnly
from fairseq_emmt.prepare.images import ImageFolder, choose_splits, image_id, image_size

logger = logging.getLogger(__name__)

Span = tuple[int, int]
Claim = tuple[Span | None, BoxRow]
"""A row, and the words that it names; None stands for the head phrase."""


class TableBoxes(PhrasesOnly):
    name = "imported"

    def __init__(
        self, corpus: Corpus, tables: Sequence[Path], columns: Sequence[str] | None, images: Path | None, drop_bad: bool
    ) -> None:
        super().__init__(corpus)
        self._folder, self._drop_bad = None if images is None else ImageFolder(images), drop_bad
        self._image_size = functools.cache(image_size)
        rows = [row for path in tables for row in read_boxes(path, corpus.source_lang, columns or self._columns(path))]
        rows = [row for row in rows if row.corners or row.fault]
        self._claims = _join(corpus, rows)
        self.needs_tags = not all(span for split in self._claims.values() for found in split for span, _ in found)
        if not any(map(any, self._claims.values())):
            raise InputError(
                f"no row of {', '.join(map(str, tables))} has a box together with the image and the text of a "
                f"caption in {corpus.root}; check the columns' names and the images' names"
            )
        self._boxes: dict[str, list[list[tuple[Span | None, Box]]]] = {}

    def _columns(self, path: Path) -> list[str] | None:
        """A table that `emmt prepare` read has the columns that were named then."""
        request = self.corpus.manifest["request"]
        columns = request["settings"].get("columns")
        known = columns and path.is_file() and hash_file(path) in itertools.chain(*request["inputs"].values())
        return columns if known else None

    def choose_splits(self, splits: Sequence[str] | None, allow_missing: bool) -> list[str]:
        chosen = []
        for split in super().choose_splits(splits, allow_missing):
            if any(self._claims[split]) or split in self.corpus.untranslated:
                chosen.append(split)
            elif splits:
                raise InputError(f"no row gives a box to a caption of {split}")
            else:
                logger.warning(f"{split}: skipped, since no row gives a box to its captions")
        rows = (row for split in chosen for claims in self._claims[split] for _, row in claims)
        unsized = {image_id(image_name(row.image) or ""): row for row in rows if row.corners and row.size is None}
        if unsized and self._folder is None:
            raise min(unsized.values(), key=lambda row: row.line).error(
                "a box in pixels needs its image's size; give --images DIR, or add the columns image_width "
                "and image_height"
            )
        if not unsized or self._folder is None:
            return chosen
        missing = self._folder.missing
        # Like the other sources, this passes over a validation or test split whose images are not there at all.
        present = choose_splits(
            self.corpus, splits, lambda name: missing(name) if image_id(name) in unsized else None, allow_missing
        )
        return [split for split in chosen if split in present]

    def fingerprint(self, split: str) -> str:
        return hash_value(self._placed(split))

    def _placed(self, split: str) -> list[list[tuple[Span | None, Box]]]:
        """Each caption's boxes, as fractions."""
        if split in self._boxes:
            return self._boxes[split]
        placed = self._boxes[split] = []
        cut: list[BoxRow] = []
        dropped: list[BoxRow] = []
        for image, claims in zip(self.corpus.images(split), self._claims[split], strict=True):
            placed.append([])
            for span, row in claims:
                size = row.size or self._size(image, row)
                try:
                    if row.corners is None:  # dropped only now, so that the next row does not take its turn
                        raise ValueError(row.fault)
                    if size is None:
                        continue
                    placed[-1].append((span, as_fractions(row.corners, size)))
                except ValueError as error:
                    if not self._drop_bad:
                        advice = "if the columns and the image's size are right, leave such rows out: --drop-bad-boxes"
                        raise row.error(f"{error}; {advice}") from None
                    dropped.append(row)
                    continue
                if min(row.corners) < 0 or row.corners[2] > size[0] * 1.01 or row.corners[3] > size[1] * 1.01:
                    cut.append(row)
        _warn(dropped, f"{split}: dropped {len(dropped):,} boxes that are incomplete, empty or outside their image")
        _warn(cut, f"{split}: cut {len(cut):,} boxes at the image's edge. If they are many, the images were resized")
        return placed

    def _size(self, image: str | None, row: BoxRow) -> tuple[int, int] | None:
        path = self._folder.find(image) if self._folder and image else None
        try:
            return None if path is None else self._image_size(path)
        except InputError as error:
            raise row.error(str(error)) from None

    def check(self, split: str) -> dict[str, Any]:
        return {"table_boxes": sum(map(len, self._placed(split)))}

    def describe(self, split: str, start: int, items: Iterable[Item]) -> Iterator[Caption]:
        for boxes, (image, analysis) in zip(self._placed(split)[start:], items, strict=False):
            yield Caption(image, _phrases(analysis, boxes))


def _phrases(analysis: Analysis, boxes: list[tuple[Span | None, Box]]) -> tuple[Phrase, ...]:
    """The phrases that have boxes, and those of spaCy's that do not overlap them."""
    head = next((span for span in analysis.spans if analysis.head in range(*span)), None)
    wanted: list[tuple[Span | None, Box | None]] = [(span, box) for span, box in boxes if span]
    wanted += [(head, box) for span, box in boxes if not span]
    phrases: list[Phrase] = []
    for span, box in [*wanted, *((span, None) for span in analysis.spans)]:
        if span and not any(span[0] < other.span[1] and other.span[0] < span[1] for other in phrases):
            phrases.append(replace(analysis.phrase(span, named=box is not None), box=box))
    return tuple(sorted(phrases, key=lambda phrase: phrase.span))


def _join(corpus: Corpus, rows: list[BoxRow]) -> dict[str, list[list[Claim]]]:
    """The rows of each caption of each split."""
    by_caption: dict[tuple[str, str], dict[str, list[BoxRow]]] = {}
    for row in rows:
        key = (image_id(image_name(row.image) or ""), spelling(row.caption))
        by_caption.setdefault(key, {}).setdefault(spelling(row.phrase), []).append(row)
    seen: Counter[tuple[str, str]] = Counter()
    texts: dict[str, str] = {}
    claims: dict[str, list[list[Claim]]] = {}
    for split in corpus.splits:
        claims[split] = []
        for name, sentence in zip(corpus.images(split), corpus.sentences(split, corpus.source_lang), strict=True):
            claims[split].append(found := [])
            if name is None:
                continue
            words = [spelling(word) for word in corpus.split_words(sentence)]
            image, text = key = (image_id(name), spelling(sentence))
            general = by_caption.get((image, ""), {})
            if "" in general and (len(general[""]) > 1 or texts.setdefault(image, text) != text):
                raise general[""][0].error(
                    f"the image {name} has several captions or boxes, so each box needs its caption in a column "
                    f"`{corpus.source_lang}`, or its words in a column `phrase`"
                )
            for phrase, candidates in (general | by_caption.get(key, {})).items():
                found += _claims(words, phrase, candidates, seen[key])
            seen[key] += 1
    for key, count in seen.items():
        if len({row.corners for row in by_caption.get(key, {}).get("", ())}) > count:
            first, *_, last = by_caption[key][""]
            raise last.error(f"line {first.line} gives this caption a box too; name their words in a column `phrase`")
    used = {(row.path, row.line) for split in claims.values() for found in split for _, row in found}
    if unused := [row for row in rows if (row.path, row.line) not in used] if used else []:
        _warn(unused, f"{len(unused):,} of {len(rows):,} boxes match no caption, or are a phrase's second box")
    return claims


def _claims(words: list[str], phrase: str, rows: list[BoxRow], repeat: int) -> list[Claim]:
    """Rows that say the same go in turn to the places where their phrase occurs, in this caption and its repeats."""
    spans: Sequence[Span | None] = _occurrences(words, phrase) if phrase else [None]
    if not spans and spelling(rows[0].caption):
        raise rows[0].error(f"the phrase {rows[0].phrase!r} is not among the words of its caption")
    return [(span, rows[(repeat * len(spans) + n) % len(rows)]) for n, span in enumerate(spans[: len(rows)])]


def _occurrences(words: list[str], phrase: str) -> list[Span]:
    """The runs of whole words that make up `phrase`. Both are as `spelling` gives them."""
    offsets = [0, *itertools.accumulate(map(len, words))]
    ends = {offsets[n + 1]: n + 1 for n, word in enumerate(words) if word}
    text = "".join(words)
    starts = (n for n, word in enumerate(words) if word and text.startswith(phrase, offsets[n]))
    return [(n, ends[offsets[n] + len(phrase)]) for n in starts if offsets[n] + len(phrase) in ends]


def _warn(rows: list[BoxRow], message: str) -> None:
    if rows:
        lines = sorted({row.line for row in rows if row.path == rows[0].path})
        shown = ", ".join(map(str, lines[:20])) + ", ..." * (len(rows) > 20)
        logger.warning(f"{message} ({rows[0].path}, lines {shown})")
