"""The forward and backward pass as a CUDA graph.

A step of these models is a thousand tiny kernels, and launching them takes far longer than running them.
fairseq forms its batches once, so their shapes recur, and each shape's launches can be recorded and replayed.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
from fairseq.modules import LayerDropModuleList
from torch import Tensor, nn

MAX_GRAPHS = 1000  # batches of further shapes run without one
# Each recorded shape keeps a copy of its batch, and with more numbers than this a sentence they would fill a GPU.
MAX_NUMBERS = 1 << 17

Batch = dict[str, Tensor]


def can_replay(model: nn.Module) -> bool:
    """Whether a training pass depends on the host for nothing but its shapes."""
    cfg = getattr(model, "cfg", None)
    if cfg is not None and (cfg.checkpoint_activations or cfg.quant_noise.pq):
        return False
    return all(getattr(m, "replayable", True) and not isinstance(m, LayerDropModuleList) for m in model.modules())


@dataclass
class _Recording:
    graph: torch.cuda.CUDAGraph
    batch: Batch  # where the graph reads its input
    reached: list[int]  # the weights that get a gradient


class GraphedPasses:
    """Runs `sums`, which may not wait for the device, and adds the gradient of its `loss` to the weights'.

    A shape is recorded when it comes a second time, so a short run pays nothing. All graphs share their working
    memory, and one set of gradients.
    """

    def __init__(self, sums: Callable[[Batch], dict[str, Tensor]], weights: Iterable[Tensor]) -> None:
        """`sums` gives scalars, under the same names for every batch."""
        self.sums, self.weights = sums, [weight for weight in weights if weight.requires_grad]
        self.gradients = [torch.zeros_like(weight) for weight in self.weights]
        self.names: list[str] = []
        self.results = self.weights[0].new_zeros(0)
        self.stream, self.pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self.seen: set[tuple] = set()
        self.recordings: dict[tuple, _Recording] = {}

    def __call__(self, batch: Batch) -> dict[str, Tensor]:
        if all(weight.grad is None for weight in self.weights):  # a new update, and not a further batch of one
            torch._foreach_zero_(self.gradients)
        shape = tuple((name, tensor.shape) for name, tensor in batch.items())
        if shape in self.seen and shape not in self.recordings and len(self.recordings) < MAX_GRAPHS:
            self.recordings[shape] = self._record({name: tensor.clone() for name, tensor in batch.items()})
        if all(tensor[0].numel() <= MAX_NUMBERS for tensor in batch.values()):
            self.seen.add(shape)
        if recording := self.recordings.get(shape):
            for name, tensor in batch.items():
                recording.batch[name].copy_(tensor)
            recording.graph.replay()
            reached = recording.reached
        else:
            reached = self._run(batch)
        # The others keep None, so that Adam leaves an idle decoder alone.
        for index in reached:
            self.weights[index].grad = self.gradients[index]
        return dict(zip(self.names, self.results.clone().unbind(), strict=True))

    def _run(self, batch: Batch) -> list[int]:
        results = self.sums(batch)
        if not self.names:  # the first batch is never recorded, so no graph holds this memory
            self.names, self.results = list(results), self.results.new_zeros(len(results))
        found = torch.autograd.grad(results["loss"], self.weights, allow_unused=True)
        reached = [index for index, gradient in enumerate(found) if gradient is not None]
        torch._foreach_add_([self.gradients[i] for i in reached], [found[i].contiguous() for i in reached])
        self.results.copy_(torch.stack([results[name] for name in self.names]).detach())
        return reached

    def _record(self, batch: Batch) -> _Recording:
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        self.stream.wait_stream(main)
        with torch.cuda.stream(self.stream):
            if not self.recordings:
                # Libraries set up their workspace at a stream's first use, which a graph cannot hold.
                with torch.random.fork_rng([self.stream.device]):
                    torch.autograd.grad(self.sums(batch)["loss"], self.weights, allow_unused=True)
            # torch.cuda.graph() would empty the allocator's cache for every shape.
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            reached = self._run(batch)
            graph.capture_end()
        main.wait_stream(self.stream)
        return _Recording(graph, batch, reached)
