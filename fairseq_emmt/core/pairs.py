"""Making one dataset of sentence pairs from another."""

import zlib
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
from fairseq.data import ConcatDataset, LanguagePairDataset

from fairseq_emmt.core.task import Part
from fairseq_emmt.errors import InputError


def layout(pairs: LanguagePairDataset) -> dict[str, Any]:
    """How `pairs` orders and pads its batches, as arguments for another dataset."""
    return {name: getattr(pairs, name) for name in ("left_pad_source", "left_pad_target", "shuffle", "pad_to_multiple")}


class BothDirections(Part):
    """Trains on the pairs, and on each with its sides exchanged. The source's language tells which way to go."""

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        if self.task.src_dict != self.task.tgt_dict:
            raise InputError("--both-directions needs a joined dictionary, and this data has two")

    def start_training(self, args: Namespace) -> None:
        args.emmt["data"]["both_directions"] = True

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        if not self.task.trains_on(split):
            return dataset
        source = ConcatDataset([pairs.src, pairs.tgt]), np.append(pairs.src_sizes, pairs.tgt_sizes), pairs.src_dict
        target = ConcatDataset([pairs.tgt, pairs.src]), np.append(pairs.tgt_sizes, pairs.src_sizes), pairs.tgt_dict
        return LanguagePairDataset(*source, *target, **layout(pairs))


def generator(purpose: str, *numbers: int) -> np.random.Generator:
    """A private stream, so that data never depends on a global generator or on the loader's workers.

    The numbers are hashed, not added, so that runs seeded 1 and 2 share no draws an epoch apart.
    """
    return np.random.default_rng([zlib.crc32(purpose.encode()), *(int(n) % 2**64 for n in numbers)])
