"""The one task: translation on a prepared corpus, with optional parts."""

import logging
import math
import os
from argparse import Namespace
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq import metrics, models, quantization_utils, utils
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.tasks.translation import TranslationTask

from fairseq_emmt.core.checkpoint import carry
from fairseq_emmt.core.criterion import Criterion
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.core.validation import ValidationBLEU, log_bleu
from fairseq_emmt.errors import DIVERGED, InputError
from fairseq_emmt.formats.checkpoints import start_record
from fairseq_emmt.formats.corpus import MANIFEST, Corpus
from fairseq_emmt.formats.files import hash_value

logger = logging.getLogger(__name__)

_DIVERGED_BITS = 200  # a token. An untrained model costs 10 to 50


class Part:
    """Something optional that a task does. It overrides the hooks that it needs, which are called in this order."""

    feature_kinds: Sequence[str] = ()  # those that it reads
    objectives: Sequence[str] = ()  # what its batches have as their `objective`, if that is not translation
    writes_source = False  # whether the output is in the source language

    def __init__(self, task: "Task") -> None:
        self.task, self.cfg = task, task.cfg

    def sets_read(self) -> list[tuple[str, str]]:
        """The kind and name of each set of entities, features or paraphrases that it reads."""
        return []

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        """Refuse, without building a model, what would stop its training or the decoding of these splits."""

    def start_training(self, args: Namespace) -> None:
        """Add to the record `args.emmt`, from which the model is built. A resumed run must repeat its `data`."""

    def model_built(self, model: Any, args: Namespace) -> None:
        """For a new model, and for each that is loaded to decode."""

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        """`pairs` is the split as it is stored, and `dataset` what the earlier parts made of it."""
        return dataset

    def validation_means(self, sample: dict[str, Any]) -> dict[str, tuple[float, int]]:
        """What else to log of a validation batch, each as a sum and the count to divide it by."""
        return {}


