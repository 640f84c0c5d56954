"""Entity sets: for each caption, its phrases as word spans, with their boxes."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.meta import read_meta

Box = tuple[float, float, float, float]
"""Left, top, right and bottom, as fractions of the upright image."""

WHOLE_IMAGE: Box = (0.0, 0.0, 1.0, 1.0)
REPLACEMENTS = ("word", "phrase")
EDITED = "has changed since it was written"

_SOURCE_OPTIONS = {
    "detected": ["--images", "DIR"],
    "gold": ["--flickr30k-entities", "DIR"],
    "imported": ["--boxes", "TABLE"],
    "phrases": ["--no-boxes"],
    "regions": ["--import", "DIR"],
}


def shared_area(first: Box, second: Box) -> float:
    across, down = (min(first[n + 2], second[n + 2]) - max(first[n], second[n]) for n in (0, 1))
    return max(across, 0) * max(down, 0)


@dataclass(frozen=True, slots=True)
class Phrase:
    span: tuple[int, int]
    text: str
    words: tuple[int, ...]
    box: Box | None = None
    score: float | None = None

    def positions(self, replacement: str) -> tuple[int, ...]:
        """The words of the caption that `word` or `phrase` replacement hides."""
        return self.words if replacement == "word" else tuple(range(*self.span))


@dataclass(frozen=True, slots=True)
class Caption:
    image: str | None
    phrases: tuple[Phrase, ...]

    @property
    def boxes(self) -> tuple[Box, ...]:
        """In the order of their vectors in a feature set."""
        return tuple(phrase.box for phrase in self.phrases if phrase.box is not None)

    def to_json(self) -> str:
        phrases = [{key: getattr(phrase, key) for key in Phrase.__slots__} for phrase in self.phrases]
        return json.dumps({"image": self.image, "phrases": phrases}, ensure_ascii=False)

    @classmethod
    def from_json(cls, line: str | bytes) -> "Caption":
        record = json.loads(line)
        phrases = (
            Phrase(tuple(p["span"]), p["text"], tuple(p["words"]), p["box"] and tuple(p["box"]), p["score"])
            for p in record["phrases"]
        )
        return cls(record["image"], tuple(phrases))


@dataclass(frozen=True)
class EntitySet:
    """`entities/NAME/` of a corpus."""

    corpus: Corpus
    name: str
    meta: dict[str, Any]

    @classmethod
    def open(cls, corpus: Corpus, name: str | None = None) -> "EntitySet":
        """Open the named set, or the only one."""
        names = corpus.names("entities")
        if not names:
            raise InputError(
                f"{corpus.root} has no entities; make them with `{corpus.command('ground')}` and "
                "--images, --boxes, --flickr30k-entities or --no-boxes"
            )
        if name is None and len(names) == 1:
            name = names[0]
        if name is None or check_name(name, "the entity set") not in names:
            problem = "several entity sets" if name is None else f"no entity set {name!r}"
            raise InputError(f"{corpus.root} has {problem}; give --entities one of: {', '.join(names)}")
        remedy = corpus.command("ground", "...", "--name", name)
        return cls(corpus, name, read_meta(corpus.root / "entities" / name / "meta.json", "entities", remedy))

    @property
    def origin(self) -> str | None:
        """The set whose phrases these are, if only the boxes are this set's own."""
        return self.meta["settings"].get("phrases")

    def path(self, split: str) -> Path:
        return self.corpus.root / "entities" / self.name / f"{split}.jsonl"

    def problem(self, split: str) -> str | None:
        """Why this split's entities cannot be used, or None if they can."""
        entry = self.meta["splits"].get(split)
        if entry is None:
            return "does not exist"
        if not self.path(split).is_file():
            return "is missing"
        if not self.corpus.holds(self.path(split), entry["sha256"]):
            return EDITED
        if entry["corpus"] != self.corpus.fingerprint(split):
            return "belongs to other text or another image list than this corpus has"
        return None

    def command(self, split: str) -> str:
        """The command that makes `split` with this set's settings."""
        settings = self.meta["settings"]
        options = [*_SOURCE_OPTIONS.get(settings.get("source"), ["..."])]
        for key in ("phrases", "match", "min_overlap", "model", "spacy_model", "entity_rule"):
            if key in settings:
                options += ["--entities" if key == "phrases" else f"--{key.replace('_', '-')}", str(settings[key])]
        if settings.get("labels") not in (None, hash_value([])):
            options += ["--labels", "FILE"]
        step = "ground" if self.origin is None else "extract"
        return self.corpus.command(step, *options, "--name", self.name, "--splits", split)

    def sha256(self, split: str) -> str:
        """The hash of a split's file, which is refused unless it describes this corpus."""
        self.corpus.check_splits([split])
        if problem := self.problem(split):
            first = "move it away and " * (problem == EDITED)
            raise InputError(f"{self.path(split)} {problem}; {first}make it with `{self.command(split)}`")
        return self.meta["splits"][split]["sha256"]

    def has_boxes(self, split: str) -> bool:
        return self.meta["splits"][split]["counts"]["boxes"] > 0

    def read(self, split: str) -> Iterator[Caption]:
        self.sha256(split)
        return read_captions(self.path(split))


def count_entities(captions: Iterable[Caption], corpus: Corpus, split: str) -> dict[str, int]:
    """A split's `counts` in `meta.json`."""
    lengths = [len(corpus.split_words(sentence)) for sentence in corpus.sentences(split, corpus.source_lang)]
    counts = Counter(captions=len(lengths), words=sum(lengths))
    for caption in captions:
        counts["phrases"] += len(caption.phrases)
        counts["boxes"] += len(caption.boxes)
        counts["phrase_words"] += sum(len(phrase.positions("phrase")) for phrase in caption.phrases)
        counts["entity_words"] += sum(len(phrase.words) for phrase in caption.phrases)
    return dict(counts)


def read_captions(path: Path) -> Iterator[Caption]:
    with path.open("rb") as file:
        yield from map(Caption.from_json, file)
