"""This method's parts of a task: paraphrasers, translators trained on paraphrases, and their gate.

Only training reads paraphrases. Every translator validates and decodes from the original sentence.
"""

import logging
import math
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from fairseq.models import ARCH_MODEL_NAME_REGISTRY
from omegaconf import II

from fairseq_emmt.core.options import choose, option
from fairseq_emmt.core.pairs import generator
from fairseq_emmt.core.task import Part, Task
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import record_of
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.paraphrases import AUTHORS, OPERATIONS, ParaphraseSet
from fairseq_emmt.mixture.dataset import (
    AugmentedPairs,
    MultiSourcePairs,
    ParaphraserPairs,
    ParaphraseTokens,
    load_paraphrase_tokens,
)
from fairseq_emmt.mixture.experts import ExpertOutputs, load_experts

logger = logging.getLogger(__name__)

# Each system, with the operations whose paraphrases it trains on.
SYSTEMS: dict[str, tuple[str, ...]] = {
    "original": (),
    **{operation: (operation,) for operation in OPERATIONS},
    "combine-all": OPERATIONS,
    "multi-source": OPERATIONS,
    "gate": (),
}
HELD_OUT_SHARE, MAX_HELD_OUT = 0.05, 1000

_SYSTEM_OF_MODEL = {"multi_source_lstm": "multi-source", "moe_ensemble": "gate"}


@dataclass
class ParaphraseOptions:
    system: Optional[str] = option(f"one of {', '.join(SYSTEMS)}")
    paraphraser: Optional[str] = option("in place of --system: learn to rewrite the source by this operation")
    paraphrases: Optional[str] = option("the paraphrase set, if the corpus has several")
    reconstruct: bool = option("add EMMT's reconstruction of the original captions", False)
    gate_paraphrases: bool = option("the gate learns from each caption's four paraphrases too", False)
    gate_captions: Optional[int] = option("the gate learns from this many captions, drawn at random")

    save_dir: str = II("checkpoint.save_dir")


def choose_part(task: Task, args: Namespace | None) -> list[Part]:
    """What `--system` or `--paraphraser` asks for, to train the model of `args` or, with None, to decode."""
    cfg = task.cfg
    system = cfg.system and choose("system", cfg.system, SYSTEMS)
    operation = cfg.paraphraser and choose("paraphraser", cfg.paraphraser, OPERATIONS)
    if system and operation:
        raise InputError("give either --system, for a translator, or --paraphraser")
    if args is None:
        return [Paraphraser(task, operation)] if operation else []
    implied = _SYSTEM_OF_MODEL.get(ARCH_MODEL_NAME_REGISTRY[args.arch])
    if not operation and not (system := system or implied):
        raise InputError(f"give --system with one of: {', '.join(SYSTEMS)}; or --paraphraser OPERATION")
    for arch, own in _SYSTEM_OF_MODEL.items():
        if (system == own) != (implied == own):
            raise InputError(f"--system {own} and --arch {arch} go only with each other")
    if cfg.reconstruct and (operation or implied):
        raise InputError("--reconstruct is for a translator with one encoder; a mixture's experts may use it")
    if system != "gate" and (cfg.gate_paraphrases or cfg.gate_captions is not None):
        raise InputError("--gate-paraphrases and --gate-captions are for --arch moe_ensemble")
    return [
        Paraphraser(task, operation) if operation else Gating(task) if system == "gate" else Augmenting(task, system)
    ]


class _Paraphrased(Part):
    """It reads what these `authors` wrote by these `operations`."""

    operations: Sequence[str]
    authors: Sequence[str] = AUTHORS

    @cached_property
    def paraphrases(self) -> ParaphraseSet:
        corpus = self.task.corpus
        if self.cfg.source_lang != corpus.source_lang:
            raise InputError(f"{corpus.root} has paraphrases of {corpus.source_lang}, not {self.cfg.source_lang}")
        return ParaphraseSet.open(corpus, self.cfg.paraphrases)

    def sets_read(self) -> list[tuple[str, str]]:
        return [("paraphrases", self.paraphrases.name)] if self.operations else []

    def start_training(self, args: Namespace) -> None:
        if self.operations:
            entries = (entry.only(self.authors) for entry in self.paraphrases.read(self.cfg.train_subset))
            args.emmt["data"]["paraphrases"] = hash_value([[e.text(op) for op in self.operations] for e in entries])
            _credit(args, self.paraphrases.source(self.cfg.train_subset))

    def tokens(self, split: str, pairs: LanguagePairDataset) -> dict[str, ParaphraseTokens]:
        self.task.check_aligned(split, pairs)
        if pairs.supports_prefetch:
            pairs.prefetch(range(len(pairs)))
        return load_paraphrase_tokens(self.paraphrases, split, self.task.src_dict, pairs.src)


