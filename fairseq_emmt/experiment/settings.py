"""An experiment once its file is read: every system's full settings, with nothing left to inherit."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.sections import suggestion
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.plans import Plan, System
from fairseq_emmt.training.options import Options

PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)(?::([^{}\s\"']+))?\}")
PLUGINS = ("--user-dir", "--plugin")
RECONSTRUCTION = "multimodal_reconstruction"
PARAPHRASE = "multi_source_paraphrase"
MULTITASK = ("emmt_multitask", "multi_task_translation")


def name_part(value: object) -> str:
    """A grid's value as it stands in a system's name: `0_002` for 0.002."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", str(value))


def file_for(pattern: str, split: str, seed: int) -> Path:
    return Path(pattern.replace("{split}", split).replace("{seed}", str(seed)))


@dataclass(frozen=True)
class External:
    """Either files of `outputs`, or a `model` that `Translator.load` opens with the options in `search`.

    Paths are absolute. `outputs` and `sources` are patterns for `file_for`.
    """

    outputs: str = ""
    model: str = ""
    search: dict[str, Any] = field(default_factory=dict)
    sources: str = ""
    images: str = ""
    allow_missing_images: bool = False
    shuffle_images: bool = False

    @property
    def seeded(self) -> bool:
        """Whether another seed gives another output."""
        return self.shuffle_images or "{seed}" in self.outputs or bool(re.search(r"\{checkpoint:[^:}]+\}", self.model))


@dataclass(frozen=True)
class DecodingJob:
    """How a system does one decoding. An `extra` one may leave sentences out."""

    name: str
    split: str
    lang: str
    options: Options
    extra: bool


@dataclass(frozen=True)
class Settings:
    """One system. `members`, as `SYSTEM`, `SYSTEM:SEED` or `SYSTEM:all`, make it an ensemble, which is not trained."""

    row: System
    corpus: Corpus
    train: Options
    checkpoint: str
    members: list[str]
    outputs: list[DecodingJob]
    external: External | None = None

    @property
    def trains(self) -> bool:
        return not (self.members or self.external)

    @property
    def references(self) -> list[str]:
        """The checkpoints that it needs, named as `members` are."""
        values = [self.external.model] if self.external else self.train.values
        found = (match for value in values for match in PLACEHOLDER.finditer(value))
        return self.members + [match[2] or "" for match in found if match[1] == "checkpoint"]


@dataclass(frozen=True)
class Experiment:
    """`folder` is that of the file. Its commands run there, so that is where their relative paths start."""

    path: Path
    folder: Path
    output: Path
    plan: Plan
    systems: dict[str, Settings]
    reuse: list[Path]
    entity_accuracy: str | None
    meteor: Path | None
    other_features: bool = False

    def resolve(self, reference: str, seed: int) -> list[tuple[str, int]]:
        """The system and seed of each run that a reference, made by a run with this seed, stands for."""
        typed, _, wanted = reference.partition(":")
        if (name := name_part(typed)) not in self.systems:
            raise InputError(f"there is no system {typed!r}{suggestion(typed, self.systems)}")
        seeds = self.systems[name].row.seeds
        if not (self.systems[name].trains and seeds):
            raise InputError(f"{name} is not trained, so it has no checkpoint")
        chosen = [other for other in seeds if (wanted or str(seed)) in ("all", str(other))]
        if not chosen:
            raise InputError(f"{name} has no seed {wanted or seed}; write {name}:{seeds[0]} or {name}:all")
        return [(name, other) for other in chosen]
