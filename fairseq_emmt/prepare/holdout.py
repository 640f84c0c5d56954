"""Keeping what a model is scored on out of what it is trained on."""

import logging
import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.prepare.captions import Pair
from fairseq_emmt.prepare.duplicates import Duplicates, folded
from fairseq_emmt.prepare.images import image_id

logger = logging.getLogger(__name__)

_CHANCE_OVERLAP = 0.05  # short captions recur by themselves

Links = Callable[[int], Iterable[int]]
"""From a pair's number to those of the pairs that have to stay with it."""


def hold_out(pairs: list[Pair], count: int) -> tuple[list[Pair], list[Pair]]:
    """Split off at least `count` pairs that share no image with the rest, and no sentence or near-duplicate of one.

    Where nearly all pairs are variants of one, the last are only kept from sharing a source sentence or an image.
    """
    if not 0 < count < len(pairs):
        raise InputError(f"--holdout {count} must be at least 1 and leave some of the {len(pairs)} pairs")
    sources, targets = Duplicates(pair.source for pair in pairs), Duplicates(pair.target for pair in pairs)
    same = _same_source_or_image(pairs)

    def similar(number: int) -> Iterator[int]:
        yield from same(number)
        yield from sources.of(pairs[number].source)
        yield from targets.of(pairs[number].target)

    order, held = random.Random(0).sample(range(len(pairs)), len(pairs)), set[int]()
    # Large groups come last, or one much repeated caption could be the whole validation set.
    limits = min(count, max(10, count // 10)), max(count, len(pairs) // 2)
    for links in (similar, same):
        for limit in limits:
            for group in _groups(order, links, limit):
                if len(held | group) < len(pairs):
                    held |= group
                if len(held) >= count:
                    return [p for n, p in enumerate(pairs) if n not in held], [pairs[n] for n in sorted(held)]
    fewer = f"--holdout {len(held)} or less, or " * bool(held)
    raise InputError(
        f"--holdout {count}: {len(pairs) - len(held):,} of the {len(pairs):,} pairs are linked by equal source "
        f"sentences or images, and must stay together; give {fewer}a validation set of your own with --valid"
    )


def _same_source_or_image(pairs: list[Pair]) -> Links:
    keys = [[folded(pair.source), *([("image", image_id(pair.image))] if pair.image else [])] for pair in pairs]
    having = defaultdict[Hashable, list[int]](list)
    for number, own in enumerate(keys):
        for key in own:
            having[key].append(number)
    return lambda number: (other for key in keys[number] for other in having[key])


def _groups(order: list[int], links: Links, limit: int) -> Iterator[set[int]]:
    """Each set of at most `limit` pairs that are linked, directly or through others, and to no pair outside it."""
    seen = set[int]()
    for first in order:
        if first in seen:
            continue
        group, queue = {first}, [first]
        for other in (other for number in queue for other in links(number) if other not in group):
            if other in seen or len(group) == limit:  # the first leads to a group that was too large
                break
            group.add(other)
            queue.append(other)
        else:
            yield group
        seen |= group


def unseen(captions: list[Pair], train: list[Pair], held_out: list[Pair]) -> list[Pair]:
    """The untranslated captions that share neither text nor image with a held-out pair, and repeat no training pair."""
    texts, images = {folded(p.source) for p in held_out}, {image_id(p.image) for p in held_out if p.image}
    safe = [p for p in captions if folded(p.source) not in texts and not (p.image and image_id(p.image) in images)]
    known = {(folded(p.source), p.image and image_id(p.image)) for p in train}
    new = [p for p in safe if (folded(p.source), p.image and image_id(p.image)) not in known]
    if len(new) < len(captions):
        logger.warning(
            f"untranslated: left out {len(captions) - len(safe):,} captions with the text or image of a validation or "
            f"test pair, and {len(safe) - len(new):,} that are training captions already"
        )
    if not new:
        raise InputError("no untranslated caption is new to this corpus")
    return new


def overlap(corpus: Corpus, splits: Iterable[str]) -> dict[str, int]:
    """How many pairs of each split have a source or a target that training has too, or a near-duplicate of it."""
    repeated = {split: set[int]() for split in splits}
    for lang in (corpus.source_lang, corpus.target_lang):
        trained = Duplicates(corpus.sentences("train", lang))
        for split, lines in repeated.items():
            sentences = enumerate(corpus.sentences(split, lang))
            lines.update(line for line, sentence in sentences if next(trained.of(sentence), None) is not None)
    return {split: len(lines) for split, lines in repeated.items()}


def warn_of_overlap(corpus: Corpus) -> None:
    """Name each split that repeats many training pairs."""
    for split, repeats in overlap(corpus, (split for split in corpus.translated if split != "train")).items():
        if repeats > _CHANCE_OVERLAP * (size := corpus.manifest["splits"][split]["captions"]):
            logger.warning(
                f"{split}: {repeats:,} of its {size:,} pairs are also training pairs, or nearly so, "
                "which will raise its scores"
            )
