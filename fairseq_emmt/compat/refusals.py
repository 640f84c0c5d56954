"""One line that says what to do, where fairseq's commands would end in a traceback."""

import importlib.util
import sys
from argparse import Namespace
from collections.abc import Callable
from contextlib import nullcontext
from types import TracebackType
from typing import Any, NoReturn

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from omegaconf import DictConfig, OmegaConf
from torch.multiprocessing import ProcessRaisedException

from fairseq_emmt.errors import DIVERGED, InputError


def _leave(message: object) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(2)


def without_traceback(
    stock: Callable[..., None], kind: type, error: BaseException, traceback: TracebackType | None
) -> None:
    """Under fairseq's commands, a refusal looks as it does under `emmt`."""
    if isinstance(error, InputError):
        _leave(error)
    # Of a spawned rank's exception, only its text arrives.
    text = str(error) if isinstance(error, ProcessRaisedException) else ""
    if "InputError: " in text:
        _leave(text.rpartition("InputError: ")[2].strip())
    if isinstance(error, FloatingPointError) or "\nFloatingPointError: " in text:
        _leave(DIVERGED.format("the gradients are not finite"))
    stock(kind, error, traceback)


def refuse_tpu(stock: Callable[..., None], trainer: Any, cfg: Any, *args: Any, **kwargs: Any) -> None:
    if cfg.common.tpu and importlib.util.find_spec("torch_xla") is None:
        raise InputError("fairseq's --bf16 and --tpu are for a TPU; on a CPU or GPU, give --precision bf16")
    stock(trainer, cfg, *args, **kwargs)


def refuse_replace_unk(stock: Callable[..., Any], args: Namespace) -> Any:
    """It indexes the source with what `--print-alignment` gives, which is pairs, and without that option is nothing."""
    if getattr(args, "replace_unk", None) is not None:
        raise InputError(
            "--replace-unk does not work in fairseq 0.12.2; leave it out. With the default subwords of `emmt prepare`, "
            "no word is unknown"
        )
    return stock(args)


def refuse_alignment(stock: Callable[..., None], generator: Any, models: Any, *args: Any, **kwargs: Any) -> None:
    if not all(getattr(model, "gives_attention", True) for model in models):
        raise InputError("a mixture or a fusion method gives no attention weights, so leave out --print-alignment")
    stock(generator, models, *args, **kwargs)


def without_nan_detector(stock: type, model: Any) -> Any:
    """On current torch its hooks fail on any encoder, which would hide the divergence that called for them."""
    return nullcontext()


def refuse_hydra(stock: Callable[..., Any], cfg: Any, **kwargs: Any) -> Any:
    """hydra configures only models whose options are a dataclass, and gives any exception a traceback."""
    if "fairseq_cli.hydra_train" in sys.modules and isinstance(cfg, DictConfig):
        model = OmegaConf.select(cfg._get_root(), "model") or {}
        chosen = [TASK_REGISTRY.get(cfg.get("_name")), ARCH_MODEL_REGISTRY.get(model.get("_name"))]
        if any(getattr(kind, "__module__", "").startswith("fairseq_emmt.") for kind in chosen):
            _leave("this plugin's tasks and models take their options from the command line; use fairseq-train")
    return stock(cfg, **kwargs)
