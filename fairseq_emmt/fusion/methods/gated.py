"""Gated Fusion (Wu et al. 2021): h + λ ⊙ u, where u = W v + b and λ = σ(W_g [h; u] + b_g)."""

import torch
from torch import nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text


class Gated(Fusion):
    logs = ("gate",)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.projection = backbone.projection(backbone.states)
        self.gate = nn.Linear(2 * backbone.states, backbone.states)

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        image = self.projection(batch.vector).expand_as(text.states)
        gate = self.gate(torch.cat([text.states, image], 2)).sigmoid()
        batch.log("gate", gate, text.padding)
        return text.having(text.states + gate * image)
