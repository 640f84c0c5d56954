"""Muon (Jordan et al. 2024), scaled as by Liu et al. (2025) so that one rate serves it and Adam."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import torch
from fairseq.optim import FairseqOptimizer, register_optimizer
from fairseq.optim import adam as stock
from torch import Tensor, nn

from fairseq_emmt.core.device import uses_bf16
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast.adam import FairseqAdam

_QUINTIC = (3.4445, -4.7750, 2.0315)  # five rounds of it take singular values to about 1
_ROUNDS = 5
_ADAM_RMS = 0.2  # the usual size of an element of Adam's update, in learning rates


def mark_hidden_matrices(model: nn.Module, vocabularies: Iterable[int]) -> None:
    """fairseq shows an optimiser nothing but tensors, so those that Muon is to move carry a mark."""
    sizes = set(vocabularies)
    for module in model.modules():
        if isinstance(module, nn.Linear) and module.out_features not in sizes:
            module.weight.hidden_matrix = True  # type: ignore[attr-defined]


@dataclass
class MuonConfig(stock.FairseqAdamConfig):
    muon_momentum: float = field(default=0.95, metadata={"help": "Nesterov momentum of the hidden matrices"})


@register_optimizer("muon", dataclass=MuonConfig)
class Muon(FairseqAdam):
    """Linear layers move by their orthogonalised momentum, and all else by Adam. Vectors do not decay."""

    def __init__(self, cfg: MuonConfig, params: Iterable[Tensor]) -> None:
        FairseqOptimizer.__init__(self, cfg)
        hidden: list[Tensor] = []
        tables: list[Tensor] = []
        vectors: list[Tensor] = []
        for weight in params:
            (hidden if hasattr(weight, "hidden_matrix") else tables if weight.ndim > 1 else vectors).append(weight)
        if not hidden or any(weight.dtype != torch.float32 for weight in hidden):
            raise InputError(
                "--optimizer muon needs one of this plugin's tasks and weights in float32: "
                "give --precision bf16 in place of --fp16 or --memory-efficient-fp16"
            )
        groups = [{"params": hidden, "muon": True}, {"params": tables}, {"params": vectors, "weight_decay": 0.0}]
        self._optimizer = stock.Adam(groups, **self.optimizer_config)

    @property
    def supports_flat_params(self) -> bool:
        return False

    def step_group(self, group: dict[str, Any]) -> None:
        if not group.get("muon"):
            super().step_group(group)
            return
        by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:  # an idle decoder does not move
                by_shape[weight.shape].append(weight)
        for shape, weights in by_shape.items():
            half = uses_bf16("auto", weights[0].device)
            directions = orthogonalised(self._look_ahead(weights).to(torch.bfloat16 if half else torch.float32))
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            rate = group["lr"] * _ADAM_RMS * max(shape) ** 0.5
            torch._foreach_add_(weights, directions.float().unbind(), alpha=-rate)

    def _look_ahead(self, weights: list[Tensor]) -> Tensor:
        """Updates the momenta, and gives Nesterov's direction: (weights, rows, columns)."""
        states, keep = [self.optimizer.state[weight] for weight in weights], self.cfg.muon_momentum
        for weight, state in zip(weights, states, strict=True):
            if not state:
                state["momentum"] = torch.zeros_like(weight)
        momenta = [state["momentum"] for state in states]
        gradients = [cast(Tensor, weight.grad) for weight in weights]
        torch._foreach_lerp_(momenta, gradients, 1 - keep)
        return torch.stack(torch._foreach_lerp(gradients, momenta, keep))


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each of (count, rows, columns) with its singular values brought near 1, by the Newton-Schulz iteration."""
    if matrices.size(1) > matrices.size(2):
        return orthogonalised(matrices.mT).mT
    a, b, c = _QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_ROUNDS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
