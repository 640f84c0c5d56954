"""What our tasks share: their corpus, and the settings that travel in the checkpoint."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.models import ARCH_MODEL_REGISTRY, BaseFairseqModel
from fairseq.tasks import FairseqTask
from fairseq.tasks.translation import TranslationTask

from fairseq_emmt.data.reconstruction import ReconstructionDataset
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import FILLERS, OBJECT_FILLERS, SCHEMES, Reconstruction, start_record
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import REPLACEMENTS
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.models.emmt import EMMTModel
from fairseq_emmt.modules.tuning import tune
from fairseq_emmt.tasks.config import ReconstructionConfig
from fairseq_emmt.tasks.init_from import StartingPoint
from fairseq_emmt.tasks.sources import Sources, open_corpus
from fairseq_emmt.tasks.step import TunedStepTask
from fairseq_emmt.tasks.validation import ValidationBLEUTask
from fairseq_emmt.training.muon import mark_hidden_matrices

_CHOICES = {"replacement": REPLACEMENTS, "scheme": SCHEMES, "filler": FILLERS}
_SOURCE_OPTIONS = ("entities", "features", "mask_all_phrases")


class EMMTTask(TunedStepTask, ValidationBLEUTask):
    cfg: ReconstructionConfig

    def __init__(self, cfg: ReconstructionConfig, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        # Models and pairs are built for translation, even where this task writes the source language.
        self.translation = TranslationTask(cfg, src_dict, tgt_dict)
        self.given: dict[str, Any] = {name: _choice(name, cfg) for name in _CHOICES if getattr(cfg, name) is not None}
        self.given |= {name: value for name in _SOURCE_OPTIONS if (value := getattr(cfg, name))}
        self.settings = Reconstruction(**self.given)
        self.decoding = False
        self._start: StartingPoint | None = None

    @classmethod
    def setup_task(cls, cfg: ReconstructionConfig, **kwargs: Any) -> "EMMTTask":
        folder = Path(utils.split_paths(cfg.data or "")[0])
        if not any(folder.glob("dict.*.txt")):
            raise InputError(f"{folder} holds no dictionaries; give fairseq the `bin` folder of a corpus")
        try:
            return super().setup_task(cfg, **kwargs)
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} does not exist; check --source-lang and --target-lang") from None

    # These two are opened on first use, because translating needs nothing but the dictionaries.
    @cached_property
    def corpus(self) -> Corpus:
        return open_corpus(self.cfg)

    @cached_property
    def sources(self) -> Sources:
        if self.cfg.source_lang != self.corpus.source_lang:
            raise InputError(
                f"{self.corpus.root} has entities for {self.corpus.source_lang} as the source, not "
                f"{self.cfg.source_lang}; prepare another corpus for this direction"
            )
        return Sources(self.corpus, self.settings)

    @property
    def rebuilds(self) -> bool:
        """Whether training has any reconstruction batches."""
        return True

    def load_pairs(self, split: str, epoch: int = 1, combine: bool = False) -> Any:
        if not self.decoding and split in self.corpus.splits:
            self.corpus.check_binaries(split)
        try:
            self.translation.load_dataset(split, epoch, combine)
        except FileNotFoundError:
            raise InputError(f"{self.cfg.data} has no split {split!r}") from None
        return self.translation.dataset(split)

    def degrade(self, split: str, pairs: Any) -> ReconstructionDataset:
        cfg = self.cfg
        borrow = cfg.borrow_objects and split == cfg.train_subset
        return self.sources.dataset(split, pairs, self.settings.object_width, cfg.seed, cfg.shuffle_images, borrow)

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        self.decoding = from_checkpoint
        if not from_checkpoint:
            self._start_training(cfg)
        model = FairseqTask.build_model(self.translation, cfg, from_checkpoint)
        if self._start is not None:
            self._start.load_into(model)
            self._start = None  # frees its copy of the weights
        if not (from_checkpoint or self.cfg.plain_step):
            tune(model)
        mark_hidden_matrices(model, map(len, (self.translation.src_dict, self.translation.tgt_dict)))
        if self.cfg.eval_bleu and not from_checkpoint:
            self._prepare_bleu(model)
        return model

    def _start_training(self, args: Any) -> None:
        if not issubclass(ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None), object), EMMTModel):
            raise InputError("this task needs --arch emmt_transformer or emmt_lstm")
        cfg = self.cfg
        if cfg.shuffle_images:
            raise InputError("--shuffle-images is for decoding; to train with wrong objects, use --filler ro")
        if cfg.best_checkpoint_metric == "bleu" and not (cfg.eval_bleu and cfg.maximize_best_checkpoint_metric):
            raise InputError(
                "--best-checkpoint-metric bleu needs --eval-bleu, and --maximize-best-checkpoint-metric, "
                "without which the worst model is kept"
            )
        split = cfg.train_subset
        self.corpus.check_splits([split])
        text = [self.corpus.sentences(split, lang) for lang in (cfg.source_lang, cfg.target_lang)]
        data = {"seed": cfg.seed, "text": hash_value(text), **self.data_settings()}
        data |= self.used("rdrop_alpha", "borrow_objects")
        if cfg.init_from:
            data["init_from"] = self._open_start(Path(cfg.init_from), args).sha256
        if self.rebuilds:
            self.settings, features = self.sources.settings, self.sources.features(split)
            data["entity_file"] = self.sources.entities.sha256(split)
            data["vectors"] = None if features is None else features.meta["sample_sha256"]
            if features is not None and self.settings.filler in OBJECT_FILLERS:
                norm = features.meta["rms_norm"] or 1.0
                self.settings = replace(self.settings, object_width=features.width, object_norm=norm)
        start_record(args, self.translation, self.settings if self.rebuilds else None, data)

    def _open_start(self, path: Path, args: Any) -> StartingPoint:
        if self.cfg.finetune_from_model:
            raise InputError("give --init-from or --finetune-from-model, not both")
        self._start = StartingPoint(path)
        dictionaries = [self.translation.src_dict, self.translation.tgt_dict]
        self._start.check_data([self.cfg.source_lang, self.cfg.target_lang], dictionaries)
        self._start.adapt(args)
        return self._start

    def data_settings(self) -> dict[str, Any]:
        """Further options that shape the batches, and so may not change when a run resumes."""
        return {"task": "reconstruction"}

    def used(self, *names: str) -> dict[str, Any]:
        """Those of these options that are on. The others stay out of a checkpoint, as in one that predates them."""
        return {name: value for name in names if (value := getattr(self.cfg, name))}

    def output_language(self) -> str:
        return self.cfg.target_lang

    def output_format(self) -> dict[str, Any]:
        lang = self.output_language()
        return {**self.corpus.language(lang), "bleu_tokenizer": self.corpus.bleu_tokenizer(lang)}


def _choice(name: str, cfg: ReconstructionConfig) -> str:
    value = getattr(cfg, name)
    for choice in _CHOICES[name]:
        if choice.lower() == value.lower():
            return choice
    raise InputError(f"--{name} must be one of {', '.join(_CHOICES[name])}, not {value!r}")
