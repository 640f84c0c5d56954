"""MMT-TF (Yao and Wan 2020): image positions join the sentence and ask questions, but give no keys or values."""

from typing import Any

import torch

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text
from fairseq_emmt.fusion.registry import require


class MultimodalSelfAttention(Fusion):
    reads = ("grid",)
    unsuited = {
        "lstm": "it changes the encoder's self-attention, and an LSTM has none",
        "pretrained": "it changes the self-attention inside our own Transformer's layers",
    }

    def __init__(self, backbone: Backbone, keys: str = "embeddings") -> None:
        """Every layer takes its keys and values from the word `embeddings`, as the authors' code does, or `states`."""
        super().__init__(backbone)
        require(keys in ("embeddings", "states"), "keys must be embeddings or states")
        self.projection, self.keys = backbone.projection(backbone.words, scale=backbone.word_scale), keys

    def encode(self, encoder: Any, text: Text, batch: Batch) -> Text:
        both = text.followed_by(Text(self.projection(batch.vectors).transpose(0, 1), batch.padding))
        # The backbone's layers do the work: to them, a position that gives no key is padding.
        fixed = text.states if self.keys == "embeddings" else text.states[:0]
        silent = torch.ones_like(both.padding if len(fixed) else batch.padding)
        no_key, x = torch.cat([text.padding, silent], 1), both.states
        for layer in encoder.layers:
            x = layer(torch.cat([fixed, x]), no_key)[len(fixed) :]
        return both.having(x if encoder.layer_norm is None else encoder.layer_norm(x))
