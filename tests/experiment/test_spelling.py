"""Settings count by their values. The finished runs are stored ones, so nothing here trains."""

import shlex
import shutil
from pathlib import Path

import pytest

from fairseq_emmt.cli.main import main
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.parsed import parse
from fairseq_emmt.experiment.recipes import recipes
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.experiment.reuse import adopt_all
from fairseq_emmt.experiment.runner import dry_run
from fairseq_emmt.report.render import render

from toys import ROOT, contents

STORED = ROOT / "tests/stored/version1/experiment"
RESPELT = [
    ("--lr 0.01", "--lr=1e-2"),
    ("emmt_multitask", "multi_task_translation"),
    ("--translation-ratio 1", "--translation-ratio 1.0"),
    ("--max-epoch 20", "--max-epoch 20 --num-workers 3"),
    ("--batch-size 8", "--max-sentences 8 --distributed-world-size 1"),
    ("--optimizer adam", "--optimizer adam --adam-betas '[0.9,0.999]' --update-freq 1"),
    ("--beam 2", "--beam 02 --lenpen 1"),
]


@pytest.fixture
def changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "runs", "runs")

    def changed(*pairs, **settings):
        text = (STORED / "e.toml").read_text()
        for old, new in pairs:
            assert old in text
            text = text.replace(old, new)
        Path("e.toml").write_text(text)
        return read_experiment(
            "e.toml", **{"corpus": ROOT / "tests/stored/version1/corpus", "output": "runs", **settings}
        )

    return changed


@pytest.mark.parametrize("pair", RESPELT)
def test_a_respelt_option_leaves_every_run_finished(changed, pair):
    assert dry_run(changed(pair)).startswith("# 0 of 3 runs")


def test_respelt_runs_are_taken_over_with_their_ensemble(changed):
    experiment = changed(*RESPELT, output="new")
    adopt_all(cells_of(experiment), Recorder(), [STORED / "published"])
    assert dry_run(experiment).startswith("# 0 of 3 runs")
    assert contents(Path("new/both"))["seed1/run.json"] == (STORED / "published/both/seed1/run.json").read_bytes()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("--lr 0.01", "--lr 1.1e-2", "--lr was '0.01' and is now '1.1e-2'. Undo"),
        ("--max-epoch 20", "--max-ep 20", "does not take --max-ep here; did you mean --max-epoch"),
        ("--dropout 0", "--dropout 0 --distributed-world-size 2", "--distributed-world-size was None"),
        ("--beam 2", "--beam 2 --max-len-b 11", "--max-len-b was '10' and is now '11'. Undo"),
    ],
)
def test_another_value_is_a_change(changed, old, new, cause):
    with pytest.raises(InputError, match=cause):
        dry_run(changed((old, new)))


def test_only_a_run_of_version_1_keeps_the_shorter_limit(changed):
    record = Path("runs/text/seed1/run.json")
    record.write_text(record.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(InputError, match="--max-len-a was '2' and is now '3'"):
        dry_run(changed())
    record.write_text(record.read_text().replace('-a": "2"', '-a": "3"').replace('-b": "10"', '-b": "200"'))
    assert dry_run(changed()).startswith("# 0 of 3") and "text/seed1 had another length limit" in render("runs")


def test_a_recipe_takes_one_card_and_fairseqs_length_penalty_and_cuts_nothing(changed, capsys):
    for name, recipe in recipes().items():
        decode = parse(["data", *recipe.decode.words], training=False)
        assert (decode.lenpen, decode.max_len_a, decode.max_len_b) == (1, 3, 200)
        assert main(["list", "--recipe", name]) == 0
        assert "--distributed-world-size 1 " in shlex.join(shlex.split(capsys.readouterr().out))
    assert "--distributed-world-size 1 " in shlex.join(cells_of(changed())[0].train_arguments("cuda"))
