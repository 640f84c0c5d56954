"""New images for a model that reads them: their files, and features made as those of its training were."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import WHOLE_IMAGE, Box
from fairseq_emmt.formats.fusion import FeatureSource, FusionSettings
from fairseq_emmt.fusion.dataset import collate_images
from fairseq_emmt.prepare.captions import read_image_list
from fairseq_emmt.prepare.entities.phrases import PhraseFinder
from fairseq_emmt.prepare.entities.pipelines import default_pipeline
from fairseq_emmt.prepare.entities.sources import DEFAULT_DETECTOR
from fairseq_emmt.prepare.features.encoder import ImageEncoder
from fairseq_emmt.prepare.images import ImageFolder, ListedImage, check_images, load_image
from fairseq_emmt.reconstruction.masking import KEPT

logger = logging.getLogger(__name__)


def find_images(image_list: Path, folder: Path, sentences: int, name: str) -> list[Path | None]:
    images, found = ImageFolder(folder), {}
    listed = read_image_list(image_list, sentences, Path(name))
    for line, image in enumerate(listed, 1):
        if image is not None and image not in found:
            path = folder / image if (folder / image).is_file() else images.find(image)
            if path is None:
                raise InputError.at(image_list, line, f"{images.missing(image)}; --image-dir names their folder")
            found[image] = ListedImage(path, image_list, line)
    check_images(found.values())
    return [None if image is None else found[image].path for image in listed]


class PictureReader:
    def __init__(self, checkpoint: Path, tokenizer: Tokenizer, settings: FusionSettings, device: str = "cpu") -> None:
        self._tokenizer = tokenizer
        self._remembered = lru_cache(256)(self._read_one)  # reranking and scoring read a sentence many times
        self._networks = [_network(checkpoint, source, device) for source in settings.sources]
        self._grounded = (grounding := settings.sources[-1].grounding) is not None
        if grounding is not None:
            from fairseq_emmt.prepare.entities.detector import Detector

            if grounding["source"] != "detected":
                logger.warning(f"the model was trained on {grounding['source']} boxes; new images get detected ones")
            pipeline = grounding.get("spacy_model") or default_pipeline(tokenizer.lang)
            rule = grounding.get("entity_rule", "author")
            self._finder = PhraseFinder(pipeline, rule, tokenizer, parse=True)
            self._detector = Detector(grounding.get("model") or DEFAULT_DETECTOR, "auto", device)

    def read(self, sentences: Sequence[str], paths: Sequence[Path | None]) -> dict[str, Any]:
        """What `collate_images` gives for one batch of sentences in stored form, padded on the left."""
        files = [path and (path, path.stat().st_mtime_ns) for path in paths]
        vectors, links = zip(*map(self._remembered, sentences, files), strict=True)
        return collate_images([*zip(*vectors, strict=True)], links if self._grounded else None, left_pad=True)

    def _read_one(self, sentence: str, file: tuple[Path, int] | None) -> tuple[list[np.ndarray], torch.Tensor]:
        """Each network's vectors, and each piece's region."""
        image = None if file is None else load_image(file[0])
        boxes, regions = self._ground(sentence, image)
        found = []
        for network in self._networks:
            wanted = boxes if network.kind == "regions" else [WHOLE_IMAGE]
            crops = [] if image is None else [network.crop(image, box) for box in wanted]
            found.append(network.vectors(crops) if crops else np.empty((0, network.width)))
        return found, torch.tensor([*regions, KEPT])

    def _ground(self, sentence: str, image: Image.Image | None) -> tuple[list[Box], list[int]]:
        """Each noun phrase's box, and each piece's phrase."""
        boxes, owners = [], {}
        if self._grounded and image is not None:
            (analysis,) = self._finder.analyse([sentence])
            if queries := analysis.queries:
                boxes = [box for box, _ in self._detector.locate(image, queries)]
                owners = {word: number for number, span in enumerate(analysis.spans) for word in range(*span)}
        return boxes, [owners.get(word, KEPT) for word in self._tokenizer.segment(sentence).word_numbers]


def _network(checkpoint: Path, source: FeatureSource, device: str) -> ImageEncoder:
    if source.model is None or source.weights is None:
        raise InputError(
            f"{checkpoint} was trained on imported features, which cannot be made for new images; import them "
            "for a split of its corpus, and use fairseq-generate --task multimodal_translation"
        )
    network = ImageEncoder(source.model, source.kind, "fp32", where=device)  # so that every machine translates alike
    if network.description["weights_sha256"] != source.weights:
        raise InputError(f"{source.model} has other weights now than those that made the features of {checkpoint}")
    return network
