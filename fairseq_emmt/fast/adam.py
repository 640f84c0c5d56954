"""fairseq's Adam, with one call for all tensors where it has a Python loop over them."""

from collections import defaultdict
from typing import Any

import torch
from fairseq.optim import adam as stock
from torch import Tensor


class FairseqAdam(stock.FairseqAdam):
    """It has the stock name and the stock state, so that either may continue the other's checkpoint."""

    @classmethod
    def take_over(cls, optimizer: Any) -> None:
        """A task has no say in how the optimiser is built, so it changes the class of the one it is given."""
        stock_adam = type(optimizer) is stock.FairseqAdam and type(optimizer.optimizer) is stock.Adam
        if stock_adam and all(weight.dtype == torch.float32 for weight in optimizer.params):
            optimizer.__class__ = cls

    def _gradients(self) -> list[Tensor]:
        return [weight.grad for weight in self.params if weight.grad is not None]

    def multiply_grads(self, c: Any) -> None:
        if gradients := self._gradients():
            torch._foreach_mul_(gradients, float(c))

    def clip_grad_norm(self, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
        gradients = self._gradients()
        if aggregate_norm_fn is not None or not gradients:
            return super().clip_grad_norm(max_norm, aggregate_norm_fn)
        # The trainer looks at the norm several times, and each look at a GPU's tensor is a wait.
        norm = torch.stack(torch._foreach_norm(gradients)).norm().cpu()
        if 0 < max_norm < norm + 1e-6:
            self.multiply_grads(max_norm / (norm + 1e-6))
        return norm

    @torch.no_grad()
    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        if closure is not None or scale != 1:
            super().step(closure, scale, groups)
            return
        for group in self.param_groups:
            self.step_group(group)

    def step_group(self, group: dict[str, Any]) -> None:
        by_age: dict[int, list[tuple[Tensor, ...]]] = defaultdict(list)  # an idle decoder has taken fewer steps
        for weight in group["params"]:
            if weight.grad is not None:
                state = self.optimizer.state[weight]
                if not state:
                    state.update(step=0, exp_avg=torch.zeros_like(weight), exp_avg_sq=torch.zeros_like(weight))
                state["step"] += 1
                by_age[state["step"]].append((weight, weight.grad, state["exp_avg"], state["exp_avg_sq"]))
        for age, rows in by_age.items():
            _update(group, age, rows)


def _update(group: dict[str, Any], age: int, rows: list[tuple[Tensor, ...]]) -> None:
    weights, gradients, means, squares = zip(*rows, strict=True)
    beta1, beta2 = group["betas"]
    torch._fused_adamw_(
        weights,
        gradients,
        means,
        squares,
        [],
        [torch.full((), float(age), device=weights[0].device)] * len(weights),
        lr=group["lr"],
        beta1=beta1,
        beta2=beta2,
        weight_decay=group["weight_decay"],
        # fairseq adds epsilon before the bias correction, and torch after it.
        eps=group["eps"] / (1 - beta2**age) ** 0.5,
        amsgrad=False,
        maximize=False,
    )
