"""Reading an experiment file."""

import fnmatch
import functools
import graphlib
import logging
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.overrides import for_corpus, share_out
from fairseq_emmt.experiment.sections import Section, suggestion
from fairseq_emmt.experiment.settings import Experiment, Settings, name_part
from fairseq_emmt.experiment.systems import MAX_RUNS, SHARED_KEYS, SystemTable, check_options, expand_grid, read_options
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.plans import Decoding, Plan, System
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.training.options import Options

logger = logging.getLogger(__name__)

_TOP_KEYS = "title output reuse entity_accuracy meteor published_in published_for published decodings systems".split()
_METRICS = ("bleu", "chrf", "ter", "meteor")


def read_experiment(
    path: Path | str,
    *,
    corpus: Path | str | None = None,
    output: Path | str | None = None,
    seeds: Sequence[int] | None = None,
    train: str = "",
    reuse: Sequence[Path | str] = (),
    allow_other_features: bool = False,
) -> Experiment:
    """`corpus`, `output` and `seeds` replace those at the top of the file, and `train` goes over every system's.

    The file is fitted to such a corpus, and each system gets those of the options that it takes.
    `reuse` adds to the file's folders. `allow_other_features` keeps results from another copy of the features.
    """
    top, folder = Section.read(Path(path)), Path(path).resolve().parent
    top.allow(*SHARED_KEYS, *_TOP_KEYS)
    further, open_corpus = check_options(Options.parse(train), "train"), functools.cache(Corpus.open)
    if corpus is not None:
        top = for_corpus(top, open_corpus(_place(Path(corpus))), further)
    tables = _tables(top)

    def corpus_of(section: Section) -> Corpus:
        if section is top and corpus is not None:
            return open_corpus(_place(Path(corpus)))
        if (named := section.place("corpus")) is None:
            raise InputError(f'{path} names no corpus; add corpus = "FOLDER" at its top, or give --corpus')
        with section.blame("corpus"):
            return open_corpus(_place(named))

    def settings(options: dict[str, Options]) -> dict[str, Settings]:
        given = None if seeds is None else list(seeds)
        return {name: t.settings(corpus_of(t.giving("corpus")), given, options[name]) for name, t in tables.items()}

    systems = settings(share_out(further, settings(dict.fromkeys(tables, further)), folder))
    if sum(len(system.row.seeds) for system in systems.values()) > MAX_RUNS:
        raise top.error("systems", f"more than the limit of {MAX_RUNS:,} runs")
    name, main = Path(path).stem, corpus_of(top)
    output = _place(Path(output or top.place("output") or f"runs/{name}"))
    title, source = top.get("title", str, default=name), top.get("published_in", str)
    plan = Plan(name, title, main.source_lang, main.target_lang, [], [], source, os.path.relpath(main.root, output))
    others = [Runs.open(other).root.resolve() for other in reuse]
    others += [output.parent / other for other in top.many("reuse", str, default=[])]
    if (entities := top.get("entity_accuracy", str)) is not None:
        with top.blame("entity_accuracy"):
            EntitySet.open(main, entities)
    meteor = top.place("meteor")
    experiment = Experiment(Path(path), folder, output, plan, systems, others, entities, meteor, allow_other_features)
    _check_links(experiment, tables)
    _check_decodings(top, main, systems)
    return _completed(experiment, tables, top, main)


def _completed(experiment: Experiment, tables: dict[str, SystemTable], top: Section, corpus: Corpus) -> Experiment:
    """With each system's outputs and the plan's rows, which need the other systems."""
    systems = {}
    for name, system in experiment.systems.items():
        trained = experiment.systems[next(iter(system.row.members), name)]
        outputs = tables[name].outputs(system, trained.train)
        systems[name] = replace(system, row=replace(system.row, decodings=[o.name for o in outputs]), outputs=outputs)
    found = {o.name: Decoding(o.name, o.split, o.extra) for system in systems.values() for o in system.outputs}
    figures, pair = _published(top.child("published"), systems), f"{corpus.source_lang}-{corpus.target_lang}"
    known = [*found, *corpus.splits] if top.get("published_for", str, default=pair) == pair else []
    if absent := dict.fromkeys(name for own in figures.values() for name in own if name not in known):
        cause = f"{corpus.root} has no such test set" if known else f"they are not for {pair}"
        logger.warning(f"the published figures for {', '.join(absent)} are left out, since {cause}")
    figures = {system: {name: own[name] for name in own if name in known} for system, own in figures.items()}
    rows = [replace(row, published=figures.get(row.name, {})) for row in _with_controls(systems)]
    plan = replace(experiment.plan, decodings=sorted(found.values(), key=lambda d: d.extra), systems=rows)
    return replace(experiment, plan=plan, systems=systems)


