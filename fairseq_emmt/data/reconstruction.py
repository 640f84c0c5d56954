"""Degraded sources paired with the sentence to rebuild."""

from typing import Any

import numpy as np
import torch
from fairseq.data import Dictionary, LanguagePairDataset, data_utils

from fairseq_emmt.data.masking import KEPT, Masks
from fairseq_emmt.data.seeds import generator
from fairseq_emmt.formats.checkpoints import OBJECT_FILLERS, Reconstruction
from fairseq_emmt.formats.features import Features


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
        super().__init__(
            *source,
            *output,
            left_pad_source=pairs.left_pad_source,
            left_pad_target=pairs.left_pad_target,
            shuffle=pairs.shuffle,
            pad_to_multiple=pairs.pad_to_multiple,
        )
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
        return batch


def _ordinary_words(dictionary: Dictionary) -> np.ndarray:
    """Every id but the special symbols, and the padding words that fairseq-preprocess adds."""
    ids = range(dictionary.nspecial, len(dictionary))
    return np.array([i for i in ids if not dictionary[i].startswith("madeupword")])
