"""The numbers behind the page's charts. The template draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fairseq_emmt.report.results import Cell, Metric

# Each chart takes the first column that a run has logged. EMMT's plain training loss mixes its two tasks.
_CURVES = (
    ("Validation BLEU", "valid", ("bleu",)),
    ("Validation loss", "valid", ("loss",)),
    ("Training loss, translation", "train", ("translation_loss", "loss")),
)


@dataclass(frozen=True)
class Axis:
    """Round ticks that enclose some values. Called with a value, it gives its place from 0 to 100."""

    ticks: list[float]

    @classmethod
    def around(cls, values: Iterable[float], smallest_step: float = 0.01) -> "Axis":
        found = list(values) or [0.0]
        rough = max((max(found) - min(found)) / 5, smallest_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        # Rounded, since a perfect BLEU is a hair above 100.
        first, last = math.floor(round(min(found) / step, 6)), math.ceil(round(max(found) / step, 6))
        return cls([round(step * number, 9) for number in range(first - (first == last), last + 1)])

    def __call__(self, value: float) -> float:
        return round(100 * (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 2)


@dataclass(frozen=True)
class Line:
    cell: Cell
    seed: int
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class Curves:
    title: str
    epochs: Axis
    values: Axis
    lines: list[Line]


def learning_curves(cells: Sequence[Cell]) -> list[Curves]:
    """One line for each run of these systems, in each chart that has any."""
    trained = [(cell, run.seed, found) for cell in cells for run, _ in cell.runs if (found := run.training())]
    charts = []
    for title, stage, names in _CURVES:
        lines = []
        for cell, seed, training in trained:
            columns = training.curves.get(stage, {})
            values = next((columns[name] for name in names if name in columns), [])
            pairs = zip(columns.get("epoch", []), values, strict=False)
            if points := [(x, y) for x, y in pairs if x is not None and y is not None and math.isfinite(y)]:
                lines.append(Line(cell, seed, points))
        if lines:
            xs, ys = zip(*(point for line in lines for point in line.points), strict=True)
            charts.append(Curves(title, Axis.around(xs, 1), Axis.around(ys), lines))
    return charts


def score_axis(cells: Sequence[Cell], metric: Metric) -> Axis:
    key = metric.key
    ours = [value for cell in cells if key in cell.figures for value in cell.figures[key].spread.values]
    published = [cell.published[key] for cell in cells if key in cell.published]
    return Axis.around(ours + published, 10.0 ** (1 - metric.digits))


def entity_axis(cells: Sequence[Cell]) -> Axis:
    """One scale for the increments and their difference."""
    values = [0.0]
    for cell in cells:
        if spread := cell.difference():
            values += [*spread.values, cell.gain("entity") or 0, cell.gain("other") or 0]
    return Axis.around(values, 0.1)
