"""The awareness test (Elliott 2018): do sentences score better with their own images than with shuffled ones?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from fairseq_emmt.evaluate.hypotheses import read_numbers, read_outputs
from fairseq_emmt.evaluate.score import Scorer


@dataclass(frozen=True)
class Awareness:
    """Means of sentence scores. `deviation` is that of the shuffles' awareness, divided by n as Elliott's is.

    `p_values` are each shuffle's two-sided Wilcoxon test, which `chi_squared` and `p_value` join by Fisher's method.
    """

    metric: str
    sentences: int
    congruent: float
    incongruent: float
    awareness: float
    deviation: float
    p_values: list[float]
    chi_squared: float
    p_value: float


def awareness_test(congruent: Sequence[float], incongruent: Sequence[Sequence[float]], metric: str) -> Awareness:
    right, wrong = np.array(congruent), np.array(incongruent)  # (sentences,), (shuffles, sentences)
    gains = right - wrong
    # Wilcoxon's test drops equal pairs, and has no answer when none is left.
    p_values = [float(stats.wilcoxon(gain).pvalue) if gain.any() else 1.0 for gain in gains]
    chi_squared = sum(-2 * math.log(max(p, math.ulp(0))) for p in p_values)
    return Awareness(
        metric=metric,
        sentences=len(right),
        congruent=float(right.mean()),
        incongruent=float(wrong.mean()),
        awareness=float(gains.mean()),
        deviation=float(gains.mean(axis=1).std()),
        p_values=p_values,
        chi_squared=chi_squared,
        p_value=float(stats.chi2.sf(chi_squared, 2 * len(p_values))),
    )


def awareness_of_scores(congruent: Path | str, incongruent: Sequence[Path | str]) -> Awareness:
    """From files that hold one score a sentence, where higher is better."""
    right, *wrong = read_numbers([congruent, *incongruent], "for translations, give --ref")
    return awareness_test(right, wrong, "the given scores")


def awareness_of_outputs(
    congruent: Path | str,
    incongruent: Sequence[Path | str],
    reference: Path | str,
    *,
    subset: bool = False,
    meteor: Path | str | None = None,
    lang: str | None = None,
) -> Awareness:
    """From translations, by each sentence's METEOR if that program can run, and otherwise by its chrF."""
    outputs, references = read_outputs([congruent, *incongruent], reference, subset)
    metric, (right, *wrong) = Scorer(reference, references, lang, meteor=meteor).sentence_scores(outputs)
    return awareness_test(right, wrong, metric)
