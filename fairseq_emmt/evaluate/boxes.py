"""`emmt analyze boxes`: how often a detector finds the box that people drew."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import WHOLE_IMAGE, Box, EntitySet, shared_area
from fairseq_emmt.formats.flickr import FlickrEntities

IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class BoxAccuracy:
    """Percentages of the `compared` phrases. `whole_image` is what always answering "everything" scores."""

    images: int
    boxes: int
    compared: int
    accuracy: float
    whole_image: float


def iou(first: Box, second: Box) -> float:
    shared = shared_area(first, second)
    return shared / (shared_area(first, first) + shared_area(second, second) - shared) if shared else 0.0


def union(boxes: Sequence[Box]) -> Box:
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)


def box_accuracy(
    corpus: Path | str, flickr30k_entities: Path | str, *, entities: str | None = None, split: str = "valid"
) -> BoxAccuracy:
    """Compare each box with the union of the boxes of the gold phrase that holds its phrase's last word."""
    data, gold = Corpus.open(corpus), FlickrEntities(Path(flickr30k_entities))
    found = EntitySet.open(data, entities)
    images, boxes = set(), 0
    pairs: list[tuple[Box, Box]] = []
    for caption, words in zip(found.read(split), data.words(split, data.source_lang), strict=True):
        if caption.image is None or not caption.boxes or gold.missing(caption.image):
            continue
        images.add(caption.image)
        boxes += len(caption.boxes)
        truths = gold.phrases(caption.image, words) or []
        pairs += [
            (phrase.box, union(truth.boxes))
            for phrase in caption.phrases
            for truth in truths
            if phrase.box and truth.boxes and phrase.span[1] - 1 in range(*truth.span)
        ]
    if not pairs:
        raise InputError(f"no phrase of {found.path(split)} has both a box and a gold box")
    right = sum(iou(box, truth) >= IOU_THRESHOLD for box, truth in pairs)
    trivial = sum(iou(WHOLE_IMAGE, truth) >= IOU_THRESHOLD for _, truth in pairs)
    return BoxAccuracy(len(images), boxes, len(pairs), 100 * right / len(pairs), 100 * trivial / len(pairs))
