"""`emmt score --baseline`: the runs of a system against the runs of its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_numbered, read_references
from fairseq_emmt.evaluate.outside import OutsideMetric
from fairseq_emmt.evaluate.score import Scorer, Scores
from fairseq_emmt.evaluate.significance import paired_tests
from fairseq_emmt.formats.text import read_lines


@dataclass(frozen=True)
class Spread:
    """One score from each run."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return fmean(self.values)

    @property
    def deviation(self) -> float | None:
        """The sample deviation, which one run does not have."""
        return stdev(self.values) if len(self.values) > 1 else None

    def __format__(self, spec: str) -> str:
        return format(self.mean, spec) + ("" if self.deviation is None else f" ± {self.deviation:{spec}}")


@dataclass(frozen=True)
class Comparison:
    """`translations` are the first run's. `gain` and `p_value` are of BLEU, and None without a baseline.

    `outside` has the outside metric of the system and of its baseline. `p_values` has each test by its metric's name.
    """

    translations: list[str]
    runs: list[Scores]
    baseline: list[Scores]
    gain: float | None = None
    p_value: float | None = None
    outside: tuple[Spread | None, Spread | None] = (None, None)
    p_values: dict[str, float] = field(default_factory=dict)


def spread(runs: Sequence[Scores], metric: str) -> Spread | None:
    """None unless every run has the metric."""
    values = tuple(getattr(run, metric) for run in runs)
    return Spread(values) if values and None not in values else None


def compare(
    hypotheses: Sequence[Path | str],
    baseline: Sequence[Path | str],
    reference: Path | str,
    *more: Path | str,
    subset: bool = False,
    metric: OutsideMetric | None = None,
    source: Path | str | None = None,
    **options: Any,
) -> Comparison:
    """Score one file for each seed of a system and of its baseline, if any. The options are `Scorer`'s.

    `more` are further references. The `scores` of an outside `metric` name each file as {hypothesis}, and its
    `command` may read the `source`.
    """
    paths, count = [*hypotheses, *baseline], len(hypotheses)
    outputs, references, lines = read_numbered(paths, reference, subset)

    def in_step(path: Path | str, texts: list[str]) -> list[str]:
        if len(texts) <= lines[-1] or (not subset and any(texts[len(lines) :])):
            raise InputError(f"{path} has {len(texts)} lines, and so is not in step with {reference}")
        return [texts[line] for line in lines]

    options["more"], measured = [in_step(path, read_references(path)) for path in more], []
    if metric is not None and metric.command is None:
        if len({metric.file(hypothesis=path) for path in paths}) < len(set(paths)):
            raise InputError("--scores must name a file for each output, as '{hypothesis}.scores'")
        measured = [metric.read(len(references), hypothesis=path) for path in paths]
    elif metric is not None:
        if more and "{reference}" in str(metric.command):
            raise InputError("--command can be given one {reference}, so give one --ref")
        sources = None if source is None else in_step(source, read_lines(Path(source)))
        measured = [metric.run(sources, run, references) for run in outputs]
    means = tuple(float(counts[:, 0].mean()) for counts in measured)
    outside = Spread(means[:count]) if means else None, Spread(means[count:]) if means and baseline else None
    scorer = Scorer(reference, references, **options)
    scores = list(map(scorer.scores, outputs, paths))
    ours, theirs = scores[:count], scores[count:]
    if not theirs:
        return Comparison(outputs[0], ours, theirs, outside=outside)
    counts = {"BLEU": list(map(scorer.counts, outputs))}
    if spread(scores, "ter"):
        counts["TER"] = [scorer.ter(run)[1]["ter"] for run in outputs]
    if metric is not None:
        counts[metric.name] = measured
    p_values = dict(zip(counts, paired_tests([(runs[:count], runs[count:]) for runs in counts.values()]), strict=True))
    gain = fmean(run.bleu for run in ours) - fmean(run.bleu for run in theirs)
    return Comparison(outputs[0], ours, theirs, gain, p_values["BLEU"], outside, p_values)
