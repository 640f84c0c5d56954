"""What the user asks `emmt train` for, and the hashes of the files that it names."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from fairseq_emmt.core.quiet import silenced
from fairseq_emmt.export.folder import glossary_terms, model_identity
from fairseq_emmt.formats.exports import Export
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.prepare.captions import CaptionFiles, Pair, read_pairs, read_raw_pairs
from fairseq_emmt.prepare.images import ImageFolder
from fairseq_emmt.training.options import Options
from fairseq_emmt.translate.models import model_hash

UNTRANSLATED = ("untranslated", "untranslated target")  # the captions of each language
_READING = "--init-from --finetune-from-model --restore-file --encoder-embed-path --decoder-embed-path".split()


@dataclass(frozen=True)
class Request:
    """The arguments of `train` that shape the export. Its files are read when they are first needed."""

    data: Path | str | None
    langs: tuple[str, str]
    pretrained: str | None = None
    images: Path | str | None = None
    untranslated: Path | str | None = None
    valid: Path | str | None = None
    holdout: int | None = None
    columns: tuple[str, ...] = ()
    drop_bad_pairs: bool = False
    allow_missing_images: bool = False
    options: Options = Options()
    glossary: Path | str | None = None
    int8: bool | None = None
    untranslated_target: Path | str | None = None
    rounds: int | None = None
    captions_per_model: int | None = None
    reverse_options: Options | None = None
    allow_weak_links: bool = False
    teacher: str | None = None
    teacher_beam: int | None = None
    rerank: bool = False

    @cached_property
    def files(self) -> dict[str, CaptionFiles]:
        """By the split that each becomes."""
        given = {"train": self.data, "valid": self.valid}
        files = {split: CaptionFiles.find(Path(path), self.langs) for split, path in given.items() if path is not None}
        for split, path, lang in zip(
            UNTRANSLATED, (self.untranslated, self.untranslated_target), self.langs, strict=True
        ):
            if path is not None:
                files[split] = CaptionFiles.find_untranslated(Path(path), lang)
        return files

    @property
    def paths(self) -> list[Path]:
        return [path for found in self.files.values() for path in found.paths]

    @cached_property
    def hashes(self) -> dict[str, list[str]]:
        return {split: [hash_file(path)[:16] for path in found.paths] for split, found in self.files.items()}

    @cached_property
    def counts(self) -> dict[str, int]:
        """The pairs that the user gave for training, and for validation."""
        return {split: len(self._pairs(split)) for split in ("train", "valid") if split in self.files}

    def unmatched(self, split: str) -> int:
        """The rows that give no pair, since their sides are descriptions that cannot be matched block by block."""
        lines = {pair.line for pair in self._pairs(split)}
        return sum(pair.line not in lines for pair in self._pairs(split, read_raw_pairs))

    @cached_property
    def start(self) -> str | None:
        """A hash of the model that training starts from. One on the hub is known by its name alone."""
        if self.pretrained is None or not os.path.exists(self.pretrained):
            return self.pretrained
        if export := Export.find(self.pretrained):
            return export.identity()[:16]
        return hash_value([hash_file(path) for path in sorted(Path(self.pretrained).glob("*")) if path.is_file()])[:16]

    @cached_property
    def teaching(self) -> list[Any] | None:
        """All that decides what the teacher says."""
        return [model_hash(Path(self.teacher))[:16], self.teacher_beam, self.rerank] if self.teacher else None

    @cached_property
    def terms(self) -> str | None:
        """A hash of the glossary's terms."""
        return None if self.glossary is None else hash_value(glossary_terms(self.glossary, self.langs))[:16]

    def settings(self) -> dict[str, Any]:
        """An export that records these is up to date."""
        optional = {
            "teacher": self.teaching,
            "untranslated target": self.hashes.get("untranslated target"),
            "rounds": self.rounds,
            "captions per model": self.captions_per_model,
            "reverse options": self.reverse_options and str(self.reverse_options),
            "allow_weak_links": self.allow_weak_links,
        }
        return {name: value for name, value in optional.items() if value} | {
            "holdout": self.holdout,
            "columns": list(self.columns) or None,
            "drop_bad_pairs": self.drop_bad_pairs,
            "languages": list(self.langs),
            "pretrained": self.start,
            "images": self.images_hash,
            "options": str(self.options),
            "files in the options": named_files(self.options) or None,
            "data": [sha256 for hashes in self.hashes.values() for sha256 in hashes],
            "validation pairs": self.counts.get("valid"),
            "untranslated": self.hashes.get("untranslated"),
            "glossary": self.terms,
            "int8": self.int8,
        }

    @cached_property
    def images_hash(self) -> str | None:
        """Of those that the captions name, so that another file in their folder changes nothing."""
        if self.images is None:
            return None
        folder = ImageFolder(Path(self.images))
        names = {pair.image for split in self.files.keys() - {"valid"} for pair in self._pairs(split) if pair.image}
        return hash_value({name: hash_file(path) for name in names if (path := folder.find(name))})[:16]

    def _pairs(self, split: str, read: Callable[..., list[Pair]] = read_pairs) -> list[Pair]:
        langs = [self.langs[UNTRANSLATED.index(split)]] * 2 if split in UNTRANSLATED else self.langs
        with silenced(logging.WARNING):  # `prepare` reads them again, and warns then
            return read(self.files[split], langs, self.columns or None)


def named_files(options: Options) -> list[str]:
    """The hashes of the files that training reads by these options, such as --init-from."""
    paths = map(Path, options.only(*_READING).values)
    return [model_identity(path, ())[:16] for path in paths if path.exists()]
