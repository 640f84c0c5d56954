"""The folder that `emmt export` writes."""

import json
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_value, matches
from fairseq_emmt.formats.meta import read_meta

META = "export.json"
CHECKPOINT = "model.pt"
CTRANSLATE2 = "ctranslate2"
TRANSFORMERS = "transformers"
GLOSSARY = "glossary.json"
REQUIREMENTS = "requirements.txt"
SHORTLIST = "vmap.txt"  # inside CTRANSLATE2
FOR_TORCH = (CHECKPOINT, TRANSFORMERS, "dict.")  # how the names begin that CTranslate2 does without
SUBWORD_FILES = {"sentencepiece": "spm.model", "subword_nmt": "bpe.codes", "pretrained": "tokenizer.zip"}

_CONVERTED = ("model.bin", "config.json", SHORTLIST, *(f"{s}_vocabulary.json" for s in ("shared", "source", "target")))
_KEYS = ("source_lang", "target_lang", "languages", "max_positions", "ctranslate2", "request", "files")


@dataclass(frozen=True)
class Export:
    """An exported model. Only the files that are used are checked, so a deployment may leave the others out."""

    root: Path
    meta: dict[str, Any]

    @classmethod
    def open(cls, root: Path | str) -> "Export":
        root = Path(root)
        return cls(root, read_meta(root / META, "export", _remedy(root), _KEYS))

    @classmethod
    def find(cls, path: Path | str) -> "Export | None":
        """The export that `path` is, or is the `model.pt` of."""
        root = Path(path).parent if Path(path).name == CHECKPOINT else Path(path)
        return cls.open(root) if (root / META).is_file() else None

    @property
    def languages(self) -> tuple[str, str]:
        return self.meta["source_lang"], self.meta["target_lang"]

    @property
    def is_public(self) -> bool:
        """Whether its weights are a folder of transformers, and not a `model.pt`."""
        return self.meta.get("architecture") == TRANSFORMERS

    @property
    def beam(self) -> int | None:
        return self.meta.get("beam")

    @property
    def is_int8(self) -> bool:
        return (self.meta["ctranslate2"] or {}).get("weights") == "int8"

    @property
    def is_slim(self) -> bool:
        """Whether it has only what a server needs."""
        return bool(self.meta["request"].get("slim"))

    def identity(self) -> str:
        """A hash of the model, wherever it lies and however it was converted."""
        derived = REQUIREMENTS if self.is_slim else (CTRANSLATE2, REQUIREMENTS)
        files = {name: sha256 for name, sha256 in self.meta["files"].items() if not name.startswith(derived)}
        return hash_value([files, self.languages, self.meta["languages"], self.meta.get("carrying")])

    def tokenizer_states(self) -> list[dict[str, Any]]:
        """The arguments of the source's and the target's `Tokenizer`."""
        path = self.subword_model()
        model = {"model": path and path.read_bytes(), "origin": path}
        return [{"lang": lang, "settings": self.meta["languages"][lang], **model} for lang in self.languages]

    def dictionary_files(self) -> list[Path]:
        return [self.checked(f"dict.{lang}.txt") for lang in self.languages]

    def terms(self) -> list[tuple[str, str]]:
        """Its glossary: each term with its translation."""
        entries = json.loads(self.checked(GLOSSARY).read_bytes()) if GLOSSARY in self.meta["files"] else []
        return [(term, translation) for term, translation in entries]

    def checked(self, name: str) -> Path:
        """The path of a file or a folder of the export, provided that it is unchanged."""
        if self.is_slim and name.startswith(FOR_TORCH):
            raise InputError(f"{self.root} was exported with --slim, and can only translate; give the whole export")
        for file, sha256 in self.meta["files"].items():
            if name in (file, file.split("/")[0]) and not matches(self.root / file, sha256):
                raise InputError(
                    f"{self.root / file} is missing or has changed since it was exported; "
                    f"copy it again, or rebuild with `{_remedy(self.root)} --overwrite`"
                )
        return self.root / name

    def subword_model(self) -> Path | None:
        return next((self.checked(name) for name in SUBWORD_FILES.values() if name in self.meta["files"]), None)

    def check_files(self) -> None:
        for name in self.meta["files"]:
            self.checked(name)


def exported_files(root: Path) -> set[str] | None:
    """The files that `emmt export` wrote in `root`; None if it wrote none."""
    try:
        return {META, *Export.open(root).meta["files"]}
    except InputError:
        text = (root / META).read_text("utf-8", "replace") if (root / META).is_file() else ""
    if not re.match(r'\W*format": "export",\s*"version": \d+,\s*"made_with": {\s*"fairseq-emmt"', text):
        return None
    # The description is ours but damaged, so go by the names that an export can have.
    dictionaries = [f"dict.{lang}.txt" for lang in re.findall(r'_lang": "(.+)"', text)]
    converted = [f"{CTRANSLATE2}/{name}" for name in _CONVERTED]
    return {META, CHECKPOINT, GLOSSARY, REQUIREMENTS, *SUBWORD_FILES.values(), *dictionaries, *converted}


def _remedy(root: Path) -> str:
    return f"emmt export CHECKPOINT -o {shlex.quote(str(root))}"
