"""Turns a built model into its tuned form.

Each stock module's class is exchanged for a subclass that computes the same thing faster. Weights, their names
and the calls between modules stay as they are, so whatever else is built from these parts is tuned too.
"""

import functools
from typing import Any, cast

import torch
from fairseq.models.lstm import LSTMDecoder
from fairseq.models.transformer import TransformerDecoderBase
from fairseq.modules import FairseqDropout, MultiheadAttention
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase
from torch import Tensor, nn

from fairseq_emmt.core.lstm import Encoder
from fairseq_emmt.fast.attention import FusedAttention
from fairseq_emmt.fast.dropout import CheapDropout, CheapTorchDropout
from fairseq_emmt.fast.products import TunedLinear
from fairseq_emmt.fast.recurrent import SteppedCell, SteppedEncoder, SteppedLinear, one_sentence


class TunedDecoderLayer(TransformerDecoderLayerBase):
    def residual_connection(self, x: Tensor, residual: Tensor) -> Tensor:
        # A sum takes its first term's layout, and the residual's is transposed, which every layer would undo.
        return x + residual


class TunedDecoder(TransformerDecoderBase):
    """In training it never waits for a GPU."""

    @property
    def cross_self_attention(self) -> bool:
        # The stock decoder reads this only to decide whether it must first look for padding.
        return self.training or self.cfg.cross_self_attention

    def buffered_future_mask(self, tensor: Tensor) -> Tensor:
        # The stock buffer is replaced when it grows, which would leave a CUDA graph reading freed memory.
        return tensor.new_full((len(tensor), len(tensor)), -torch.inf).triu_(1)


class TunedLSTMDecoder(LSTMDecoder):
    def extract_features(self, tokens: Tensor, encoder_out: Any = None, incremental_state: Any = None) -> Any:
        if incremental_state is not None or not self.training:
            return super().extract_features(tokens, encoder_out, incremental_state)
        with one_sentence(self):
            return super().extract_features(tokens, encoder_out)


_TUNED: dict[type, type] = {
    nn.Linear: TunedLinear,
    MultiheadAttention: FusedAttention,
    TransformerDecoderLayerBase: TunedDecoderLayer,
    TransformerDecoderBase: TunedDecoder,
    FairseqDropout: CheapDropout,
    Encoder: SteppedEncoder,
    nn.LSTMCell: SteppedCell,
    LSTMDecoder: TunedLSTMDecoder,
}


@functools.cache
def _tuned_class(kind: type) -> type:
    for stock, tuned in _TUNED.items():
        if issubclass(kind, stock) and not issubclass(kind, tuned):
            # A subclass's own methods still come first, and their `super()` reaches the tuned ones.
            return tuned if kind is stock else type(kind.__name__, (kind, tuned), {"__module__": kind.__module__})
    return kind


def tune(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, LSTMDecoder) and module.attention is not None:
            for layer in module.attention.children():
                if type(layer) is nn.Linear and layer.bias is None:
                    layer.__class__ = SteppedLinear
        if type(module).__module__.startswith("transformers."):
            for layer in module.children():
                if type(layer) is nn.Dropout:
                    layer.__class__ = CheapTorchDropout
        if not isinstance(module, MultiheadAttention) or FusedAttention.suits(module):
            module.__class__ = _tuned_class(cast(type, type(module)))
