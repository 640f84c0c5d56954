"""Whether a difference in a score could be chance: a paired test over sentences and runs, and Holm's correction."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

TRIALS = 10_000
ALPHA = 0.05

Runs = Sequence[np.ndarray]
"""For each run of a system, (sentences, 10): the two lengths, then the matching and all 1- to 4-grams.

Or (sentences, 2), for a metric that is a `ratio`.
"""

_BLOCK = 1 << 20  # the draws that are held at a time


def bleu(counts: np.ndarray, add: int = 0) -> np.ndarray:
    """(...,) from (..., 10): sacrebleu's unsmoothed BLEU, or with `add` its add-k, for many sets of counts at once."""
    extra = np.array([0, add, add, add])
    found, wanted, matches, totals = counts[..., 0], counts[..., 1], counts[..., 2:6] + extra, counts[..., 6:] + extra
    precisions = matches / np.maximum(totals, 1)
    brevity = np.exp(np.minimum(1 - wanted / np.maximum(found, 1), 0))
    return 100 * brevity * precisions.prod(axis=-1) ** 0.25


def ratio(counts: np.ndarray) -> np.ndarray:
    """(...,) from (..., 2): TER's edits over its reference words, or the sum of scores over their number."""
    return counts[..., 0] / np.maximum(counts[..., 1], 1)


def paired_tests(comparisons: Sequence[tuple[Runs, Runs]], trials: int = TRIALS) -> list[float]:
    """Two-sided p-values by stratified approximate randomisation (Clark et al. 2011).

    A trial deals each sentence's outputs anew among the runs of both systems, whose numbers may differ. The
    statistic is the difference in score, pooled over each system's runs. Ties count, so identical outputs give 1.
    A p-value does not depend on the other comparisons, which only share its random draws.
    """
    by_shape = defaultdict(list)
    for number, (first, second) in enumerate(comparisons):
        by_shape[len(first), len(second), first[0].shape].append(number)
    p_values = np.ones(len(comparisons))
    for (firsts, seconds, (sentences, _)), numbers in by_shape.items():
        # (runs * sentences, comparisons, columns), with the first system's runs first
        counts = np.stack([np.vstack([*comparisons[n][0], *comparisons[n][1]]) for n in numbers], 1).astype(float)
        total = counts.sum(axis=0)
        observed = _gap(counts[: firsts * sentences].sum(axis=0), total)
        as_large = np.zeros(len(numbers))
        for deals in _deals(firsts, seconds, sentences, trials):
            as_large += (_gap(np.tensordot(deals, counts, 1), total) >= observed - 1e-9).sum(axis=0)
        p_values[numbers] = (as_large + 1) / (trials + 1)
    return p_values.tolist()


def _gap(part: np.ndarray, total: np.ndarray) -> np.ndarray:
    metric = ratio if total.shape[-1] == 2 else bleu
    return np.abs(metric(part) - metric(total - part))


def _deals(firsts: int, seconds: int, sentences: int, trials: int) -> Iterator[np.ndarray]:
    """Blocks of (trials, runs * sentences): 1 for the `firsts` outputs of each sentence that the first system gets."""
    rng = np.random.RandomState(0)  # numpy keeps this generator's stream the same in every release
    runs = firsts + seconds
    step = max(1, _BLOCK // (runs * sentences))
    for start in range(0, trials, step):
        size = min(step, trials - start)
        deals, wanted = np.empty((size, runs, sentences)), np.full((size, sentences), firsts, np.int16)
        for run in range(runs):
            taken = rng.randint(runs - run, size=wanted.shape, dtype=np.int16) < wanted
            deals[:, run] = taken
            wanted -= taken
        yield deals.reshape(size, -1)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
