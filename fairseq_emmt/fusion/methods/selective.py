"""Selective Attention (Li et al. 2022): (1 - λ) ⊙ h + λ ⊙ u, where u is one head's attention from h to the patches."""

import torch
from fairseq.modules import FairseqDropout
from torch import nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.methods.parts import CrossAttention
from fairseq_emmt.fusion.registry import require


class SelectiveAttention(Fusion):
    reads = ("patches",)
    logs = ("gate",)

    def __init__(self, backbone: Backbone, dropout: float = 0.1) -> None:
        """`dropout` acts on the patches and on the attention's weights."""
        super().__init__(backbone)
        require(0 <= dropout < 1, "dropout must be from 0 to below 1")
        self.dropout = FairseqDropout(dropout)
        self.attention = CrossAttention(backbone.states, backbone.image, 1, dropout)
        self.gate = nn.Linear(2 * backbone.states, backbone.states)

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        seen = self.attention(text.states, self.dropout(batch.vectors), batch.padding)
        gate = self.gate(torch.cat([seen, text.states], 2)).sigmoid()
        batch.log("gate", gate, text.padding)
        return text.having((1 - gate) * text.states + gate * seen)