class Task(TranslationTask):
    cfg: Any
    datasets: dict[str, Any]

    def __init__(self, cfg: Any, src_dict: Dictionary, tgt_dict: Dictionary) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.trains = False
        self.parts = self.choose_parts(None)

    @classmethod
    def setup_task(cls, cfg: Any, **kwargs: Any) -> "Task":
        folder = Path(utils.split_paths(cfg.data or "")[0])
        if not any(folder.glob("dict.*.txt")):
            raise InputError(f"{folder} holds no dictionaries; give fairseq the `bin` folder of a corpus")
        try:
            return super().setup_task(cfg, **kwargs)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} does not exist; check --source-lang and --target-lang") from None

    def choose_parts(self, args: Namespace | None) -> list[Part]:
        """The parts that train the model of `args` or, with None, that decode."""
        return []

    @cached_property
    def corpus(self) -> Corpus:
        """It is opened on first use, because translating needs nothing but the dictionaries."""
        cfg = self.cfg
        for folder in (Path(cfg.data), Path(cfg.data).resolve()):
            if os.pathsep not in cfg.data and folder.name == "bin" and (folder.parent / MANIFEST).is_file():
                return Corpus.open(folder.parent)
        raise InputError(
            f"{cfg.data} is not the one `bin` folder of a corpus; adopt stock binaries with "
            f"`emmt prepare CORPUS -s {cfg.source_lang} -t {cfg.target_lang} --from-bin DIR`"
        )

    @property
    def languages(self) -> tuple[str, str]:
        """What the model translates from and into."""
        return self.cfg.source_lang, self.cfg.target_lang

    @property
    def output_language(self) -> str:
        return self.cfg.source_lang if any(part.writes_source for part in self.parts) else self.languages[1]

    def _dictionary(self, lang: str) -> Dictionary:
        return self.src_dict if lang == self.cfg.source_lang else self.tgt_dict

    @property
    def dictionaries(self) -> Dictionaries:
        return Dictionaries(*map(self._dictionary, self.languages))

    @property
    def target_dictionary(self) -> Dictionary:
        return self._dictionary(self.output_language)

    def sets_read(self, args: Namespace | None) -> list[tuple[str, str]]:
        """The kind and name of each set of entities, features or paraphrases that `choose_parts(args)` read."""
        return sorted({one for part in self.choose_parts(args) for one in part.sets_read()})

    def plan_training(self, args: Namespace, decoded: Sequence[str] = ()) -> None:
        """Take the parts that train the model of `args`, and refuse what would stop them, without building it."""
        cfg = self.cfg
        if cfg.shuffle_images:
            raise InputError("--shuffle-images is for decoding; to train with wrong objects, use --filler ro")
        if cfg.best_checkpoint_metric == "bleu" and not (cfg.eval_bleu and cfg.maximize_best_checkpoint_metric):
            raise InputError(
                "--best-checkpoint-metric bleu needs --eval-bleu, and --maximize-best-checkpoint-metric, "
                "without which the worst model is kept"
            )
        self.corpus.check_splits([cfg.train_subset])
        self.trains, self.parts = True, self.choose_parts(args)
        for part in self.parts:
            part.check(args, decoded)

    def data_settings(self) -> dict[str, Any]:
        """What shapes the batches, and so may not change when a run resumes. An option that is off is None."""
        cfg = self.cfg
        text = [self.corpus.sentences(cfg.train_subset, lang) for lang in (cfg.source_lang, cfg.target_lang)]
        return {"seed": cfg.seed, "text": hash_value(text), "rdrop_alpha": cfg.rdrop_alpha or None}

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        if not from_checkpoint:
            self.plan_training(cfg)
            start_record(cfg, self.dictionaries, self.data_settings())
            for part in self.parts:
                part.start_training(cfg)
            self._carried = carry(self.corpus, self.languages)
        model = models.build_model(cfg, self.dictionaries, from_checkpoint)
        model = quantization_utils.quantize_model_scalar(model, cfg)
        for part in self.parts:
            part.model_built(model, cfg)
        if self.trains and self.cfg.eval_bleu:
            self.sequence_generator = self.validation_search(model)
        return model

    def state_dict(self) -> dict[str, Any]:
        """fairseq saves this in each checkpoint."""
        return {"sides": self._carried} if self.trains else {}

    def trains_on(self, split: str) -> bool:
        return self.trains and split == self.cfg.train_subset

    def skips(self, split: str) -> bool:
        """fairseq loads the validation split even when it will not validate."""
        return self.trains and self.cfg.disable_validation and not self.trains_on(split)

    def load_pairs(self, split: str, epoch: int = 1, combine: bool = False) -> LanguagePairDataset:
        if self.trains and split in self.corpus.splits:
            self.corpus.check_binaries(split)
        loaded = dict(self.datasets)
        try:
            super().load_dataset(split, epoch, combine)
        except FileNotFoundError:
            raise InputError(f"{self.cfg.data} has no split {split!r}") from None
        pairs, self.datasets = self.datasets[split], loaded
        return pairs

    def check_aligned(self, split: str, pairs: LanguagePairDataset) -> None:
        """For a part that reads files with a line for each caption."""
        self.corpus.check_binaries(split)
        if len(pairs) != (captions := self.corpus.manifest["splits"][split]["captions"]):
            raise InputError(
                f"fairseq loaded {len(pairs)} pairs for {split}, and the corpus has {captions}; "
                f"remove the files such as {split}1.* from {self.cfg.data}"
            )

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **kwargs: Any) -> None:
        dataset = pairs = self.load_pairs(split, epoch, combine)
        for part in self.parts:
            dataset = part.dataset(split, pairs, dataset)
        if self.trains_on(split) and hasattr(dataset, "tgt_sizes"):  # with the pairs that its parts have added
            logger.info(f"an epoch has {int(dataset.tgt_sizes.sum())} target tokens")
        self.datasets[split] = dataset

    def build_criterion(self, cfg: Any) -> Any:
        criterion, alpha = super().build_criterion(cfg), self.cfg.rdrop_alpha
        if alpha and not (alpha > 0 and type(criterion) is LabelSmoothedCrossEntropyCriterion):
            raise InputError("--rdrop-alpha must be positive, and needs --criterion label_smoothed_cross_entropy")
        return criterion

    def scoring(self, model: Any, criterion: Any) -> Any:
        """What gives a batch's loss. The trainer keeps the stock criterion, whose name a resumed run must repeat."""
        adds = self.cfg.rdrop_alpha or getattr(model, "loss_names", ()) or getattr(model, "mean_names", ())
        return Criterion(criterion, self.cfg.rdrop_alpha) if adds else criterion

    def learn(self, sample: Any, model: Any, criterion: Any, *arguments: Any) -> tuple[Any, Any, dict[str, Any]]:
        """The forward and the backward pass."""
        return super().train_step(sample, model, self.scoring(model, criterion), *arguments)

    def train_step(
        self, sample: Any, model: Any, criterion: Any, optimizer: Any, update_num: int, ignore_grad: bool = False
    ) -> tuple[Any, Any, dict[str, Any]]:
        loss, size, log = self.learn(sample, model, criterion, optimizer, update_num, ignore_grad)
        # Ranks sum their logs by position and type, so an idle objective reports zeros of the same type.
        for name in ("translation", *(name for part in self.parts for name in part.objectives)):
            active = sample.get("objective", "translation") == name
            log[f"loss/{name}"], log[f"size/{name}"] = log["loss"] * active, size * active
        return loss, size, log

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> tuple[Any, Any, dict[str, Any]]:
        if self.cfg.eval_bleu and not hasattr(self, "sequence_generator"):
            self.sequence_generator = self.validation_search(model)  # under fairseq-validate
        loss, size, log = super().valid_step(sample, model, self.scoring(model, criterion))
        for part in self.parts:
            for name, mean in part.validation_means(sample).items():
                log[f"total/{name}"], log[f"count/{name}"] = mean
        return loss, size, log

    @cached_property
    def _bleu(self) -> ValidationBLEU:
        return ValidationBLEU(self.cfg, self.corpus, self.output_language, self.target_dictionary)

    def validation_search(self, model: Any) -> Any:
        return self.build_generator([model], self._bleu.search_options)

    def _inference_with_bleu(self, generator: Any, sample: Any, model: Any) -> Any:
        outputs = [best["tokens"].tolist() for best, *_ in self.inference_step(generator, [model], sample)]
        return self._bleu.score(outputs, sample["target"].tolist())

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        log_bleu(logging_outputs)
        super().reduce_metrics(logging_outputs, criterion)

        def total(key: str) -> float:
            return float(sum(log.get(key, 0) for log in logging_outputs))

        if (
            self.trains
            and (bits := (total("nll_loss") or total("loss")) / max(total("ntokens"), 1) / math.log(2)) > _DIVERGED_BITS
        ):
            raise InputError(DIVERGED.format(f"the loss is {bits:,.0f} bits a token"))
        for key in logging_outputs[0]:
            kind, _, name = key.partition("/")
            # A method's own losses are shared out over what was translated, which in validation is nothing.
            per = {"loss": f"size/{name}", "added": "size/translation", "total": f"count/{name}"}.get(kind)
            if name and per and (count := total(per)) > 0:
                if kind == "total":
                    metrics.log_scalar(name, total(key) / count, count, priority=17, round=4)
                else:
                    metrics.log_scalar(f"{name}_loss", total(key) / count / math.log(2), count, priority=15, round=3)