class Augmenting(_Paraphrased):
    """A translator: an expert, combine-all or multi-source."""

    def __init__(self, task: Task, system: str) -> None:
        super().__init__(task)
        self.system, self.operations = system, SYSTEMS[system]

    def start_training(self, args: Namespace) -> None:
        args.emmt["data"]["system"] = self.system
        super().start_training(args)

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        if not (self.operations and self.task.trains_on(split)):
            return dataset
        tokens = self.tokens(split, pairs)
        missing = {operation: len(pairs) - len(tokens[operation].written()) for operation in self.operations}
        if min(missing.values()) == len(pairs):
            raise InputError(f"{self.paraphrases.path(split)} has no paraphrase by {' or '.join(self.operations)}")
        logger.info(f"the original stands in for missing paraphrases: {missing}")
        kind = MultiSourcePairs if self.system == "multi-source" else AugmentedPairs
        return kind(pairs, [tokens[operation] for operation in self.operations])


class Paraphraser(_Paraphrased):
    authors = ("person", "rule")  # it never learns from a model's output

    def __init__(self, task: Task, operation: str) -> None:
        super().__init__(task)
        self.operation, self.operations = operation, [operation]

    def start_training(self, args: Namespace) -> None:
        args.emmt["data"]["paraphraser"] = self.operation
        super().start_training(args)

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        """Where the validation split has no paraphrases, some of the training split's take their place."""
        operation, train, valid = self.operation, self.cfg.train_subset, self.cfg.valid_subset.split(",")[0]
        counts = self.paraphrases.counts(valid)[operation] if valid in self.paraphrases.splits else {}
        borrows = split in (train, valid) and not any(counts.get(author) for author in self.authors)
        origin = train if borrows else split
        pairs = pairs if origin == split else self.task.load_pairs(origin)
        tokens = self.tokens(origin, pairs)[operation]
        lines = tokens.written(self.authors)
        if len(lines) < 1 + borrows:
            raise InputError(
                f"{self.paraphrases.path(origin)} has {len(lines)} paraphrases by {operation} that a person or a "
                "rule wrote, which is too few for a paraphraser"
            )
        if borrows and not self.cfg.disable_validation:
            count = int(np.clip(HELD_OUT_SHARE * len(lines), 1, MAX_HELD_OUT))
            held_out, rest = np.split(generator("held-out paraphrases").permutation(lines), [count])
            lines = rest if split == train else held_out
        logger.info(f"{split}: {len(lines):,} paraphrases by {operation}, from {self.paraphrases.path(origin)}")
        return ParaphraserPairs(pairs, tokens, lines)


class Gating(Augmenting):
    """The gate learns from what its frozen experts make of the training pairs."""

    def __init__(self, task: Task) -> None:
        super().__init__(task, "gate")
        self.operations = OPERATIONS if self.cfg.gate_paraphrases else ()

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        if self.cfg.gate_captions is not None and self.cfg.gate_captions < 1:
            raise InputError("--gate-captions must be 1 or more")
        if args.criterion != "cross_entropy":
            raise InputError(
                "the gate keeps only each expert's score of the right token: give --criterion cross_entropy"
            )

    def start_training(self, args: Namespace) -> None:
        super().start_training(args)
        self.experts = load_experts(args.experts, self.task.languages, self.task.dictionaries)
        args.expert_args = [vars(expert.args) for expert in self.experts]
        args.emmt["data"] |= {"experts": [expert.sha256[:16] for expert in self.experts]}
        args.emmt["data"] |= {"gate_captions": self.cfg.gate_captions} if self.cfg.gate_captions else {}
        sources = {(record_of(expert.args) or {}).get("paraphrases", "") for expert in self.experts}
        _credit(args, "; ".join(sorted({*sources, args.emmt.get("paraphrases", "")} - {""})))

    def model_built(self, model: Any, args: Namespace) -> None:
        for number, expert in enumerate(self.experts):
            model.encoder.experts[number].load_state_dict(expert.model.encoder.state_dict())
            model.decoder.experts[number].load_state_dict(expert.model.decoder.state_dict())
        self.mixture, self.experts = model, []

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        learns, captions, chosen = self.task.trains_on(split), len(pairs), np.full(len(pairs), True)
        if learns and self.cfg.gate_captions:
            chosen[generator("gate captions", self.cfg.seed).permutation(captions)[self.cfg.gate_captions :]] = False
        pairs, decoded = super().dataset(split, pairs, pairs), self.cfg.eval_bleu and not learns
        chosen = np.tile(chosen, len(pairs) // captions)  # a caption's paraphrases go with it
        return ExpertOutputs(pairs, chosen, self.mixture.consult, Path(self.cfg.save_dir), decoded)

    @torch.no_grad()
    def validation_means(self, sample: dict[str, Any]) -> dict[str, tuple[float, int]]:
        """Each expert's weight, and the loss that equal weights would give, which is the one to beat."""
        inputs, real = sample["net_input"], sample["target"] != self.task.target_dictionary.pad()
        weights, scores = self.mixture.decoder.gate(inputs["states"]).exp()[real], inputs["scores"][real]
        tokens, experts = weights.shape
        sums = {f"weight_{number}": total for number, total in enumerate(weights.sum(0).tolist(), 1)}
        sums["uniform_loss"] = (math.log(experts) - scores.logsumexp(1)).sum().item() / math.log(2)
        return {name: (total, tokens) for name, total in sums.items()}


def _credit(args: Namespace, source: str) -> None:
    """Say who wrote the paraphrases, in the log and in the checkpoint."""
    if source:
        logger.info(f"paraphrases: {source}")
        args.emmt["paraphrases"] = source
