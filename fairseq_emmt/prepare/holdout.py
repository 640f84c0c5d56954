"""Keeping what a model is scored on out of what it is trained on."""

import logging
import random
from collections import Counter
from collections.abc import Hashable

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.text import spelling
from fairseq_emmt.prepare.captions import Pair
from fairseq_emmt.prepare.images import image_id

logger = logging.getLogger(__name__)

_CHANCE_OVERLAP = 0.05  # short captions recur by themselves


def hold_out(pairs: list[Pair], count: int) -> tuple[list[Pair], list[Pair]]:
    """Split off at least `count` pairs for validation, so that no source sentence and no image is on both sides."""
    if not 0 < count < len(pairs):
        raise InputError(f"--holdout {count} must be at least 1 and leave some of the {len(pairs)} pairs")
    groups = _groups(pairs)
    sizes = Counter(groups)
    order = list(sizes)
    random.Random(0).shuffle(order)
    order.reverse()
    # Large groups come last, or one much repeated caption could be the whole validation set.
    small = min(count, max(10, count // 10))
    held, size = set(), 0
    for group in sorted(order, key=lambda group: max(sizes[group], small)):
        if size + sizes[group] >= len(pairs) or (sizes[group] > count and 2 * sizes[group] > len(pairs)):
            fewer = f"--holdout {size} or less, or " * bool(size)
            raise InputError(
                f"--holdout {count}: {sizes[group]:,} of the {len(pairs):,} pairs are linked by equal source sentences "
                f"or images, and must stay together; give {fewer}a validation set of your own with --valid"
            )
        held.add(group)
        if (size := size + sizes[group]) >= count:
            break
    train = [pair for pair, group in zip(pairs, groups, strict=True) if group not in held]
    return train, [pair for pair, group in zip(pairs, groups, strict=True) if group in held]


def unseen(captions: list[Pair], train: list[Pair], held_out: list[Pair]) -> list[Pair]:
    """The untranslated captions that share neither text nor image with a held-out pair, and repeat no training pair."""
    texts, images = {_folded(p.source) for p in held_out}, {image_id(p.image) for p in held_out if p.image}
    safe = [p for p in captions if _folded(p.source) not in texts and not (p.image and image_id(p.image) in images)]
    known = {(_folded(p.source), p.image and image_id(p.image)) for p in train}
    new = [p for p in safe if (_folded(p.source), p.image and image_id(p.image)) not in known]
    if len(new) < len(captions):
        logger.warning(
            f"untranslated: left out {len(captions) - len(safe):,} captions with the text or image of a validation or "
            f"test pair, and {len(safe) - len(new):,} that are training captions already"
        )
    if not new:
        raise InputError("no untranslated caption is new to this corpus")
    return new


def warn_of_overlap(corpus: Corpus) -> None:
    """Name each split that repeats many training pairs."""

    def read(split: str) -> list[tuple[str, str]]:
        sides = (map(_folded, corpus.sentences(split, lang)) for lang in (corpus.source_lang, corpus.target_lang))
        return list(zip(*sides, strict=True))

    trained = set(read("train"))
    for split in corpus.translated:
        pairs = [] if split == "train" else read(split)
        if (repeats := sum(pair in trained for pair in pairs)) > _CHANCE_OVERLAP * len(pairs):
            logger.warning(
                f"{split}: {repeats:,} of its {len(pairs):,} pairs are also training pairs, which will raise its scores"
            )


def _folded(sentence: str) -> str:
    """The same for sentences that differ only in letter case, spacing or punctuation."""
    return spelling(normalize(sentence)) or sentence


def _groups(pairs: list[Pair]) -> list[int]:
    """For each pair, the number of a pair that stands for all that it is linked to, directly or through others."""
    parents = list(range(len(pairs)))

    def root(number: int) -> int:
        while parents[number] != number:
            parents[number] = parents[parents[number]]
            number = parents[number]
        return number

    first: dict[Hashable, int] = {}
    for number, pair in enumerate(pairs):
        for key in [_folded(pair.source), *([("image", image_id(pair.image))] if pair.image else [])]:
            parents[root(number)] = root(first.setdefault(key, number))
    return [root(number) for number in range(len(pairs))]
