"""The tasks' names. They are one task, and differ in their options and in the parts that those turn on."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import register_task

from fairseq_emmt.core.augment import Augment, Placeholders
from fairseq_emmt.core.init_from import InitFrom
from fairseq_emmt.core.options import option
from fairseq_emmt.core.pairs import BothDirections
from fairseq_emmt.core.sets import SERVES, named_sets, new_set_command
from fairseq_emmt.core.task import Part
from fairseq_emmt.errors import InputError
from fairseq_emmt.fast.step import TunedOptions, TunedTask
from fairseq_emmt.fusion.task import FusionOptions, Images, LoadPlugin
from fairseq_emmt.mixture.gate import Mixture
from fairseq_emmt.mixture.multi_source import MultiSourceLSTM
from fairseq_emmt.mixture.task import ParaphraseOptions, choose_part
from fairseq_emmt.plugin.models import EMMTModel, adopt_preset
from fairseq_emmt.pretrained.task import PublicStart
from fairseq_emmt.reconstruction.options import ReconstructionOptions, given_settings
from fairseq_emmt.reconstruction.task import Rebuilding, RebuildingAlone
from fairseq_emmt.training.muon import mark_hidden_matrices

MIN_TRANSLATION_RATIO = 0.01


@dataclass
class ReconstructionConfig(ReconstructionOptions, TunedOptions):
    pass


@dataclass
class MultitaskConfig(ReconstructionConfig):
    translation_ratio: Optional[float] = option(
        "the share of batches that translate (default: every caption with an object is rebuilt once an epoch)"
    )
    both_directions: bool = option("also train on every pair reversed, as a first stage before fine-tuning", False)
    stand_ins: bool = option("learn to copy the symbols by which `emmt translate` carries numbers and names", False)
    augment: bool = option("also learn titles, single words, other letter cases and a glossary's terms", False)


@dataclass
class MultimodalConfig(FusionOptions, MultitaskConfig):
    pass


@dataclass
class ParaphraseConfig(ParaphraseOptions, MultitaskConfig):
    pass


class EMMTTask(TunedTask):
    kind: str  # as a checkpoint records it
    models: tuple[type, ...] = (EMMTModel,)

    def method_parts(self, args: Namespace | None) -> list[Part]:
        raise NotImplementedError

    def choose_parts(self, args: Namespace | None) -> list[Part]:
        given_settings(self.cfg)  # refuses a misspelt value, whether or not it is used
        start: list[Part] = []
        if args is not None:
            start += [PublicStart(self)] * (args.arch == "emmt_pretrained") + [InitFrom(self)] * bool(
                self.cfg.init_from
            )
        return [*start, *self.method_parts(args)]

    def plan_training(self, args: Namespace, decoded: Sequence[str] = ()) -> None:
        adopt_preset(args)
        if not issubclass(ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None), object), self.models):
            raise InputError(
                "this task needs --arch emmt_transformer, emmt_lstm or emmt_pretrained, "
                "or a preset of fairseq's transformer or lstm"
            )
        self._refuse_unread_features(self.choose_parts(args))
        super().plan_training(args, decoded)

    def _refuse_unread_features(self, parts: Sequence[Part]) -> None:
        kinds = list(dict.fromkeys(kind for part in parts for kind in part.feature_kinds))
        if not kinds and getattr(self.cfg, "translation_ratio", None) == 1:
            return  # the text-only baseline takes the command of the system that it is compared with
        for name, kind, *_ in named_sets(self.corpus, self.cfg.features):
            if not any(kind in SERVES[wanted] for wanted in kinds):
                remedy = "to use them, give --task multimodal_translation and a --fusion method that reads them"
                if kinds and getattr(self.cfg, "fusion", None):
                    remedy = f"make those with `{new_set_command(self.corpus, kinds[0], self.cfg.entities)}`"
                reads = " and ".join(kinds) or "none"
                raise InputError(f"--features {name} holds {kind} features, and this run reads {reads}; {remedy}")

    def data_settings(self) -> dict[str, Any]:
        return super().data_settings() | {"task": self.kind, "borrow_objects": self.cfg.borrow_objects or None}

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        mark_hidden_matrices(model, map(len, self.dictionaries))
        return model


@register_task("multimodal_reconstruction", dataclass=ReconstructionConfig)
class MultimodalReconstructionTask(EMMTTask):
    kind = "reconstruction"

    def method_parts(self, args: Namespace | None) -> list[Part]:
        return [RebuildingAlone(self)]

    def build_generator(self, models: list[Any], args: Any, **kwargs: Any) -> Any:
        return super().build_generator([model.reconstructor() for model in models], args, **kwargs)

    def build_dataset_for_inference(self, *args: Any, **kwargs: Any) -> Any:
        raise InputError("reconstruction needs a corpus's entities; decode a split with fairseq-generate")


@register_task("multi_task_translation", dataclass=MultitaskConfig)
class MultitaskTranslationTask(EMMTTask):
    kind = "multitask"

    def asks_to_rebuild(self) -> bool:
        return True

    @property
    def rebuilds(self) -> bool:
        return self.asks_to_rebuild() and self.cfg.translation_ratio != 1

    def method_parts(self, args: Namespace | None) -> list[Part]:
        if args is None:
            return []
        cfg, ratio = self.cfg, self.cfg.translation_ratio
        if ratio is not None and not MIN_TRANSLATION_RATIO <= ratio <= 1:
            raise InputError(
                f"--translation-ratio must be between {MIN_TRANSLATION_RATIO} and 1; "
                "for reconstruction alone, use --task multimodal_reconstruction"
            )
        if cfg.train_subset in cfg.valid_subset.split(","):
            raise InputError("--valid-subset cannot be the training split, which holds both tasks")
        parts = {
            BothDirections: cfg.both_directions,
            Placeholders: cfg.stand_ins,
            Augment: cfg.augment,
            Rebuilding: self.rebuilds,
        }
        return [part(self) for part, on in parts.items() if on]

    def data_settings(self) -> dict[str, Any]:
        return super().data_settings() | {"translation_ratio": self.cfg.translation_ratio}


@register_task("emmt_multitask", dataclass=MultitaskConfig)
class EMMTMultitaskTask(MultitaskTranslationTask):
    """The same task under a second name, for which fairseq needs a second class."""


@register_task("multimodal_translation", dataclass=MultimodalConfig)
class MultimodalTranslationTask(MultitaskTranslationTask):
    """Without `--fusion` it is the text baseline."""

    @classmethod
    def add_args(cls, parser: ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--plugin", action=LoadPlugin, metavar="FILE", help="a Python file that registers methods")

    def asks_to_rebuild(self) -> bool:
        cfg = self.cfg
        return any([cfg.replacement, cfg.scheme, cfg.filler, cfg.translation_ratio, cfg.borrow_objects])

    def method_parts(self, args: Namespace | None) -> list[Part]:
        if self.cfg.fusion_options and not self.cfg.fusion:
            raise InputError("--fusion-options needs --fusion")
        # In decoding, the checkpoint says whether there is a method.
        images = [Images(self, shared=self.rebuilds)] if self.cfg.fusion or args is None else []
        return [*images, *super().method_parts(args)]


@register_task("multi_source_paraphrase", dataclass=ParaphraseConfig)
class ParaphraseTask(MultitaskTranslationTask):
    kind = "paraphrase"
    models = (EMMTModel, MultiSourceLSTM, Mixture)

    @property
    def languages(self) -> tuple[str, str]:
        return self.cfg.source_lang, self.cfg.source_lang if self.cfg.paraphraser else self.cfg.target_lang

    def asks_to_rebuild(self) -> bool:
        return self.cfg.reconstruct

    def method_parts(self, args: Namespace | None) -> list[Part]:
        cfg, given = self.cfg, list(given_settings(self.cfg))
        if args is not None and not cfg.reconstruct and (given or cfg.translation_ratio not in (None, 1)):
            name = next(iter(given), "translation_ratio").replace("_", "-")
            raise InputError(f"under this task, --{name} needs --reconstruct")
        if cfg.both_directions:
            raise InputError("--both-directions needs --task emmt_multitask")
        return [*choose_part(self, args), *super().method_parts(args)]
