"""An export's two models: one for fairseq or transformers, and one for CTranslate2 that is checked against it."""

import logging
import shutil
import tempfile
from argparse import Namespace
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ctranslate2.converters.fairseq import FairseqConverter

from fairseq_emmt.compat.storage import save_checkpoint
from fairseq_emmt.core.quiet import quiet_fairseq
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.public import convert_public, save_public
from fairseq_emmt.export.shortlist import tune_shortlist
from fairseq_emmt.export.stock import refuse_fusion, stock_checkpoint
from fairseq_emmt.formats.exports import CHECKPOINT, CTRANSLATE2, SHORTLIST, TRANSFORMERS
from fairseq_emmt.translate.ct2_engine import CT2Engine
from fairseq_emmt.translate.search import Search
from fairseq_emmt.translate.trained import Trained

logger = logging.getLogger(__name__)

_TOLERANCE = 0.01  # in a piece's log-probability
_INT8_PAIRS, _INT8_COST = 300, 0.02  # how many pairs try int8, and how far it may raise their loss, in nats a piece

Frame = dict[str, list[str]]
Pairs = Sequence[tuple[str, str]]


class _Unconvertible(Exception):
    """CTranslate2 has no such model. The message says why."""


def write_models(
    trained: Trained, export: Path, int8: bool, shortlist: bool, pairs: Pairs = ()
) -> tuple[str, dict[str, Any] | None]:
    """Write the model in its library's own form and in CTranslate2's, in a folder that has its dictionaries.

    Returns what `export.json` says of each; the second is None for a model that CTranslate2 does not have.
    `int8` demands that precision. Without it, any `pairs` get int8 if it does them no harm.
    """
    folder, public = export / CTRANSLATE2, trained.args.arch == "emmt_pretrained"
    convert: Callable[[bool], Frame | None]
    if public:
        refuse_fusion(trained)
        if shortlist:
            raise InputError("a pretrained model has no shortlist, since your corpus covers little of its vocabulary")
        save_public(trained.model, trained.tokenizers, export / TRANSFORMERS)
        architecture, convert = TRANSFORMERS, partial(convert_public, trained.tokenizers, export / TRANSFORMERS, folder)
    else:
        save_checkpoint(state := stock_checkpoint(trained), export / CHECKPOINT)
        architecture, convert = state["cfg"]["model"]["arch"], partial(_convert, state, folder)
    try:
        _check_scores(folder, trained, frame := convert(False))
    except (_Unconvertible, ValueError) as reason:
        if public:
            advice = "`emmt translate` takes it as it is"
            raise InputError(f"CTranslate2 cannot run {trained.path}: {reason}. {advice}") from None
        if int8:
            raise InputError(f"--int8 needs CTranslate2, which cannot run this model: {reason}") from None
        logger.warning(f"this export will need fairseq, because CTranslate2 cannot run the model: {reason}")
        shutil.rmtree(folder, ignore_errors=True)
        return architecture, None
    chosen = tune_shortlist(trained, folder) if shortlist else None
    vocabulary_map = (folder / SHORTLIST).read_bytes() if chosen else None  # converting again empties the folder
    if int8 or pairs:
        loss = partial(_loss, folder, trained, frame, pairs[:: -(-len(pairs) // _INT8_PAIRS) or 1])
        exact = loss()
        convert(True)
        if not (int8 := (quantised := loss()) <= exact + _INT8_COST):
            logger.info(f"int8 raises the held-out loss from {exact:.3f} to {quantised:.3f}, so float32 is kept")
            convert(False)
    if vocabulary_map is not None:
        (folder / SHORTLIST).write_bytes(vocabulary_map)
    converted = {"weights": "int8" if int8 else "float32", "shortlist": chosen}
    return architecture, converted | ({"frame": frame} if frame else {})


def _loss(folder: Path, trained: Trained, frame: Frame | None, pairs: Pairs) -> float:
    """Of the pairs' targets, in nats a piece. It shows what quantising costs, where BLEU's noise would hide that."""
    limits = trained.max_positions
    pieces = ([one.pieces(text) for one, text in zip(trained.tokenizers, pair, strict=True)] for pair in pairs)
    fitting = [pair for pair in pieces if all(0 < len(side) < limit for side, limit in zip(pair, limits, strict=True))]
    if not fitting:
        return 0
    sources, targets = zip(*fitting, strict=True)
    scores = CT2Engine(folder, limits[1] - 1, Search(), frame).scores(sources, targets)
    return -float(np.concatenate(scores).mean())


def _convert(state: dict[str, Any], output: Path, int8: bool) -> None:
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
                converter.convert(str(output), quantization="int8" if int8 else None, force=True)
        except (ValueError, AttributeError) as error:  # an option that it refuses, or a layer that it misses
            raise _Unconvertible(" ".join(str(error).split())) from None


@torch.no_grad()
def _check_scores(folder: Path, trained: Trained, frame: Frame | None) -> None:
    """The converter passes over options that it does not know, so compare the two models' scores."""
    model, (source, target) = trained.model, trained.dictionaries
    length = min(12, *trained.max_positions) - 1
    sentence, translation = ((side.symbols[side.nspecial :] * length)[:length] for side in (source, target))
    try:
        (converted,) = CT2Engine(folder, length, Search(threads=1), frame).scores([sentence], [translation])
    except (ValueError, RuntimeError) as error:
        raise _Unconvertible(f"the converted model does not run: {error}") from None
    tokens = torch.tensor([[*map(source.index, sentence), source.eos()]])
    wanted = torch.tensor([[*map(target.index, translation), target.eos()]])
    output = model(tokens, torch.tensor([length + 1]), wanted.roll(1))
    if trained.args.arch == "emmt_pretrained" and model.record["config"]["model_type"] == "marian":
        output[0][..., target.pad()] = -torch.inf  # which a converted one never writes
    scores = model.get_normalized_probs(output, log_probs=True).take_along_dim(wanted[..., None], dim=2)
    if not torch.allclose(scores.flatten(), torch.from_numpy(converted).float(), rtol=0, atol=_TOLERANCE):
        raise _Unconvertible("it lacks one of the model's options, and would give other scores")
