"""The output layer and the label-smoothed loss as one function.

fairseq builds a tokens x vocabulary matrix and passes over it a dozen times, which is a third of a step for
models this small. Here the rows go by in chunks, and each chunk's logits turn into their gradient in place.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fairseq_emmt.fast import native
from fairseq_emmt.fast.products import add_product, product

_CHUNK_BYTES = {"cpu": 1 << 24, "cuda": 1 << 28}
_ROWS = 32  # oneDNN compiles and keeps a product for every new shape, so chunks come in multiples of this


def output_loss(
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    smoothing: float,
    pad: int,
    consistency: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """fairseq's summed smoothed loss, and its plain negative log-likelihood (which has no gradient).

    `states` is (batch, time, dim), `weight` (vocabulary, dim), `bias` (vocabulary,), `target` (batch, time).
    With `consistency`, `states` holds two passes over the batch, (2 * batch, time, dim). Both results are then
    the passes' mean, and the loss gains `consistency` times the mean of the two KL divergences between them.
    """
    device = states.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
    states, target = states.reshape(2 if consistency else 1, target.numel(), -1), target.flatten()
    if device == "cpu":  # a GPU would have to stop and count the rows, so it gives padding no weight instead
        real = target.ne(pad).nonzero().squeeze(1)
        spare = (0, -len(real) % _ROWS)
        states, target = (
            states.index_select(1, functional.pad(real, spare)),
            functional.pad(target[real], spare, value=pad),
        )
    learning = torch.is_grad_enabled()
    with torch.autocast(device, enabled=False):
        return _OutputLoss.apply(states, weight, bias, target, pad, smoothing, consistency, dtype, learning)


class _OutputLoss(torch.autograd.Function):
    """The loss is a scalar, so the forward pass can take the gradients while each chunk is at hand."""

    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        target: Tensor,
        pad: int,
        smoothing: float,
        consistency: float,
        dtype: torch.dtype,
        learning: bool,
    ) -> tuple[Tensor, Tensor]:
        exact, (passes, _, dim) = torch.promote_types(weight.dtype, torch.float32), states.shape
        w = weight.to(dtype)
        sums, grad_x = states.new_zeros(2, dtype=exact), torch.empty_like(states)
        grad_w = grad_b = None
        fitting = _CHUNK_BYTES.get(states.device.type, 1 << 26) // (passes * len(w) * w.element_size())
        most = _ROWS * max(2, fitting // _ROWS)
        pieces = (states.split(most, 1), grad_x.split(most, 1), target.split(most))
        for x, grad_chunk, wanted in zip(*pieces, strict=True):
            x, wanted = x.to(dtype).reshape(-1, dim), wanted.repeat(passes)  # (rows, dim), (rows,)
            share = wanted.ne(pad).unsqueeze(1).to(exact) / passes  # (rows, 1)
            losses, grad = _losses(product(x, w.t(), bias), wanted, smoothing, consistency)
            sums += (losses * share).sum(0)
            if learning:
                # Weighting the narrow factors saves a pass over the wide one.
                grad_chunk.copy_((product(grad, w) * share).view(grad_chunk.shape))
                grad_w = add_product(grad_w, grad.t(), x * share.to(dtype))
                grad_b = None if bias is None else add_product(grad_b, share.t().to(dtype), grad)
        if learning:
            ctx.save_for_backward(grad_x, grad_w, None if grad_b is None else grad_b.squeeze(0))
        loss, nll = (value.clone() for value in sums)
        ctx.mark_non_differentiable(nll)
        return loss, nll

    @staticmethod
    def backward(ctx: Any, grad_loss: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        return *(None if grad is None else grad * grad_loss for grad in ctx.saved_tensors), *[None] * 6


def _losses(logits: Tensor, target: Tensor, smoothing: float, consistency: float) -> tuple[Tensor, Tensor]:
    """Each row's smoothed and plain loss (rows, 2), and the first one's gradient. `logits` is used up.

    With e = smoothing / (vocabulary - 1) and c = 1 - smoothing - e, the loss is -c log p[target] - e sum(log p),
    and its gradient p - e, less c at the target.
    """
    if native.handles(logits):
        return native.smoothed_loss_(logits, target, smoothing, consistency), logits
    spread = smoothing / (logits.size(1) - 1)
    focus = 1 - smoothing - spread
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    nll = -log_p.gather(1, target.unsqueeze(1)).squeeze(1)
    loss = focus * nll - spread * log_p.sum(1)
    if consistency:
        divergence, grad = _with_consistency(log_p, consistency)
        loss += consistency * divergence
    else:
        grad = log_p.exp_()
    grad.scatter_add_(1, target.unsqueeze(1), grad.new_full((len(grad), 1), -focus))
    return torch.stack([loss, nll], dim=1), torch.sub(grad, spread, out=logits)


def _with_consistency(log_p: Tensor, weight: float) -> tuple[Tensor, Tensor]:
    """Each row's KL(p || q) from its twin q in the other half, and p + `weight` * the gradient of both KLs.

    With d = log p - log q, that gradient is p (d - KL) + p - q.
    """
    halves = log_p.unflatten(0, (2, -1))
    difference, p = halves[0] - halves[1], halves.exp_()
    grad, divergences = torch.empty_like(p), []
    for own, sign in enumerate((1, -1)):
        part = torch.mul(p[own], difference, out=grad[own])
        divergence = sign * part.sum(1, keepdim=True)
        part.mul_(sign * weight).addcmul_(p[own], 1 + weight - weight * divergence).sub_(p[1 - own], alpha=weight)
        divergences.append(divergence.squeeze(1))
    return torch.cat(divergences), grad.flatten(0, 1)
