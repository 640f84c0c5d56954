"""The stage that links the photos which the two languages do not share, by how alike they look."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import WHOLE_IMAGE
from fairseq_emmt.formats.files import atomic_write, hash_file, hash_value
from fairseq_emmt.pipeline.captions import ReadCaptions
from fairseq_emmt.pipeline.objects import apart_on_gpu
from fairseq_emmt.pipeline.resources import Needs, cpu_flops
from fairseq_emmt.pipeline.run import Stage, Work
from fairseq_emmt.pivot import likeness
from fairseq_emmt.prepare.images import ImageFolder, image_id, load_image

_OPERATIONS = 1.5e10  # for one image
_BLOCK = 512  # images whose vectors are saved together, so that a kill costs little


@dataclass(frozen=True)
class MatchPhotos(Stage):
    """Its result is a list of `likeness.Alike`."""

    name, doing = "photos", "to compare photos"
    captions: ReadCaptions

    def files(self, work: Work) -> list[dict[str, Path]]:
        """Each language's images by their ids. There are none to compare if both name the same."""
        texts, folder, langs = (
            self.captions.texts(work),
            ImageFolder(Path(self.request.images or "")),
            self.request.langs,
        )
        names = [dict.fromkeys(filter(None, texts.images[lang])) for lang in langs]
        if set(map(image_id, names[0])) == set(map(image_id, names[1])):
            return [{}, {}]
        found = [{image_id(name): path for name in own if (path := folder.find(name))} for own in names]
        missing = [cause for own in names for name in own if (cause := folder.missing(name))]
        if missing and not (self.request.allow_missing_images and all(found)):
            advice = "; --allow-missing-images goes on without them" * all(found)
            raise InputError(f"{missing[0]} ({len(missing):,} of {sum(map(len, names)):,} are missing){advice}")
        return found

    def inputs(self, work: Work) -> Any:
        return [likeness.NETWORK, [hash_value([(n, hash_file(p)) for n, p in own.items()]) for own in self.files(work)]]

    def check(self, work: Work) -> Needs:
        for path in tqdm(self._all(work).values(), "check images", unit="image", delay=2):
            load_image(path)
        return Needs()

    def seconds(self, work: Work) -> float:
        return _OPERATIONS * len(self._all(work)) / cpu_flops()

    def make(self, folder: Path, work: Work) -> Any:
        if not (files := self._all(work)):
            return []
        vectors = apart_on_gpu(partial(_vectors, list(files.values()), folder))
        sources, targets = map(list, self.files(work))
        pairs = likeness.link_alike(sources, targets, dict(zip(files, vectors, strict=True)))
        return [likeness.Alike(*pair, likeness.is_copy(*(load_image(files[name]) for name in pair))) for pair in pairs]

    def _all(self, work: Work) -> dict[str, Path]:
        return dict.__or__(*self.files(work))


def _vectors(paths: list[Path], folder: Path) -> np.ndarray:
    """(images, width)."""
    from fairseq_emmt.prepare.features.encoder import ImageEncoder

    encoder, blocks = ImageEncoder(likeness.NETWORK, "global"), []
    for start in tqdm(range(0, len(paths), _BLOCK), "compare photos", unit="block", delay=2):
        if not (saved := folder / f"{start}.npy").is_file():
            crops = [encoder.crop(load_image(path), WHOLE_IMAGE) for path in paths[start : start + _BLOCK]]
            batches = (crops[first : first + encoder.batch_size] for first in range(0, len(crops), encoder.batch_size))
            with atomic_write(saved) as file:
                np.save(file, np.concatenate([*map(encoder.vectors, batches)]))
        blocks.append(np.load(saved))
    return np.concatenate(blocks)
