"""A fusion method's part of a task: choosing the features that it reads, and refusing those that it cannot."""

import logging
import os
from argparse import Action, Namespace
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from fairseq.data import LanguagePairDataset
from fairseq.models import ARCH_MODEL_NAME_REGISTRY

from fairseq_emmt.core.options import option
from fairseq_emmt.core.sets import SERVES, FeatureSet, choose_set, feature_sets, listed, named_sets, new_set_command
from fairseq_emmt.core.task import Part, Task
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features, extract_command, feature_folder
from fairseq_emmt.formats.fusion import FeatureSource, FusionSettings, fusion_of, record_fusion
from fairseq_emmt.fusion.dataset import ImageDataset
from fairseq_emmt.fusion.registry import PLUGINS, fusion_class, load_plugin, read_options, suited_class
from fairseq_emmt.reconstruction.masking import build_masks

logger = logging.getLogger(__name__)

_CALIBRATION_VECTORS = 4096


@dataclass
class FusionOptions:
    fusion: str = option("how to use the image; `emmt list` names the methods", "")
    fusion_options: str = option("the method's own options, as NAME=VALUE,...", "")


class LoadPlugin(Action):
    """It acts while the command line is read and leaves no setting, so that no checkpoint can make a file run."""

    def __call__(self, parser: Any, namespace: Any, file: Any, option: Any = None) -> None:
        # The further processes of distributed training parse no options.
        os.environ[PLUGINS] = os.pathsep.join([os.environ.get(PLUGINS, ""), str(load_plugin(file))])


