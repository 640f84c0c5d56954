"""The results as tables of plain text, which each format then lays out and escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_emmt.evaluate.additions import ENTITIES
from fairseq_emmt.evaluate.significance import TRIALS
from fairseq_emmt.formats.plans import System
from fairseq_emmt.report.results import ACCURACIES, SCORES, Cell, Metric, Results
from fairseq_emmt.report.terms import about, glossary
from fairseq_emmt.report.verdicts import doubt, format_p, signed, verdicts

MISSING = "missing"
DOUBT = "† Significant, but from a single run or from seeds that overlap the baseline's."

Column = tuple[str, Callable[[Cell], str]]
"""A heading, and the text of a cell under it."""


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold words and the others figures. `groups` names each column's test set, if wide.

    `name` is for references to it. `systems` has, for each row, those whose labels it starts with.
    """

    name: str
    title: str
    header: list[str]
    groups: list[str]
    rows: list[list[str]]
    labels: int
    sentences: list[str]
    systems: list[list[System]]


def build_tables(results: Results, metrics: Sequence[str], wide: bool) -> list[Table]:
    """A table of scores and one of entity accuracy for each test set, or if `wide` for all sets side by side."""
    tables, scores = [], scores_among(results, metrics)
    for part in [results.cells] if wide and results.cells else [{name: row} for name, row in results.cells.items()]:
        if scores:
            columns = {name: score_columns(cells, scores) for name, cells in part.items()}
            sentences = [s for cells in part.values() for s in verdicts(cells, scores[0], results.picked).values()]
            tables.append(_table(f"tab:{results.plan.name}", "", part, columns, sentences))
        counted = {name: rows for name, cells in part.items() if (rows := entity_rows(cells))}
        if ENTITIES in metrics and counted:
            columns = {name: entity_columns(cells) for name, cells in counted.items()}
            tables.append(_table(f"tab:{results.plan.name}:entities", "Entity accuracy on ", counted, columns, []))
    return tables


def scores_among(results: Results, metrics: Sequence[str]) -> list[Metric]:
    return [results.scores[key] for key in metrics if key != ENTITIES]


def score_columns(cells: Sequence[Cell], scores: Sequence[Metric]) -> list[Column]:
    """The columns that have anything to show."""
    columns: list[Column] = [("Runs", _runs)]
    if len({cell.lang for cell in cells if cell.runs}) > 1:
        columns.append(("Language", lambda cell: cell.lang))
    for metric in scores:
        columns.append((metric.name, _value(metric.key, digits=metric.digits)))
        if metric in _tested(scores):
            prefix = "" if metric == scores[0] else f"{metric.name} "
            columns += [(f"{prefix}Gain", _gain(metric.key, metric.digits)), (f"{prefix}p", _p_value(metric.key))]
        columns.append(("Published" if metric.key == "bleu" else f"Published {metric.name}", _published(metric.key)))
    return _filled(columns, cells)


def _tested(scores: Sequence[Metric]) -> list[Metric]:
    """Those whose gain and test are shown: the first, and any from outside."""
    return [metric for metric in scores if metric == scores[0] or metric.key not in SCORES]


def entity_rows(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.planned] if any("entity" in cell.figures for cell in cells) else []


def entity_columns(cells: Sequence[Cell]) -> list[Column]:
    columns: list[Column] = [(name, _value(metric, MISSING)) for metric, name in ACCURACIES.items()]
    columns += [(f"{ACCURACIES[metric]} increment", _gain(metric)) for metric in ("entity", "other")]
    columns.append(("Difference", lambda cell: signed(spread.mean) if (spread := cell.difference()) else ""))
    return _filled(columns, cells)


def shows_baselines(cells: Sequence[Cell]) -> bool:
    """A single baseline is named in the notes; several need a column."""
    return len({cell.baseline.system.name for cell in cells if cell.baseline and cell.planned}) > 1


def explanations(results: Results) -> list[str]:
    terms = glossary([cell for row in results.cells.values() for cell in row])
    return [*filter(None, map(about, results.cells.values())), *(f"{term}: {text}." for term, text in terms.items())]


