"""The figures of a report, from stored scores alone: no model, reference or output is read."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.additions import ENTITIES, METEOR, OUTSIDE, TER
from fairseq_emmt.evaluate.compare import Spread
from fairseq_emmt.evaluate.entity_accuracy import Accuracy, Counts
from fairseq_emmt.evaluate.significance import ALPHA, holm, paired_tests, ratio
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.plans import VALID, Plan, System
from fairseq_emmt.formats.runs import FEATURES, Run, Runs, RunScores


@dataclass(frozen=True)
class Metric:
    name: str
    lower_is_better: bool = False
    digits: int = 2

    @property
    def key(self) -> str:
        return self.name.lower().replace(" ", "_")


BLEU, LENGTH = Metric("BLEU"), Metric("Length ratio")  # more of the second is neither better nor worse
SCORES = {metric.key: metric for metric in (BLEU, Metric("chrF"), Metric("TER", True), Metric("METEOR"), LENGTH)}
ACCURACIES = {"entity": "Entity", "other": "Other", "all": "All"}


@dataclass(frozen=True)
class Figure:
    """A metric over a system's runs. Two figures compare only if `signature` and `references` agree.

    `counts` has each run's sentence statistics, if all have them, so that it can be tested.
    """

    spread: Spread
    seeds: list[int]
    signature: str
    references: str
    counts: list[np.ndarray] = field(default_factory=list, compare=False)


@dataclass
class Test:
    """A system against another. `p_value` is Holm's, and `unadjusted` the test's own; None with no test."""

    other: "Cell"
    gain: float
    p_value: float | None = None
    unadjusted: float | None = None

    @property
    def significant(self) -> bool:
        return self.p_value is not None and self.p_value < ALPHA


@dataclass
class Cell:
    """One system on one test set. `figures` has the key of each `Metric`, or of `ACCURACIES`, that was measured.

    By the same keys, `tests` has it against its baseline, and `controls` against each of its controls.
    """

    system: System
    decoding: str
    figures: dict[str, Figure] = field(default_factory=dict)
    runs: list[tuple[Run, RunScores]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    baseline: "Cell | None" = None
    tests: dict[str, Test] = field(default_factory=dict)
    controls: dict[str, list[Test]] = field(default_factory=dict)

    @cached_property
    def record(self) -> dict[str, Any]:
        """The `run.json` of one of its runs."""
        return next(filter(None, (run.record() for run, _ in self.runs)), {"train": {}, "decode": {}})

    @property
    def lang(self) -> str:
        return self.runs[0][1].lang if self.runs else ""

    @property
    def planned(self) -> int:
        return len(self.system.seeds) if self.decoding in self.system.decodings else 0

    @property
    def published(self) -> dict[str, float]:
        return self.system.published.get(self.decoding, {})

    def over(self, other: "Cell | None", metric: str) -> float | None:
        """The difference of the means, if both have the metric and it was computed in the same way."""
        ours, theirs = self.figures.get(metric), other.figures.get(metric) if other else None
        if ours and theirs and (ours.signature, ours.references) == (theirs.signature, theirs.references):
            return ours.spread.mean - theirs.spread.mean
        return None

    def gain(self, metric: str) -> float | None:
        return self.over(self.baseline, metric)

    def difference(self) -> Spread | None:
        """For each run, the other words' increment less the entity words'."""
        if self.baseline is None or self.gain("entity") is None:
            return None
        start = self.baseline.figures["other"].spread.mean - self.baseline.figures["entity"].spread.mean
        values = zip(self.figures["other"].spread.values, self.figures["entity"].spread.values, strict=True)
        return Spread(tuple(other - entity - start for other, entity in values))


@dataclass(frozen=True)
class Results:
    """`cells` maps each test set to its systems, in the plan's order unless they were `picked` by name.

    `scores` has the built-in metrics and any from outside.
    """

    plan: Plan
    cells: dict[str, list[Cell]]
    notes: list[str] = field(default_factory=list)
    scores: dict[str, Metric] = field(default_factory=SCORES.copy)
    picked: bool = False

    def ranks(self, metric: str) -> bool:
        """Every metric does but our own length ratio."""
        return self.scores.get(metric) is not LENGTH

    def has(self, metric: str) -> bool:
        return any(metric in cell.figures or metric in cell.published for row in self.cells.values() for cell in row)


def collect(runs: Runs, sets: Sequence[str] | None = None, systems: Sequence[str] | None = None) -> Results:
    """Read and test the named test sets and systems: by default all, with validation only if there is no other.

    Holm's correction counts every system of the experiment, so that showing fewer changes no p-value.
    """
    plan = runs.plan
    known = [decoding.name for decoding in plan.decodings]
    for name in sets or ():
        if name not in known:
            raise InputError(f"{plan.name} has no test set {name!r}; it has {', '.join(known)}")
    names = sets or [*plan.test_sets, *(decoding.name for decoding in plan.decodings if decoding.extra)] or known
    shown = [plan.system(name).name for name in systems or ()] or [system.name for system in plan.systems]
    scores = SCORES.copy()
    columns = {name: {system.name: _read_cell(runs, system, name, scores) for system in plan.systems} for name in names}
    _test(list(columns.values()), list(scores))
    chosen = {name: [column[system] for system in shown] for name, column in columns.items()}
    filled = {name: [cell for cell in cells if cell.planned or cell.published] for name, cells in chosen.items()}
    notes = _feature_notes(runs) + _limit_notes(runs)
    return Results(plan, {name: cells for name, cells in filled.items() if cells}, notes, scores, bool(systems))


def _feature_notes(runs: Runs) -> list[str]:
    """Names the runs that read another copy of a feature set than most did, for the same text."""
    copies: dict[tuple[str, str], dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        record = run.record() or {"data": {}, "decode": {}}
        training = hash_value({key: value for key, value in record["data"].items() if "/" not in key})
        for text, step in [(training, record["data"]), *((step["data"], step) for step in record["decode"].values())]:
            for key in filter(lambda key: key.startswith(FEATURES), step):
                copies[key, text][step[key]].append(run)
    odd: dict[str, dict[str, None]] = defaultdict(dict)
    for (key, _), by_hash in copies.items():
        for group in sorted(by_hash.values(), key=len, reverse=True)[1:]:
            odd[key] |= dict.fromkeys(map(str, group))
    return [f"{', '.join(names)} had another copy of {key} than the other runs." for key, names in odd.items()]


def _limit_notes(runs: Runs) -> list[str]:
    """Names the runs that were decoded under another length limit than most, as those added to an older table are."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for run in runs:
        step = (run.record() or {"decode": {}})["decode"].get(VALID)
        if step and not step.keys() & {"model", "outputs"}:  # which fairseq-generate did not decode
            groups[step.get("--max-len-a"), step.get("--max-len-b")].append(str(run))
    odd = [name for group in sorted(groups.values(), key=len, reverse=True)[1:] for name in group]
    return [f"{', '.join(odd)} had another length limit than the other runs."] if odd else []


