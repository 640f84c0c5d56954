"""`--init-from`: the translator starts as an existing one, and everything else starts fresh."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from fairseq import models

from fairseq_emmt.core.checkpoint import Checkpoint, restore_model
from fairseq_emmt.core.task import Part
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.exports import CHECKPOINT, Export
from fairseq_emmt.formats.files import hash_file

logger = logging.getLogger(__name__)


def _both(*names: str) -> list[str]:
    return [f"{half}_{name}" for half in ("encoder", "decoder") for name in names]


_SHARING = ["share_all_embeddings", "share_decoder_input_output_embed"]
# Sizes must be given as the checkpoint has them. Switches are taken from it, since fairseq cannot turn one off.
_SIZES = {
    "transformer": _both("embed_dim", "ffn_embed_dim", "layers", "attention_heads"),
    "lstm": [*_both("embed_dim", "hidden_size", "layers"), "decoder_out_embed_dim"],
}
_SWITCHES = {
    "transformer": [
        *_both("normalize_before", "learned_pos"),
        *_SHARING,
        *"activation_fn layernorm_embedding no_scale_embedding no_token_positional_embeddings".split(),
        *"no_decoder_final_norm cross_self_attention decoder_output_dim".split(),
    ],
    "lstm": [*_SHARING, "encoder_bidirectional", "decoder_attention"],
}
_TRAINING_ONLY = ("filler.", "reconstruction_decoder.")


class InitFrom(Part):
    """The checkpoint or export is a text-only translator, stock or ours."""

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        if self.cfg.finetune_from_model:
            raise InputError("give --init-from or --finetune-from-model, not both")

    def start_training(self, args: Namespace) -> None:
        self.path, langs = Path(self.cfg.init_from), self.task.languages
        if (export := Export.find(self.path)) and not export.is_public:
            self.path = export.checked(CHECKPOINT)
        if not self.path.is_file():
            raise InputError(f"--init-from {self.path} is not a file; name a checkpoint")
        self.start = Checkpoint(self.path)
        if (saved := self.start.languages(langs)) == langs[::-1] != langs:
            raise InputError(f"{self.path} translates {' to '.join(saved)}, and this run {' to '.join(langs)}")
        advice = "adopt the binaries that it was trained on, with `emmt prepare --from-bin`"
        self.start.check_dictionaries(langs, self.task.dictionaries, advice)
        self._adapt(args, self.start.args)
        args.emmt["data"]["init_from"] = hash_file(self.path)

    def _adapt(self, args: Namespace, saved: Namespace) -> None:
        """Make `args` describe the checkpoint's translator, or refuse them."""
        kind, ours = _kind(saved), _kind(args)
        if kind != ours or kind not in _SIZES:
            advice = f"give --arch emmt_{kind}" if kind in _SIZES else "only a Transformer or an LSTM can start EMMT"
            raise InputError(f"{self.path} has --arch {saved.arch}, and this run {args.arch}; {advice}")
        if other := [name for name in _SIZES[kind] if getattr(saved, name) != getattr(args, name)]:
            found = "; ".join(f"{_flag(n)} is {getattr(saved, n)} there and {getattr(args, n)} here" for n in other)
            raise InputError(f"{self.path} has other sizes than this run: {found}. Its own are: {size_options(saved)}")
        for name in _SWITCHES[kind]:
            if (value := getattr(saved, name, False)) != getattr(args, name, False):
                logger.info(f"taking {_flag(name)} = {value} from {self.path}")
                setattr(args, name, value)
        if kind == "transformer":
            args.separate_embeddings, args.decoder_input_dim = True, saved.decoder_input_dim

    def model_built(self, model: Any, args: Namespace) -> None:
        # Through the checkpoint's own model, in which fairseq brings the weights of its older releases up to date.
        original = restore_model(self.start.args, self.start.weights, self.task.dictionaries, self.path)
        del self.start  # and with it a copy of the weights
        weights = {name: value for name, value in original.state_dict().items() if not name.startswith(_TRAINING_ONLY)}
        try:
            result = torch.nn.Module.load_state_dict(model, weights, strict=False)
        except RuntimeError as error:
            raise InputError(f"{self.path} does not fit this model: {str(error).splitlines()[-1].strip()}") from None
        if result.unexpected_keys:
            raise InputError(f"{self.path} is not a plain text-only translator: it has {result.unexpected_keys[0]}")
        for name in result.missing_keys:
            if name.startswith(("encoder.", "decoder.")):
                raise InputError(f"this run's options add {name} to the translator, and {self.path} has none")
        loaded = model.state_dict()
        for name, value in original.named_parameters():
            if name in weights and name in loaded and not torch.equal(loaded[name], value):
                raise InputError(
                    f"this model shares {name} with another table, and {self.path} keeps them apart, as an LSTM "
                    "does unless it was trained with --scheme SS or --share-all-embeddings; use SR or T"
                )
        fresh = dict.fromkeys(name.split(".")[0] for name in result.missing_keys)
        logger.info(f"the translator starts from {self.path}; fresh parts: {', '.join(fresh) or 'none'}")


def size_options(saved: Namespace) -> str:
    """What a run has to be given to start from a checkpoint with these settings, beside its --arch."""
    names = [*_SIZES[_kind(saved)]]
    if getattr(saved, "encoder_learned_pos", False) or getattr(saved, "decoder_learned_pos", False):
        names += ["max_source_positions", "max_target_positions"]
    return " ".join(f"{_flag(name)} {getattr(saved, name)}" for name in names)


def _kind(args: Namespace) -> str:
    return models.ARCH_MODEL_NAME_REGISTRY[args.arch].removeprefix("emmt_")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
