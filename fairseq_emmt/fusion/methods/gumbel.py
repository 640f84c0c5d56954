"""GAMMT (Liu, Cao and Zhao 2021): each word keeps or drops each region, which gives a second sentence to encode.

α = σ((q · k / √d + G' - G'') / τ), and in translation whether q · k > 0
H = Enc(X) + λ ⊙ Enc'(α V),   λ = σ(W Enc'(α V) + U Enc(X))
"""

from typing import Any

import torch
from torch import nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.registry import require


class GumbelAttention(Fusion):
    reads = ("grid",)
    losses = ("similarity",)
    logs = ("gate", "kept")

    def __init__(self, backbone: Backbone, temperature: float = 1.0, margin: float = 0.3, weight: float = 0.5) -> None:
        """The loss gains `weight` times max(0, 1 - `margin` - the cosine of the two encodings) for each sentence."""
        super().__init__(backbone)
        require(temperature > 0 and weight >= 0, "temperature must be positive, and weight cannot be negative")
        self.temperature, self.margin, self.weight = temperature, margin, weight
        self.query = nn.Linear(backbone.words, backbone.words)
        self.key = nn.Linear(backbone.image, backbone.words)
        self.value = backbone.projection(backbone.words, scale=backbone.word_scale)
        self.encoder = backbone.new_encoder("source")
        self.encoder.embed_positions = None  # it reads no tokens
        self.gate = nn.Linear(2 * backbone.states, backbone.states)

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        queries = self.query(text.states).transpose(0, 1)
        scores = queries @ self.key(batch.vectors).transpose(1, 2) / queries.size(2) ** 0.5  # (batch, time, slots)
        if self.training:
            noise = torch.rand_like(scores, dtype=torch.float32).logit(1e-6)  # a difference of two Gumbel draws
            kept = ((scores + noise) / self.temperature).sigmoid()
        else:
            kept = scores > 0
        kept = kept.to(scores.dtype).masked_fill(batch.padding.unsqueeze(1), 0)
        batch.log("kept", kept.transpose(0, 1), text.padding)
        # The constant, which W_V absorbs, keeps a word's size whatever the grid's.
        aware = kept @ self.value(batch.vectors) * (2 / (~batch.padding).sum(1).view(-1, 1, 1))
        plain, seen = encoder.read(text), self.encoder.read(text.having(aware.transpose(0, 1).to(text.states.dtype)))

        if batch.target is not None:
            apart = 1 - self.margin - torch.cosine_similarity(plain.mean().float(), seen.mean().float())
            batch.add_loss("similarity", self.weight * (apart.relu() * batch.present).sum())
        gate = self.gate(torch.cat([seen.states, plain.states], 2)).sigmoid()
        batch.log("gate", gate, text.padding)
        return plain.having(plain.states + gate * seen.states)
