"""Which of a detector's regions each phrase of a caption names."""

import functools
import os
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import WHOLE_IMAGE, Caption, Phrase
from fairseq_emmt.formats.regions import Regions, checksum
from fairseq_emmt.formats.text import read_lines, spelling
from fairseq_emmt.prepare.images import ImageFolder, image_id, image_size

_IRREGULAR = {"people": "person", "children": "child", "feet": "foot", "teeth": "tooth", "mice": "mouse"}
_PLURAL_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man"))


def by_overlap(phrases: Sequence[Phrase], boxes: np.ndarray, least: float) -> list[int | None]:
    """For each phrase, the row of `boxes` (regions, 4) with the highest IoU, if that reaches `least`."""
    if not (phrases and len(boxes)):
        return [None] * len(phrases)
    own = np.array([phrase.box or (0, 0, 0, 0) for phrase in phrases], np.float64)[:, None]  # (phrases, 1, 4)
    shared = (np.minimum(own[..., 2:], boxes[:, 2:]) - np.maximum(own[..., :2], boxes[:, :2])).clip(0).prod(-1)
    areas = (own[..., 2:] - own[..., :2]).prod(-1) + (boxes[:, 2:] - boxes[:, :2]).prod(-1)
    overlap = shared / np.maximum(areas - shared, 1e-12)  # (phrases, regions)
    return [int(row.argmax()) if row.max() >= least else None for row in overlap]


class Labels:
    """A detector's classes. Line n of `path`, from 0, lists the names of class n, with commas between them."""

    def __init__(self, path: Path | None, english: bool) -> None:
        self._path, self._english = path, english
        self.classes = [_names(line) for line in read_lines(path)] if path else []
        self._synonyms = {names[0]: names for names in self.classes if names}

    def index(self, regions: Regions) -> dict[str, list[int]]:
        """The regions that bear each name, the surest first."""
        labels = [] if regions.labels is None else regions.labels.tolist()
        order = (
            range(len(labels)) if regions.scores is None else np.argsort(-regions.scores.astype(float), kind="stable")
        )
        index: dict[str, list[int]] = {}
        for region in order:
            for name in self._of(labels[region], regions.path):
                index.setdefault(name, []).append(int(region))
        return index

    def _of(self, label: object, path: Path) -> list[str]:
        if isinstance(label, bytes | str):
            names = _names(label.decode(errors="replace") if isinstance(label, bytes) else label)
            return self._synonyms.get(names[0], names) if names else []
        if self._path is None:
            raise InputError(f"{path} labels its boxes with numbers; give the classes' names with --labels FILE")
        if not isinstance(label, int | float) or label not in range(len(self.classes)):
            raise InputError(f"{path} has the class {label}, and {self._path} names 0 to {len(self.classes) - 1}")
        return self.classes[int(label)]

    def match(self, phrases: Sequence[Phrase], index: dict[str, list[int]]) -> list[int | None]:
        """Two phrases with one label take different regions, as long as there are enough."""
        chosen: list[int | None] = []
        for phrase in phrases:
            regions = next((index[name] for name in self._candidates(phrase) if name in index), [])
            chosen.append(min(regions, key=chosen.__contains__, default=None))
        return chosen

    def _candidates(self, phrase: Phrase) -> list[str]:
        """Longest first, the runs of words that end at the last entity word: "hot dog" and "dog", but not "hot"."""
        if not phrase.words:
            return []
        *before, last = map(spelling, phrase.text.split()[: phrase.words[-1] - phrase.span[0] + 1])
        forms = [last]
        if self._english:
            forms += [last.removesuffix(plural) + one for plural, one in _PLURAL_ENDINGS if last.endswith(plural)]
            forms += [_IRREGULAR[last]] if last in _IRREGULAR else []
        return ["".join(before[start:]) + form for start in range(len(before) + 1) for form in forms]


def _names(line: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(spelling, line.split(",")))))


