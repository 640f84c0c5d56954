"""The multi-source translator: five LSTM encoders, one for the original and one for each paraphrase."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import torch
from fairseq.models import FairseqEncoder
from fairseq.models.lstm import Linear
from torch import Tensor, nn

from fairseq_emmt.core.lstm import LSTM, Encoder
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.paraphrases import OPERATIONS

SOURCES = 1 + len(OPERATIONS)


class MultiEncoder(FairseqEncoder):
    """An encoder for each source, sharing only the embeddings. Their final states are joined for the decoder."""

    def __init__(self, encoders: Sequence[Encoder]) -> None:
        super().__init__(encoders[0].dictionary)
        for encoder in encoders:
            encoder.embed_tokens = encoders[0].embed_tokens
        self.encoders: Any = nn.ModuleList(encoders)
        self.join = Linear(len(encoders) * encoders[0].output_units, encoders[0].output_units, bias=False)

    def forward(self, src_tokens: Tensor, src_lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """`src_tokens` is (batch, sources, time), or (batch, time) to give every encoder the same sentence.

        Returns states (time, batch, sources, units), the decoder's first hidden and cell states
        (layers, batch, units), and a mask (time, batch, sources) that is true at padding.
        """
        if src_tokens.ndim == 2:
            src_tokens, src_lengths = (torch.stack([x] * len(self.encoders), dim=1) for x in (src_tokens, src_lengths))
        outputs = [encoder(src_tokens[:, k], src_lengths[:, k]) for k, encoder in enumerate(self.encoders)]
        states, hidden, cell, padding = zip(*outputs, strict=True)
        first_hidden = self.join(torch.cat(hidden, dim=-1)).tanh().to(cell[0].dtype)
        return torch.stack(states, dim=2), first_hidden, torch.stack(cell).sum(0), torch.stack(padding, dim=2)

    def reorder_encoder_out(self, encoder_out: tuple[Tensor, ...], new_order: Tensor) -> tuple[Tensor, ...]:
        return tuple(part.index_select(1, new_order) for part in encoder_out)

    def max_positions(self) -> int:
        return self.encoders[0].max_positions()


class MultiAttention(nn.Module):
    """fairseq's bilinear attention, with weights of its own for each source and one layer over all the contexts."""

    def __init__(self, units: int, sources: int) -> None:
        super().__init__()
        self.input_proj = Linear(units, sources * units, bias=False)
        self.output_proj = Linear((sources + 1) * units, units, bias=False)

    def forward(self, hidden: Tensor, states: Tensor, padding: Tensor) -> tuple[Tensor, Tensor]:
        """`hidden` is (batch, units), and the others are `MultiEncoder`'s. The mean weights are (time, batch)."""
        queries = self.input_proj(hidden).view(states.shape[1:])  # (batch, sources, units)
        weights = (states * queries).sum(-1).masked_fill(padding, -torch.inf).softmax(0)  # (time, batch, sources)
        contexts = (weights.unsqueeze(-1) * states).sum(0).flatten(1)
        return self.output_proj(torch.cat([contexts, hidden], dim=1)).to(hidden.dtype).tanh(), weights.mean(-1)


class MultiSourceLSTM(LSTM):
    @classmethod
    def build_model(cls, args: Namespace, task: Any) -> LSTM:
        build = super().build_model
        model = build(args, task)
        units = model.encoder.output_units
        if units != args.decoder_hidden_size or model.decoder.attention is None:
            raise InputError(
                "--arch multi_source_lstm needs attention, and sums its encoders' cells into the decoder's, so "
                f"--decoder-hidden-size must be the encoder's {units} units"
            )
        model.encoder = MultiEncoder([model.encoder, *(build(args, task).encoder for _ in OPERATIONS)])
        model.decoder.attention = MultiAttention(units, SOURCES)
        return model
