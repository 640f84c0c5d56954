"""The stage that finds what EMMT's second task hides: each caption's phrases and, with images, their objects."""

import itertools
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fairseq_emmt.core.device import best_device
from fairseq_emmt.formats.corpus import MANIFEST, Corpus
from fairseq_emmt.formats.entities import WHOLE_IMAGE
from fairseq_emmt.pipeline.read import Read
from fairseq_emmt.pipeline.resources import Needs
from fairseq_emmt.pipeline.run import Stage, Work, announce
from fairseq_emmt.prepare.entities.sources import DEFAULT_DETECTOR
from fairseq_emmt.prepare.extract import DEFAULT_NETWORK, extract
from fairseq_emmt.prepare.ground import ground
from fairseq_emmt.prepare.images import ImageFolder, ListedImage, check_images, choose_splits, hash_images
from fairseq_emmt.training.processes import in_child

T = TypeVar("T")

_BOXES, _VECTOR_BYTES = 3, 4096  # of a usual caption, and of each box
_PARSING = 0.005  # seconds a caption
_FEW_IMAGES, _IMAGE_SECONDS = 20, 3  # for so few, loading the networks to time them is not worth it


@dataclass(frozen=True)
class FindObjects(Stage):
    """Its folder is a copy of the corpus with entities and features, which depend on no translation."""

    name, doing = "objects", "to find objects"
    read: Read

    def corpus(self, work: Work) -> Corpus:
        """The copy, brought up to date with translations or held-out pairs that have changed since it was made."""
        corpus, folder = self.read.corpus(work), work.folder(self)
        for name in [*corpus.manifest["files"], MANIFEST]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(corpus.root / name, folder / name)
        return Corpus.open(folder)

    def images(self, work: Work) -> dict[str, dict[str, ListedImage]]:
        """Those of each training split that names any."""
        if self.request.images is None:
            return {}
        corpus, folder = self.read.corpus(work), ImageFolder(Path(self.request.images))
        splits = ["train", *(split for split in corpus.untranslated if any(corpus.images(split)))]
        return {split: folder.listed(corpus, split) for split in splits}

    def pictured(self, work: Work) -> list[ListedImage]:
        """The image of each caption that has one."""
        corpus = self.read.corpus(work)
        return [own[name] for split, own in self.images(work).items() for name in corpus.images(split) if name in own]

    def inputs(self, work: Work) -> Any:
        corpus = self.read.corpus(work)
        captions = [corpus.fingerprint(split) for split in ("train", *corpus.untranslated)]
        images = {split: hash_images(own) for split, own in self.images(work).items()}
        return [corpus.source_lang, captions, images]

    def check(self, work: Work) -> Needs:
        if images := self.images(work):
            missing = ImageFolder(Path(self.request.images or "")).missing
            choose_splits(self.read.corpus(work), list(images), missing, self.request.allow_missing_images)
            check_images(image for own in images.values() for image in own.values())
        return Needs(disk=2 * _BOXES * _VECTOR_BYTES * len(self.pictured(work)))

    def seconds(self, work: Work) -> float:
        corpus, pictured = self.read.corpus(work), self.pictured(work)
        parsing = _PARSING * sum(len(corpus.images(split)) for split in ("train", *corpus.untranslated))
        if len(pictured) < _FEW_IMAGES:
            return parsing + _IMAGE_SECONDS * len(pictured)
        loading, image, box = apart_on_gpu(partial(_time_networks, pictured[0]))
        passes = len(list(itertools.groupby(pictured)))  # neighbouring captions of an image share one
        found = sum(len(path.read_bytes().splitlines()) for path in work.folder(self).glob("**/train.jsonl"))
        left = max(0, 1 - found / len(corpus.images("train")))
        return loading + left * (parsing + image * passes) + box * _BOXES * len(pictured)

    def make(self, folder: Path, work: Work) -> None:
        corpus, pictured = self.corpus(work), list(self.images(work))
        options: dict[str, Any] = {"splits": ["train", *corpus.untranslated]}
        if pictured:
            options |= {"images": self.request.images, "allow_missing_images": self.request.allow_missing_images}
        apart_on_gpu(partial(_find, folder, options, pictured))


def apart_on_gpu(call: Callable[[], T]) -> T:
    """Or this process would keep memory there that the trainer needs."""
    return in_child(call) if best_device().type == "cuda" else call()


def _find(corpus: Path, options: dict[str, Any], pictured: list[str]) -> None:
    announce("emmt ground corpus", **options)
    ground(corpus, **options)
    if pictured:
        options["splits"] = pictured
        announce("emmt extract corpus", **options)
        extract(corpus, **options)


def _time_networks(listed: ListedImage) -> tuple[float, float, float]:
    """The seconds to load and first run them, to detect in one image, and to encode one box."""
    from fairseq_emmt.prepare.entities.detector import Detector
    from fairseq_emmt.prepare.features.encoder import ImageEncoder

    start = time.perf_counter()
    detector, encoder = Detector(DEFAULT_DETECTOR, "auto"), ImageEncoder(DEFAULT_NETWORK, "regions")
    for _ in range(2):  # the first round is slower
        loaded = time.perf_counter()
        detector.locate(image := listed.load(), ["a thing"] * _BOXES)
        detected = time.perf_counter()
        encoder.vectors([encoder.crop(image, WHOLE_IMAGE) for _ in range(encoder.batch_size // 2)])
    return loaded - start, detected - loaded, (time.perf_counter() - detected) / (encoder.batch_size // 2)
