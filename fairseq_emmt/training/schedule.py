"""A learning rate that ends at zero however many updates an epoch turns out to have."""

import logging
from dataclasses import dataclass, field
from typing import Any, List

from fairseq.dataclass import FairseqDataclass
from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from fairseq_emmt.errors import InputError

logger = logging.getLogger(__name__)


@dataclass
class LinearEpochsConfig(FairseqDataclass):
    warmup_updates: int = field(default=0, metadata={"help": "updates over which the rate rises to --lr"})
    lr: List[float] = II("optimization.lr")
    max_epoch: int = II("optimization.max_epoch")


@register_lr_scheduler("linear_epochs", dataclass=LinearEpochsConfig)
class LinearEpochs(FairseqLRScheduler):
    """Up to `--lr` over `--warmup-updates`, then linearly down to zero at the end of `--max-epoch`.

    An epoch's length depends on how many captions have an object, so it is counted, and the decay starts
    no earlier than the second epoch. One recipe then serves a baseline and EMMT alike. A run of one epoch
    cannot wait for that count, and is told its length through `expect`.
    """

    def __init__(self, cfg: LinearEpochsConfig, optimizer: Any) -> None:
        super().__init__(cfg, optimizer)
        if cfg.max_epoch < 1 or len(cfg.lr) != 1:
            raise InputError("--lr-scheduler linear_epochs needs --max-epoch and a single --lr")
        self.peak, self.warmup, self.epochs = cfg.lr[0], cfg.warmup_updates, cfg.max_epoch
        self.updates = self.epoch_updates = 0

    def state_dict(self) -> dict[str, Any]:
        return {"epoch_updates": self.epoch_updates}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.epoch_updates = state_dict.get("epoch_updates", 0)

    def expect(self, updates: int) -> None:
        """The length of the epoch that is about to begin, or to go on."""
        if self.epochs == 1:
            self.epoch_updates = updates

    def step_begin_epoch(self, epoch: int) -> None:
        if epoch > 1 and not self.epoch_updates:
            self.epoch_updates = self.updates // (epoch - 1)
        total = self.epoch_updates * self.epochs
        # Said early, and again where a user looks: at the end of the log.
        if epoch > 1 and epoch in (2, self.epochs) and 0 < total < 2 * self.warmup:
            logger.warning(
                f"this run has about {total:,} updates, and --warmup-updates asks for {self.warmup:,}, so the model "
                "may learn little; for a small corpus, raise --max-epoch or lower --max-tokens and --warmup-updates"
            )

    def step_update(self, num_updates: int) -> float:
        self.updates = num_updates
        start, end = max(self.warmup, self.epoch_updates * (self.epochs > 1)), self.epoch_updates * self.epochs
        if num_updates < self.warmup:
            share = (num_updates + 1) / self.warmup
        else:
            share = max(end - num_updates, 0) / (end - start) if end > start else 1.0
        self.optimizer.set_lr(self.peak * share)
        return self.peak * share
