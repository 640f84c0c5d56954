"""Links between photos that only one language names, by how alike they look."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

NETWORK = "facebook/dinov2-small"
_COPY = 0.9  # the cosine above which two files are taken for one photo
_ENTRIES = 1 << 24  # of one block of cosines


class Alike(NamedTuple):
    source: str
    target: str
    is_copy: bool


def link_alike(sources: Sequence[str], targets: Sequence[str], vectors: Mapping[str, np.ndarray]) -> list[Alike]:
    """Each image that one side alone names, with the other side's nearest. `vectors` has a (width,) for each."""
    shared = set(sources) & set(targets)
    pairs = dict.fromkeys(_nearest([name for name in sources if name not in shared], targets, vectors))
    back = _nearest([name for name in targets if name not in shared], sources, vectors)
    pairs |= dict.fromkeys(pair[::-1] for pair in back)
    return [Alike(one, other, bool(_unit(vectors[one]) @ _unit(vectors[other]) >= _COPY)) for one, other in pairs]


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
