"""The language tag of scheme SS."""

import torch
from torch import Tensor, nn


class TaggedEmbedding(nn.Module):
    """A decoder's own word table, with a learnt vector in the place of its start symbol.

    fairseq starts every output from `</s>`, which a decoder reads nowhere else. As a parameter the tag needs
    no dictionary entry, so it can never be output and a user's dictionary keeps its size.
    """

    def __init__(self, words: nn.Embedding, start_symbol: int) -> None:
        super().__init__()
        self.words, self.start_symbol = words, start_symbol
        self.tag = nn.Parameter(torch.randn(words.embedding_dim) * words.weight.std().item())

    @property
    def weight(self) -> Tensor:
        """(vocabulary, dim), for a tied output layer."""
        return self.words.weight

    def forward(self, tokens: Tensor) -> Tensor:
        """(batch, time) to (batch, time, dim)."""
        return torch.where(tokens.unsqueeze(-1) == self.start_symbol, self.tag, self.words(tokens))
