"""Applies our changes to fairseq's behaviour. Each one is something that a subclass cannot do."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from fairseq import checkpoint_utils, tasks, trainer
from fairseq.dataclass import utils as dataclass_utils
from fairseq.file_io import PathManager
from fairseq.models import distributed_fairseq_model
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.optim.amp_optimizer import AMPOptimizer
from fairseq.sequence_generator import SequenceGeneratorWithAlignment
from fairseq.trainer import Trainer

from fairseq_emmt.compat import configs, refusals, resume, storage, training


@functools.cache
def apply() -> None:
    configs.speed_up()
    storage.allow_checkpoint_classes()
    _wrap(checkpoint_utils, "load_checkpoint_to_cpu", storage.load_or_explain)
    _wrap(checkpoint_utils, "torch_persistent_save", storage.save_atomically)
    _wrap(PathManager, "copy", storage.copy_atomically)
    _wrap(Trainer, "save_checkpoint", resume.save_with_patience)
    _wrap(checkpoint_utils, "load_checkpoint", resume.resume_exactly)
    _wrap(Trainer, "load_checkpoint", resume.load_if_same_run)
    _wrap(TransformerEncoderLayerBase, "__init__", _without_fused_path)
    _wrap(checkpoint_utils, "verify_checkpoint_directory", training.lock_save_dir)
    _wrap(Trainer, "begin_epoch", training.keep_last_epoch)
    _wrap(Trainer, "get_train_iterator", training.tell_epoch_length)
    _wrap(Trainer, "get_train_iterator", training.stop_last_loader)
    _wrap(Trainer, "train_step", training.skip_no_batch)
    _wrap(distributed_fairseq_model, "DistributedDataParallel", training.with_idle_parts)
    _wrap(AMPOptimizer, "step", training.step_once_unscaled)
    _wrap(Trainer, "__init__", refusals.refuse_tpu)
    _wrap(dataclass_utils, "override_module_args", refusals.refuse_replace_unk)
    _wrap(SequenceGeneratorWithAlignment, "__init__", refusals.refuse_alignment)
    _wrap(trainer, "NanDetector", refusals.without_nan_detector)
    _wrap(tasks, "setup_task", refusals.refuse_hydra)
    if "fairseq_cli" in sys.modules and not hasattr(sys, "ps1"):
        _wrap(sys, "excepthook", refusals.without_traceback)


def _wrap(owner: Any, name: str, replacement: Callable[..., Any]) -> None:
    """Call `replacement(stock, ...)` wherever `owner.name(...)` is called."""
    stock = getattr(owner, name)

    @functools.wraps(stock, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return replacement(stock, *args, **kwargs)

    static = isinstance(vars(owner).get(name), staticmethod)
    setattr(owner, name, staticmethod(wrapper) if static else wrapper)


def _without_fused_path(stock: Callable[..., None], layer: Any, *args: Any, **kwargs: Any) -> None:
    """On current torch that path fails for every left-padded batch of a loaded post-norm encoder."""
    stock(layer, *args, **kwargs)
    layer.can_use_fastpath = False
