"""Dropout that is cheap on a CPU."""

from typing import Any

import torch
from fairseq.modules import FairseqDropout
from torch import Tensor

from fairseq_emmt.fast import native

_LEVELS = 1 << 16


def _dropped(x: Tensor, rate: float, training: bool) -> Tensor | None:
    """torch's CPU sampler is slow, so masks come from a native kernel or else from 16 random bits an element.

    The second way rounds the rate to a multiple of 1/65,536, and rescales by the rounded rate. None leaves it to torch.
    """
    dropped = round(rate * _LEVELS)
    if not (training and x.device.type == "cpu" and 0 < dropped < _LEVELS):
        return None
    if native.handles(x):
        return _NativeDropout.apply(x, native.Dropout.draw(rate))
    bits = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    draws = bits.view(torch.int16)[: x.numel()].view(x.shape)
    # The mask stays in float32, since bf16 would round the scale.
    mask = draws.float().ge_(dropped - _LEVELS // 2).mul_(_LEVELS / (_LEVELS - dropped))
    return (x * mask).to(x.dtype)


class CheapDropout(FairseqDropout):
    def forward(self, x: Tensor, inplace: bool = False) -> Tensor:
        return super().forward(x, inplace) if (found := _dropped(x, self.p, self.training)) is None else found


class CheapTorchDropout(torch.nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if (found := _dropped(x, self.p, self.training)) is None else found


class _NativeDropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, mask: native.Dropout) -> Tensor:
        ctx.mask = mask
        return native.dropout(x, mask)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return native.dropout(grad, ctx.mask), None
