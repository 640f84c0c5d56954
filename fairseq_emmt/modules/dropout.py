"""Dropout that is cheap on a CPU."""

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

_LEVELS = 1 << 16


class CheapDropout(FairseqDropout):
    """Takes four 16-bit draws from each 64-bit random number, where torch's CPU sampler takes one.

    The rate is therefore rounded to a multiple of 1/65,536, and the rescaling uses the rounded rate.
    """

    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        dropped = round(self.p * _LEVELS)
        if not (self.training and x.device.type == "cpu" and 0 < dropped < _LEVELS):
            return super().forward(x, inplace)
        bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
        # The mask stays in float32, since bf16 would round the scale.
        mask = draws.float().ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
        return (x * mask).to(x.dtype)


def use_cheap_dropout(model: nn.Module) -> None:
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if type(child) is FairseqDropout:
                setattr(parent, name, CheapDropout(child.p, child.module_name))
