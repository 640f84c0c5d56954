"""Paraphrase sets: for each caption, up to one rewrite an operation, with who wrote it."""

import json
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.files import hash_file, matches, work_folder, write_lines
from fairseq_emmt.formats.meta import read_meta, write_meta
from fairseq_emmt.formats.text import read_lines

OPERATIONS = ("deletion", "insertion", "reordering", "substitution")
AUTHORS = ("person", "rule", "model")


class Paraphrase(NamedTuple):
    text: str
    by: str


@dataclass(frozen=True, slots=True)
class Entry:
    """A caption and its paraphrases by operation. It repeats the caption, so that it outlives the corpus's text."""

    image: str | None
    original: str
    paraphrases: Mapping[str, Paraphrase]

    def text(self, operation: str) -> str:
        """A missing paraphrase falls back to the original."""
        return self.paraphrases[operation].text if operation in self.paraphrases else self.original

    def updated(self, paraphrases: Mapping[str, Paraphrase]) -> "Entry":
        return Entry(self.image, self.original, {**self.paraphrases, **paraphrases})

    def only(self, authors: Iterable[str]) -> "Entry":
        return Entry(self.image, self.original, {op: p for op, p in self.paraphrases.items() if p.by in authors})

    def to_json(self) -> str:
        found = {op: self.paraphrases[op]._asdict() for op in OPERATIONS if op in self.paraphrases}
        return json.dumps({"image": self.image, "original": self.original, **found}, ensure_ascii=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> "Entry":
        record = json.loads(line)
        found = {op: Paraphrase(**record[op]) for op in OPERATIONS if op in record}
        return cls(record["image"], record["original"], found)


def blank_entries(corpus: Corpus, split: str) -> list[Entry]:
    captions = zip(corpus.images(split), corpus.sentences(split, corpus.source_lang), strict=True)
    return [Entry(image, original, {}) for image, original in captions]


def count_authors(entries: Sequence[Entry]) -> dict[str, dict[str, int]]:
    """For each operation, how many paraphrases each kind of author wrote, and how many are `missing`."""
    found = Counter((op, paraphrase.by) for entry in entries for op, paraphrase in entry.paraphrases.items())
    counts = {op: {author: found[op, author] for author in AUTHORS} for op in OPERATIONS}
    return {op: {**written, "missing": len(entries) - sum(written.values())} for op, written in counts.items()}


@dataclass(frozen=True)
class ParaphraseSet:
    """`paraphrases/NAME/` of a corpus."""

    corpus: Corpus
    name: str
    meta: dict[str, Any]

    @staticmethod
    def names(corpus: Corpus) -> list[str]:
        return [name for name in corpus.names("paraphrases") if (_folder(corpus, name) / "meta.json").exists()]

    @classmethod
    def open(cls, corpus: Corpus, name: str | None = None, option: str = "--paraphrases") -> "ParaphraseSet":
        """Open the named set, or the only one. `option` is the one that names it, for messages."""
        names = cls.names(corpus)
        if not names:
            raise InputError(
                f"{corpus.root} has no paraphrases; make them with `emmt paraphrase mine`, `collect` or `import`"
            )
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or name not in names:
            problem = "several paraphrase sets" if name is None else f"no paraphrase set {name!r}"
            raise InputError(f"{corpus.root} has {problem}; give {option} one of: {', '.join(names)}")
        remedy = "emmt paraphrase mine|import ... --name ANOTHER"  # this folder may hold people's work, so it stays
        return cls(corpus, name, read_meta(_folder(corpus, name) / "meta.json", "paraphrases", remedy, ["splits"]))

    @classmethod
    def open_or_empty(cls, corpus: Corpus, name: str) -> "ParaphraseSet":
        exists = check_name(name, "--name") in cls.names(corpus)
        return cls.open(corpus, name) if exists else cls(corpus, name, {"splits": {}})

    @property
    def folder(self) -> Path:
        return _folder(self.corpus, self.name)

    @property
    def splits(self) -> list[str]:
        return list(self.meta["splits"])

    def path(self, split: str) -> Path:
        """The split's file. After a kill in the middle of `write`, the one that `meta.json` describes."""
        new = self.folder / f"{split}.jsonl.new"
        pending = split in self.splits and matches(new, self.meta["splits"][split]["sha256"])
        return new if pending else new.with_suffix("")

    @property
    def usable_splits(self) -> list[str]:
        return [split for split in self.corpus.splits if not self.problem(split)]

    def problem(self, split: str) -> str | None:
        """Why this split's paraphrases cannot be used, or None if they can."""
        record, options = self.meta["splits"].get(split), f"--name {self.name} --splits {split}"
        if record is None:
            return f"does not exist; make it with `emmt paraphrase mine`, `collect` or `import`, and {options}"
        if not matches(self.path(split), record["sha256"]):
            cause = "is missing or has changed since it was written"
        elif split not in self.corpus.splits or record["corpus"] != self.corpus.fingerprint(split):
            cause = "belongs to other text or another image list than this corpus has"
        else:
            return None
        if "mine" in self.notes(split) and not self.written_by("person", split):
            return f"{cause}; run `emmt paraphrase mine` again, with {options}"
        return f"{cause}; `emmt paraphrase export` the set, and `import` that table under another --name"

    def _check(self, split: str) -> None:
        if problem := self.problem(split):
            raise InputError(f"{self.path(split)} {problem}")

    def read(self, split: str) -> list[Entry]:
        """Entry n describes caption n."""
        self._check(split)
        with self.path(split).open("rb") as file:
            return list(map(Entry.from_json, file))

    def rescue(self, split: str) -> list[Entry]:
        """What is there, even if the corpus has since changed, or the file was edited or deleted."""
        if split not in self.splits:
            self._check(split)
        path, entries = self.path(split), []
        if not path.exists():
            return blank_entries(self.corpus, split) if split in self.corpus.splits else []
        for number, line in enumerate(read_lines(path), 1):
            try:
                entries += [Entry.from_json(line)] if line.strip() else []
            except (ValueError, KeyError, TypeError):
                raise InputError.at(
                    path, number, "not a caption with its paraphrases; mend or delete this line"
                ) from None
        return entries

    def read_or_blank(self, split: str) -> list[Entry]:
        return self.read(split) if split in self.splits else blank_entries(self.corpus, split)

    def counts(self, split: str) -> dict[str, dict[str, int]]:
        """As `count_authors` gives them."""
        if split not in self.splits:
            self._check(split)
        return self.meta["splits"][split]["counts"]

    def written_by(self, author: str, split: str) -> int:
        return sum(counts[author] for counts in self.counts(split).values()) if split in self.splits else 0

    def source(self, split: str = "train") -> str:
        """The name of the set and who wrote it, for every result that rests on it."""
        totals = sum(map(Counter, self.counts(split).values()), Counter[str]())
        shares = [f"{totals[author]:,} by a {author}" for author in AUTHORS if totals[author]]
        return f"{self.name} ({', '.join([*shares, format(totals['missing'], ',') + ' missing'])})"

    def notes(self, split: str) -> dict[str, Any]:
        """What each step that wrote to this split recorded, by the step's name."""
        return self.meta["splits"].get(split, {}).get("notes", {})

    def write(
        self, splits: Mapping[str, Sequence[Entry]], notes: Mapping[str, dict[str, Any]] | None = None
    ) -> "ParaphraseSet":
        """Replace these splits, and their notes if given. A kill leaves the old set or the new one, never none."""
        with work_folder(self.corpus.root / f".paraphrases-{self.name}.partial", None) as work:
            if self.open_or_empty(self.corpus, self.name).meta["splits"] != self.meta["splits"]:
                raise InputError(f"another command changed {self.folder} meanwhile; run this one again")
            records = dict(self.meta["splits"])
            for split, entries in splits.items():
                write_lines(work / split, (entry.to_json() for entry in entries))
                records[split] = {
                    "corpus": self.corpus.fingerprint(split),
                    "sha256": hash_file(work / split),
                    "counts": count_authors(entries),
                    "notes": (notes or {}).get(split, self.notes(split)),
                }
            if records == self.meta["splits"] and not any(map(self.problem, splits)):
                return self
            self.folder.mkdir(parents=True, exist_ok=True)
            self._settle()
            for split in splits:
                shutil.move(work / split, self.folder / f"{split}.jsonl.new")
            # Writing meta.json is the one step that changes which files count.
            write_meta(self.folder / "meta.json", "paraphrases", {"splits": records})
            written = self.open(self.corpus, self.name)
            written._settle()
        return written

    def _settle(self) -> None:
        for split in self.splits:
            if (path := self.path(split)).suffix == ".new":
                path.replace(path.with_suffix(""))


def _folder(corpus: Corpus, name: str) -> Path:
    return corpus.root / "paraphrases" / name
