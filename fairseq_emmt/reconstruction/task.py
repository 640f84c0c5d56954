"""EMMT's parts of a task: reconstruction beside translation, and reconstruction alone."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from fairseq.data import LanguagePairDataset

from fairseq_emmt.core.pairs import generator
from fairseq_emmt.core.sets import choose_set, feature_sets, named_sets, new_set_command
from fairseq_emmt.core.task import Part, Task
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features, feature_folder
from fairseq_emmt.reconstruction.dataset import MultitaskDataset, ReconstructionDataset
from fairseq_emmt.reconstruction.masking import ObjectsByNoun, build_masks
from fairseq_emmt.reconstruction.options import OBJECT_FILLERS, Reconstruction, given_settings, reconstruction_of

logger = logging.getLogger(__name__)


class Rebuilding(Part):
    """Only the training split mixes the tasks. Validation and decoding are plain translation."""

    feature_kinds = ("regions",)
    objectives = ("reconstruction",)

    def __init__(self, task: Task) -> None:
        super().__init__(task)
        self.wanted = Reconstruction(**given_settings(self.cfg))

    @cached_property
    def settings(self) -> Reconstruction:
        corpus = self.task.corpus
        if self.cfg.source_lang != corpus.source_lang:
            raise InputError(
                f"{corpus.root} has entities for {corpus.source_lang} as the source, not "
                f"{self.cfg.source_lang}; prepare another corpus for this direction"
            )
        return with_sets(corpus, self.wanted)

    @cached_property
    def entities(self) -> EntitySet:
        return EntitySet.open(self.task.corpus, self.settings.entities)

    def features(self, split: str) -> Features | None:
        """rw and mlm use features only to hide the same words as vo, and do without where there are none."""
        corpus, name, needed = self.task.corpus, self.settings.features, self.settings.filler in OBJECT_FILLERS
        if needed and split in corpus.untranslated and not any(corpus.images(split)):
            if not self.cfg.borrow_objects:
                raise InputError(
                    "the untranslated captions have no images, and so no objects; give --borrow-objects to lend them "
                    "those of the training pairs, or --filler mlm to hide their words behind a mask"
                )
            return None
        if name is None or not (needed or feature_folder(corpus, name, split).exists()):
            return None
        return Features(corpus, name, split, self.entities)

    @property
    def untranslated(self) -> list[str]:
        """Scheme T writes the translation, so it cannot use such a split."""
        return [] if self.settings.scheme == "T" else self.task.corpus.untranslated

    def sets_read(self) -> list[tuple[str, str]]:
        return [(kind, name) for kind in ("entities", "features") if (name := getattr(self.settings, kind))]

    def check(self, args: Namespace, decoded: Sequence[str]) -> None:
        for split in [self.cfg.train_subset, *self.untranslated]:
            self.entities.sha256(split)  # refuses a split that the set lacks
            self.features(split)

    def start_training(self, args: Namespace) -> None:
        split = self.cfg.train_subset
        features = self.features(split)
        if features is not None and self.settings.filler in OBJECT_FILLERS:
            norm = features.meta["rms_norm"] or 1.0
            self.settings = replace(self.settings, object_width=features.width, object_norm=norm)
        args.emmt["reconstruction"] = asdict(self.settings)
        args.emmt["data"]["entity_file"] = self.entities.sha256(split)
        args.emmt["data"]["vectors"] = None if features is None else features.meta["sample_sha256"]
        for split in self.untranslated:
            vectors = (features := self.features(split)) and features.meta["sample_sha256"]
            args.emmt["data"][split] = [self.task.corpus.fingerprint(split), self.entities.sha256(split), vectors]

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        if not self.task.trains_on(split):
            return dataset
        others = [self.degrade(other, self.task.load_pairs(other)) for other in self.untranslated]
        return MultitaskDataset(
            dataset, [self.degrade(split, pairs), *others], self.cfg.translation_ratio, self.cfg.seed
        )

    def degrade(self, split: str, pairs: LanguagePairDataset) -> ReconstructionDataset:
        cfg, settings, features, pool = self.cfg, self.settings, self.features(split), None
        self.task.check_aligned(split, pairs)
        if features is not None and settings.filler in OBJECT_FILLERS and features.width != settings.object_width:
            raise InputError(
                f"{features.folder} has vectors of width {features.width}; the model takes {settings.object_width}"
            )
        if cfg.shuffle_images and features is not None:
            features = features.shuffled(cfg.shuffle_images)
        if cfg.borrow_objects and split in [cfg.train_subset, *self.untranslated]:
            owner = cfg.train_subset if features is None else split
            if (lent := self.features(owner)) is None:
                raise InputError(f"--borrow-objects needs object vectors for some captions of {owner}; none are in use")
            pool = ObjectsByNoun(self.entities.read(owner), lent, generator("borrowed objects", cfg.seed))
        boxed_only = self.entities.has_boxes(split) and not settings.mask_all_phrases
        captions, token_words = self.entities.read(split), self.task.corpus.token_words(split)
        masks = build_masks(captions, token_words, settings.replacement, features, boxed_only, pool)
        dataset = ReconstructionDataset(pairs, masks, pool.features if pool else features, settings, cfg.seed)
        if not dataset.usable.any():
            raise InputError(f"no caption of {split} has an entity to hide in {self.entities.path(split)}")
        logger.info(
            f"{split}: {dataset.usable.sum():,} of {len(pairs):,} captions to rebuild (entities {settings.entities}, "
            f"features {settings.features if features else 'none'}, "
            f"{settings.replacement} {settings.scheme} {settings.filler})"
        )
        return dataset


class RebuildingAlone(Rebuilding):
    """For pre-training, and for decoding. A split holds its captions with something to hide, under their numbers."""

    loaded = False
    untranslated: list[str] = []  # it reads one split, which --train-subset may name

    @property
    def writes_source(self) -> bool:  # type: ignore[override]
        return self.wanted.scheme != "T"

    def model_built(self, model: Any, args: Namespace) -> None:
        """To decode, take the checkpoint's settings, changed by those options that its weights allow."""
        if self.task.trains:
            return
        trained, given = reconstruction_of(args), given_settings(self.cfg)
        if trained is None:
            raise InputError("this checkpoint was trained on translation only, so it cannot rebuild sentences")
        if given.keys() & {"entities", "features"}:
            trained = replace(trained, entities=None, features=None)  # either name implies the other
        wanted = replace(trained, **given)
        fillers = OBJECT_FILLERS if trained.filler in OBJECT_FILLERS else (trained.filler,)
        if wanted.scheme != trained.scheme or wanted.filler not in fillers:
            raise InputError(
                f"this checkpoint decodes with --scheme {trained.scheme} and --filler {' or '.join(fillers)}"
            )
        if self.loaded and wanted != self.wanted:
            raise InputError("the checkpoints of an ensemble must rebuild sentences in the same way")
        # fairseq-generate takes the output's dictionary before it loads the checkpoint.
        if wanted.scheme == "T" and self.task.target_dictionary != self.task.tgt_dict:
            raise InputError("with separate dictionaries, decoding this checkpoint needs --scheme T")
        self.wanted, self.loaded = wanted, True

    def dataset(self, split: str, pairs: LanguagePairDataset, dataset: Any) -> Any:
        return pairs if self.task.skips(split) else self.degrade(split, pairs)


