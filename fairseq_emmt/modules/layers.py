"""Transformer layers."""

from typing import Any

from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from torch import Tensor, nn

_FUSED_COPIES = [f"{part}_{kind}" for part in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]


class EncoderLayer(TransformerEncoderLayerBase):
    """fairseq's layer without its fused inference path.

    That path fails on left-padded batches, and its eight copies of the weights never get a gradient.
    """

    def __init__(self, cfg: Any, return_fc: bool = False) -> None:
        super().__init__(cfg, return_fc)
        self.can_use_fastpath = False
        for name in _FUSED_COPIES:
            delattr(self, name)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        for name in _FUSED_COPIES:
            state_dict.pop(prefix + name, None)
        nn.Module._load_from_state_dict(self, state_dict, prefix, *args)
