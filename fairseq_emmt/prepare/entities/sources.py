"""Where phrases and boxes come from: spaCy alone, spaCy with a detector, or gold annotations."""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import Caption
from fairseq_emmt.formats.flickr import FlickrEntities
from fairseq_emmt.prepare.entities.phrases import Analysis
from fairseq_emmt.prepare.entities.pipelines import pipeline_language
from fairseq_emmt.prepare.hub import model_folder
from fairseq_emmt.prepare.images import ImageFolder, check_images, choose_splits, hash_images

if TYPE_CHECKING:
    from fairseq_emmt.prepare.entities.detector import Detector

logger = logging.getLogger(__name__)

DEFAULT_DETECTOR = "google/owlvit-base-patch32"

Item = tuple[str | None, Analysis]
"""A caption's image and spaCy's view of its words."""


def is_english(corpus: Corpus) -> bool:
    return pipeline_language(corpus.source_lang) == "en"


class PhrasesOnly:
    """spaCy's noun phrases, with no boxes. The other sources override what they do differently."""

    name = "phrases"
    needs_parse = True
    needs_tags = True
    libraries: Sequence[str] = ("spacy",)

    def __init__(self, corpus: Corpus) -> None:
        self.corpus = corpus
        self.settings: dict[str, Any] = {"source": self.name}

    def revision(self) -> dict[str, str]:
        """Of a hub's model, which may have changed since a stopped run began."""
        return {}

    def choose_splits(self, splits: Sequence[str] | None, allow_missing: bool) -> list[str]:
        self.corpus.check_splits(splits or [])
        return list(dict.fromkeys(splits or self.corpus.splits))

    def fingerprint(self, split: str) -> str | None:
        """A hash of what is read from outside the corpus."""
        return None

    def check(self, split: str) -> dict[str, Any]:
        """Refuse bad input before the slow work starts. Returns facts to keep with the result."""
        return {}

    def costly(self, split: str) -> list[bool]:
        """For each caption, whether it counts towards the time that is left."""
        return [True] * len(self.corpus.images(split))

    def describe(self, split: str, start: int, items: Iterable[Item]) -> Iterator[Caption]:
        """`items` are the captions of `split` from number `start` on."""
        for image, analysis in items:
            yield Caption(image, tuple(map(analysis.phrase, analysis.spans)))


class DetectedBoxes(PhrasesOnly):
    name = "detected"
    libraries = ("spacy", "torch", "transformers")

    def __init__(self, corpus: Corpus, images: Path, model: str, precision: str) -> None:
        super().__init__(corpus)
        self.settings["model"] = model
        self._folder, self._precision = ImageFolder(images), precision

    def revision(self) -> dict[str, str]:
        model = self.settings["model"]  # the hub's cache names a folder after its commit
        return {} if Path(model).is_dir() else {"revision": model_folder(model).name}

    @cached_property
    def _detector(self) -> "Detector":
        from fairseq_emmt.prepare.entities.detector import Detector

        return Detector(self.settings["model"], self._precision)

    def choose_splits(self, splits: Sequence[str] | None, allow_missing: bool) -> list[str]:
        return choose_splits(self.corpus, splits, self._folder.missing, allow_missing)

    def fingerprint(self, split: str) -> str:
        return hash_images(self._folder.listed(self.corpus, split))

    def check(self, split: str) -> dict[str, Any]:
        check_images(self._folder.listed(self.corpus, split).values())
        if self.settings["model"] == DEFAULT_DETECTOR and not is_english(self.corpus):
            logger.warning(
                f"{DEFAULT_DETECTOR} learnt from English, and these phrases are in {self.corpus.source_lang}; "
                "look at its boxes with `emmt show`"
            )
        return {}

    def costly(self, split: str) -> list[bool]:
        images = self._folder.listed(self.corpus, split)
        return [image in images for image in self.corpus.images(split)]

    def describe(self, split: str, start: int, items: Iterable[Item]) -> Iterator[Caption]:
        images = self._folder.listed(self.corpus, split)
        # Neighbouring captions of one image share a pass over it.
        for image, group in itertools.groupby(items, lambda item: item[0]):
            if image not in images:
                yield from super().describe(split, start, group)
                continue
            analyses = [analysis for _, analysis in group]
            queries = [query for analysis in analyses for query in analysis.queries]
            found = iter(self._detector.locate(images[image].load(), queries) if queries else ())
            for analysis in analyses:
                pairs = zip(map(analysis.phrase, analysis.spans), found, strict=False)
                yield Caption(image, tuple(replace(p, box=box, score=score) for p, (box, score) in pairs))


class GoldBoxes(PhrasesOnly):
    name = "gold"
    needs_parse = False
    needs_tags = False

    def __init__(self, corpus: Corpus, annotations: Path) -> None:
        super().__init__(corpus)
        self._gold = FlickrEntities(annotations)

    def _annotated(self, split: str) -> list[str | None]:
        return [name if name and not self._gold.missing(name) else None for name in self.corpus.images(split)]

    def choose_splits(self, splits: Sequence[str] | None, allow_missing: bool) -> list[str]:
        def missing(image: str) -> str | None:
            path = self._gold.missing(image)
            return path and f"no annotation file {path}"

        return choose_splits(self.corpus, splits, missing, allow_missing)

    def fingerprint(self, split: str) -> str:
        digest = hashlib.sha256()
        for image in self._annotated(split):
            digest.update(b"\0".join([*(self._gold.contents(image) if image else ()), b"\n"]))
        return digest.hexdigest()

    def check(self, split: str) -> dict[str, Any]:
        sentences = self.corpus.sentences(split, self.corpus.source_lang)
        unmatched = [
            line
            for line, (image, sentence) in enumerate(zip(self._annotated(split), sentences, strict=True), 1)
            if image and self._gold.phrases(image, self.corpus.split_words(sentence)) is None
        ]
        if not is_english(self.corpus) and 2 * len(unmatched) > sum(map(bool, self._annotated(split))):
            raise InputError(
                f"Flickr30K Entities annotates the English captions, and the source of {self.corpus.root} is "
                f"{self.corpus.source_lang}; use --images, --boxes or --no-boxes"
            )
        if unmatched:
            shown = ", ".join(f"line {line}" for line in unmatched[:20]) + ", ..." * (len(unmatched) > 20)
            logger.warning(
                f"{split}: {len(unmatched)} of {len(sentences)} captions match no annotated caption of their "
                f"image, and get no phrases: {shown}. If they are many, the image list is out of step"
            )
        return {"unmatched_lines": unmatched}

    def describe(self, split: str, start: int, items: Iterable[Item]) -> Iterator[Caption]:
        for image, analysis in items:
            gold = self._gold.phrases(image, analysis.words) if image and not self._gold.missing(image) else None
            # A phrase with several boxes takes the first, as in the author's code.
            phrases = (replace(analysis.phrase(p.span), box=next(iter(p.boxes), None)) for p in gold or ())
            yield Caption(image, tuple(phrases))
