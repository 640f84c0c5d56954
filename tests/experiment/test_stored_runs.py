"""Runs that an earlier release stored still open, and still count as finished."""

import pytest

from fairseq_emmt.evaluate.significance import bleu
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.runner import dry_run
from fairseq_emmt.formats.runs import Runs

from toys import ROOT

STORED = ROOT / "tests/stored/version1/experiment"


@pytest.mark.parametrize("form", ["runs", "published"])
def test_a_stored_folder_opens_whole(form):
    runs = Runs.open(STORED / form)
    for run, expected in zip(runs, [18.1151, 13.0259, 17.4400], strict=True):
        scores = run.scores("test")
        assert [scores.values["bleu"], bleu(scores.statistics["bleu"].sum(0))] == pytest.approx(
            [expected] * 2, abs=1e-4
        )
        assert len(run.hypotheses("test")) == 4 and run.record()["decode"]["test"]["--beam"] == "2"
    emmt = runs.run("emmt", 1)
    assert emmt.training().curves["valid"]["epoch"] == [10, 20] and len(emmt.scores("rebuilt").lines) == 3
    assert runs.plan.system("both").members == ["text", "emmt"]


def test_the_same_file_finds_nothing_to_do():
    assert dry_run(read_experiment(STORED / "e.toml", output=STORED / "runs")).startswith("# 0 of 3 runs")
