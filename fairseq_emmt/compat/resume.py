"""Makes a resumed `fairseq-train` end where an uninterrupted one does.

fairseq keeps its early-stopping count on a function and does not save it, steps the schedule only after the
checkpoint is written, and checks its limits only after an update. It also keeps its place in an epoch as a count of
batches, which means other pairs once their size has changed.
"""

import logging
import os
import sys
from collections.abc import Callable
from typing import Any

from fairseq import checkpoint_utils

from fairseq_emmt.formats.checkpoints import check_continuation

logger = logging.getLogger(__name__)


def _patience() -> dict[str, Any]:
    """The live attributes of fairseq's `should_stop_early`, whichever way its module was started."""
    for name in ("fairseq_cli.train", "__main__"):
        if function := getattr(sys.modules.get(name), "should_stop_early", None):
            return vars(function)
    return {}


def _batching(trainer: Any) -> list[int | None]:
    return [trainer.cfg.dataset.max_tokens, trainer.cfg.dataset.batch_size]


def save_with_patience(stock: Callable[..., None], trainer: Any, filename: str, extra_state: dict) -> None:
    stock(trainer, filename, {**extra_state, "patience": dict(_patience()), "batching": _batching(trainer)})


def load_if_same_run(
    stock: Callable[..., Any], trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
) -> Any:
    # Otherwise the first rank would send the others a pickle, which torch's safe loading refuses.
    trainer.cfg.checkpoint.load_checkpoint_on_all_dp_ranks = True
    if os.path.isfile(filename):
        saved = checkpoint_utils.load_checkpoint_to_cpu(filename)["cfg"].model
        check_continuation(filename, saved, trainer.cfg.model, resuming=not reset_optimizer)
    return stock(trainer, filename, reset_optimizer, *args, **kwargs)


def resume_exactly(stock: Callable[..., Any], cfg: Any, trainer: Any, **kwargs: Any) -> Any:
    extra_state, epoch_itr = stock(cfg, trainer, **kwargs)
    updates = trainer.get_num_updates()
    if updates == 0:  # a new run, even if it starts from another's weights
        return extra_state, epoch_itr
    saved_at = extra_state["train_iterator"]
    if saved_at["iterations_in_epoch"] == 0 and not (cfg.reset_lr_scheduler or cfg.reset_dataloader):
        trainer.lr_step(saved_at["epoch"] - 1, extra_state.get("val_loss"))
    if epoch_itr.iterations_in_epoch and extra_state.get("batching", _batching(trainer)) != _batching(trainer):
        logger.info(f"the batches have another size now, so epoch {saved_at['epoch']} starts again")
        epoch_itr.load_state_dict({**saved_at, "iterations_in_epoch": 0})
    patience = {} if cfg.reset_meters else extra_state.get("patience", {})
    _patience().update(patience)
    limits = trainer.cfg.optimization
    if 0 < limits.max_update <= updates or 0 < cfg.patience <= patience.get("num_runs", 0):
        logger.info("this run has already met --max-update or --patience; raise them to train further")
        limits.max_epoch = -1  # the training loop reads this next
    return extra_state, epoch_itr
