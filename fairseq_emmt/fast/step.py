"""The tuned step, laid over the task."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.tasks import FairseqTask
from omegaconf import II
from torch import Tensor

from fairseq_emmt.core.criterion import Criterion, Sums
from fairseq_emmt.core.device import check_precision, uses_bf16
from fairseq_emmt.core.model import Output
from fairseq_emmt.core.options import TaskOptions, option
from fairseq_emmt.core.task import Task
from fairseq_emmt.fast import native, products
from fairseq_emmt.fast.adam import FairseqAdam
from fairseq_emmt.fast.graphs import GraphedPasses, can_replay
from fairseq_emmt.fast.memory import keep_few_products, keep_freed_memory
from fairseq_emmt.fast.output_loss import output_loss
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.fast.tuning import tune

logger = logging.getLogger(__name__)


@dataclass
class TunedOptions(TaskOptions):
    precision: str = option("auto, fp32 or bf16; auto takes bf16 where the hardware computes it", "auto")
    plain_step: bool = option("use fairseq's own layers, loss and optimiser: the same mathematics, slower", False)
    cuda_graphs: bool = option("on a GPU, record each shape of batch once and replay it (untested)", False)
    batched_search: bool = option("decode with a faster form of beam search, which keeps no attention weights", False)

    world_size: int = II("distributed_training.distributed_world_size")


class TunedCriterion(Criterion):
    """fairseq's label-smoothed loss and R-Drop, computed together with the output layer."""

    @staticmethod
    def suits(stock: Any) -> bool:
        """Not a criterion that needs the whole distribution."""
        plain = type(stock) is LabelSmoothedCrossEntropyCriterion
        return plain and not (stock.report_accuracy or stock.ignore_prefix_size)

    def score(self, model: Any, output: Output, sample: dict[str, Any], passes: int) -> Sums:
        states, weight, bias, stock = output.states, output.weight, output.bias, self.stock
        rdrop = self.rdrop if passes == 2 else 0.0
        assert weight is not None
        loss, nll = output_loss(states, weight, bias, sample["target"], stock.eps, stock.padding_idx, rdrop)
        return {"loss": loss, "nll_loss": nll}

    def result(self, sample: dict[str, Any], sums: Sums) -> tuple[Tensor, int, dict[str, Any]]:
        counts = {"ntokens": sample["ntokens"], "nsentences": len(sample["target"])}
        counts["sample_size"] = counts["nsentences" if self.stock.sentence_avg else "ntokens"]
        return super().result(sample, sums | counts)


class TunedTask(Task):
    def __init__(self, cfg: TunedOptions, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self._optimizer: Any = None
        self._precision = "float32"
        self._graphs: GraphedPasses | None = None

    def plan_training(self, args: Namespace, decoded: Sequence[str] = ()) -> None:
        check_precision(self.cfg.precision)  # not sooner: a checkpoint may name one that is gone, such as int16
        super().plan_training(args, decoded)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        if not (from_checkpoint or self.cfg.plain_step):
            tune(model)
        return model

    def build_generator(self, models: list[Any], args: Any, **kwargs: Any) -> Any:
        generator = super().build_generator(models, args, **kwargs)
        return BatchedSearch.replacing(generator) if self.cfg.batched_search else generator

    def validation_search(self, model: Any) -> Any:
        generator = super().validation_search(model)
        return generator if self.cfg.plain_step else BatchedSearch.replacing(generator)

    def scoring(self, model: Any, criterion: Any) -> Any:
        if not self.cfg.plain_step and TunedCriterion.suits(criterion) and hasattr(model, "loss_names"):
            return TunedCriterion(criterion, self.cfg.rdrop_alpha)
        return super().scoring(model, criterion)

    def learn(self, sample: Any, model: Any, criterion: Any, *arguments: Any) -> tuple[Any, Any, dict[str, Any]]:
        (optimizer, _, ignore_grad), device, scoring = (
            arguments,
            sample["target"].device,
            self.scoring(model, criterion),
        )
        if optimizer is not self._optimizer:
            self._choose_step(model, scoring, optimizer, device)
        if self._graphs is not None and not ignore_grad:
            if not model.training:
                model.train()
            return scoring.result(sample, self._graphs({**sample["net_input"], "target": sample["target"]}))
        # Only the forward pass runs under autocast.
        bf16 = self._precision == "bf16"
        forward = torch.autocast(device.type, torch.bfloat16)(scoring.__call__) if bf16 else scoring
        return FairseqTask.train_step(self, sample, model, forward, *arguments)

    def _choose_step(self, model: Any, scoring: Any, optimizer: Any, device: torch.device) -> None:
        """At the first update, since only then are the device and the optimiser known."""
        cfg, self._optimizer, self._graphs = self.cfg, optimizer, None
        half = next(model.parameters()).dtype != torch.float32 or hasattr(optimizer, "scaler")
        bf16 = not half and uses_bf16(cfg.precision, device)
        self._precision = precision = "fairseq's own precision" if half else "bf16" if bf16 else "float32"
        if cfg.plain_step:
            logger.info(f"plain step in {precision}")
            return
        FairseqAdam.take_over(optimizer)
        if device.type == "cpu":
            keep_freed_memory()
            keep_few_products()
            means = f"native kernels ({native.build()})" if native.build() else "no native kernels"
            means += " and products" * products.available(torch.bfloat16 if bf16 else torch.float32)
        else:
            # Across ranks, gradients are exchanged by hooks that a replay would not call.
            wanted = cfg.cuda_graphs and device.type == "cuda" and cfg.world_size == 1 and not half
            if wanted and isinstance(scoring, TunedCriterion) and can_replay(model):
                sums = torch.autocast("cuda", torch.bfloat16, enabled=bf16)(partial(batch_sums, scoring, model))
                self._graphs = GraphedPasses(sums, model.parameters())
            means = "CUDA graphs" if self._graphs else "no CUDA graphs"
        logger.info(f"tuned step in {precision}, with {means}")

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | ({"precision": self._precision} if self._optimizer is not None else {})

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        # fairseq's meters would launch kernels for each sum, and wait for the device at each reading.
        places = [(log, key) for log in logging_outputs for key, value in log.items() if _is_on_gpu(value)]
        if places:
            values = torch.stack([log[key].float() for log, key in places]).tolist()
            for (log, key), value in zip(places, values, strict=True):
                log[key] = value
        super().reduce_metrics(logging_outputs, criterion)


def batch_sums(criterion: TunedCriterion, model: Any, batch: dict[str, Tensor]) -> Sums:
    """For a `net_input` together with its `target`, which is tensors alone, as a graph needs."""
    return criterion.sums(model, {"net_input": batch, "target": batch["target"]})


def _is_on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_cuda and value.ndim == 0 and value.dtype == torch.float32