def _read_cell(runs: Runs, system: System, decoding: str, metrics: dict[str, Metric]) -> Cell:
    """Any outside metric is added to `metrics`."""
    cell = Cell(system, decoding)
    done = [(run, scores) for run in runs.of(system.name) if cell.planned and (scores := run.scores(decoding))]
    measured: dict[str, list[tuple[tuple[str, str], int, float, Any]]] = defaultdict(list)
    for run, scores in done:
        references = hash_value([scores.lang, scores.lines, scores.reference_sha256])
        for metric, (value, signature, counts) in _measures(run, decoding, scores, metrics).items():
            measured[metric].append(((signature, references), run.seed, value, counts))
        cell.notes += [f"{run}, {decoding}: {warning}." for warning in scores.values.get("warnings", ())]
    for metric, rows in measured.items():
        ((basis, _),) = Counter(row[0] for row in rows).most_common(1)
        _, seeds, values, counts = zip(*(row for row in rows if row[0] == basis), strict=True)
        whole = [] if any(one is None for one in counts) else list(counts)
        cell.figures[metric] = Figure(Spread(values), list(seeds), *basis, whole)
        if (left := [str(run) for run, _ in done if run.seed not in seeds]) and metric not in ("other", "all"):
            name = metrics[metric].name if metric in metrics else "Entity accuracy"
            cell.notes.append(f"{name} on {decoding} leaves out {', '.join(left)}: not scored like the others.")
    cell.runs = [(run, scores) for run, scores in done if run.seed in cell.figures["bleu"].seeds]
    return cell


