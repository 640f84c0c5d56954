"""ctx-mul and trg-mul (Caglayan et al. 2017): states or embeddings are multiplied by g(v) = tanh(W v + b)."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from fairseq_emmt.fusion import Backbone, Batch, Fusion, Text


def _gain(backbone: Backbone, width: int) -> nn.Module:
    linear = nn.Linear(backbone.image, width)
    nn.init.ones_(linear.bias)  # features are centred, so from b = 0 each image would flip the signs at random
    return nn.Sequential(linear, nn.Tanh())


class ContextProduct(Fusion):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.gain = _gain(backbone, backbone.states)

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        return text.having(text.states * self.gain(batch.vector))


class TargetProduct(Fusion):
    """An LSTM decoder starts from zeros."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.gain = _gain(backbone, backbone.target)

    def after_encoder(self, text: Text, batch: Batch) -> Text:
        batch.memory["gain"] = self.gain(batch.vector).unsqueeze(1)
        return replace(text, recurrent=text.recurrent and (torch.zeros_like(text.recurrent[0]),) * 2)

    def target_embedding(self, embeddings: Tensor, batch: Batch) -> Tensor:
        return embeddings * batch.memory["gain"]
