"""The corpus folder that `emmt prepare` writes and every later step reads."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import matches
from fairseq_emmt.formats.meta import read_meta
from fairseq_emmt.formats.words import is_tokenized, split_words, word_spans

MANIFEST = "manifest.json"
UNTRANSLATED = "untranslated"
NO_IMAGE = "-"
END_OF_SENTENCE = -1


def check_name(name: str, what: str) -> str:
    """Names become parts of paths and of fairseq's options."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InputError(f"{what} {name!r} must be at most 64 letters, digits, '_' or '-'")
    return name


def base_language(lang: str) -> str:
    """`pt` for `pt_BR`."""
    return re.split("[_-]", lang)[0].lower()


def binary_prefix(split: str, pair: Sequence[str], lang: str) -> str:
    """fairseq's name for one side of a split, without `.bin` or `.idx`."""
    return f"{split}.{pair[0]}-{pair[1]}.{lang}"


@dataclass(frozen=True)
class Corpus:
    """A prepared corpus. Files are checked against the manifest as they are read."""

    root: Path
    manifest: dict[str, Any]
    _verified: set[tuple[Any, ...]] = field(default_factory=set, init=False, repr=False, compare=False)

    @classmethod
    def open(cls, root: Path | str) -> "Corpus":
        root = Path(root)
        return cls(root, read_meta(root / MANIFEST, "corpus", f"emmt prepare {shlex.quote(str(root))} ..."))

    @property
    def source_lang(self) -> str:
        return self.manifest["source_lang"]

    @property
    def target_lang(self) -> str:
        return self.manifest["target_lang"]

    @property
    def splits(self) -> list[str]:
        return list(self.manifest["splits"])

    @property
    def untranslated(self) -> list[str]:
        """The split whose captions have empty translations, if there is one. It only trains reconstruction."""
        return [UNTRANSLATED] if UNTRANSLATED in self.splits and self.manifest["version"] > 1 else []

    @property
    def translated(self) -> list[str]:
        return [split for split in self.splits if split not in self.untranslated]

    def command(self, step: str, *arguments: str) -> str:
        """An `emmt` command on this corpus, for messages."""
        return shlex.join(["emmt", step, str(self.root), *arguments])

    def language(self, lang: str) -> dict[str, Any]:
        """How one language is stored: `tokenizer`, `lowercase` and `subwords`."""
        if lang not in self.manifest["languages"]:
            raise InputError(f"{self.root} holds {self.source_lang} and {self.target_lang}, not {lang}")
        return self.manifest["languages"][lang]

    def is_tokenized(self, lang: str) -> bool:
        return is_tokenized(self.language(lang)["tokenizer"])

    def check_splits(self, splits: Sequence[str]) -> None:
        for split in splits:
            if split not in self.manifest["splits"]:
                raise InputError(f"{self.root} has no split {split!r}; it has {', '.join(self.splits)}")

    def holds(self, path: Path, sha256: str) -> bool:
        """Whether a file has this hash. It is read again only if it was touched since it last had."""
        if not path.is_file():
            return False
        status = path.stat()
        key = (path, sha256, status.st_ino, status.st_size, status.st_ctime_ns)
        if key not in self._verified and matches(path, sha256):
            self._verified.add(key)
        return key in self._verified

    def checked(self, name: str) -> Path:
        """The path of a file that `emmt prepare` wrote, provided that it is unchanged."""
        path = self.root / name
        if not self.holds(path, self.manifest["files"].get(name, "")):
            raise InputError(
                f"{path} is missing or has changed since the corpus was prepared, so it may be out of step "
                f"with the other files; rebuild with `{self.command('prepare', '...', '--overwrite')}`"
            )
        return path

    def is_intact(self) -> bool:
        return all(self.holds(self.root / name, sha256) for name, sha256 in self.manifest["files"].items())

    def _lines(self, split: str, suffix: str) -> list[str]:
        self.check_splits([split])
        return self.checked(f"text/{split}.{suffix}").read_bytes().decode().split("\n")[:-1]

    def sentences(self, split: str, lang: str) -> list[str]:
        return self._lines(split, lang)

    def words(self, split: str, lang: str) -> list[list[str]]:
        """Each caption's words, as entities and `token_words` number them."""
        return [self.split_words(sentence, lang) for sentence in self.sentences(split, lang)]

    def split_words(self, sentence: str, lang: str | None = None) -> list[str]:
        """The words of any sentence in the form in which this corpus stores `lang`, by default its source."""
        return split_words(sentence, self.language(lang or self.source_lang)["tokenizer"])

    def word_spans(self, sentence: str, lang: str | None = None) -> list[tuple[int, int]]:
        """Where each of those words starts and ends, in characters."""
        return word_spans(sentence, self.language(lang or self.source_lang)["tokenizer"])

    def input_rows(self, split: str) -> tuple[np.ndarray, int] | None:
        """(captions,): the row of the user's input, from 0, that each caption came from; and that input's row count.

        None if the split is the whole of its input, or the corpus is of version 1, which kept no such record.
        """
        self.check_splits([split])
        total = self.manifest["splits"][split].get("input_rows")
        return None if total is None else (np.load(self.checked(f"bin/emmt/{split}.rows.npy")), total)

    def image_list(self, split: str) -> Path:
        return self.root / "text" / f"{split}.images"

    def images(self, split: str) -> list[str | None]:
        """Each caption's image, or None."""
        return [None if name == NO_IMAGE else name for name in self._lines(split, "images")]

    def fingerprint(self, split: str) -> dict[str, str]:
        """The hashes that tie entities and features to a split's source text and image list."""
        self.check_splits([split])
        names = {"text": f"text/{split}.{self.source_lang}", "image_list": f"text/{split}.images"}
        for name in names.values():
            self.checked(name)
        hashes = {key: self.manifest["files"][name] for key, name in names.items()}
        # The same text has other words, and so other word numbers, when it is split at spaces alone.
        return hashes | ({"words": "lossless"} if self.language(self.source_lang)["tokenizer"] == "lossless" else {})

    def check_binaries(self, split: str) -> None:
        self.check_splits([split])
        pair = (self.source_lang, self.target_lang)
        for lang in pair:
            self.checked(f"bin/dict.{lang}.txt")
            for suffix in ("bin", "idx"):
                self.checked(f"bin/{binary_prefix(split, pair, lang)}.{suffix}")

    def token_words(self, split: str) -> np.ndarray:
        """(tokens,): for every source token of the split, its word's number in the caption; -1 for `</s>`."""
        self.check_binaries(split)
        return np.load(self.checked(f"bin/emmt/{split}.words.npy"))

    def names(self, kind: str) -> list[str]:
        """The finished sets in `entities/` or `features/`."""
        return sorted(path.name for path in (self.root / kind).glob("[!.]*") if path.is_dir())
