"""What the two decoders share: the options of a search, and its batches."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from fairseq_emmt.errors import InputError

MAX_BEAM = 200
MAX_THREADS = 256
# An output may have 3n + 200 pieces for a source of n. Only a model that fails to end a sentence gets that far.
LENGTH_FACTOR, LENGTH_MARGIN = 3, 200
_LENGTH_STEP = 32
REPEAT_PIECES = 3
NO_SHORTLIST = "this model has no shortlist, so all its vocabulary is searched; `emmt export --shortlist` looks for one"

Pieces = list[str]
# For a model that reads images: from the positions of a batch's sources to the rest of its `net_input`.
Images = Callable[[list[int]], dict[str, Any]] | None
FORCED_SENTENCES = 16  # in a batch whose scores are kept for the whole vocabulary


@dataclass(frozen=True)
class Search:
    beam: int = 5
    length_penalty: float = 1.0
    threads: int | None = None
    device: str = "cpu"
    shortlist: bool = False

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise InputError(f"--beam must be between 1 and {MAX_BEAM}")
        if not -10 <= self.length_penalty <= 10:
            raise InputError("--length-penalty must be between -10 and 10")
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"--threads must be between 1 and {MAX_THREADS}")


class Hypothesis(NamedTuple):
    """`ended` is false for a runaway. `log_probability` is of the whole. `rivals` are the rest of its beam."""

    ended: bool
    log_probability: float
    pieces: Pieces
    rivals: tuple["Hypothesis", ...] = ()


class Engine(Protocol):
    """Each method answers for its sources in their order. No source is empty."""

    vocabulary: list[str]
    target_vocabulary: list[str]
    target_ids: dict[str, int]

    def translate(self, sources: Sequence[Pieces], images: Images = None, repeats: bool = True) -> list[Hypothesis]:
        """The best output. Without `repeats`, no run of `REPEAT_PIECES` comes twice in it."""

    def scores(self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None) -> list[np.ndarray]:
        """The log-probabilities (length + 1,) of a target's pieces, and of `</s>`."""

    def complete(
        self, sources: Sequence[Pieces], prefixes: Sequence[Pieces], images: Images = None
    ) -> list[Hypothesis]:
        """The greedy output that begins with a prefix, and the log-probability of what follows that."""

    def distributions(
        self, sources: Sequence[Pieces], targets: Sequence[Pieces], images: Images = None
    ) -> Iterator[np.ndarray]:
        """The log-probabilities (length + 1, target vocabulary) at each piece of a target, and after its last."""


def choose(found: Iterable[Hypothesis], length_penalty: float) -> Hypothesis:
    """fairseq's ranking, but with runaways last."""
    best, *rivals = sorted(
        found, key=lambda one: (not one.ended, -one.log_probability / (len(one.pieces) + 1) ** length_penalty)
    )
    return best._replace(rivals=tuple(rivals))


def output_limit(source: Pieces, model_limit: int) -> int:
    """The most pieces of a translation. The source's length is rounded up, so that a whole batch has one limit."""
    return min(LENGTH_FACTOR * _LENGTH_STEP * math.ceil(len(source) / _LENGTH_STEP) + LENGTH_MARGIN, model_limit)


def length_batches(
    sources: Sequence[Pieces], model_limit: int, max_sentences: int, max_pieces: int = 2048
) -> Iterator[tuple[list[int], int]]:
    """The sources' positions, in batches from the longest to the shortest, each with its `output_limit`."""
    order = sorted(range(len(sources)), key=lambda position: -len(sources[position]))
    for limit, group in itertools.groupby(order, lambda position: output_limit(sources[position], model_limit)):
        positions = list(group)
        size = max(1, min(max_sentences, max_pieces // len(sources[positions[0]])))
        for start in range(0, len(positions), size):
            yield positions[start : start + size], limit
