"""What will be trained on a corpus: the options of fairseq-train, and the size of the model that they build."""

import functools
import logging
from argparse import Namespace
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_emmt import register
from fairseq_emmt.core.quiet import silenced
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.parsed import not_taken, parse
from fairseq_emmt.formats.corpus import Corpus, binary_prefix
from fairseq_emmt.formats.exports import CHECKPOINT
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.prepare.start import own_vocabulary, starting_export
from fairseq_emmt.training.launch import train_arguments
from fairseq_emmt.training.options import Options

_QUIET = Options.parse("--disable-validation --no-epoch-checkpoints --keep-interval-updates 1")
# The last checkpoint is the one that is exported, so nothing may hold it back or rename it.
_OURS = "--save-dir --log-format --log-interval --no-save --no-last-checkpoints --checkpoint-suffix".split()


@dataclass(frozen=True, eq=False)
class Recipe:
    """`args` are the options as parsed. `lengths` is (2, pairs): each source's and target's tokens, with `</s>`."""

    options: Options
    args: Namespace
    amount: sizing.Amount
    lengths: np.ndarray
    weights: int


@functools.lru_cache(maxsize=1)
def choose_recipe(request: Request, root: Path, pictured: bool) -> Recipe:
    """For the corpus in `root`. Refuses an option that fairseq-train would refuse."""
    register()
    return recipe_for(request, corpus := Corpus.open(root), training_lengths(corpus), pictured)


def refuse_options(request: Request) -> None:
    """Before there is a corpus: refuse what fairseq-train would not take for this kind of model."""
    register()
    own, amount = request.options.without(*_OURS), sizing.Amount(1, 1)
    public = request.pretrained and own_vocabulary(request.pretrained, request.langs) is None
    _parsed(sizing.from_public("", amount, own) if public else sizing.from_nothing(amount, own), own, Path("corpus"))


def training_lengths(corpus: Corpus) -> np.ndarray:
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    langs = corpus.source_lang, corpus.target_lang
    prefixes = (corpus.root / "bin" / binary_prefix("train", langs, lang) for lang in langs)
    sides = [MMapIndexedDataset(str(prefix)) for prefix in prefixes]  # whose `sizes` are valid only while they live
    return np.stack([side.sizes for side in sides])


def recipe_for(request: Request, corpus: Corpus, lengths: np.ndarray, pictured: bool = False) -> Recipe:
    """For pairs of these lengths, in the subwords of `corpus`."""
    register()
    amount, own = sizing.amount_of(lengths), request.options.without(*_OURS)
    chosen, weights = _for_start(request, corpus, amount, own)
    if corpus.untranslated:
        chosen |= Options.parse(f"--translation-ratio 0.5 {'--borrow-objects' if pictured else '--filler mlm'}")
    elif not pictured:
        chosen |= Options.parse("--translation-ratio 1")
    if "--stop-min-lr" in own:  # after which fairseq does not save
        own = own.without("--save-interval")
    options, args = _parsed(chosen, own, corpus.root)
    return Recipe(options, args, amount, lengths, weights or _count_weights(args, corpus))


def _parsed(chosen: Options, own: Options, corpus: Path) -> tuple[Options, Namespace]:
    # Another optimiser, schedule or architecture lacks some of the options that were chosen.
    options = _QUIET | chosen.without(*not_taken(chosen | own, Path.cwd())) | own
    with silenced(logging.INFO):
        return options, parse(train_arguments(corpus / "bin", options), training=True)


def _for_start(request: Request, corpus: Corpus, amount: sizing.Amount, own: Options) -> tuple[Options, int | None]:
    """The options for the model that training starts from, and its size if the options do not decide that."""
    from fairseq_emmt.core.checkpoint import Checkpoint, Side
    from fairseq_emmt.core.init_from import size_options
    from fairseq_emmt.pretrained.public import PublicModel

    if frame := corpus.language(corpus.source_lang).get("pretrained"):
        public = PublicModel.of(frame, corpus.target_lang)
        return sizing.from_public(public.config.model_type, amount, own), public.size()
    if (export := starting_export(request.pretrained, request.langs)) is None:
        return sizing.from_nothing(amount, own), None
    saved = Checkpoint(export.checked(CHECKPOINT)).args
    start = Options.parse(["--arch", f"emmt_{saved.arch}", "--init-from", str(export.root)])
    options = sizing.from_export(start | Options.parse(size_options(saved)), amount, own)
    has_bytes = "<0x01>" in Side.of(corpus, corpus.target_lang).dictionary()
    return options if has_bytes else options.without("--stand-ins"), None


def _count_weights(args: Namespace, corpus: Corpus) -> int:
    import torch

    from fairseq_emmt.core.checkpoint import Side, build_model

    dictionaries = [Side.of(corpus, lang).dictionary() for lang in (corpus.source_lang, corpus.target_lang)]
    try:
        with torch.device("meta"):  # which takes no memory
            return sum(weight.numel() for weight in build_model(args, dictionaries).parameters())
    except (AssertionError, ValueError) as error:
        raise InputError(f"--options do not describe a model: {error}") from None
