"""The output layer and the label-smoothed loss as one function.

fairseq builds a tokens x vocabulary matrix and passes over it a dozen times, which is a third of a step for
models this small. Working through the rows in chunks keeps them in the processor's cache.
"""

from typing import Any

import torch
from torch import Tensor

_CHUNK_ELEMENTS = {"cpu": 1 << 21, "cuda": 1 << 27}


def output_loss(
    states: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor, smoothing: float, pad: int
) -> tuple[Tensor, Tensor]:
    """fairseq's summed smoothed loss, and its plain negative log-likelihood (which has no gradient).

    `states` is (batch, time, dim), `weight` (vocabulary, dim), `bias` (vocabulary,), `target` (batch, time).
    """
    real = target != pad
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    with torch.autocast(device, enabled=False):
        return _OutputLoss.apply(states[real], weight, bias, target[real], smoothing, dtype)


class _OutputLoss(torch.autograd.Function):
    """The loss is a scalar, so the forward pass can take the gradients while each chunk is at hand.

    With e = smoothing / (vocabulary - 1) and c = 1 - smoothing - e, a token's loss is
    logsumexp(logits) - c * logits[target] - e * sum(logits). Only the first term needs the whole row.
    """

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        target: Tensor,
        smoothing: float,
        dtype: torch.dtype,
    ) -> tuple[Tensor, Tensor]:
        exact = torch.promote_types(weight.dtype, torch.float32)
        x, w = states.to(exact), weight.to(exact)  # (tokens, dim), (vocabulary, dim)
        spread = smoothing / (len(w) - 1)
        focus = 1 - smoothing - spread

        # The two terms that are linear in the logits.
        grad_x = -focus * w[target] - spread * w.sum(0)
        grad_w = (-spread * x.sum(0)).repeat(len(w), 1).index_add_(0, target, x, alpha=-focus)
        grad_b = None
        linear = (grad_x * x).sum()
        if bias is not None:
            grad_b = x.new_full((len(w),), -spread * len(x))
            grad_b.index_add_(0, target, x.new_ones(len(x)), alpha=-focus)
            linear += grad_b @ bias.to(exact)
        right = (w[target] * x).sum() + (0 if bias is None else bias[target].to(exact).sum())

        log_norm = x.new_zeros(())
        cheap_w, cheap_b = w.to(dtype), None if bias is None else bias.to(dtype)
        rows = max(64, _CHUNK_ELEMENTS.get(x.device.type, 1 << 24) // len(w))
        for chunk, grad_chunk in zip(x.split(rows), grad_x.split(rows), strict=True):
            logits = torch.nn.functional.linear(chunk.to(dtype), cheap_w, cheap_b).to(exact)
            peak = logits.amax(dim=1, keepdim=True)  # (rows, 1)
            odds = logits.sub_(peak).exp_()  # (rows, vocabulary)
            total = odds.sum(dim=1, keepdim=True)
            log_norm += (peak + total.log()).sum()
            # Dividing the narrow factors by `total` saves a pass over the wide one.
            cheap_odds = odds.to(dtype)
            grad_chunk += cheap_odds @ cheap_w / total
            if dtype == exact:
                grad_w.addmm_(odds.t(), chunk / total)
            else:
                grad_w += cheap_odds.t() @ (chunk / total).to(dtype)
            if grad_b is not None:
                grad_b.addmv_(odds.t(), 1 / total.squeeze(1))

        ctx.save_for_backward(grad_x, grad_w, grad_b)
        nll = log_norm - right
        ctx.mark_non_differentiable(nll)
        return log_norm + linear, nll

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if grad is None else grad * grad_loss for grad in ctx.saved_tensors), None, None, None
