"""pRCNNs (Huang et al. 2016): the sentence is encoded once after the whole image, and once after each region.

The threads share the encoder. The decoder attends to all their states, and starts from the mean of their last.
"""

from typing import Any

import torch
from torch import Tensor

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.registry import require


class ParallelRCNN(Fusion):
    reads = ("global", "regions")

    def __init__(self, backbone: Backbone, regions: int = 4) -> None:
        super().__init__(backbone)
        require(regions >= 0, "regions cannot be negative")
        self.threads = 1 + regions
        self.projection = backbone.projection(backbone.words, scale=backbone.word_scale)

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        idle = batch.padding[:, : self.threads]  # (batch, threads)
        size, threads = idle.shape
        pictures = self.projection(batch.vectors[:, :threads]).flatten(0, 1).unsqueeze(0)  # (1, batch * threads, words)
        first = Text(pictures, idle.new_zeros(size * threads, 1))
        words = Text(_copies(text.states, 1, threads), _copies(text.padding, 0, threads))
        read = encoder.read(first.followed_by(words))

        states = read.states.unflatten(1, (size, threads)).permute(2, 0, 1, 3).flatten(0, 1)
        padding = (read.padding.unflatten(0, (size, threads)) | idle.unsqueeze(2)).flatten(1)
        if read.recurrent is None:
            return Text(states, padding)
        shares = (~idle / (~idle).sum(1, keepdim=True)).unsqueeze(2).to(states.dtype)
        hidden, cell = ((last.unflatten(1, (size, threads)) * shares).sum(2) for last in read.recurrent)
        return Text(states, padding, (hidden, cell))


def _copies(x: Tensor, dim: int, count: int) -> Tensor:
    """Each sentence along `dim` `count` times over."""
    return torch.stack([x] * count, dim + 1).flatten(dim, dim + 1)
