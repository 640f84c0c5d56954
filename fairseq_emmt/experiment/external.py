"""The inputs and the output of an external system: a model that is ready to translate, or files."""

import glob
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.settings import External, file_for
from fairseq_emmt.formats.exports import META
from fairseq_emmt.formats.features import other_images
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.words import looks_tokenized
from fairseq_emmt.prepare.images import ImageFolder
from fairseq_emmt.translate.locate import find_checkpoint
from fairseq_emmt.translate.translator import Translator


class ExternalRun:
    def __init__(self, cell: Cell, given: External) -> None:
        self._cell, self._given, self._corpus = cell, given, cell.system.corpus
        self._translator: Translator | None = None

    def record(self, split: str, hash_of: Callable[[Path], str]) -> dict[str, Any]:
        """What decides a split's output, without any path. Making it checks every file."""
        given = self._given
        if given.outputs:
            return {"outputs": hash_value(self._read(given.outputs, split, self._corpus.target_lang))[:16]}
        found = {"model": given.model, **given.search}
        found |= {key: _identity(found[key], hash_of) for key in ("model", "rerank_model") if key in found}
        if given.sources:
            found["sources"] = hash_value(self._sources(split))[:16]
        if given.images:
            found["images"] = hash_value([path and hash_of(path) for path in self._images(split)])[:16]
        return found | {"shuffle_images": True} if given.shuffle_images else found

    def output(self, split: str, device: str) -> tuple[list[str], list[str]]:
        """The lines as the corpus would store them, and any warnings."""
        corpus, given = self._corpus, self._given
        target = Tokenizer.of(corpus, corpus.target_lang)
        if given.outputs:
            lines = self._read(given.outputs, split, target.lang)
            if target.tokenized and looks_tokenized(lines):  # a second pass would escape Moses's escapes
                target = Tokenizer(target.lang, target.settings | {"tokenizer": "pretokenized"})
            return list(map(target.tokenize, lines)), []
        if self._translator is None:
            model = self._cell.fill(given.model) if self._cell.needed else given.model
            options: dict[str, Any] = dict(given.search, source_lang=corpus.source_lang, target_lang=target.lang)
            device = "auto" if device == "cuda" else device  # CTranslate2 may be unable to use a GPU that torch can
            self._translator = Translator.load(model, device=device, **options)
        images = self._images(split) if given.images else None
        lines = self._translator.translate(self._sources(split), images=images, name=split, progress=split)
        lacking = images.count(None) if images else 0
        return list(map(target.tokenize, lines)), [f"{lacking} of {len(lines)} lines had no image"] * bool(lacking)

    def _read(self, pattern: str, split: str, lang: str) -> list[str]:
        reference = self._corpus.checked(f"text/{split}.{lang}")
        return read_outputs([file_for(pattern, split, self._cell.run.seed)], reference)[0][0]

    def _sources(self, split: str) -> list[str]:
        lang = self._corpus.source_lang
        if self._given.sources:
            return self._read(self._given.sources, split, lang)
        return list(map(Tokenizer(lang, self._corpus.language(lang)).detokenize, self._corpus.sentences(split, lang)))

    def _images(self, split: str) -> list[Path | None]:
        folder, names = ImageFolder(Path(self._given.images)), self._corpus.images(split)
        paths = [None if name is None else folder.find(name) for name in names]
        pictured = [line for line, path in enumerate(paths) if path]
        if len(set(paths) - {None}) < 1 + self._given.shuffle_images:
            raise InputError(f"{folder.root} has too few images of {split}; name the other splits under `test_sets`")
        for line, name in enumerate(names, 1):
            if name and (cause := folder.missing(name)) and not self._given.allow_missing_images:
                advice = "`allow_missing_images = true` translates such lines without one"
                raise InputError.at(self._corpus.image_list(split), line, f"{cause}; {advice}")
        if not self._given.shuffle_images:
            return paths
        others = other_images([str(paths[line]) for line in pictured], np.random.default_rng(self._cell.run.seed))
        donors = {line: pictured[other] for line, other in zip(pictured, others, strict=True)}
        return [paths[donors.get(line, line)] for line in range(len(paths))]


def _identity(model: str, hash_of: Callable[[Path], str]) -> str:
    """A hub name or another run's checkpoint stands for itself, and a file or a folder by its content."""
    if not os.path.isabs(model):
        return model
    path = Path(model)
    whole = (path / META).is_file() or (path / "config.json").is_file()
    names = glob.glob("**", root_dir=path, recursive=True) if whole else []  # which leaves out .git and the like
    files = [path / name for name in sorted(names) if (path / name).is_file()] or [find_checkpoint(path)]
    return f"{path.name}@{hash_value(list(map(hash_of, files)))[:16]}"
