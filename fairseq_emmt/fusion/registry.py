"""From a method's name to its class and its options."""

import importlib
import importlib.util
import inspect
import math
import os
import sys
import traceback
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import check_name
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.fusion.base import Fusion

ENTRY_POINTS = "fairseq_emmt.fusions"
PLUGINS = "EMMT_PLUGINS"
OURS = {
    "parallel-rcnn": "parallel_rcnn.ParallelRCNN",
    "doubly-attentive": "doubly_attentive.DoublyAttentive",
    "imagination": "imagination.Imagination",
    "vmmt-c": "vmmt.ConditionalPrior",
    "vmmt-f": "vmmt.FixedPrior",
    "dec-init": "initial_state.DecoderInit",
    "encdec-init": "initial_state.EncoderDecoderInit",
    "ctx-mul": "multiplicative.ContextProduct",
    "trg-mul": "multiplicative.TargetProduct",
    "image-word": "image_word.ImageWord",
    "hierarchical": "hierarchical.Hierarchical",
    "deliberation": "deliberation.Deliberation",
    "multimodal-self-attention": "self_attention.MultimodalSelfAttention",
    "gumbel-attention": "gumbel.GumbelAttention",
    "graph": "graph.Graph",
    "gated": "gated.Gated",
    "selective-attention": "selective.SelectiveAttention",
}

_registered: dict[str, type[Fusion]] = {}
_Method = TypeVar("_Method", bound=type[Fusion])


def register_fusion(name: str) -> Callable[[_Method], _Method]:
    """A decorator that makes a class of your own known as `--fusion NAME`."""

    def register(method: _Method) -> _Method:
        if check_name(name, "the method's name") in OURS or name in _registered:
            raise InputError(f"there already is a fusion method named {name}")
        _registered[name] = method
        return method

    return register


def load_plugin(file: Path | str) -> Path:
    """Run a Python file that registers methods. Only the user may name one, and never a checkpoint."""
    path = Path(file).expanduser().resolve()
    name = f"_emmt_plugin_{hash_value(str(path))[:16]}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not (path.is_file() and spec and spec.loader):
            raise InputError(f"the plugin {file} is not a Python file")
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except Exception as error:
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f", line {lines[-1]}" if lines else ""
            raise InputError(f"{file}{where}: {type(error).__name__}: {error}") from error
    return path


def _load_plugins() -> None:
    for file in filter(None, os.environ.get(PLUGINS, "").split(os.pathsep)):
        load_plugin(file)


def fusion_names() -> list[str]:
    _load_plugins()
    return list(dict.fromkeys([*OURS, *_registered, *metadata.entry_points(group=ENTRY_POINTS).names]))


def fusion_class(name: str) -> type[Fusion]:
    if name in OURS:
        module, _, attribute = OURS[name].partition(".")
        return getattr(importlib.import_module(f"fairseq_emmt.fusion.methods.{module}"), attribute)
    if name not in fusion_names():
        raise InputError(
            f"there is no fusion method {name!r}; the methods are {', '.join(fusion_names())}. For one of your own, "
            "install its package, or give --plugin FILE (to fairseq, with --task multimodal_translation)"
        )
    return _registered.get(name) or metadata.entry_points(group=ENTRY_POINTS)[name].load()


def suited_class(name: str, backbone: str) -> type[Fusion]:
    method = fusion_class(name)
    reason = method.unsuited.get(backbone)
    if backbone == "pretrained":
        decoder_hooks = (
            getattr(method, hook) is not getattr(Fusion, hook) for hook in ("target_embedding", "decoder_context")
        )
        reason = reason or method.unsuited.get("transformer") or any(decoder_hooks) * "it acts inside the decoder"
    if reason:
        raise InputError(f"--fusion {name} does not go with --arch emmt_{backbone}: {reason}")
    return method


def read_options(name: str, text: str) -> dict[str, Any]:
    """All of a method's options: their defaults, and over them those of `text`, which is `NAME=VALUE,...`."""
    parameters = inspect.signature(fusion_class(name)).parameters.values()
    options = {p.name: p.default for p in parameters if isinstance(p.default, bool | int | float | str)}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if (key := key.replace("-", "_")) not in options:
            raise InputError(f"--fusion {name} has no option {key!r}; it has {', '.join(options) or 'none'}")
        try:
            options[key] = _convert(value, type(options[key]))
        except (KeyError, ValueError):
            raise InputError(f"--fusion-options: {key} takes a value like {options[key]}, not {value!r}") from None
    return options


def _convert(text: str, kind: type) -> Any:
    value = {"true": True, "false": False}[text.lower()] if kind is bool else kind(text)
    if kind is float and not math.isfinite(value):
        raise ValueError(text)
    return value


def require(holds: bool, rule: str) -> None:
    """For a method's check of its own options."""
    if not holds:
        raise InputError(f"--fusion-options: {rule}")