class Images(Part):
    """Adds each caption's image to its batch. `shared` is whether `--features` may name regions for another part."""

    def __init__(self, task: Task, shared: bool) -> None:
        super().__init__(task)
        self.shared = shared
        self.loaded: list[FusionSettings] = []  # of each model that has a method

    @property
    def feature_kinds(self) -> Sequence[str]:  # type: ignore[override]
        return fusion_class(self.cfg.fusion).reads if self.cfg.fusion else ()

    def _choose(self, method: str, kind: str, option: str | None) -> FeatureSet:
        corpus, entities = self.task.corpus, self.cfg.entities
        if found := choose_set(corpus, kind, option, entities):
            return found
        raise InputError(
            f"--fusion {method} reads {' or '.join(SERVES[kind])} features, and {corpus.root} has "
            f"{listed(feature_sets(corpus).values())}; make them with `{new_set_command(corpus, kind, entities)}`"
        )

    def _chosen(self) -> list[FeatureSet]:
        return [self._choose(self.cfg.fusion, kind, self.cfg.features) for kind in self.feature_kinds]

    def _open(self, chosen: FeatureSet, split: str) -> Features:
        corpus, name = self.task.corpus, chosen.name
        if not feature_folder(corpus, name, split).is_dir():
            command = extract_command(corpus, chosen.meta, name, split)
            raise InputError(f"the feature set {name} does not cover {split}, whose images are needed; run `{command}`")
        return Features(corpus, name, split)

    def sets_read(self) -> list[tuple[str, str]]:
        named = (pair for one in self._chosen() for pair in (("features", one.name), ("entities", one.entities)))
        return [(kind, name) for kind, name in named if name]

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        cfg, corpus = self.cfg, self.task.corpus
        read_options(cfg.fusion, cfg.fusion_options)
        method = suited_class(cfg.fusion, ARCH_MODEL_NAME_REGISTRY[args.arch].removeprefix("emmt_"))
        if cfg.both_directions:
            raise InputError("--both-directions trains on text alone; do that first, and give it to --init-from")
        if cfg.source_lang != corpus.source_lang and "regions" in method.reads:
            raise InputError(f"{corpus.root} has regions for {corpus.source_lang} as the source")
        for split in dict.fromkeys([cfg.train_subset, *(decoded if method.needs_image else ())]):
            found = [self._open(one, split) for one in self._chosen()]
            if len({features.width for features in found}) > 1:
                widths = " and ".join(f"{features.width} in {features.folder}" for features in found)
                raise InputError(
                    f"--fusion {cfg.fusion} needs one width, and finds {widths}; extract both with one --model"
                )

    def _training_features(self) -> list[Features]:
        return [self._open(one, self.cfg.train_subset) for one in self._chosen()]

    def start_training(self, args: Namespace) -> None:
        name, found = self.cfg.fusion, self._training_features()
        options, vectors = read_options(name, self.cfg.fusion_options), [one.meta["sample_sha256"] for one in found]
        args.emmt["data"] |= {"fusion": name, "fusion_options": options, "image_vectors": vectors}
        record_fusion(
            args, FusionSettings(name, fusion_class(name).needs_image, [*map(self._describe, found)], options)
        )

    def _describe(self, features: Features) -> FeatureSource:
        meta = features.meta
        return FeatureSource(
            name=features.folder.parent.name,
            kind=meta["kind"],
            width=features.width,
            slots=int(np.diff(features.offsets).max()),
            model=meta["settings"].get("model"),
            weights=meta.get("network", {}).get("weights_sha256"),
            grounding=meta["entities"] and EntitySet.open(self.task.corpus, meta["entities"]).meta["settings"],
            scale=features.scale,
        )

    def model_built(self, model: Any, args: Namespace) -> None:
        settings = fusion_of(args)
        if self.cfg.fusion not in ("", settings and settings.name):
            trained = f"--fusion {settings.name}" if settings else "no --fusion"
            raise InputError(f"this checkpoint was trained with {trained}, not with {self.cfg.fusion}")
        if settings is not None:
            self.loaded.append(settings)
        if self.task.trains:
            samples = [one.sample(_CALIBRATION_VECTORS) for one in self._training_features()]
            model.fusion.calibrate(torch.from_numpy(np.concatenate(samples)).float())

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        readers = [settings for settings in self.loaded if self.task.trains_on(split) or settings.needs_image]
        if not readers or self.task.skips(split):
            return dataset
        corpus, shuffle = self.task.corpus, self.cfg.shuffle_images
        self.task.check_aligned(split, pairs)
        if len({str([asdict(replace(s, slots=0)) for s in reader.sources]) for reader in readers}) > 1:
            raise InputError("the checkpoints of an ensemble that read an image must read the same features")
        features = [self._features_like(source, split, readers[0]) for source in readers[0].sources]
        if shuffle:
            features = [one.shuffled(shuffle) for one in features]
        regions = None
        if entities := features[-1].meta["entities"]:
            captions = EntitySet.open(corpus, entities).read(split)
            regions = build_masks(captions, corpus.token_words(split), "phrase", features[-1], boxed_only=True)
        without = np.all([one.rows < 0 for one in features], axis=0).sum()
        names = ", ".join(one.folder.parent.name for one in features) + ", shuffled" * bool(shuffle)
        level = logging.WARNING if without else logging.INFO
        logger.log(level, f"{split}: {without:,} of {len(pairs):,} captions have no image (features {names})")
        return ImageDataset(pairs, features, regions)

    def _features_like(self, trained: FeatureSource, split: str, reader: FusionSettings) -> Features:
        """The set that `--features` names in its place, or else the one of its name, or else the one of its kind."""
        corpus = self.task.corpus
        chosen = feature_sets(corpus).get(trained.name)
        if not self.task.trains:
            others = {source.kind for source in reader.sources if source is not trained}
            if self.shared and trained.kind != "regions":
                others.add("regions")
            if given := [one for one in named_sets(corpus, self.cfg.features) if one.kind not in others]:
                chosen = min(given, key=lambda one: one.kind != trained.kind)
            elif trained.kind == "regions" and self.cfg.entities:
                chosen = None
        features = self._open(chosen or self._choose(reader.name, trained.kind, None), split)
        # Other vectors would run without a fault if they had the right width, and translate badly.
        found = self._describe(features)
        other_network = found.weights and trained.weights and found.weights != trained.weights
        if (found.kind, found.width) != (trained.kind, trained.width) or other_network:
            has, needs = (
                f"{s.kind} features of width {s.width}{f' from {s.model}' * bool(s.model)}" for s in (found, trained)
            )
            options = ["--model", trained.model] if trained.model else []
            command = new_set_command(corpus, trained.kind, features.meta["entities"], *options, "--name", "NEW")
            raise InputError(f"{features.folder} holds {has}, and the model reads {needs}; make those with `{command}`")
        if found.scale != trained.scale:
            raise InputError(
                f"{features.folder} was multiplied by {found.scale:g} on import, and the model's features by "
                f"{trained.scale:g}; import this split into the set that the model was trained on"
            )
        return features
