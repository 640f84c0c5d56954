"""The figures of a report, from stored scores alone: no model, reference or output is read."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.additions import ENTITIES, METEOR
from fairseq_emmt.evaluate.compare import Spread
from fairseq_emmt.evaluate.entity_accuracy import Accuracy, Counts
from fairseq_emmt.evaluate.significance import holm, paired_tests
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.plans import VALID, Plan, System
from fairseq_emmt.formats.runs import FEATURES, Run, Runs, RunScores

SCORES = {"bleu": "BLEU", "chrf": "chrF", "meteor": "METEOR"}
ACCURACIES = {"entity": "Entity", "other": "Other", "all": "All"}


@dataclass(frozen=True)
class Figure:
    """A metric over a system's runs. Two figures compare only if `signature` and `references` agree."""

    spread: Spread
    seeds: list[int]
    signature: str
    references: str


@dataclass(frozen=True)
class Test:
    """A system against another. `p_value` is Holm's, and `unadjusted` the test's own."""

    other: "Cell"
    gain: float
    p_value: float
    unadjusted: float


@dataclass
class Cell:
    """One system on one test set. `figures` has a key of `SCORES` or `ACCURACIES` for what was measured."""

    system: System
    decoding: str
    figures: dict[str, Figure] = field(default_factory=dict)
    runs: list[tuple[Run, RunScores]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    baseline: "Cell | None" = None
    test: Test | None = None
    control_tests: list[Test] = field(default_factory=list)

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
    """`cells` maps each test set to its systems, in the plan's order."""

    plan: Plan
    cells: dict[str, list[Cell]]
    notes: list[str] = field(default_factory=list)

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
    columns = {name: {system.name: _read_cell(runs, system, name) for system in plan.systems} for name in names}
    _test(list(columns.values()))
    chosen = {name: [column[system] for system in shown] for name, column in columns.items()}
    filled = {name: [cell for cell in cells if cell.planned or cell.published] for name, cells in chosen.items()}
    return Results(
        plan, {name: cells for name, cells in filled.items() if cells}, _feature_notes(runs) + _limit_notes(runs)
    )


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


def _read_cell(runs: Runs, system: System, decoding: str) -> Cell:
    cell = Cell(system, decoding)
    done = [(run, scores) for run in runs.of(system.name) if cell.planned and (scores := run.scores(decoding))]
    measured: dict[str, dict[int, tuple[float, tuple[str, str]]]] = {metric: {} for metric in (*SCORES, *ACCURACIES)}
    for run, scores in done:
        references = hash_value([scores.lang, scores.lines, scores.reference_sha256])
        for metric, (value, signature) in _measures(run, decoding, scores).items():
            measured[metric][run.seed] = value, (signature, references)
        cell.notes += [f"{run}, {decoding}: {warning}." for warning in scores.values.get("warnings", ())]
    for metric, by_seed in measured.items():
        if by_seed:
            ((basis, _),) = Counter(basis for _, basis in by_seed.values()).most_common(1)
            seeds = [seed for seed in by_seed if by_seed[seed][1] == basis]
            cell.figures[metric] = Figure(Spread(tuple(by_seed[seed][0] for seed in seeds)), seeds, *basis)
            if (left := [str(run) for run, _ in done if run.seed not in seeds]) and metric not in ("other", "all"):
                name = SCORES.get(metric, "Entity accuracy")
                cell.notes.append(f"{name} on {decoding} leaves out {', '.join(left)}: not scored like the others.")
    cell.runs = [(run, scores) for run, scores in done if run.seed in cell.figures["bleu"].seeds]
    return cell


def _measures(run: Run, decoding: str, scores: RunScores) -> dict[str, tuple[float, str]]:
    """Each metric's value and signature."""
    meteor, entities = (run.scores(decoding, analysis) for analysis in (METEOR, ENTITIES))
    try:
        values = scores.values | (meteor.values if meteor else {})
        found = {"bleu": (float(values["bleu"]), values["signature"])}
        for metric in ("chrf", "meteor"):
            if values.get(metric) is not None:
                found[metric] = float(values[metric]), values[f"{metric}_signature"]
        if entities is not None:
            accuracy = Accuracy.of([Counts(**entities.values["counts"])])
            signature = "aligner:{aligner}|entities:{entities}|words:{entities_sha256:.8}".format(**entities.values)
            found |= {metric: (getattr(accuracy, metric), signature) for metric in ACCURACIES}
        if scores.statistics["bleu"].shape == (values["sentences"], 10):
            return found
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{run.folder / 'scores'}: the scores of {decoding} are damaged; remove them and score again")


def _test(columns: list[dict[str, Cell]]) -> None:
    """Each test set has two families of tests: systems against their baselines, and against their controls."""
    families: list[tuple[bool, list[tuple[Cell, Cell, float]]]] = []
    for column in columns:
        for cell in column.values():
            cell.baseline = column.get(cell.system.baseline or "") if cell.system.baseline != cell.system.name else None
            if cell.runs and cell.baseline and cell.baseline.runs and cell.gain("bleu") is None:
                cell.notes.append(f"{cell.system.name} and its baseline were not scored alike on {cell.decoding}.")
        baselines = [(cell, cell.baseline) for cell in column.values() if cell.baseline]
        controls = [(column[name], cell) for cell in column.values() if (name := cell.system.control_of) in column]
        for is_control, pairs in ((False, baselines), (True, controls)):
            comparable = [(a, b, gain) for a, b in pairs if (gain := a.over(b, "bleu")) is not None]
            families.append((is_control, comparable))
    p_values = iter(paired_tests([(_counts(a), _counts(b)) for _, family in families for a, b, _ in family]))
    for is_control, family in families:
        unadjusted = [next(p_values) for _ in family]
        for (cell, other, gain), *both in zip(family, holm(unadjusted), unadjusted, strict=True):
            if is_control:
                cell.control_tests.append(Test(other, gain, *both))
            else:
                cell.test = Test(other, gain, *both)


def _counts(cell: Cell) -> list:
    return [scores.statistics["bleu"] for _, scores in cell.runs]
