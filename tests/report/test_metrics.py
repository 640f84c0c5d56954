"""TER and outside metrics, in `emmt score` and in a report."""

import csv
import json
import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest
from sacrebleu.metrics import CHRF, TER
from scipy import stats

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.additions import add_outside_metric
from fairseq_emmt.evaluate.compare import compare
from fairseq_emmt.evaluate.outside import OutsideMetric
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.report.render import render

from commands import refused, run
from toys import CASES, lines

# Prints as comet-score does. A sentence's score is the length of its output over that of its source.
PROGRAM = """import sys
for n, (source, output) in enumerate(zip(open(sys.argv[1]), open(sys.argv[2]))):
    print(f"{sys.argv[2]}\\tSegment {n}\\tscore: {len(output) / len(source):.4f}")
print(f"{sys.argv[2]}\\tscore: 0.5")
"""
COMMAND = shlex.join([sys.executable, "-IS", "-c", PROGRAM, "{source}", "{hypothesis}"])
REFERENCE = CASES / "text/clean.de"


@pytest.fixture
def tested(runs):
    """With one test set."""
    systems = [replace(system, decodings=["test"]) for system in runs.plan.systems]
    (plan := replace(runs.plan, systems=systems, decodings=runs.plan.decodings[1:2])).write(runs.root)
    return replace(runs, plan=plan)


def rows(runs, metric):
    return {row["system"]: row for row in csv.DictReader(render(runs, "csv", metrics=[metric]).splitlines())}


def test_the_length_ratio_is_shown_when_asked_for_and_ranks_nothing(toy, finished):
    command = f"emmt report {finished} --sets test --format csv"
    shown = csv.DictReader(run(command, "--metrics", "bleu,length_ratio").out.splitlines())
    (row,) = (row for row in shown if (row["system"], row["metric"]) == ("vo", "length_ratio"))
    words = [len(path.read_text("utf-8").split()) for path in finished.glob("vo/*/hyp/test.txt")]
    assert float(row["mean"]) == pytest.approx(np.mean(words) / len((toy / "text/test.de").read_text("utf-8").split()))
    assert "length_ratio" not in run(command).out
    assert "ranks no system" in refused(command, "--metrics", "length_ratio,bleu")


def test_a_command_scores_each_file_and_the_test_is_a_permutation_test(finished, toy):
    paths, source = [finished / f"{name}/seed1/hyp/test.txt" for name in ("vo", "ro")], toy / "text/test.en"
    options = f"--ref {toy}/text/test.de --source {source} --metric Length --json --command"
    found = json.loads(run(f"emmt score {paths[0]} --baseline {paths[1]} {options}", COMMAND).out)
    sides = [[(len(a) + 1) / (len(b) + 1) for a, b in zip(lines(path), lines(source), strict=True)] for path in paths]
    assert [found["metric"]["mean"], found["metric"]["baseline"]] == pytest.approx(np.mean(sides, 1), abs=1e-4)
    gap = np.subtract(*np.round(sides, 4))
    exact = stats.permutation_test([gap], np.mean, permutation_type="samples", n_resamples=np.inf).pvalue
    assert found["p_values"]["Length"] == pytest.approx(exact, abs=0.02)


def test_ter_is_added_to_earlier_runs_and_lower_wins(tested, toy):
    printed = run(f"emmt analyze ter {tested.root}").out
    wanted = [lines(toy / "text/test.de")]
    expected = np.mean([TER().corpus_score(one.hypotheses("test"), wanted).score for one in tested.of("vo")])
    assert float(rows(tested, "ter")["vo"]["mean"]) == pytest.approx(expected)
    assert "TER below text only (lower is better), a significant difference" in printed and "p is for TER" in printed


def test_files_of_scores_reach_the_report_and_are_published(tested, toy, tmp_path):
    means = {}
    for one in (one for one in tested if one.scores("test")):
        pairs = zip(one.hypotheses("test"), lines(toy / "text/test.de"), strict=True)
        scores = [CHRF().sentence_score(output, [wanted]).score / 100 for output, wanted in pairs]
        (tmp_path / f"{one.system}{one.seed}").write_text("".join(f"{s}\r\n" for s in [*scores, ""]), "utf-8-sig")
        means.setdefault(one.system, []).append(np.mean(scores))
    printed = run(f"emmt analyze metric {tested.root} --metric Judge --scores {tmp_path}/{{system}}{{seed}}").out
    gain = np.mean(means["vo"]) - np.mean(means["text"])
    assert f"EMMT scores {gain:.4f} Judge above text only, a significant" in printed
    for counted in (8, 0):
        assert add_outside_metric(tested, Corpus.open(toy), OutsideMetric("length_ratio", COMMAND)) == counted
    assert "length_ratio" in render(tested.root) and "gain" in rows(tested.root, "length_ratio")["vo"]  # not our own
    publish(tested.root, tmp_path / "published")
    assert float(rows(tmp_path / "published", "judge")["vo"]["gain"]) == pytest.approx(gain)
    assert "Judge Gain" in (table := render(tmp_path / "published")) and sys.prefix not in table
    with pytest.raises(InputError, match="a file for each output"):
        add_outside_metric(tested, Corpus.open(toy), OutsideMetric("Judge", scores=f"{tmp_path}/{{system}}1"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"command": "cat {hypothesis}"}, "the output of cat, line 1: .* is not a number"),
        ({"command": "wc -l {hypothesis} | cut -c1"}, "not run by a shell"),
        ({"command": "printf '1\\n%.0s' {hypothesis}"}, "has 1 scores for 4 sentences"),
        ({"command": "false {hypothesis}"}, "ended with status 1"),
        ({"command": "no-such-metric {hypothesis}"}, "cannot run no-such-metric"),
        ({"command": "cat {source} {hypothesis}"}, "--source"),
        ({"scores": "{hypothesis}.scores"}, "clean.de.scores: No such file"),
        ({}, "either --command or --scores"),
    ],
)
def test_a_metric_that_gives_no_scores_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        compare([REFERENCE], [], REFERENCE, metric=OutsideMetric("M", **options))
