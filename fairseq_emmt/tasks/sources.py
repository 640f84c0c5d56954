"""Choosing and checking the entities and features that reconstruction reads."""

import logging
import os
from pathlib import Path

from fairseq.data import LanguagePairDataset

from fairseq_emmt.data.masking import build_masks
from fairseq_emmt.data.reconstruction import ReconstructionDataset
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import OBJECT_FILLERS, Reconstruction
from fairseq_emmt.formats.corpus import MANIFEST, Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features, feature_folder, read_feature_meta
from fairseq_emmt.tasks.config import ReconstructionConfig

logger = logging.getLogger(__name__)


def open_corpus(cfg: ReconstructionConfig) -> Corpus:
    """The corpus whose `bin` folder fairseq was given."""
    for folder in (Path(cfg.data), Path(cfg.data).resolve()):
        if os.pathsep not in cfg.data and folder.name == "bin" and (folder.parent / MANIFEST).is_file():
            return Corpus.open(folder.parent)
    raise InputError(
        f"{cfg.data} is not the one `bin` folder of a corpus; adopt stock binaries with "
        f"`emmt prepare CORPUS -s {cfg.source_lang} -t {cfg.target_lang} --from-bin DIR`"
    )


class Sources:
    """The entity set and the feature set that the options name, or leave as the only choice."""

    def __init__(self, cfg: ReconstructionConfig, corpus: Corpus, filler: str) -> None:
        self.cfg, self.corpus, root = cfg, corpus, corpus.root
        if cfg.source_lang != self.corpus.source_lang:
            raise InputError(
                f"{root} has entities for {self.corpus.source_lang} as the source, not {cfg.source_lang}; "
                "prepare another corpus for this direction"
            )
        if cfg.mask_all_phrases and filler in OBJECT_FILLERS:
            raise InputError("--mask-all-phrases needs --filler rw or mlm, since not every phrase has an object")
        made_from = self._feature_sets()
        if cfg.features is not None and cfg.features not in made_from:
            raise InputError(f"{root} has no feature set {cfg.features!r}; it has: {', '.join(made_from) or 'none'}")
        self.entities = EntitySet.open(self.corpus, cfg.entities or made_from.get(cfg.features or ""))
        fitting = [name for name, entities in made_from.items() if entities == self.entities.name]
        self.feature_name = None if cfg.mask_all_phrases else cfg.features or self._only(fitting, filler)

    def _feature_sets(self) -> dict[str, str | None]:
        """Each feature set's entity set; None for whole images."""
        return {
            name: read_feature_meta(self.corpus, name, split)["entities"]
            for name in self.corpus.names("features")
            for split in self.corpus.splits
            if feature_folder(self.corpus, name, split).is_dir()
        }

    def _only(self, fitting: list[str], filler: str) -> str | None:
        if len(fitting) > 1:
            raise InputError(
                f"{self.corpus.root} has several feature sets; give --features one of: {', '.join(fitting)}"
            )
        if not fitting and filler in OBJECT_FILLERS:
            remedy = self.corpus.command("extract", "--images", "DIR", "--entities", self.entities.name)
            raise InputError(
                f"--filler {filler} needs a vector for each box of the entity set {self.entities.name}; "
                f"make them with `{remedy}`. --filler mlm and rw need no images"
            )
        return next(iter(fitting), None)

    def features(self, split: str, filler: str) -> Features | None:
        """rw and mlm use features only to hide the same words as vo, and do without where there are none."""
        name = self.feature_name
        if name is None or (filler not in OBJECT_FILLERS and not feature_folder(self.corpus, name, split).exists()):
            return None
        return Features(self.corpus, name, split, self.entities)

    def dataset(self, split: str, pairs: LanguagePairDataset, settings: Reconstruction) -> ReconstructionDataset:
        token_words = self.corpus.token_words(split)
        captions, features = self.entities.read(split), self.features(split, settings.filler)
        if features is not None and settings.filler in OBJECT_FILLERS and features.width != settings.object_width:
            raise InputError(
                f"{features.folder} has vectors of width {features.width}, and the model takes {settings.object_width}"
            )
        boxed_only = self.entities.meta["splits"][split]["counts"]["boxes"] > 0 and not self.cfg.mask_all_phrases
        masks = build_masks(captions, token_words, settings.replacement, features, boxed_only)
        if len(pairs) != len(masks.starts) - 1:
            raise InputError(
                f"fairseq loaded {len(pairs)} pairs for {split}, and the corpus has {len(masks.starts) - 1}; "
                f"remove the files such as {split}1.* from {self.cfg.data}"
            )
        dataset = ReconstructionDataset(pairs, masks, features, settings, self.cfg.seed)
        if not dataset.usable.any():
            raise InputError(f"no caption of {split} has an entity to hide in {self.entities.path(split)}")
        logger.info(
            f"{split}: {dataset.usable.sum():,} of {len(pairs):,} captions to rebuild (entities "
            f"{self.entities.name}, features {self.feature_name if features else 'none'}, "
            f"{settings.replacement} {settings.scheme} {settings.filler})"
        )
        return dataset
