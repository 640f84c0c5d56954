"""What a method's hooks are given. Hooks keep no state, so all that belongs to one pass is in its `Batch`."""

from collections import defaultdict
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Batch:
    """One pass over some sentences: their images, and what the method notes on the way.

        vectors    (batch, slots, width)  the features, less the training mean and over their usual distance from it
        padding    (batch, slots)         true at an empty slot. The first is never empty: with no image it holds zeros
        present    (batch,)               whether a sentence has an image
        links      (batch, source)        each token's slot, or -1; only a region is linked to tokens
        target     (batch, target)        the reference in training, and otherwise None
        smoothing                         the criterion's label smoothing
        memory                            tensors that begin with the batch's dimension, for the decoder's hooks

    In a search the decoder's hooks get `memory` and `present` alone, which follow the beam.
    """

    vectors: Tensor
    padding: Tensor
    present: Tensor
    links: Tensor
    target: Tensor | None = None
    smoothing: float = 0.0
    memory: dict[str, Tensor] = field(default_factory=dict)
    _losses: dict[str, Tensor] = field(default_factory=dict)
    _logged: dict[str, list[tuple[Tensor, Tensor]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def vector(self) -> Tensor:
        """(batch, width): the first slot, which is the only one of `global` features."""
        return self.vectors[:, 0]

    def add_loss(self, name: str, total: Tensor) -> None:
        """Add a sum over the batch to the training loss, which is itself a sum over the target's tokens."""
        self._losses[name] = total.float()

    def log(self, name: str, values: Tensor, padding: Tensor) -> None:
        """Report the mean of `values` (time, batch, any) over the words of the sentences that have an image."""
        self._logged[name].append((values.detach().mean(2, dtype=torch.float32), padding))

    def reordered(self, order: Tensor) -> "Batch":
        nothing = self.vectors.new_empty(0)
        memory = {name: tensor.index_select(0, order) for name, tensor in self.memory.items()}
        return Batch(nothing, nothing, self.present.index_select(0, order), nothing, memory=memory)

    def results(self, losses: tuple[str, ...], logs: tuple[str, ...]) -> tuple[dict, dict]:
        """The `losses` and `means` of the model's output. The arguments are the names that the method declares."""
        if unknown := [*(self._losses.keys() - losses), *(self._logged.keys() - logs)]:
            raise ValueError(f"the method must name {unknown[0]!r} in its `losses` or `logs`")
        means = {}
        for name, logged in self._logged.items():
            values, paddings = zip(*logged, strict=True)
            counted = ~torch.cat(paddings, 1).t() & self.present  # (time, batch)
            means[name] = torch.cat(values).masked_fill(~counted, 0).sum(), counted.sum().float()
        return self._losses, means
