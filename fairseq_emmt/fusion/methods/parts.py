"""Layers that several methods share."""

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Text


class GridAttention(nn.Module):
    """Additive attention from each attending layer of the decoder to the image: softmax(u · tanh(U s + W a))."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        width, layers = backbone.context, range(backbone.attentions)
        self.projection = backbone.projection(width, scale=backbone.word_scale)
        self.keys = nn.ModuleList(nn.Linear(width, width) for _ in layers)
        self.queries = nn.ModuleList(nn.Linear(backbone.query, width, bias=False) for _ in layers)
        self.scores = nn.ModuleList(nn.Linear(width, 1, bias=False) for _ in layers)

    def remember(self, batch: Batch) -> None:
        """Work out once what every step needs."""
        grid = self.projection(batch.vectors)  # (batch, slots, context)
        batch.memory |= {f"keys{layer}": keys(grid) for layer, keys in enumerate(self.keys)}
        batch.memory |= {"grid": grid, "empty": batch.padding}

    def forward(self, layer: int, query: Text, batch: Batch) -> Tensor:
        """(time, batch, context)"""
        mixed = (self.queries[layer](query.states).unsqueeze(2) + batch.memory[f"keys{layer}"]).tanh()
        scores = self.scores[layer](mixed).squeeze(3).masked_fill(batch.memory["empty"], -torch.inf)
        return (scores.softmax(2).transpose(0, 1) @ batch.memory["grid"]).transpose(0, 1)


class CrossAttention(nn.Module):
    """fairseq's attention from `width` wide queries to a memory (batch, slots, memory_width) and its padding."""

    def __init__(self, width: int, memory_width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.attention = MultiheadAttention(
            width, heads, memory_width, memory_width, dropout, encoder_decoder_attention=True
        )

    def forward(self, query: Tensor, memory: Tensor, padding: Tensor) -> Tensor:
        """`query` and the result are (time, batch, width)."""
        keys = memory.transpose(0, 1)
        return self.attention(query, keys, keys, padding, need_weights=False, static_kv=True)[0]
