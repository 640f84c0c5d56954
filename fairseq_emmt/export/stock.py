"""The translator inside a checkpoint of ours, as a checkpoint that fairseq reads without this plugin."""

from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq import models
from fairseq.dataclass.configs import FairseqConfig
from fairseq.models.transformer import DEFAULT_MIN_PARAMS_TO_WRAP
from omegaconf import OmegaConf

from fairseq_emmt.core.checkpoint import restore_model
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.translate.trained import Trained

_STOCK = {"emmt_transformer": "transformer", "emmt_lstm": "lstm", "transformer": "transformer", "lstm": "lstm"}
_REASONS = {
    "moe_ensemble": "it is a mixture, whose gate no stock architecture has",
    "multi_source_lstm": "it has several encoders, which no stock architecture has",
}
_TRAINING_ONLY = ("filler.", "reconstruction_decoder.", "fusion.")


def stock_checkpoint(trained: Trained) -> dict[str, Any]:
    """It holds tensors and plain values only, so torch's safe loading takes it as it is."""
    kind = models.ARCH_MODEL_NAME_REGISTRY[trained.args.arch]
    if kind not in _STOCK:
        reason = _REASONS.get(kind, f"--arch {trained.args.arch} has no stock form")
        raise InputError(f"{trained.path} cannot be exported: {reason}. `emmt translate` takes it as it is")
    refuse_fusion(trained)
    settings = _stock_settings(trained.args, _STOCK[kind])
    settings["max_source_positions"], settings["max_target_positions"] = trained.max_positions
    weights = {name: value for name, value in trained.model.state_dict().items() if not name.startswith(_TRAINING_ONLY)}
    # A strict load proves that nothing of ours is left, and nothing of theirs is missing.
    restore_model(Namespace(**settings), weights, trained.dictionaries, f"{trained.path} cannot be exported: it")

    defaults: Any = OmegaConf.to_container(OmegaConf.structured(FairseqConfig), enum_to_str=True)
    task = {"_name": "translation", "data": ".", "source_lang": trained.source_lang, "target_lang": trained.target_lang}
    return {
        "args": None,
        "cfg": {**defaults, "model": settings, "task": task, "bpe": None, "tokenizer": None},
        "model": weights,
        "optimizer_history": [{"optimizer_name": "", "criterion_name": "", "lr_scheduler_state": {}, "num_updates": 0}],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
    }


def refuse_fusion(trained: Trained) -> None:
    if (fusion := fusion_of(trained.args)) and not trained.model.fusion.training_only:
        reason = "reads an image when it translates" if fusion.needs_image else "has layers that no stock model has"
        raise InputError(
            f"{trained.path} cannot be exported: --fusion {fusion.name} {reason}. `emmt translate` takes it as it is"
        )


def _stock_settings(args: Namespace, arch: str) -> dict[str, Any]:
    """The options that the stock model reads; the others name the user's files, or parts of ours."""
    parser = ArgumentParser(add_help=False)
    models.ARCH_MODEL_REGISTRY[arch].add_args(parser)
    known = parser.parse_args([])
    models.ARCH_CONFIG_REGISTRY[arch](known)
    names = {*vars(known), "criterion"}
    settings = {name: value for name, value in vars(args).items() if name in names}
    if arch == "transformer":
        # On current torch, fairseq's fused post-norm encoder fails on padded batches. This option keeps it off,
        # and does nothing else without gradients.
        settings |= {"checkpoint_activations": not args.encoder_normalize_before, "offload_activations": False}
        # Without shared embeddings fairseq assigns this on loading, which fails unless it is there.
        settings.setdefault("min_params_to_wrap", DEFAULT_MIN_PARAMS_TO_WRAP)
    return {**settings, "_name": arch, "arch": arch}
