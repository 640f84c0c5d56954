"""Degraded sources paired with the sentence to rebuild, and an epoch of both tasks."""

import itertools
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, FairseqDataset, LanguagePairDataset, data_utils

from fairseq_emmt.core.pairs import generator, layout
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.features import Features
from fairseq_emmt.reconstruction.masking import KEPT, Masks
from fairseq_emmt.reconstruction.options import OBJECT_FILLERS, Reconstruction


class ReconstructionDataset(LanguagePairDataset):
    """The captions of a split that have something to hide. Their ids stay the corpus's line numbers.

    A batch's `net_input` gains, aligned with `src_tokens` under either padding:

        slots     (batch, source)   -1 where a token is kept, else its row in `objects` (0 with no objects)
        objects   (rows, width)     float16; only for the fillers vo and ro

    Hidden tokens become `<unk>`, or a random word, so that no model can read the answer from their ids.
    """

    def __init__(
        self,
        pairs: LanguagePairDataset,
        masks: Masks,
        features: Features | None,
        settings: Reconstruction,
        seed: int,
    ) -> None:
        source = (pairs.src, pairs.src_sizes, pairs.src_dict)
        output = (pairs.tgt, pairs.tgt_sizes, pairs.tgt_dict) if settings.scheme == "T" else source
        super().__init__(*source, *output, **layout(pairs))
        self.features = features if settings.filler in OBJECT_FILLERS else None
        if settings.filler == "ro" and features is not None:
            masks = masks.with_random_objects(len(features), generator("random objects", seed))
        self.masks, self.usable = masks, masks.usable()
        self.random_words = _ordinary_words(pairs.src_dict) if settings.filler == "rw" else None
        self.seed, self.epoch = seed, 1

    @property
    def can_reuse_epoch_itr_across_epochs(self) -> bool:
        # A reused loader's workers would never see `set_epoch`.
        return self.random_words is None

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def ordered_indices(self) -> np.ndarray:
        indices = super().ordered_indices()
        return indices[self.usable[indices]]

    def __getitem__(self, index: int) -> dict[str, Any]:
        item = super().__getitem__(index)
        # A source cut by --truncate-source still ends in `</s>`.
        slots = torch.from_numpy(np.append(self.masks[index][: len(item["source"]) - 1], KEPT))
        filler = self.src_dict.unk()
        if self.random_words is not None:
            rng = generator("random words", self.seed, self.epoch, index)
            filler = torch.from_numpy(rng.choice(self.random_words, len(slots)))
        return {**item, "source": torch.where(slots == KEPT, item["source"], filler), "slots": slots}

    def collater(self, samples: list[dict[str, Any]], pad_to_length: Any = None) -> dict[str, Any]:
        batch = super().collater(samples, pad_to_length)
        if not batch:
            return batch
        net_input = batch["net_input"]
        # fairseq has sorted the batch by length.
        by_id = {sample["id"]: sample["slots"] for sample in samples}
        slots = data_utils.collate_tokens(
            [by_id[number] for number in batch["id"].tolist()],
            KEPT,
            left_pad=self.left_pad_source,
            pad_to_length=net_input["src_tokens"].size(1),
        )
        hidden = slots != KEPT
        rows, slots[hidden] = slots[hidden].unique(return_inverse=True)
        net_input["slots"] = slots
        if self.features is not None:
            net_input["objects"] = torch.from_numpy(self.features.take(rows.numpy()))
        return batch | {"objective": "reconstruction"}


def _ordinary_words(dictionary: Dictionary) -> np.ndarray:
    """Every id but the special symbols, and the padding words that fairseq-preprocess adds."""
    ids = range(dictionary.nspecial, len(dictionary))
    return np.array([i for i in ids if not dictionary[i].startswith("madeupword")])


class MultitaskDataset(FairseqDataset):
    """Every translation pair once an epoch, plus reconstruction batches. A batch is of one task.

    Its indices run through `parts`: the pairs, and then each split that is rebuilt. `translation_ratio` is the share
    of batches that translate; with None, every usable caption is rebuilt once an epoch. The batches are a function of
    the seed and the epoch alone, so a resumed run repeats them.
    """

    can_reuse_epoch_itr_across_epochs = False

    def __init__(
        self,
        translation: LanguagePairDataset,
        reconstructions: Sequence[ReconstructionDataset],
        translation_ratio: float | None,
        seed: int,
    ) -> None:
        self.parts = [translation, *reconstructions]
        self.starts = list(itertools.accumulate(map(len, self.parts), initial=0))
        self.translation_ratio, self.seed, self.epoch = translation_ratio, seed, 1

    def __len__(self) -> int:
        return self.starts[-1]

    def _locate(self, index: int) -> tuple[int, int]:
        part = bisect_right(self.starts, index) - 1
        return part, index - self.starts[part]

    def _by_part(self, indices: np.ndarray) -> Iterator[tuple[LanguagePairDataset, np.ndarray, int]]:
        """Each part, with its own numbers for those of `indices` that it has, and its first index."""
        for part, (start, end) in zip(self.parts, itertools.pairwise(self.starts), strict=True):
            yield part, indices[(start <= indices) & (indices < end)] - start, start

    def __getitem__(self, index: int) -> dict[str, Any]:
        part, caption = self._locate(index)
        return self.parts[part][caption] | {"part": part}

    def size(self, index: int) -> tuple[int, int]:
        part, caption = self._locate(index)
        return self.parts[part].size(caption)

    def num_tokens(self, index: int) -> int:
        return max(self.size(index))

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return self.parts[samples[0]["part"]].collater(samples) if samples else {}

    @property
    def supports_prefetch(self) -> bool:
        return self.parts[0].supports_prefetch

    def prefetch(self, indices: list[int]) -> None:
        # The parts of one split share its files, which keep only what they were last asked for.
        for part in self.parts:
            part.prefetch(range(len(part)))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        for part in self.parts[1:]:
            part.set_epoch(epoch)

    def ordered_indices(self) -> np.ndarray:
        return np.concatenate(
            [part.ordered_indices() + start for part, start in zip(self.parts, self.starts, strict=False)]
        )

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[np.ndarray, list[int]]:
        found: list[Any] = [
            (*part.filter_indices_by_size(own, max_sizes), start) for part, own, start in self._by_part(indices)
        ]
        return np.concatenate([kept + start for kept, _, start in found]), found[0][1]

    def batch_by_size(self, indices: np.ndarray, **limits: Any) -> list[np.ndarray]:
        batches, *pools = (
            [batch + start for batch in part.batch_by_size(own, **limits)] if len(own) else []
            for part, own, start in self._by_part(indices)
        )
        if not (pool := [batch for pool in pools for batch in pool]):
            raise InputError("every caption with entities is over the length limits, so none can be rebuilt")
        batches += [pool[i] for i in self._draw(len(pool), len(batches))]
        return [batches[i] for i in generator("batch order", self.seed, self.epoch).permutation(len(batches))]

    def _draw(self, pool: int, translation_batches: int) -> list[int]:
        """This epoch's reconstruction batches: the next stretch of an endless series of shuffled passes."""
        share = self.translation_ratio
        count = pool if share is None else max(1, round(translation_batches * (1 - share) / share))
        first_pass, offset = divmod((self.epoch - 1) * count, pool)
        passes = (generator("passes", self.seed, n).permutation(pool) for n in itertools.count(first_pass))
        return list(itertools.islice(itertools.chain.from_iterable(passes), offset, offset + count))