def _measures(
    run: Run, decoding: str, scores: RunScores, metrics: dict[str, Metric]
) -> dict[str, tuple[float, str, np.ndarray | None]]:
    """Each metric's value, signature and sentence statistics."""
    analyses = {name: one for name in run.analyses(decoding) if (one := run.scores(decoding, name))}
    try:
        values, counts = dict(scores.values), dict(scores.statistics)
        for name in analyses.keys() & {METEOR, TER}:
            values, counts = values | analyses[name].values, counts | dict(analyses[name].statistics)
        found: dict[str, Any] = {"bleu": (float(values["bleu"]), values["signature"], counts["bleu"])}
        found[LENGTH.key] = float(ratio(counts["bleu"].sum(0)[:2])), "output over references, in BLEU's words", None
        for key in ("chrf", TER, METEOR):
            if values.get(key) is not None:
                found[key] = float(values[key]), values[f"{key}_signature"], counts.get(key)
        for stored in (stored for name, stored in analyses.items() if name.startswith(OUTSIDE)):
            metric = Metric(str(stored.values["name"]), stored.values["lower_is_better"], 4)
            own = stored.statistics["scores"]
            if metrics.get(metric.key, LENGTH) is LENGTH:  # a user's own `length_ratio` takes the place of ours
                metrics[metric.key] = metric
            found[metric.key] = float(ratio(own.sum(0))), stored.values["signature"], own
        if entities := analyses.get(ENTITIES):
            accuracy = Accuracy.of([Counts(**entities.values["counts"])])
            signature = "aligner:{aligner}|entities:{entities}|words:{entities_sha256:.8}".format(**entities.values)
            found |= {key: (getattr(accuracy, key), signature, None) for key in ACCURACIES}
        shapes = {key: own.shape for key, (_, _, own) in found.items() if own is not None}
        if all(shape == (values["sentences"], 10 if key == "bleu" else 2) for key, shape in shapes.items()):
            return found
    except (KeyError, TypeError, ValueError, IndexError):
        pass
    raise InputError(f"{run.folder / 'scores'}: the scores of {decoding} are damaged; remove them and score again")


def _test(columns: list[dict[str, Cell]], metrics: list[str]) -> None:
    """A test set has two families of tests for each metric: systems against their baselines, and their controls."""
    families: list[list[tuple[Cell, Test, str]]] = []
    for column in columns:
        for cell in column.values():
            cell.baseline = column.get(cell.system.baseline or "") if cell.system.baseline != cell.system.name else None
            if cell.runs and cell.baseline and cell.baseline.runs and cell.gain("bleu") is None:
                cell.notes.append(f"{cell.system.name} and its baseline were not scored alike on {cell.decoding}.")
        baselines = [(cell, cell.baseline) for cell in column.values() if cell.baseline]
        controls = [(column[name], cell) for cell in column.values() if (name := cell.system.control_of) in column]
        for key, pairs in itertools.product(metrics, (baselines, controls)):
            families.append([])
            for cell, other in pairs:
                if (gain := cell.over(other, key)) is not None:
                    test = Test(other, gain)
                    if pairs is baselines:
                        cell.tests[key] = test
                    else:
                        cell.controls.setdefault(key, []).append(test)
                    families[-1] += [(cell, test, key)] * all(side.figures[key].counts for side in (cell, other))
    # All at once, so that they share their random draws.
    compared = [(a.figures[key].counts, t.other.figures[key].counts) for family in families for a, t, key in family]
    p_values = iter(paired_tests(compared))
    for family in families:
        unadjusted = [next(p_values) for _ in family]
        for (_, test, _), *both in zip(family, holm(unadjusted), unadjusted, strict=True):
            test.p_value, test.unadjusted = both
