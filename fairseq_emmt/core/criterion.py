"""The training loss: fairseq's own criterion, R-Drop, and whatever a method adds."""

from typing import Any

import torch
from torch import Tensor

from fairseq_emmt.core.model import Output

Sums = dict[str, Any]


class Criterion:
    """It is called like `stock`, the criterion that `--criterion` names, and adds to its result.

    With `rdrop`, a training batch runs twice. The loss is then the mean of the two passes' losses, plus `rdrop` times
    the mean of the two KL divergences between them (Liang et al. 2021).
    """

    def __init__(self, stock: Any, rdrop: float) -> None:
        self.stock, self.rdrop = stock, rdrop

    def __call__(self, model: Any, sample: dict[str, Any]) -> tuple[Tensor, int, dict[str, Any]]:
        return self.result(sample, self.sums(model, sample))

    def sums(self, model: Any, sample: dict[str, Any]) -> Sums:
        """The `loss` and the values to log, each summed over the batch. Every batch gives the same names."""
        passes = 2 if self.rdrop and model.training else 1
        inputs = {**sample["net_input"], "target": sample["target"]}
        if passes == 2:  # as one batch, whose halves differ only in their dropout
            inputs = {name: x.repeat(2, *[1] * (x.ndim - 1)) for name, x in inputs.items()}
        output: Output = model(**inputs, smoothing=getattr(self.stock, "eps", 0.0))
        sums = self.score(model, output, sample, passes)
        zero = torch.zeros((), device=output.states.device)
        for name in model.loss_names:
            sums[f"added/{name}"] = added = output.losses.get(name, zero) / passes
            sums["loss"] = sums["loss"] + added
        for name in model.mean_names:
            sums[f"total/{name}"], sums[f"count/{name}"] = (x / passes for x in output.means.get(name, (zero, zero)))
        return sums

    def score(self, model: Any, output: Output, sample: dict[str, Any], passes: int) -> Sums:
        logits = output.logits().chunk(passes)
        losses, sizes, logs = zip(*(self.stock(_Answered(model, x), sample) for x in logits), strict=True)
        loss = sum(losses) / passes
        if passes == 2:
            p, q = (x.float().log_softmax(-1) for x in logits)
            divergences = ((p.exp() - q.exp()) * (p - q)).sum(-1)  # KL(p || q) + KL(q || p), (batch, time)
            loss = loss + self.rdrop * (divergences * sample["target"].ne(self.stock.padding_idx)).sum() / 2
        return {**logs[0], "loss": loss, "sample_size": sizes[0]}

    def result(self, sample: dict[str, Any], sums: Sums) -> tuple[Tensor, int, dict[str, Any]]:
        log = {name: value.detach() if isinstance(value, Tensor) else value for name, value in sums.items()}
        return sums["loss"], sums["sample_size"], log


class _Answered:
    """A model whose pass is already made, for a stock criterion, which wants to call one."""

    def __init__(self, model: Any, logits: Tensor) -> None:
        self._model, self._logits = model, logits

    def __call__(self, **inputs: Any) -> tuple[Tensor, None]:
        return self._logits, None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)
