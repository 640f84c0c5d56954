"""The results as tables of plain text, which each format then lays out and escapes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fairseq_emmt.evaluate.additions import ENTITIES
from fairseq_emmt.evaluate.significance import TRIALS
from fairseq_emmt.report.results import ACCURACIES, SCORES, Cell, Results
from fairseq_emmt.report.verdicts import doubt, format_p, signed, verdicts

METRICS = (*SCORES, ENTITIES)
MISSING = "missing"
DOUBT = "† Significant, but from a single run or from seeds that overlap the baseline's."

Column = tuple[str, Callable[[Cell], str]]
"""A heading, and the text of a cell under it."""


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold words and the others figures. `groups` names each column's test set, if wide."""

    title: str
    header: list[str]
    groups: list[str]
    rows: list[list[str]]
    labels: int
    sentences: list[str]


def build_tables(results: Results, metrics: Sequence[str], wide: bool) -> list[Table]:
    """A table of scores and one of entity accuracy for each test set, or if `wide` for all sets side by side."""
    tables = []
    for part in [results.cells] if wide and results.cells else [{name: row} for name, row in results.cells.items()]:
        if any(metric in SCORES for metric in metrics):
            columns = {name: score_columns(cells, metrics) for name, cells in part.items()}
            sentences = [sentence for cells in part.values() for sentence in verdicts(cells)]
            tables.append(_table(", ".join(part), part, columns, sentences if "bleu" in metrics else []))
        counted = {name: rows for name, cells in part.items() if (rows := entity_rows(cells))}
        if ENTITIES in metrics and counted:
            columns = {name: entity_columns(cells) for name, cells in counted.items()}
            tables.append(_table(f"Entity accuracy on {', '.join(counted)}", counted, columns, []))
    return tables


def score_columns(cells: Sequence[Cell], metrics: Sequence[str]) -> list[Column]:
    """The columns that have anything to show. BLEU has the gain and its test; without BLEU, the first metric."""
    scores = [metric for metric in metrics if metric in SCORES]
    columns: list[Column] = [("Runs", _runs)]
    for metric in scores:
        columns.append((SCORES[metric], _value(metric)))
        if metric == ("bleu" if "bleu" in scores else scores[0]):
            columns.append(("Gain", _gain(metric)))
        if metric == "bleu":
            columns.append(("p", _p_value))
        columns.append(("Published" if metric == "bleu" else f"Published {SCORES[metric]}", _published(metric)))
    return _filled(columns, cells)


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


def build_notes(results: Results, metrics: Sequence[str]) -> list[str]:
    """How the figures were made, and what is wrong with any of them."""
    cells = [cell for row in results.cells.values() for cell in row]
    notes = ["Figures are the mean and sample deviation over runs."]
    baselines = list(dict.fromkeys(cell.baseline.system.label for cell in cells if cell.baseline and cell.planned))
    if len(baselines) == 1:
        notes.append(f"The baseline is {baselines[0]}.")
    if "bleu" in metrics and any(cell.test or cell.control_tests for cell in cells):
        notes.append(
            f"p is for BLEU: approximate randomisation over sentences and runs, {TRIALS:,} trials, "
            "with Holm's correction within each test set."
        )
    if "bleu" in metrics and any(doubt(cell, cell.test) for cell in cells):
        notes.append(DOUBT)
    if results.plan.published_in and any(metric in cell.published for cell in cells for metric in metrics):
        notes.append(f"Published: {results.plan.published_in.rstrip('.')}.")
    if ENTITIES in metrics and any(cell.difference() for cell in cells):
        notes.append("Difference is the other words' increment less the entity words': lower favours entities.")
    for metric in metrics:
        key, name = ("entity", "Entity accuracy") if metric == ENTITIES else (metric, SCORES[metric])
        signatures = dict.fromkeys(cell.figures[key].signature for cell in cells if key in cell.figures)
        notes += [f"{name}: {signature}" for signature in signatures]
    return notes + results.notes + [note for cell in cells for note in cell.notes]


def _table(title: str, part: dict[str, list[Cell]], columns: dict[str, list[Column]], sentences: list[str]) -> Table:
    cells = [cell for row in part.values() for cell in row]
    labels = ["System", "Baseline"][: 1 + shows_baselines(cells)]
    found = {(cell.system.name, cell.decoding): cell for cell in cells}
    rows = []
    for system, first in {cell.system.name: cell for cell in cells}.items():
        row = [first.system.label, first.baseline.system.label if first.baseline else ""][: len(labels)]
        for name in part:
            row += [text(found[system, name]) if (system, name) in found else "" for _, text in columns[name]]
        rows.append(row)
    header = labels + [heading for name in part for heading, _ in columns[name]]
    groups = [""] * len(labels) + [name if len(part) > 1 else "" for name in part for _ in columns[name]]
    return Table(title, header, groups, rows, len(labels), sentences)


def _filled(columns: list[Column], cells: Sequence[Cell]) -> list[Column]:
    return [(heading, text) for heading, text in columns if any(map(text, cells))]


def _runs(cell: Cell) -> str:
    done = len(cell.runs)
    return "" if not cell.planned else str(done) if done == cell.planned else f"{done} of {cell.planned}"


def _p_value(cell: Cell) -> str:
    return format_p(cell.test.p_value) + "†" * bool(doubt(cell, cell.test)) if cell.test else ""


def _value(metric: str, absent: str = "") -> Callable[[Cell], str]:
    def text(cell: Cell) -> str:
        if metric in cell.figures:
            return f"{cell.figures[metric].spread:.2f}"
        return MISSING if cell.planned and not cell.runs else absent

    return text


def _gain(metric: str) -> Callable[[Cell], str]:
    return lambda cell: signed(cell.gain(metric))


def _published(metric: str) -> Callable[[Cell], str]:
    return lambda cell: str(cell.published.get(metric, ""))
