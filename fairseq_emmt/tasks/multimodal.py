"""Translation with an image, by one of the fusion methods."""

import itertools
import math
import os
from argparse import Action, ArgumentParser
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from fairseq import metrics
from fairseq.models import ARCH_MODEL_NAME_REGISTRY, BaseFairseqModel
from fairseq.tasks import register_task

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.features import Features
from fairseq_emmt.formats.fusion import REBUILDING, FeatureSource, FusionSettings, fusion_of, record_fusion
from fairseq_emmt.fusion.registry import PLUGINS, fusion_class, load_plugin, read_options, suited_class
from fairseq_emmt.tasks import image_sources as sets
from fairseq_emmt.tasks.config import MultitaskConfig
from fairseq_emmt.tasks.multitask import MultitaskTranslationTask
from fairseq_emmt.tasks.sources import Sources
from fairseq_emmt.training.criterion import LabelSmoothedCrossEntropyCriterion, with_method

_CALIBRATION_VECTORS = 4096


@dataclass
class MultimodalConfig(MultitaskConfig):
    fusion: str = field(default="", metadata={"help": "how to use the image; `emmt list` names the methods"})
    fusion_options: str = field(default="", metadata={"help": "the method's own options, as NAME=VALUE,..."})


class _LoadPlugin(Action):
    """It acts while the command line is read and leaves no setting, so that no checkpoint can make a file run."""

    def __call__(self, parser: Any, namespace: Any, file: Any, option: Any = None) -> None:
        # The further processes of distributed training parse no options.
        os.environ[PLUGINS] = os.pathsep.join([os.environ.get(PLUGINS, ""), str(load_plugin(file))])


