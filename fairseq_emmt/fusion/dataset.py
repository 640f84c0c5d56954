"""Sentence pairs together with their images' features."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset, data_utils
from torch import Tensor

from fairseq_emmt.formats.features import Features
from fairseq_emmt.reconstruction.masking import KEPT, Masks


def collate_images(groups: Sequence[Sequence[np.ndarray]], links: Iterable[Tensor] | None, **layout: Any) -> dict:
    """The part of a `net_input` that a fusion method reads.

        images          (batch, slots, width)   float16; the slots of each feature set follow those of the last
        image_padding   (batch, slots)          true at an empty slot, and at all of a sentence with no image
        image_links     (batch, source)         each token's slot, or -1; only if the last set is of regions

    `groups` holds, for each feature set, each sentence's vectors (count, width). `links` numbers a sentence's own
    regions, and is padded as fairseq's `collate_tokens` does with `layout`.
    """
    counts = [max(1, *map(len, group)) for group in groups]
    starts, size = np.cumsum([0, *counts]).tolist(), len(groups[0])
    images = np.zeros((size, starts[-1], groups[0][0].shape[1]), np.float16)
    padding = np.ones(images.shape[:2], bool)
    for start, group in zip(starts, groups, strict=False):
        for row, vectors in enumerate(group):
            images[row, start : start + len(vectors)], padding[row, start : start + len(vectors)] = vectors, False
    found = {"images": torch.from_numpy(images), "image_padding": torch.from_numpy(padding)}
    if links is not None:
        regions = data_utils.collate_tokens(list(links), KEPT, **layout)
        found["image_links"] = torch.where(regions == KEPT, KEPT, regions + starts[-2])
    return found


class ImageDataset(LanguagePairDataset):
    """`regions` gives each token's row in the last of `features`, if that holds regions."""

    def __init__(self, pairs: LanguagePairDataset, features: Sequence[Features], regions: Masks | None) -> None:
        self.__dict__ = dict(vars(pairs))
        self.features, self.regions = features, regions

    def collater(self, samples: list[dict[str, Any]], pad_to_length: Any = None) -> dict[str, Any]:
        batch = super().collater(samples, pad_to_length)
        if batch:
            net_input, captions = batch["net_input"], batch["id"].tolist()  # fairseq has sorted them by length
            groups = [[features.of_caption(caption) for caption in captions] for features in self.features]
            links = None if self.regions is None else map(self._links, captions, net_input["src_lengths"].tolist())
            width = net_input["src_tokens"].size(1)
            net_input |= collate_images(groups, links, left_pad=self.left_pad_source, pad_to_length=width)
        return batch

    def _links(self, caption: int, length: int) -> Tensor:
        assert self.regions is not None
        # A source cut by --truncate-source still ends in `</s>`.
        rows, features = np.append(self.regions[caption][: length - 1], KEPT).astype(np.int64), self.features[-1]
        return torch.from_numpy(np.where(rows == KEPT, KEPT, rows - features.offsets[features.rows[caption]]))
