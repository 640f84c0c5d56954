"""Makes `fairseq-train` safe on an ordinary machine: one run a folder, nothing lost, several ranks, `--amp`."""

import fcntl
import math
import os
from collections.abc import Callable
from typing import Any

import torch

from fairseq_emmt.errors import OUT_OF_MEMORY, InputError

_locked: dict[str, int] = {}


def lock_save_dir(stock: Callable[[str], None], save_dir: str) -> None:
    """Two runs in one folder would take turns at its checkpoints. The lock ends with the process.

    The stock check is not called, since it writes and then deletes any file named `dummy`.
    """
    folder = os.path.realpath(save_dir)
    if "://" in save_dir or folder in _locked:
        return
    try:
        os.makedirs(folder, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise InputError(f"cannot write to --save-dir {save_dir}")
        descriptor = os.open(folder, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"another run is training in {save_dir}; wait for it, or give another --save-dir") from None
    except OSError as error:
        raise InputError(f"cannot use --save-dir {save_dir}: {error.strerror}") from None
    _locked[folder] = descriptor


def _forget_locks() -> None:
    """A loader's worker outlives a killed run by some seconds, and would keep its restart out."""
    while _locked:
        os.close(_locked.popitem()[1])


os.register_at_fork(after_in_child=_forget_locks)


def keep_last_epoch(stock: Callable[[Any, int], None], trainer: Any, epoch: int) -> None:
    """fairseq validates and saves when any other limit ends a run, but at --max-epoch only if that is due anyway."""
    if epoch == trainer.cfg.optimization.max_epoch:
        trainer.cfg.checkpoint.save_interval = trainer.cfg.dataset.validate_interval = 1
    stock(trainer, epoch)


def tell_epoch_length(stock: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """fairseq tells a schedule nothing of the data, and ours needs to know when a run of one epoch ends."""
    batches = stock(trainer, *args, **kwargs)
    if expect := getattr(trainer.lr_scheduler, "expect", None):
        expect(math.ceil(len(batches) / trainer.cfg.optimization.update_freq[0]))
    return batches


def stop_last_loader(stock: Callable[..., Any], trainer: Any, *args: Any, **kwargs: Any) -> Any:
    """Where each epoch has a new loader, fairseq leaves the last one's workers to the garbage collector.

    That closes their queues first, so each worker misses its signal to stop, and training waits five seconds for it.
    """
    last, trainer.batches = getattr(trainer, "batches", None), stock(trainer, *args, **kwargs)
    if last is not trainer.batches and (loader := getattr(last, "dataloader", None)) is not None:
        loader._iterator = None  # its only reference, so the workers stop now
    return trainer.batches


def skip_no_batch(stock: Callable[..., Any], trainer: Any, samples: Any, raise_oom: bool = False) -> Any:
    """fairseq passes over a batch that runs out of memory, and so may never learn from the longest sentences."""
    try:
        return stock(trainer, samples, raise_oom=True)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
    raise InputError(f"{OUT_OF_MEMORY}; halve --max-tokens or --batch-size, double --update-freq, and run this again")


def with_idle_parts(stock: Callable[..., Any], module: torch.nn.Module, **options: Any) -> Any:
    """DistributedDataParallel waits for every weight's gradient unless it is told to look for idle ones."""
    options["find_unused_parameters"] |= getattr(module, "has_idle_parts", False)
    if next(module.parameters()).device.type == "cpu":  # fairseq always names a GPU
        options |= {"device_ids": None, "output_device": None}
    return stock(module, **options)


def step_once_unscaled(stock: Callable[[Any], None], amp: Any) -> None:
    """fairseq unscales the gradients of torch's optimiser and then steps its own wrapper of it.

    The scaler takes that for a second optimiser, and divides by the scale again.
    """
    states = amp.scaler._per_optimizer_states if amp.scaler.is_enabled() else {}
    if id(amp.optimizer) in states:
        states[id(amp.fp32_optimizer)] = states.pop(id(amp.optimizer))
    stock(amp)
