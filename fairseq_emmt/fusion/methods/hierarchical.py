"""Hierarchical attention (Libovický and Helcl 2017): a second attention chooses between the text's and the image's.

c = Σ_k softmax_k(u · tanh(W s + U_k c_k)) · U'_k c_k
"""

import torch
from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.methods.parts import GridAttention


class _Choice(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        width = backbone.context
        self.query, self.score = nn.Linear(backbone.query, width), nn.Linear(width, 1, bias=False)
        self.keys = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        self.values = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(2))
        for weight in self.values.parameters():
            nn.init.eye_(weight)

    def forward(self, query: Tensor, *contexts: Tensor) -> tuple[Tensor, Tensor]:
        """The joint context (time, batch, context), and the two weights (2, time, batch, 1)."""
        keys, values = (
            torch.stack([linear(context) for linear, context in zip(maps, contexts, strict=True)])
            for maps in (self.keys, self.values)
        )
        weights = self.score((self.query(query) + keys).tanh()).softmax(0)
        return (weights * values).sum(0), weights


class Hierarchical(Fusion):
    """What it logs as its gate is the image's weight."""

    reads = ("grid",)
    logs = ("gate",)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.attention = GridAttention(backbone)
        self.choices = nn.ModuleList(_Choice(backbone) for _ in range(backbone.attentions))

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        self.attention.remember(batch)
        return text

    def decoder_context(self, layer: int, query: Text, context: Tensor, batch: Batch) -> Tensor:
        joint, weights = self.choices[layer](query.states, context, self.attention(layer, query, batch))
        batch.log("gate", weights[1], query.padding)
        return joint
