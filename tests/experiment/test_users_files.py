"""`run`, `publish`, `report`, `average` and `demo` replace only what they wrote. Nothing here trains."""

import os
import shutil
from pathlib import Path

import pytest

from fairseq_emmt.demo.pipeline import run_demo
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.changes import change_of
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.experiment.runner import dry_run, run_experiment
from fairseq_emmt.report.render import render
from fairseq_emmt.training.average import average_checkpoints

from toys import ROOT, contents

STORED = ROOT / "tests/stored/version1/experiment"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(STORED / "runs", "runs")


def write(*names):
    for path in map(Path, names):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text('{"mine": 1}')
    return lambda: all(Path(name).read_text() == '{"mine": 1}' for name in names)


def experiment(**settings):
    return read_experiment(STORED / "e.toml", output="runs", **settings)


def test_publishing_touches_nothing_but_its_own_results():
    publish("runs", "out")
    assert contents(Path("out/text")).keys() == contents(STORED / "published/text").keys()
    kept = write("out/notes/seed-study/mine.json", "out/both/seed1/scores/test.mine.json", "out/text/seed1/hyp/a.gz")
    shutil.copytree("out/text", "out/backup")
    os.makedirs("out/.git/refs/tags"), os.symlink("absent", "out/link"), os.symlink("notes", "out/folder")
    inode = os.stat("out").st_ino
    assert publish("runs", "out").runs == 3
    shutil.rmtree("runs/both")
    assert publish("runs", "out", overwrite=True).runs == 2
    assert list(contents(Path("out/both"))) == ["seed1/scores/test.mine.json"]
    assert kept() and os.path.isdir("out/.git/refs/tags") and os.stat("out").st_ino == inode
    assert [os.readlink(f"out/{name}") for name in ("link", "folder")] == ["absent", "notes"]
    assert os.path.isfile("out/backup/seed1/run.json")


def test_publishing_replaces_no_foreign_file_and_follows_no_link():
    publish("runs", "out")
    kept = write("out/text/seed1/run.json")
    with pytest.raises(InputError, match="not a result that emmt published; move it away"):
        publish("runs", "out", overwrite=True)
    assert kept()
    shutil.rmtree("out/text"), os.mkdir("elsewhere"), os.symlink("../elsewhere", "out/text")
    with pytest.raises(InputError, match="behind a link"):
        publish("runs", "out", overwrite=True)
    os.unlink("out/text")
    assert not os.listdir("elsewhere") and publish("runs", "out").runs == 3 and render("out") == render("runs")


def test_a_foreign_plan_is_kept_and_a_damaged_one_written_again():
    plan = Path("runs/experiment.json")
    whole, kept = plan.read_text(), write(plan)
    with pytest.raises(InputError, match="not written by `emmt run`"):
        run_experiment(experiment(), overwrite=True)
    assert kept()
    plan.write_text(whole[:200])
    assert run_experiment(experiment()).runs.plan == experiment().plan and "emmt" in render("runs")


@pytest.mark.parametrize("name", ["hyp/test.txt", "checkpoints/checkpoint_best.pt", "run.json"])
def test_overwrite_does_not_take_a_foreign_run(name):
    shutil.rmtree("runs/text")
    kept = write(f"runs/text/seed1/{name}")
    with pytest.raises(InputError, match=r"move .* away"):
        run_experiment(experiment(), overwrite=True)
    assert kept()
    shutil.rmtree("runs/both"), os.rename("runs/text/seed1", "mine")
    assert dry_run(experiment()).startswith("# 2 of 3")


def test_a_stale_run_loses_only_its_own_files():
    mine = ["checkpoints/good.pt", "hyp/test.detok.txt", "scores/test.comet.json"]
    write(*(f"runs/text/seed1/{name}" for name in (*mine, "checkpoints/checkpoint_best.pt")))
    cell = cells_of(experiment(train="--lr 1"))[0]
    change_of(cell.run, Recorder().record(cell)).discard()
    assert sorted(contents(cell.run.folder)) == sorted([*mine, "run.json"])


def test_a_report_replaces_only_a_report():
    kept = write("notes.md")
    for name in ("notes.md", "runs/text/seed1/hyp/test.txt"):
        with pytest.raises(InputError, match="is no report"):
            render("runs", output=name)
    render("runs", output="table.md")
    assert render("runs", output="table.md", systems=["text"]) + "\n" == Path("table.md").read_text() and kept()


def test_an_average_replaces_only_an_average_of_its_run(trained):
    ours, theirs = (sorted(shutil.copytree(trained, Path(name)).glob("checkpoint?.pt")) for name in "ab")
    os.link(ours[0], "linked.pt")
    average_checkpoints(ours, "mean.pt"), average_checkpoints(theirs, "other.pt")
    before = contents(Path())
    for output, cause in (("linked.pt", "reads"), (theirs[0], "is no average"), ("other.pt", "is no average")):
        with pytest.raises(InputError, match=cause):
            average_checkpoints(ours, output)
    assert contents(Path()) == before
    average_checkpoints(ours[1:], "mean.pt")
    assert Path("mean.pt").read_bytes() != before["mean.pt"]


def test_the_demo_keeps_foreign_and_edited_files(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    for name in ("runs", "runs/experiment.json"):
        with pytest.raises(InputError, match="did not make"):
            run_demo(name)
    monkeypatch.setattr("fairseq_emmt.demo.pipeline._run", stop)
    monkeypatch.setattr("fairseq_emmt.demo.pipeline.SPLITS", {"train": (2, 1)})
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run_demo("demo")
    kept = write("demo/experiment.toml")
    with pytest.raises(InputError, match="has changed since"):
        run_demo("demo")
    assert kept() and os.path.isfile("demo/raw/train.en")