@register_task("multimodal_translation", dataclass=MultimodalConfig)
class MultimodalTranslationTask(MultitaskTranslationTask):
    """Without `--fusion` it is the text baseline. Any of reconstruction's own options adds that second task."""

    cfg: MultimodalConfig

    def __init__(self, cfg: MultimodalConfig, src_dict: Any, tgt_dict: Any) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        if cfg.fusion_options and not cfg.fusion:
            raise InputError("--fusion-options needs --fusion")
        self._loaded: list[FusionSettings] = []

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--plugin", action=_LoadPlugin, metavar="FILE", help="a Python file that registers methods")

    @property
    def rebuilds(self) -> bool:
        return any(getattr(self.cfg, name) for name in REBUILDING) and super().rebuilds

    @cached_property
    def sources(self) -> Sources:
        """Reconstruction takes the set of regions, if `--features` names one."""
        named = sets.named_sets(self.corpus, self.cfg.features)
        self.settings = replace(self.settings, features=next((n for n in named if named[n] == "regions"), None))
        return super().sources

    def image_features(self, split: str) -> list[Features]:
        """The sets that `--fusion` reads."""
        cfg, named = self.cfg, sets.named_sets(self.corpus, self.cfg.features)
        if cfg.source_lang != self.corpus.source_lang and "regions" in fusion_class(cfg.fusion).reads:
            raise InputError(f"{self.corpus.root} has regions for {self.corpus.source_lang} as the source")
        reads = fusion_class(cfg.fusion).reads
        for name, kind in named.items():
            if not (any(kind in sets.SERVES[wanted] for wanted in reads) or (kind == "regions" and self.rebuilds)):
                raise InputError(
                    f"--features {name} holds {kind} features, and --fusion {cfg.fusion} reads {' and '.join(reads)}; "
                    f"make those with `{sets.remedy(self.corpus, reads[0], cfg.entities)}`"
                )
        names = [sets.choose_set(self.corpus, cfg.fusion, wanted, named, cfg.entities) for wanted in reads]
        found = [sets.open_set(self.corpus, name, split) for name in names]
        if len({features.width for features in found}) > 1:
            widths = " and ".join(f"{features.width} in {features.folder}" for features in found)
            raise InputError(
                f"--fusion {cfg.fusion} needs one width, and finds {widths}; extract both with one --model"
            )
        return found

    def check_method(self, arch: str, decoded: Sequence[str]) -> None:
        """Refuse, without building a model, what would stop its training or the decoding of these splits."""
        read_options(self.cfg.fusion, self.cfg.fusion_options)
        method = suited_class(self.cfg.fusion, ARCH_MODEL_NAME_REGISTRY[arch].removeprefix("emmt_"))
        for split in dict.fromkeys([self.cfg.train_subset, *(decoded if method.needs_image else ())]):
            self.image_features(split)

    def data_settings(self) -> dict[str, Any]:
        settings = super().data_settings()
        if not self.cfg.fusion:
            return settings
        if self.cfg.both_directions:
            raise InputError("--both-directions trains on text alone; do that first, and give it to --init-from")
        vectors = [features.meta["sample_sha256"] for features in self.image_features(self.cfg.train_subset)]
        options = read_options(self.cfg.fusion, self.cfg.fusion_options)
        return settings | {"fusion": self.cfg.fusion, "fusion_options": options, "image_vectors": vectors}

    def _start_training(self, args: Any) -> None:
        super()._start_training(args)
        if name := self.cfg.fusion:
            sources = [sets.describe(self.corpus, one) for one in self.image_features(self.cfg.train_subset)]
            options = read_options(name, self.cfg.fusion_options)
            record_fusion(args, FusionSettings(name, fusion_class(name).needs_image, sources, options))

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> BaseFairseqModel:
        model = super().build_model(cfg, from_checkpoint)
        settings = fusion_of(cfg)
        if from_checkpoint and self.cfg.fusion not in ("", settings and settings.name):
            trained = f"--fusion {settings.name}" if settings else "no --fusion"
            raise InputError(f"this checkpoint was trained with {trained}, not with {self.cfg.fusion}")
        if settings is not None:
            self._loaded.append(settings)
            if not from_checkpoint:
                samples = [one.sample(_CALIBRATION_VECTORS) for one in self.image_features(self.cfg.train_subset)]
                model.fusion.calibrate(torch.from_numpy(np.concatenate(samples)).float())
        return model

    def load_pairs(self, split: str, epoch: int = 1, combine: bool = False) -> Any:
        pairs = super().load_pairs(split, epoch, combine)
        training = split == self.cfg.train_subset and not self.decoding
        readers = [settings for settings in self._loaded if training or settings.needs_image]
        # fairseq loads the validation split even when it will not validate.
        if not readers or (self.cfg.disable_validation and not (training or self.decoding)):
            return pairs
        self.corpus.check_binaries(split)
        if len({str([asdict(replace(s, slots=0)) for s in reader.sources]) for reader in readers}) > 1:
            raise InputError("the checkpoints of an ensemble that read an image must read the same features")
        features = [self._features_like(source, split, readers[0].sources) for source in readers[0].sources]
        return sets.with_images(self.corpus, split, pairs, features, self.cfg.shuffle_images)

    def _features_like(self, trained: FeatureSource, split: str, all_trained: list[FeatureSource]) -> Features:
        """The set that `--features` names in its place, or else the one of its name, or else the one of its kind."""
        named, name = sets.named_sets(self.corpus, self.cfg.features), trained.name
        if self.decoding:
            others = {source.kind for source in all_trained if source is not trained}
            if self.rebuilds and trained.kind != "regions":
                others.add("regions")
            if given := sorted((n for n in named if named[n] not in others), key=lambda n: named[n] != trained.kind):
                name = given[0]
            elif name not in self.corpus.names("features") or (trained.kind == "regions" and self.cfg.entities):
                name = sets.choose_set(self.corpus, self._loaded[0].name, trained.kind, {}, self.cfg.entities)
        features = sets.open_set(self.corpus, name, split)
        sets.check_like(self.corpus, features, trained)
        return features

    def _scoring(self, criterion: Any) -> Any:
        ours = isinstance(criterion, LabelSmoothedCrossEntropyCriterion)
        return criterion if ours or not self._loaded else partial(with_method, criterion)

    def train_step(self, sample: Any, model: Any, criterion: Any, *args: Any, **kwargs: Any) -> tuple[Any, Any, dict]:
        return super().train_step(sample, model, self._scoring(criterion), *args, **kwargs)

    def valid_step(self, sample: Any, model: Any, criterion: Any) -> tuple[Any, Any, dict[str, Any]]:
        return super().valid_step(sample, model, self._scoring(criterion))

    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: Any) -> None:
        super().reduce_metrics(logging_outputs, criterion)
        if not self._loaded:
            return
        method = fusion_class(self._loaded[0].name)
        totals = (float(sum(log.get(f"fusion_{n}", 0) for log in logging_outputs)) for n in itertools.count())
        translated = sum(log.get("translation_size", 0) for log in logging_outputs)  # none in validation
        for name, total in zip(method.losses, totals, strict=False):
            if translated > 0:
                metrics.log_scalar(f"{name}_loss", total / translated / math.log(2), translated, priority=16, round=3)
        for name, total, count in zip(method.logs, totals, totals, strict=False):
            if count > 0:
                metrics.log_scalar(name, total / count, count, priority=17, round=4)
