"""`emmt score --baseline`: the runs of a system against the runs of its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.evaluate.score import Scorer, Scores
from fairseq_emmt.evaluate.significance import paired_tests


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
    """`translations` are the first run's. `gain` and `p_value` are of BLEU, and None without a baseline."""

    translations: list[str]
    runs: list[Scores]
    baseline: list[Scores]
    gain: float | None = None
    p_value: float | None = None


def spread(runs: Sequence[Scores], metric: str) -> Spread | None:
    """None unless every run has the metric."""
    values = tuple(getattr(run, metric) for run in runs)
    return Spread(values) if values and None not in values else None


def compare(
    hypotheses: Sequence[Path | str],
    baseline: Sequence[Path | str],
    reference: Path | str,
    *,
    subset: bool = False,
    **options: Any,
) -> Comparison:
    """Score one file for each seed of a system and of its baseline, if any. The options are `Scorer`'s."""
    paths, count = [*hypotheses, *baseline], len(hypotheses)
    outputs, references = read_outputs(paths, reference, subset)
    scorer = Scorer(reference, references, **options)
    scores = list(map(scorer.scores, outputs, paths))
    ours, theirs = scores[:count], scores[count:]
    if not theirs:
        return Comparison(outputs[0], ours, theirs)
    counts = list(map(scorer.counts, outputs))
    gain = fmean(run.bleu for run in ours) - fmean(run.bleu for run in theirs)
    return Comparison(outputs[0], ours, theirs, gain, paired_tests([(counts[:count], counts[count:])])[0])
