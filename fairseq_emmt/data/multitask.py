"""One epoch of both tasks."""

import itertools
from typing import Any

import numpy as np
from fairseq.data import FairseqDataset, LanguagePairDataset

from fairseq_emmt.data.reconstruction import ReconstructionDataset
from fairseq_emmt.data.seeds import generator
from fairseq_emmt.errors import InputError


class MultitaskDataset(FairseqDataset):
    """Every translation pair once an epoch, plus reconstruction batches. A batch is of one task.

    Of 2N indices, n is caption n to translate and N + n the same caption to rebuild. `translation_ratio` is
    the share of batches that translate; with None, every usable caption is rebuilt once an epoch. The batches
    are a function of the seed and the epoch alone, so a resumed run repeats them.
    """

    can_reuse_epoch_itr_across_epochs = False

    def __init__(
        self,
        translation: LanguagePairDataset,
        reconstruction: ReconstructionDataset,
        translation_ratio: float | None,
        seed: int,
    ) -> None:
        self.translation, self.reconstruction = translation, reconstruction
        self.translation_ratio, self.seed, self.epoch = translation_ratio, seed, 1
        self._first = len(translation)

    def __len__(self) -> int:
        return 2 * self._first

    def _locate(self, index: int) -> tuple[LanguagePairDataset, int]:
        return (self.translation, index) if index < self._first else (self.reconstruction, index - self._first)

    def _by_task(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return indices[indices < self._first], indices[indices >= self._first] - self._first

    def __getitem__(self, index: int) -> dict[str, Any]:
        dataset, caption = self._locate(index)
        return dataset[caption]

    def size(self, index: int) -> tuple[int, int]:
        dataset, caption = self._locate(index)
        return dataset.size(caption)

    def num_tokens(self, index: int) -> int:
        return max(self.size(index))

    def collater(self, samples: list[dict[str, Any]]) -> dict[str, Any]:
        return (self.reconstruction if samples and "slots" in samples[0] else self.translation).collater(samples)

    @property
    def supports_prefetch(self) -> bool:
        return self.translation.supports_prefetch

    def prefetch(self, indices: list[int]) -> None:
        self.translation.prefetch([index % self._first for index in indices])

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch
        self.reconstruction.set_epoch(epoch)

    def ordered_indices(self) -> np.ndarray:
        return np.append(self.translation.ordered_indices(), self.reconstruction.ordered_indices() + self._first)

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: Any) -> tuple[np.ndarray, list[int]]:
        translate, rebuild = self._by_task(indices)
        translate, ignored = self.translation.filter_indices_by_size(translate, max_sizes)
        rebuild, _ = self.reconstruction.filter_indices_by_size(rebuild, max_sizes)
        return np.append(translate, rebuild + self._first), ignored

    def batch_by_size(self, indices: np.ndarray, **limits: Any) -> list[np.ndarray]:
        translate, rebuild = self._by_task(indices)
        if len(rebuild) == 0:
            raise InputError("every caption with entities is over the length limits, so none can be rebuilt")
        batches = list(self.translation.batch_by_size(translate, **limits))
        pool = self.reconstruction.batch_by_size(rebuild, **limits)
        batches += [pool[i] + self._first for i in self._draw(len(pool), len(batches))]
        return [batches[i] for i in generator("batch order", self.seed, self.epoch).permutation(len(batches))]

    def _draw(self, pool: int, translation_batches: int) -> list[int]:
        """This epoch's reconstruction batches: the next stretch of an endless series of shuffled passes."""
        share = self.translation_ratio
        count = pool if share is None else max(1, round(translation_batches * (1 - share) / share))
        first_pass, offset = divmod((self.epoch - 1) * count, pool)
        passes = (generator("passes", self.seed, n).permutation(pool) for n in itertools.count(first_pass))
        return list(itertools.islice(itertools.chain.from_iterable(passes), offset, offset + count))
