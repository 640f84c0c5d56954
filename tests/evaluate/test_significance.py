"""The paired test, against sacrebleu and against counting every deal."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics import BLEU
from sacrebleu.significance import PairedTest

from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.evaluate.significance import bleu, holm, paired_tests

from toys import lines, real_data

SENTENCES = st.lists(st.sampled_from("ab"), max_size=9).map(" ".join)


def draw_runs(rng, runs, sentences, quality=0.7):
    """Counts for sentences of 12 words, which differ in difficulty but alike for every run."""
    totals = np.broadcast_to([12, 11, 10, 9], (sentences, 4))
    chance = (quality * np.linspace(0.6, 1.2, sentences))[:, None] ** np.arange(1, 5)
    return [np.hstack([totals[:, [0, 0]], rng.binomial(totals, chance), totals]) for _ in range(runs)]


@given(st.lists(st.tuples(SENTENCES, SENTENCES.filter(bool)), min_size=1, max_size=4))
def test_bleu_from_counts_is_sacrebleus(pairs):
    outputs, references = zip(*pairs, strict=True)
    plain, smooth = (
        BLEU(tokenize="none", smooth_method=method).corpus_score(outputs, [references]) for method in ("none", "add-k")
    )
    counts = np.array([plain.sys_len, plain.ref_len, *plain.counts, *plain.totals])
    assert (bleu(counts), bleu(counts, add=1)) == pytest.approx((plain.score, smooth.score), abs=1e-9)


@pytest.mark.parametrize(("firsts", "seconds"), [(1, 1), (2, 2), (1, 3)])
def test_the_p_value_is_the_share_of_all_deals(firsts, seconds):
    rng = np.random.default_rng(1)
    runs = np.array(draw_runs(rng, firsts, 4, 0.76) + draw_runs(rng, seconds, 4))

    def gap(deal):
        part = sum(runs[list(chosen), sentence].sum(axis=0) for sentence, chosen in enumerate(deal))
        return abs(bleu(part) - bleu(runs.sum(axis=(0, 1)) - part))

    deals = itertools.product(itertools.combinations(range(len(runs)), firsts), repeat=4)
    exact = np.mean([gap(deal) >= gap([range(firsts)] * 4) - 1e-9 for deal in deals])
    assert 0.02 < exact < 0.9
    assert paired_tests([(runs[:firsts], runs[firsts:])]) == pytest.approx([exact], abs=0.015)


def test_identical_outputs_give_one():
    runs = draw_runs(np.random.default_rng(0), 3, 30)
    assert paired_tests([(runs, runs), (runs, runs[::-1]), (runs[:1], runs[:1] * 2)], 200) == [1, 1, 1]


def test_equal_systems_differ_one_time_in_twenty_whatever_else_is_tested():
    rng = np.random.default_rng(0)
    comparisons = [(draw_runs(rng, 3, 40), draw_runs(rng, 3, 40)) for _ in range(400)]
    p_values = paired_tests(comparisons, 500)
    assert 0.025 < np.mean(np.array(p_values) < 0.05) < 0.075
    assert paired_tests(comparisons[7:8], 500) == p_values[7:8]


def test_one_run_each_gives_sacrebleus_p_value():
    outputs = real_data("system_outputs") / "wmt18_test2018"
    reference = real_data("multi30k") / "data/task1/tok/test_2018_flickr.lc.norm.tok.de"
    paths = [*outputs.glob("OSU-BD*")]
    metrics = {"BLEU": BLEU(tokenize="none", smooth_method="none", force=True)}
    systems = [(path.name, lines(path)) for path in paths]
    _, theirs = PairedTest(systems, metrics, [lines(reference)], "ar", 3000)()
    first, second = ([Scorer(reference, lines(reference)).counts(outputs)] for _, outputs in systems)
    assert 0.05 < theirs["BLEU"][1].p_value < 0.95
    assert paired_tests([(first, second)]) == pytest.approx([theirs["BLEU"][1].p_value], abs=0.03)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert (holm([0.9, 0.6]), holm([])) == ([1, 1], [])
