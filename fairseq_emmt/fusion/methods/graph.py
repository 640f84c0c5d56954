"""GMMT (Yin et al. 2020): words and objects are nodes, with an edge from each word to its phrase's object.

In each layer the two kinds attend among themselves, exchange gated messages along the edges, and pass through a
feed-forward network. The words use the backbone's own layers, and the decoder attends to the words alone.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_emmt.fast.attention import attend
from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text


class _Layer(nn.Module):
    """What one layer adds to the backbone's. The decoder never reads objects, so the `last` stops updating them."""

    def __init__(self, backbone: Backbone, last: bool) -> None:
        super().__init__()
        args, width, self.last = backbone.args, backbone.states, last
        self.heads, self.norm_first = args.encoder_attention_heads, args.encoder_normalize_before
        self.dropout = backbone.dropout()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2 if last else 4))
        self.queries_and_keys, self.to_word = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        if not last:
            inner = args.encoder_ffn_embed_dim
            self.to_object = nn.Linear(2 * width, width)
            self.feed_forward = nn.Sequential(nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width))

    def forward(self, layer: Any, text: Text, objects: Tensor, edges: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """`objects` is (slots, batch, width) and `edges` (batch, time, slots). Returns the new words and objects."""

        def among_words(x: Tensor) -> Tensor:
            return layer.self_attn(x, x, x, text.padding, need_weights=False)[0]

        def among_objects(x: Tensor) -> Tensor:  # without value and output projections
            projected = self.queries_and_keys(x)
            return attend([torch.cat([projected, x.to(projected.dtype)], 2)], batch.padding, None, self.heads, 0.0)

        def to_words(x: Tensor) -> Tensor:
            gate = self.to_word(torch.cat([x, linked], 2)).sigmoid()
            batch.log("gate", gate, batch.links < 0)
            return gate * linked

        def to_objects(x: Tensor) -> Tensor:
            gate = self.to_object(torch.cat([words, _along(edges, x)], 2)).sigmoid()
            return _along(edges.transpose(1, 2), gate * words)

        def word_network(x: Tensor) -> Tensor:
            return layer.fc2(layer.activation_dropout_module(layer.activation_fn(layer.fc1(x))))

        words = self._step(text.states, layer.self_attn_layer_norm, among_words)
        objects = self._step(objects, self.norms[0], among_objects)
        linked = _along(edges, objects)  # a word has at most one object
        if not self.last:
            objects = self._step(self._step(objects, self.norms[2], to_objects), self.norms[3], self.feed_forward)
        return self._step(self._step(words, self.norms[1], to_words), layer.final_layer_norm, word_network), objects

    def _step(self, x: Tensor, norm: nn.Module, change: Callable[[Tensor], Tensor]) -> Tensor:
        return x + self.dropout(change(norm(x))) if self.norm_first else norm(x + self.dropout(change(x)))


def _along(edges: Tensor, nodes: Tensor) -> Tensor:
    """For each node, the sum of its neighbours among `nodes` (count, batch, width)."""
    return (edges @ nodes.transpose(0, 1)).transpose(0, 1)


class Graph(Fusion):
    reads = ("regions",)
    unsuited = dict.fromkeys(["lstm", "pretrained"], "its layers are our Transformer's, with messages inside each")
    logs = ("gate",)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        width, count = backbone.states, backbone.args.encoder_layers
        self.objects = nn.Sequential(
            backbone.projection(width, scale=1), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), backbone.dropout()
        )
        self.layers = nn.ModuleList(_Layer(backbone, last=number == count - 1) for number in range(count))

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        slots = torch.arange(batch.padding.size(1), device=batch.links.device)
        edges = (batch.links.unsqueeze(2) == slots).to(text.states.dtype)
        objects = self.objects(batch.vectors).transpose(0, 1).to(text.states.dtype)
        for ours, layer in zip(self.layers, encoder.layers, strict=True):
            words, objects = ours(layer, text, objects, edges, batch)
            text = text.having(words)
        return text if encoder.layer_norm is None else text.having(encoder.layer_norm(text.states))
