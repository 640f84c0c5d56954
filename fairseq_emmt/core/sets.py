"""Choosing among a corpus's sets of features."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.features import feature_folder, read_feature_meta

# What serves a method that reads a kind, best first.
SERVES = {
    "global": ("global", "classes"),
    "classes": ("classes", "global"),
    "grid": ("grid", "patches"),
    "patches": ("patches", "grid"),
    "regions": ("regions",),
}


class FeatureSet(NamedTuple):
    """`entities` is the entity set whose boxes it shows; None for whole images."""

    name: str
    kind: str
    entities: str | None
    meta: dict[str, Any]  # of one of its splits


def feature_sets(corpus: Corpus) -> dict[str, FeatureSet]:
    found = {}
    for name in corpus.names("features"):
        if split := next((split for split in corpus.splits if feature_folder(corpus, name, split).is_dir()), None):
            meta = read_feature_meta(corpus, name, split)
            found[name] = FeatureSet(name, meta["kind"], meta["entities"], meta)
    return found


def named_sets(corpus: Corpus, option: str | None) -> list[FeatureSet]:
    """The sets of `--features NAME[,NAME]`."""
    names = [name.strip() for name in (option or "").split(",") if name.strip()]
    sets = feature_sets(corpus) if names else {}
    for name in names:
        if name not in sets:
            raise InputError(
                f"{corpus.root} has no feature set {name!r}; for --features it has: {listed(sets.values())}"
            )
    return [sets[name] for name in dict.fromkeys(names)]


def choose_set(corpus: Corpus, wanted: str, option: str | None, entities: str | None = None) -> FeatureSet | None:
    """The one set that serves as `wanted`: among those that `option` names if any does, and else among all.

    Unless they are named, regions count only if they show these `entities`.
    """
    others = [one for one in feature_sets(corpus).values() if not entities or one.entities in (None, entities)]
    for sets in (named_sets(corpus, option), others):
        for kind in SERVES[wanted]:
            fitting = [one for one in sets if one.kind == kind]
            if len(fitting) > 1:
                names = ", ".join(one.name for one in fitting)
                raise InputError(f"{corpus.root} has several sets of {kind}; give --features one of: {names}")
            if fitting:
                return fitting[0]
    return None


def listed(sets: Iterable[FeatureSet]) -> str:
    return ", ".join(f"{one.name} ({one.kind})" for one in sets) or "none"


def new_set_command(corpus: Corpus, kind: str, entities: str | None = None, *more: str) -> str:
    """The command that makes a set of a kind, for messages."""
    source = ["--entities", entities or "NAME"] if kind == "regions" else ["--kind", kind]
    return corpus.command("extract", "--images", "DIR", *source, *more)
