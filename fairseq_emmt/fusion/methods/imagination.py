"""Imagination (Elliott and Kádár 2017): the encoder also learns to predict the image, which translation never reads.

The prediction tanh(W mean(h)) has to be nearer to its own image, by a margin of cosine, than to any other of the
batch, and nearer to it than any other sentence's prediction is.
"""

import torch
from torch import nn
from torch.nn.functional import normalize

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.registry import require


class Imagination(Fusion):
    needs_image = False
    losses = ("imagination",)

    def __init__(self, backbone: Backbone, margin: float = 0.1, weight: float = 1.0) -> None:
        super().__init__(backbone)
        require(margin >= 0 and weight >= 0, "margin and weight cannot be negative")
        self.prediction, self.margin, self.weight = nn.Linear(backbone.states, backbone.image), margin, weight

    def loss(self, text: Text, batch: Batch) -> None:
        imagined = self.prediction(text.mean()).tanh()
        # In float16 the length of an absent image, all zeros, would round to a division by zero.
        cosines = (normalize(imagined.float()) @ normalize(batch.vector.float()).t()).float()  # (sentences, images)
        short = self.margin - cosines.diagonal().unsqueeze(1)
        hinges = (short + cosines).relu() + (short + cosines.t()).relu()
        pairs = batch.present & batch.present.unsqueeze(1) & ~torch.diag(batch.present)
        # Counted once for each word of a pictured sentence, the mean weighs as much as a word's translation.
        words = (~text.padding & batch.present.unsqueeze(1)).sum()
        batch.add_loss("imagination", self.weight * words * (hinges * pairs).sum() / pairs.sum().clamp(min=1))
