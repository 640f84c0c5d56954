"""What an experiment means to run, as `experiment.json` records it, so that a missing run can be shown."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import check_name
from fairseq_emmt.formats.meta import read_meta, write_meta

PLAN = "experiment.json"
VALID = "valid"


def is_ours(path: Path, *kinds: str) -> bool:
    """Whether a JSON file begins as ours of these formats do, which holds for one that is cut short too."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        found = re.match(rb'\W*"format": "(\w+)",\s*"version": \d+,\s*"made_with": {\s*"fairseq-emmt"', file.read(200))
    return found is not None and found[1].decode() in kinds


@dataclass(frozen=True)
class Decoding:
    """One output of a run. A plain translation has its split's name; any other is `extra`, as reconstruction is."""

    name: str
    split: str
    extra: bool = False


@dataclass(frozen=True)
class System:
    """One row of the table.

    `seeds` is empty for a row that is only quoted from a paper, and `decodings` for a first stage that is
    never tested. `control` is what makes it a control of `control_of`: its filler (ro, rw or mlm), or `shuffled`.
    `members` are the systems of an ensemble. `published` maps a decoding to figures such as `{"bleu": 39.7}`.
    `latex` stands for the label in a LaTeX table, as it is.
    """

    name: str
    label: str
    seeds: list[int]
    decodings: list[str]
    baseline: str | None = None
    control: str | None = None
    control_of: str | None = None
    members: list[str] = field(default_factory=list)
    published: dict[str, dict[str, float]] = field(default_factory=dict)
    latex: str | None = None


@dataclass(frozen=True)
class Plan:
    """Systems and decodings are in the table's order. `corpus` is relative to the folder, and None once published."""

    name: str
    title: str
    source_lang: str
    target_lang: str
    decodings: list[Decoding]
    systems: list[System]
    published_in: str | None = None
    corpus: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "Plan":
        path = folder / PLAN
        meta = read_meta(path, "experiment", "emmt run EXPERIMENT.toml", cls.__dataclass_fields__)
        values = {key: meta[key] for key in cls.__dataclass_fields__}
        try:
            values["decodings"] = [Decoding(**decoding) for decoding in meta["decodings"]]
            values["systems"] = [System(**system) for system in meta["systems"]]
            plan = cls(**values)
            # These become parts of paths, and a published folder may come from anyone.
            for name in [item.name for item in values["decodings"] + values["systems"]]:
                check_name(name, f"{path}: the name")
            whole = all(
                {*system.decodings} <= {decoding.name for decoding in plan.decodings}
                and all(type(seed) is int for seed in system.seeds)
                for system in plan.systems
            )
        except TypeError:
            whole = False
        if not whole:
            raise InputError(f"{path}: not a whole description of an experiment; `emmt run` writes it again")
        return plan

    def write(self, folder: Path) -> None:
        with suppress(InputError):
            if Plan.read(folder) == self:
                return
        # Without `latex`, earlier releases can read the file too.
        plain = asdict(self, dict_factory=lambda items: dict(item for item in items if item != ("latex", None)))
        write_meta(folder / PLAN, "experiment", plain)

    @property
    def test_sets(self) -> list[str]:
        """The plain translations other than validation's."""
        return [decoding.name for decoding in self.decodings if not decoding.extra and decoding.name != VALID]

    def system(self, name: str) -> System:
        for system in self.systems:
            if system.name == name:
                return system
        raise InputError(f"{self.name} has no system {name!r}; it has {', '.join(s.name for s in self.systems)}")