def _place(path: Path) -> Path:
    if os.pathsep in str(path.resolve()):
        raise InputError(f"{path.resolve()}: fairseq splits paths at {os.pathsep!r}, so choose a folder without one")
    return path.resolve()


def _tables(top: Section) -> dict[str, SystemTable]:
    tables: dict[str, SystemTable] = {}
    for section in top.child("systems").children():
        for name, own in expand_grid(section):
            # Names are folders, and some file systems ignore letter case.
            if name.lower() in tables:
                raise own.error("", f"a second system named {name}")
            tables[name.lower()] = SystemTable(name, own, top)
        if len(tables) > MAX_RUNS:
            raise top.error("systems", f"more than the limit of {MAX_RUNS:,} runs")
    if not tables:
        raise InputError(f"{top.path} has no systems; add a table such as [systems.emmt]")
    for section, users in [(top, list(tables.values())), *((table.own, [table]) for table in tables.values())]:
        for option in read_options(section, "without").names:
            if option not in (known := {name for table in users for name in table.inherited(section)}):
                raise section.error("without", f"there is no {option} to remove{suggestion(option, known)}")
    return {table.name: table for table in tables.values()}


def _check_links(experiment: Experiment, tables: dict[str, SystemTable]) -> None:
    systems = experiment.systems
    needs: dict[str, set[str]] = {name: set() for name in systems}
    for name, system in systems.items():
        table = tables[name]
        for key in ("baseline", "control_of"):
            if (other := getattr(system.row, key)) and other not in systems:
                typed = table.giving(key).get(key, str)
                raise table.giving(key).error(key, f"there is no system {typed!r}{suggestion(typed, systems)}")
        with table.own.blame("ensemble" if system.members else "model" if system.external else "train"):
            for reference in system.references:
                for seed in system.row.seeds or [0]:
                    experiment.resolve(reference, seed)
                needs[name].add(name_part(reference.partition(":")[0]))
    try:
        graphlib.TopologicalSorter(needs).prepare()
    except graphlib.CycleError as error:
        cause = f"these need each other's checkpoints: {', '.join(error.args[1][:-1])}"
        raise tables[error.args[1][0]].own.error("train", cause) from None


def _check_decodings(top: Section, corpus: Corpus, systems: dict[str, Settings]) -> None:
    for section in top.child("decodings").children():
        section.allow("split", "decode", "systems", "reference")
        with section.blame(""):
            if check_name(section.trail[-1], "the name") in corpus.splits:
                raise InputError("a split has this name, and so has its translation; choose another")
        for pattern in section.many("systems", str, default=[]):
            if not any(fnmatch.fnmatchcase(name, pattern) for name in systems):
                raise section.error("systems", f"no system matches {pattern!r}{suggestion(pattern, systems)}")


def _with_controls(systems: dict[str, Settings]) -> Iterator[System]:
    """A system with another filler, or shuffled images, is the control of the one that differs in nothing else."""
    fillers, rest = {}, {}
    for name, system in systems.items():
        given = system.external
        fillers[name] = "shuffled" if given and given.shuffle_images else system.train.get("--filler", "vo").lower()
        options = frozenset(system.train.without("--filler").items)
        rest[name] = (
            system.corpus.root,
            system.checkpoint,
            options,
            repr(given and replace(given, shuffle_images=False)),
        )
    real = {rest[name]: name for name in reversed(systems) if fillers[name] == "vo" and systems[name].row.seeds}
    for name, system in systems.items():
        row = system.row
        if fillers[name] != "vo":
            row = replace(row, control=fillers[name], control_of=row.control_of or real.get(rest[name]))
        yield row


def _published(section: Section, systems: dict[str, Settings]) -> dict[str, dict]:
    """From metric, system, decoding in the file to system, decoding, metric."""
    found: dict[str, dict] = {}
    section.allow(*_METRICS)
    for metric in section.children():
        metric.allow(*systems)
        for system in metric.children():
            for decoding in system.values:
                if not math.isfinite(figure := system.get(decoding, float, int)):
                    raise system.error(decoding, "must be a number")
                found.setdefault(system.trail[-1], {}).setdefault(decoding, {})[metric.trail[-1]] = float(figure)
    return found