def build_notes(results: Results, metrics: Sequence[str]) -> list[str]:
    """How the figures were made, and what is wrong with any of them."""
    cells = [cell for row in results.cells.values() for cell in row]
    notes = ["Figures are the mean and sample deviation over runs."]
    baselines = list(dict.fromkeys(cell.baseline.system.label for cell in cells if cell.baseline and cell.planned))
    if len(baselines) == 1:
        notes.append(f"The baseline is {baselines[0]}.")
    scores = scores_among(results, metrics)
    tests = [
        (metric, cell, test)
        for metric in _tested(scores)
        for cell in cells
        for test in (cell.tests.get(metric.key), *cell.controls.get(metric.key, []))
        if test and test.p_value is not None
    ]
    if tests:
        notes.append(
            f"p is for {' or '.join(dict.fromkeys(metric.name for metric, _, _ in tests))}: approximate randomisation "
            f"over sentences and runs, {TRIALS:,} trials, with Holm's correction within each test set."
        )
    if any(doubt(cell, cell.tests.get(metric.key), metric.key) for metric, cell, _ in tests):
        notes.append(DOUBT)
    notes += [f"Lower is better for {metric.name}." for metric in scores if metric.lower_is_better]
    if results.plan.published_in and any(metric in cell.published for cell in cells for metric in metrics):
        notes.append(f"Published: {results.plan.published_in.rstrip('.')}.")
    if ENTITIES in metrics and any(cell.difference() for cell in cells):
        notes.append("Difference is the other words' increment less the entity words': lower favours entities.")
    for metric in metrics:
        key, name = ("entity", "Entity accuracy") if metric == ENTITIES else (metric, results.scores[metric].name)
        signatures = dict.fromkeys(cell.figures[key].signature for cell in cells if key in cell.figures)
        notes += [f"{name}: {signature}" for signature in signatures]
    return notes + results.notes + [note for cell in cells for note in cell.notes]


def _table(
    stem: str, title: str, part: dict[str, list[Cell]], columns: dict[str, list[Column]], sentences: list[str]
) -> Table:
    cells = [cell for row in part.values() for cell in row]
    labels = ["System", "Baseline"][: 1 + shows_baselines(cells)]
    found = {(cell.system.name, cell.decoding): cell for cell in cells}
    rows, systems = [], []
    for system, first in {cell.system.name: cell for cell in cells}.items():
        systems.append([cell.system for cell in (first, first.baseline) if cell][: len(labels)])
        row = [*(one.label for one in systems[-1]), ""][: len(labels)]
        for name in part:
            row += [text(found[system, name]) if (system, name) in found else "" for _, text in columns[name]]
        rows.append(row)
    header = labels + [heading for name in part for heading, _ in columns[name]]
    groups = [""] * len(labels) + [name if len(part) > 1 else "" for name in part for _ in columns[name]]
    name = ":".join([stem, *part])
    return Table(name, title + ", ".join(part), header, groups, rows, len(labels), sentences, systems)


def _filled(columns: list[Column], cells: Sequence[Cell]) -> list[Column]:
    return [(heading, text) for heading, text in columns if any(map(text, cells))]


def _runs(cell: Cell) -> str:
    done = len(cell.runs)
    return "" if not cell.planned else str(done) if done == cell.planned else f"{done} of {cell.planned}"


def _p_value(metric: str) -> Callable[[Cell], str]:
    def text(cell: Cell) -> str:
        test = cell.tests.get(metric)
        if test is None or test.p_value is None:
            return ""
        return format_p(test.p_value) + "†" * bool(doubt(cell, test, metric))

    return text


def _value(metric: str, absent: str = "", digits: int = 2) -> Callable[[Cell], str]:
    def text(cell: Cell) -> str:
        if metric in cell.figures:
            return f"{cell.figures[metric].spread:.{digits}f}"
        return MISSING if cell.planned and not cell.runs else absent

    return text


def _gain(metric: str, digits: int = 2) -> Callable[[Cell], str]:
    return lambda cell: signed(cell.gain(metric), digits)


def _published(metric: str) -> Callable[[Cell], str]:
    return lambda cell: str(cell.published.get(metric, ""))
