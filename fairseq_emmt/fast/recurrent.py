"""Recurrent layers whose weights get their gradient once a sentence, and not once a word.

At each time step autograd would make a whole weight gradient from a few dozen rows and add it to the last.
That costs more than the step itself, so the steps only note their rows, and one product follows at the end.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from fairseq_emmt.core.lstm import Encoder, State
from fairseq_emmt.fast.products import TunedLinear, linear, product


class Repeated:
    """x -> x W' for many `x` (batch, inputs) in one forward pass, in autocast's precision."""

    def __init__(self, weight: Tensor) -> None:
        device = weight.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        self.rows: list[tuple[Tensor, Tensor]] = []
        self.weight = _WeightGradient.apply(weight, dtype, self.rows)

    def __call__(self, x: Tensor) -> Tensor:
        return _Step.apply(x.to(self.weight.dtype), self.weight, self.rows)


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, rows: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.rows = rows
        return product(x, weight.t())

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, None]:
        x, weight = ctx.saved_tensors
        ctx.rows.append((grad, x.detach()))
        return product(grad, weight) if ctx.needs_input_grad[0] else None, None, None


class _WeightGradient(torch.autograd.Function):
    """Every step depends on this node, so autograd reaches it after all of them."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, dtype: torch.dtype, rows: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.set_materialize_grads(False)
        ctx.rows = rows
        return weight.detach().to(dtype)

    @staticmethod
    def backward(ctx: Any, _: None) -> tuple[Tensor, None, None]:
        grads, inputs = (torch.cat(column) for column in zip(*ctx.rows, strict=True))
        ctx.rows.clear()
        return product(grads.t(), inputs, exact=True), None, None


def _advance(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """An LSTM's next hidden and cell state (batch, units), from its gates (batch, 4 * units) in torch's order."""
    enter, forget, new, leave = gates.to(cell.dtype).chunk(4, dim=1)
    cell = forget.sigmoid() * cell + enter.sigmoid() * new.tanh()
    return leave.sigmoid() * cell.tanh(), cell


class SteppedEncoder(Encoder):
    """In training it needs no lengths on the host, and takes bf16 on any processor."""

    def recur(self, x: Tensor, padding: Tensor, start: State | None) -> tuple[Tensor, Tensor, Tensor]:
        if not self.training:
            return super().recur(x, padding, start)
        skip, directions, finals = padding.unsqueeze(-1), 1 + self.bidirectional, []
        for layer in range(self.lstm.num_layers):
            if layer:
                x = nn.functional.dropout(x, self.lstm.dropout)
            passes = [self._read(x, skip, layer * directions + back, bool(back), start) for back in range(directions)]
            x = torch.cat([states for states, *_ in passes], dim=-1).masked_fill(skip, 0)
            finals += [final for _, *final in passes]
        return x, torch.stack([hidden for hidden, _ in finals]), torch.stack([cell for _, cell in finals])

    def _read(self, x: Tensor, skip: Tensor, part: int, backwards: bool, start: State | None) -> tuple[Tensor, ...]:
        weights: Any = self.lstm.all_weights[part]
        from_input, from_hidden, input_bias, hidden_bias = weights
        inputs, recur = linear(x, from_input, input_bias + hidden_bias).unbind(), Repeated(from_hidden)
        hidden = cell = from_hidden.new_zeros(x.size(1), self.hidden_size)
        if start is not None:
            hidden, cell = start[0][part], start[1][part]
        states = [hidden] * len(x)
        for time in reversed(range(len(x))) if backwards else range(len(x)):
            new_hidden, new_cell = _advance(inputs[time] + recur(hidden), cell)
            hidden, cell = hidden.where(skip[time], new_hidden), cell.where(skip[time], new_cell)
            states[time] = hidden
        return torch.stack(states), hidden, cell


class Stepped(nn.Module):
    """A module that a decoder calls at every time step. Outside `one_sentence` it runs the stock code."""

    maps: list[Repeated] | None = None

    def repeated_weights(self) -> list[Tensor]:
        raise NotImplementedError


@contextmanager
def one_sentence(decoder: nn.Module) -> Iterator[None]:
    """Wraps a teacher-forced pass of `decoder` over one batch."""
    parts = [module for module in decoder.modules() if isinstance(module, Stepped)]
    for part in parts:
        part.maps = [Repeated(weight) for weight in part.repeated_weights()]
    try:
        yield
    finally:
        for part in parts:
            part.maps = None


class SteppedCell(Stepped, nn.LSTMCell):
    def repeated_weights(self) -> list[Tensor]:
        return [self.weight_ih, self.weight_hh]

    def forward(self, x: Tensor, state: tuple[Tensor, Tensor] | None = None) -> tuple[Tensor, Tensor]:
        if self.maps is None or state is None:
            return nn.LSTMCell.forward(self, x, state)
        (from_input, from_hidden), (hidden, cell) = self.maps, state
        bias = self.bias_ih + self.bias_hh
        return _advance(from_input(x) + from_hidden(hidden) + bias, cell.to(bias.dtype))


class SteppedLinear(Stepped, TunedLinear):
    """A layer of the decoder's attention, which has no bias."""

    def repeated_weights(self) -> list[Tensor]:
        return [self.weight]

    def forward(self, x: Tensor) -> Tensor:
        return TunedLinear.forward(self, x) if self.maps is None else self.maps[0](x).to(x.dtype)
