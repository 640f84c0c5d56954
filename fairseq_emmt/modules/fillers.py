"""What the encoder reads in the place of a hidden word."""

import torch
from torch import Tensor, nn

from fairseq_emmt.formats.checkpoints import OBJECT_FILLERS, Reconstruction


class Filler(nn.Module):
    """Random words need nothing here: the dataset has already swapped their ids."""

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        """Fill `embeddings` (batch, source, dim) where `slots` (batch, source) is not negative."""
        return embeddings


class MaskFiller(Filler):
    def __init__(self, dim: int, std: float) -> None:
        super().__init__()
        self.mask = nn.Parameter(torch.randn(dim) * std)

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        return torch.where(slots.unsqueeze(-1) >= 0, self.mask.to(embeddings.dtype), embeddings)


class ObjectFiller(Filler):
    """Dropout(W · object), from `objects` (rows, width).

    Objects are divided by one constant, their usual length. W absorbs it, so the model is the paper's, but a
    projection starts at a word embedding's scale whichever network made the features.
    """

    def __init__(self, width: int, norm: float, dim: int, std: float, dropout: float) -> None:
        super().__init__()
        self.scale = 1 / norm
        self.projection = nn.Linear(width, dim, bias=False)
        self.dropout = nn.Dropout(dropout)
        nn.init.normal_(self.projection.weight, std=std)

    def forward(self, embeddings: Tensor, slots: Tensor, objects: Tensor | None) -> Tensor:
        if objects is None:
            raise ValueError("this model rebuilds sentences from object vectors, and the batch has none")
        projected = self.projection(objects.to(embeddings.dtype) * self.scale)  # (rows, dim)
        # Unlike indexing, an embedding lookup sums its gradients in a fixed order.
        visual = self.dropout(nn.functional.embedding(slots.clamp(min=0), projected))
        return torch.where(slots.unsqueeze(-1) >= 0, visual.to(embeddings.dtype), embeddings)


def build_filler(settings: Reconstruction, words: nn.Embedding, dropout: float) -> Filler:
    dim, std = words.embedding_dim, words.weight.std().item()
    if settings.filler in OBJECT_FILLERS:
        return ObjectFiller(settings.object_width, settings.object_norm, dim, std, dropout)
    return MaskFiller(dim, std) if settings.filler == "mlm" else Filler()