class RegionFiles:
    """A folder with `1.npz` or `1.jpg.npz` for the image `1.jpg`."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"{root}: not a folder of .npz files")
        self._root, self.find = root, functools.cache(self._find)
        self._listings: dict[PurePosixPath, dict[str, list[str]]] = {}

    def _find(self, image: str) -> Path | None:
        listed = PurePosixPath(image)
        if listed.is_absolute() or ".." in listed.parts:
            return None
        folder = self._root / listed.parent
        if listed.parent not in self._listings:
            listing = self._listings[listed.parent] = {}
            for entry in sorted(os.listdir(folder)) if folder.is_dir() else ():
                if entry.lower().endswith(".npz"):
                    listing.setdefault(image_id(unicodedata.normalize("NFC", entry[:-4])), []).append(entry)
        entries = self._listings[listed.parent].get(image_id(listed.name), [])
        if image_id(listed.name) != listed.name:  # `1.png.npz` is not for `1.jpg`
            entries = [e for e in entries if image_id(e[:-4]) == e[:-4] or e.endswith(f"{listed.suffix}{e[-4:]}")]
        if len(entries) > 1:
            raise InputError(f"{' and '.join(entries)} in {folder} may both be meant for {image}; remove one")
        return folder / entries[0] if entries else None

    def missing(self, image: str) -> str | None:
        return None if self.find(image) else f"no file {image_id(image)}.npz inside {self._root}"

    def fingerprint(self, images: list[str | None]) -> list[int | None]:
        paths = (self.find(image) for image in dict.fromkeys(images) if image)
        return [None if path is None else checksum(path) for path in paths]


@dataclass(frozen=True)
class Matches:
    """`groups` holds a file, its number of regions and those that a caption took. `rows` is each caption's group."""

    captions: list[Caption]
    groups: list[tuple[Path, int, tuple[int, ...]]]
    rows: np.ndarray
    candidates: int


@dataclass(frozen=True)
class Matcher:
    files: RegionFiles
    labels: Labels | None
    min_overlap: float
    images: ImageFolder | None

    def match(self, split: str, captions: list[Caption]) -> Matches:
        """Changes `captions` in place, an image at a time, so that each file is read once."""
        lines: dict[str | None, list[int]] = {}
        for line, caption in enumerate(captions):
            lines.setdefault(caption.image, []).append(line)
        groups: dict[tuple[Path, int, tuple[int, ...]], int] = {}
        rows, candidates = np.full(len(captions), -1), 0
        for image, own in tqdm(lines.items(), f"match {split}", unit="image", delay=2):
            if image is None or (path := self.files.find(image)) is None:
                for line in own:
                    captions[line] = _with_regions(captions[line], [None] * len(captions[line].phrases), [], None)
                continue
            regions = Regions.read(path, self.labels is not None)
            boxes, index = self._fractions(image, regions), self.labels.index(regions) if self.labels else {}
            listed = boxes.tolist()
            for line in own:
                phrases = captions[line].phrases
                chosen = (
                    self.labels.match(phrases, index) if self.labels else by_overlap(phrases, boxes, self.min_overlap)
                )
                candidates += len(phrases if self.labels else captions[line].boxes)
                captions[line] = _with_regions(captions[line], chosen, listed, regions.scores)
                if taken := tuple(region for region in chosen if region is not None):
                    rows[line] = groups.setdefault((path, len(boxes), taken), len(groups))
        return Matches(captions, list(groups), rows, candidates)

    def _fractions(self, image: str, regions: Regions) -> np.ndarray:
        picture = self.images.find(image) if self.images and regions.size is None else None
        size = image_size(picture) if picture else regions.size
        if size is None and self.labels:  # the boxes would only be shown, never used
            return np.tile(WHOLE_IMAGE, (len(regions.boxes), 1))
        if size is None:
            raise InputError(
                f"{regions.path} has boxes in pixels and no size of their image; add the arrays image_width and "
                "image_height, or give --images DIR or --match label"
            )
        boxes = regions.boxes / np.array(size * 2)
        if (boxes[:, :2] + boxes[:, 2:] > 2.02).any():
            raise InputError(
                f"{regions.path}: a box lies mostly outside the {size[0]:g}x{size[1]:g} image; was it found in a "
                "resized one? Then give that size as image_width and image_height"
            )
        return boxes.clip(0, 1).round(6)


def _with_regions(caption: Caption, chosen: Sequence[int | None], boxes: list[Any], scores: Any) -> Caption:
    phrases = (
        replace(phrase, box=None, score=None)
        if region is None
        else replace(
            phrase, box=tuple(boxes[region]), score=None if scores is None else round(float(scores[region]), 4)
        )
        for phrase, region in zip(caption.phrases, chosen, strict=True)
    )
    return Caption(caption.image, tuple(phrases))
