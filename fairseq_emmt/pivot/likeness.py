"""Links between photos that only one language names, by how alike they look."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

NETWORK = "facebook/dinov2-small"
_COPY = 24  # of 255. JPEG at 100 pixels moves a thumbnail less, and the nearest other photo twice as far or more
_ENTRIES = 1 << 24  # of one block of cosines


class Alike(NamedTuple):
    source: str
    target: str
    is_copy: bool


def link_alike(
    sources: Sequence[str], targets: Sequence[str], vectors: Mapping[str, np.ndarray]
) -> list[tuple[str, str]]:
    """Each image that one side alone names, with the other side's nearest. `vectors` has a (width,) for each."""
    shared = set(sources) & set(targets)
    pairs = dict.fromkeys(_nearest([name for name in sources if name not in shared], targets, vectors))
    back = _nearest([name for name in targets if name not in shared], sources, vectors)
    pairs |= dict.fromkeys(pair[::-1] for pair in back)
    return list(pairs)


def is_copy(one: Image.Image, other: Image.Image) -> bool:
    """By their pixels, since the vectors of different things on one plain background are nearly equal too."""
    first, second = (np.asarray(image.resize((16, 16), Image.Resampling.BILINEAR), int) for image in (one, other))
    return bool(abs(first - second).max() <= _COPY)


def _nearest(
    names: Sequence[str], others: Sequence[str], vectors: Mapping[str, np.ndarray]
) -> Iterator[tuple[str, str]]:
    if not (names and others):
        return
    table, step = _unit(np.stack([vectors[name] for name in others])), max(1, _ENTRIES // len(others))
    for start in range(0, len(names), step):
        own = names[start : start + step]
        cosines = np.stack([vectors[name] for name in own]) @ table.T  # (own, others), but for a factor a row
        yield from zip(own, (others[best] for best in cosines.argmax(1)), strict=True)


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)
