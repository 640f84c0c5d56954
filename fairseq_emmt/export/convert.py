"""An export's two models: one for fairseq or transformers, and one for CTranslate2 that is checked against it."""

import logging
import shutil
import tempfile
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import ctranslate2
import torch
from ctranslate2.converters.fairseq import FairseqConverter

from fairseq_emmt.compat.storage import save_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.quiet import quiet_fairseq
from fairseq_emmt.export.public import convert_public, save_public
from fairseq_emmt.export.shortlist import tune_shortlist
from fairseq_emmt.export.stock import refuse_fusion, stock_checkpoint
from fairseq_emmt.formats.exports import CHECKPOINT, CTRANSLATE2, SHORTLIST, TRANSFORMERS
from fairseq_emmt.translate.trained import Trained

logger = logging.getLogger(__name__)

_TOLERANCE = 0.01  # in a piece's log-probability


class _Unconvertible(Exception):
    """CTranslate2 has no such model. The message says why."""


def write_models(trained: Trained, export: Path, int8: bool, shortlist: bool) -> tuple[str, dict[str, Any] | None]:
    """Write the model in its library's own form and in CTranslate2's, in a folder that has its dictionaries.

    Returns what `export.json` says of each; the second is None for a model that CTranslate2 does not have.
    """
    if trained.args.arch != "emmt_pretrained":
        save_checkpoint(state := stock_checkpoint(trained), export / CHECKPOINT)
        return state["cfg"]["model"]["arch"], _add_ctranslate2(trained, state, export, int8, shortlist)
    refuse_fusion(trained)
    if shortlist:
        raise InputError("a pretrained model has no shortlist, since your corpus covers little of its vocabulary")
    save_public(trained.model, trained.tokenizers, export / TRANSFORMERS)
    convert = partial(convert_public, trained.tokenizers, export / TRANSFORMERS, export / CTRANSLATE2)
    try:
        _check_scores(export / CTRANSLATE2, trained, frame := convert(int8=False))
    except (_Unconvertible, ValueError) as reason:
        raise InputError(
            f"CTranslate2 cannot run {trained.path}: {reason}. `emmt translate` takes it as it is"
        ) from None
    if int8:
        convert(int8=True)
    return "transformers", {"weights": "int8" if int8 else "float32", "shortlist": None, "frame": frame}


def _add_ctranslate2(
    trained: Trained, state: dict[str, Any], export: Path, int8: bool, shortlist: bool
) -> dict[str, Any] | None:
    folder = export / CTRANSLATE2
    try:
        _convert(state, folder)
        _check_scores(folder, trained, {"before": [], "after": [], "prefix": []})
    except _Unconvertible as reason:
        if int8:
            raise InputError(f"--int8 needs CTranslate2, which cannot run this model: {reason}") from None
        logger.warning(f"this export will need fairseq, because CTranslate2 cannot run the model: {reason}")
        shutil.rmtree(folder, ignore_errors=True)
        return None
    chosen = tune_shortlist(trained, folder) if shortlist else None
    if int8:
        vocabulary_map = (folder / SHORTLIST).read_bytes() if chosen else None
        _convert(state, folder, "int8")
        if vocabulary_map is not None:
            (folder / SHORTLIST).write_bytes(vocabulary_map)
    return {"weights": "int8" if int8 else "float32", "shortlist": chosen}


def _convert(state: dict[str, Any], output: Path, quantization: str | None = None) -> None:
    settings, task = state["cfg"]["model"], state["cfg"]["task"]
    if settings["arch"] != "transformer":
        raise _Unconvertible("it has no recurrent models")
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        # The converter reads the older layout, with all the settings in one Namespace.
        path = Path(folder, "model.pt")
        save_checkpoint({"args": Namespace(**settings, task="translation"), "model": state["model"]}, path)
        converter = FairseqConverter(str(path), str(output.parent), task["source_lang"], task["target_lang"])
        try:
            with quiet_fairseq():
                converter.convert(str(output), quantization=quantization, force=True)
        except (ValueError, AttributeError) as error:  # an option that it refuses, or a layer that it misses
            raise _Unconvertible(" ".join(str(error).split())) from None


@torch.no_grad()
def _check_scores(folder: Path, trained: Trained, frame: dict[str, list[str]]) -> None:
    """The converter passes over options that it does not know, so compare the two models' scores."""
    model, (source, target) = trained.model, trained.dictionaries
    length = min(12, *trained.max_positions) - 1
    sentence, translation = ((side.symbols[side.nspecial :] * length)[:length] for side in (source, target))
    try:
        pair = [[*frame["before"], *sentence, *frame["after"]]], [[*frame["prefix"], *translation]]
        (result,) = ctranslate2.Translator(str(folder), intra_threads=1).score_batch(*pair)
    except (ValueError, RuntimeError) as error:
        raise _Unconvertible(f"the converted model does not run: {error}") from None
    tokens = torch.tensor([[*map(source.index, sentence), source.eos()]])
    wanted = torch.tensor([[*map(target.index, translation), target.eos()]])
    output = model(tokens, torch.tensor([length + 1]), wanted.roll(1))
    if trained.args.arch == "emmt_pretrained" and model.record["config"]["model_type"] == "marian":
        output[0][..., target.pad()] = -torch.inf  # which a converted one never writes
    scores = model.get_normalized_probs(output, log_probs=True).take_along_dim(wanted[..., None], dim=2)
    if not torch.allclose(scores.flatten(), torch.tensor(result.log_probs[-length - 1 :]), rtol=0, atol=_TOLERANCE):
        raise _Unconvertible("it lacks one of the model's options, and would give other scores")