def with_sets(corpus: Corpus, wanted: Reconstruction) -> Reconstruction:
    """`wanted` with the entity set and the feature set that it names, or leaves as the only choice."""
    needs_objects = wanted.filler in OBJECT_FILLERS
    if wanted.mask_all_phrases and needs_objects:
        raise InputError("--mask-all-phrases needs --filler rw or mlm, since not every phrase has an object")
    implied = next(filter(None, (one.entities for one in named_sets(corpus, wanted.features))), None)
    entities = EntitySet.open(corpus, wanted.entities or implied or _only_entities(corpus)).name
    features = None if wanted.mask_all_phrases else choose_set(corpus, "regions", wanted.features, entities)
    if features is None and needs_objects:
        raise InputError(
            f"--filler vo and ro need a vector for each box of the entity set {entities}; "
            f"make them with `{new_set_command(corpus, 'regions', entities)}`. --filler mlm and rw need no images"
        )
    return replace(wanted, entities=entities, features=features.name if features else None)


def _only_entities(corpus: Corpus) -> str | None:
    """Phrases that have no vectors of their own give way to the set that matched them with a detector's."""
    names, pictured = corpus.names("entities"), {one.entities for one in feature_sets(corpus).values()}
    replaced = {EntitySet.open(corpus, name).origin for name in names} - pictured
    left = [name for name in names if name not in replaced]
    return left[0] if len(left) == 1 else None
