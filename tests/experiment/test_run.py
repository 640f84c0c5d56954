"""`emmt run` and `emmt publish` on one small experiment, which the tests copy, interrupt, change and move."""

import csv
import dataclasses
import functools
import json
import os
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from sacrebleu.metrics import BLEU

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.experiment import schedule
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.changes import Busy, locked
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.launchers import Local
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.experiment.reuse import adopt_all
from fairseq_emmt.experiment.runner import dry_run, run_experiment
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.report.render import render

from commands import attempt, refused, run
from faults import kill_at_sync, kill_parent_at_sync
from shell import script as run_script
from toys import add_telling_features, contents, lines, stamps, write_experiment

TOP = 'seeds = [1, 2]\nbaseline = "text"'
TEXT = '[systems.text]\ntrain = "--translation-ratio 1"\n'
SYSTEMS = f"""{TEXT}
[systems.emmt]
seeds = [1]
checkpoint = "average:2"

[systems.both]
ensemble = ["text:all"]

[decodings.rebuilt]
split = "test"
decode = "--task multimodal_reconstruction"
systems = ["emmt"]
"""
BRIEF = "--translation-ratio 1 --max-update 1"


@pytest.fixture(scope="module")
def finished(toy, tmp_path_factory):
    """A folder with the corpus, `e.toml` and its uninterrupted runs. Never change it."""
    folder = tmp_path_factory.mktemp("finished")
    shutil.copytree(toy, folder / "corpus")
    write_experiment(folder / "e.toml", "corpus", SYSTEMS, TOP)
    assert "left]" in run("emmt run e.toml --jobs 2", cwd=folder).err
    return folder


@pytest.fixture
def moved(finished, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished, tmp_path / "moved"))
    return tmp_path / "moved"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def results(folder):
    return {name: data for name, data in contents(folder).items() if "/hyp/" in name or "/scores/" in name}


def figures(folder):
    """The table's rows, with their gains and p-values."""
    return list(csv.DictReader(render(folder, "csv").splitlines()))


def to_do(folder):
    return [line[2:] for line in dry_run(folder / "e.toml").splitlines()[1:] if line.startswith("# ")]


def test_every_cell_is_trained_decoded_and_scored(finished):
    runs = Runs.open(finished / "runs/e")
    assert len({str(one.hypotheses("test")) for one in runs}) == len(list(runs)) == 4
    for one in runs:
        scores = one.scores("test")
        expected = BLEU(tokenize="none", smooth_method="none").corpus_score(
            one.hypotheses("test"), [lines(finished / "corpus/text/test.de")]
        )
        assert scores.values["bleu"] == expected.score and len(one.hypotheses("valid")) == 12
        sums = [expected.sys_len, expected.ref_len, *expected.counts, *expected.totals]
        assert scores.statistics["bleu"].sum(0).tolist() == sums
    emmt = runs.run("emmt", 1)
    rebuilt, training = emmt.scores("rebuilt"), emmt.training()
    assert rebuilt.lang == "en" and len(rebuilt.lines) == len(rebuilt.references(runs.corpus())) == 12
    mean, *last = (load_checkpoint(emmt.folder / f"checkpoints/checkpoint{n}.pt") for n in ("_average", 2, 3))
    for name, weights in mean["model"].items():
        torch.testing.assert_close(weights, (last[0]["model"][name] + last[1]["model"][name]) / 2)
    assert (training.epochs, training.updates) == (3, last[1]["optimizer_history"][-1]["num_updates"])
    assert training.curves["valid"]["loss"][-1] == last[1]["extra_state"]["val_loss"] and training.seconds > 0
    assert training.curves["train"]["epoch"] == [1, 2, 3]


def test_killed_at_several_points_it_ends_with_the_same_results(finished, moved):
    shutil.rmtree(moved / "runs")
    points = [
        ("text/seed1/checkpoints/checkpoint_last.pt.tmp", 2),
        ("text/seed1/trained.json.tmp", 1),
        ("emmt/seed1/checkpoints/checkpoint_average.pt.tmp", 1),
        ("emmt/seed1/scores/test.json.tmp", 1),
        ("both/seed1/hyp/test.txt.tmp", 1),
    ]
    for point in points:
        assert attempt("emmt run e.toml", before=functools.partial(kill_at_sync, *point)).status == -9
    table = run("emmt run e.toml").out
    assert results(moved / "runs/e") == results(finished / "runs/e")
    assert figures(moved / "runs/e") == figures(finished / "runs/e") and "emmt" in table
    cut, whole = (Runs.open(folder / "runs/e").run("text", 1) for folder in (moved, finished))
    assert cut.training().curves["valid"] == whole.training().curves["valid"]
    # Only the epoch whose checkpoint was lost is trained again.
    log = (cut.folder / "train.log").read_text()
    assert [log.count(f"begin training epoch {epoch}") for epoch in (1, 2, 3)] == [1, 2, 1]


def test_the_pasted_commands_give_the_same_translations(finished, moved):
    shutil.rmtree(moved / "runs/e/emmt")
    (moved / "runs/e/both/seed1/scores/test.json").unlink()
    before = contents(moved)
    script = run("emmt run e.toml --dry-run").out
    assert contents(moved) == before and script.startswith("# 2 of 4 runs")
    run_script("bash", "-ec", "\n".join(line for line in script.splitlines() if "-valid.log" not in line))
    for name, decoding in (("emmt", "test"), ("emmt", "rebuilt"), ("both", "test")):
        reference = moved / f"corpus/text/test.{'en' if decoding == 'rebuilt' else 'de'}"
        (pasted,), _ = read_outputs([moved / f"runs/e/{name}/seed1/generate-{decoding}.log"], reference, subset=True)
        assert pasted == lines(finished / f"runs/e/{name}/seed1/hyp/{decoding}.txt")
    with pytest.raises(InputError, match="`emmt run` did not make it"):
        run_experiment("e.toml")


def test_moved_without_checkpoints_the_runs_are_still_finished(moved):
    for folder in moved.glob("runs/e/*/*/checkpoints"):
        shutil.rmtree(folder)
    edit(moved / "e.toml", "--beam 2", "--beam 2 --cpu --batch-size 8")
    before = stamps(moved)
    assert "0 of 4 runs to do" in run("emmt run e.toml").err and stamps(moved) == before
    (moved / "runs/e/text/seed2/scores/test.json").unlink()
    result = attempt("emmt run e.toml")
    assert result.status == 1 and "checkpoint_best.pt is missing" in result.err


def test_a_new_seed_runs_only_itself_and_the_ensemble_of_all(moved):
    edit(moved / "e.toml", "[1, 2]", "[1, 2, 3]")
    assert to_do(moved) == ["text/seed3", "both/seed1"]
    (moved / "runs/e/text/seed1/checkpoints/checkpoint_best.pt").unlink()
    with pytest.raises(InputError, match="it now has text/seed3 too"):
        to_do(moved)


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("e.toml", "ratio 1", "ratio 1 --lr 1", "--lr was '0.02' and is now '1'.* 3 run.s. of text, both"),
        ("e.toml", "average:2", "last", "checkpoint was 'average:2' and is now 'last'.* 1 run.s. of emmt"),
        ("e.toml", "--beam 2", "--beam 3", "in decoding valid, test, --beam was '2'.* 4 run"),
        ("corpus/manifest.json", '"text/train.de": "', '"text/train.de": "0', "changed in train.* 4 run"),
        ("corpus/manifest.json", '"text/test.de": "', '"text/test.de": "0', "in decoding test, data was"),
        ("corpus/entities/gold/train.jsonl", "null", "0.5", "changed in entities/gold.* 1 run.s. of emmt"),
        ("corpus/features/gold/train/meta.json", '_sha256": "', '_sha256": "0', "features/gold.* 1 run.s. of emmt"),
    ],
)
def test_a_change_is_refused_and_touches_nothing(moved, file, old, new, expected):
    edit(moved / file, old, new)
    before = stamps(moved)
    with pytest.raises(InputError, match=expected):
        run_experiment("e.toml")
    assert stamps(moved) == before


def test_overwrite_redoes_no_more_than_changed(moved):
    edit(moved / "e.toml", 'reconstruction"', 'reconstruction --max-len-a 0 --max-len-b 2"')
    edit(moved / "e.toml", 'ensemble = ["text:all"]', 'ensemble = ["text:2"]')
    before = stamps(moved)
    said = run("emmt run e.toml --overwrite").err
    changed = {str(path.relative_to(moved)) for path, stamp in stamps(moved).items() if before.get(path) != stamp}
    assert {name.removeprefix("runs/e/emmt/seed1/") for name in changed if "both" not in name} == {
        "run.json",
        "decode.log",
        "hyp/rebuilt.txt",
        "scores/rebuilt.json",
    }
    runs = Runs.open("runs/e")
    assert max(len(line.split()) for line in runs.run("emmt", 1).hypotheses("rebuilt")) <= 2
    assert "rebuilt: 12 output(s) ran on to the length limit" in said and "12 output(s) ran on" in render(runs)
    assert runs.run("both", 1).hypotheses("test") == runs.run("text", 2).hypotheses("test")


def test_another_experiment_takes_equal_runs_over_and_starts_from_one(finished, moved):
    systems = (
        '[systems.old]\ntrain = "--translation-ratio 1"\n'
        f'[systems.new]\ntrain = "{BRIEF} --lr 1e-9 --finetune-from-model {{checkpoint:old}}"\n'
    )
    write_experiment("f.toml", "corpus", systems, 'seeds = [2]\nreuse = ["e"]')
    assert "1 of 2 runs to do" in run("emmt run f.toml").err
    expected = Runs.open("runs/e").run("text", 2).hypotheses("test")
    assert [one.hypotheses("test") for one in Runs.open("runs/f")] == [expected, expected]


def extract_again(corpus):
    """As on another processor, where the vectors round otherwise."""
    shutil.rmtree(corpus / "features/gold")
    add_telling_features(corpus, scale=1.002)


def test_published_runs_go_on_with_other_features_only_when_allowed(moved):
    publish("runs/e", "kept")
    before = contents(moved / "kept")
    extract_again(moved / "corpus")
    assert "--allow-other-features keeps the results" in refused("emmt run e.toml")
    assert "0 of 4 runs to do" in run("emmt run e.toml --allow-other-features").err
    assert "another copy" not in render("runs/e")

    shutil.rmtree("runs")
    edit(moved / "e.toml", '[systems.both]\nensemble = ["text:all"]\n', "")
    said = run("emmt run e.toml --reuse kept --only text").err
    assert "0 of 3 runs to do" in said and "--allow-other-features would take it for emmt/seed1" in said
    assert Runs.open("runs/e").run("emmt", 1).training() is None

    edit(moved / "e.toml", "seeds = [1]\n", "")
    result = run("emmt run e.toml --reuse kept --allow-other-features")
    assert "1 of 4 runs to do" in result.err
    assert "emmt/seed2 had another copy of features/gold than the other runs." in result.out
    publish("runs/e", "again")
    after = contents(moved / "again")
    assert all(after[name] == data for name, data in before.items() if name.startswith(("text/", "emmt/")))
    assert "another copy of features/gold" in render("again")


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [("corpus/entities/gold/train.jsonl", "null", "0.5"), ("e.toml", "average:2", "last")],
)
def test_other_features_excuse_no_other_change(moved, file, old, new):
    extract_again(moved / "corpus")
    edit(moved / file, old, new)
    with pytest.raises(InputError, match="was run otherwise") as error:
        dry_run(read_experiment("e.toml", allow_other_features=True))
    assert "--allow-other-features" not in str(error.value)


def test_a_run_is_not_resumed_on_other_features(moved):
    extract_again(moved / "corpus")
    (moved / "runs/e/emmt/seed1/trained.json").unlink()
    with pytest.raises(InputError, match="changed in features/gold"):
        dry_run(read_experiment("e.toml", allow_other_features=True))


def test_a_published_run_is_not_taken_where_its_checkpoint_is_needed(moved):
    publish("runs/e", "kept")
    edit(moved / "e.toml", '["text:all"]', '["text:2"]')
    run("emmt run e.toml -o runs/f --reuse kept --only emmt")
    edit(moved / "e.toml", 'split = "test"', 'split = "valid"')
    experiment = read_experiment("e.toml", output="runs/g", reuse=["kept"])
    adopt_all(cells_of(experiment), Recorder(), experiment.reuse)
    assert [str(one) for one in Runs.open("runs/f") if one.training()] == ["text/seed1", "emmt/seed1"]
    assert [str(cell) for cell in cells_of(experiment) if cell.run.training()] == ["text/seed1"]
    assert "nowhere" in refused("emmt run e.toml --reuse nowhere")


def test_a_published_ensemble_is_taken_over_with_its_members(moved):
    edit(
        moved / "e.toml", "[decodings.rebuilt]", '[systems.mixed]\nensemble = ["text:1", "emmt:1"]\n[decodings.rebuilt]'
    )
    run("emmt run e.toml")
    publish("runs/e", "kept")
    shutil.rmtree("runs")
    extract_again(moved / "corpus")
    assert "0 of 5 runs to do" in run("emmt run e.toml --reuse kept --allow-other-features").err
    assert "0 of 5 runs to do" in run("emmt run e.toml --allow-other-features").err
    publish("runs/e", "again")
    assert contents(moved / "again") == contents(moved / "kept")


def test_an_ensemble_of_other_weights_is_not_taken_over(moved):
    publish("runs/e", "kept")
    shutil.rmtree("runs/e/both")
    member = Runs.open("runs/e").run("text", 2)
    member.write_training(dataclasses.replace(member.training(), checkpoint_sha256="0" * 64))
    experiment = read_experiment("e.toml", reuse=["kept"])
    adopt_all(cells_of(experiment), Recorder(), experiment.reuse)
    assert [str(cell) for cell in cells_of(experiment) if not cell.is_done()] == ["both/seed1"]


def test_a_failure_stops_only_what_needs_it_and_two_invocations_share_the_rest(toy, tmp_path):
    systems = (
        '[systems.broken]\nseeds = [1]\ntrain = "--lr 1e30"\n[systems.after]\nensemble = ["broken:1"]\n'
        f'[systems.fine]\ntrain = "{BRIEF}"\ntested = false\n'
    )
    write_experiment(tmp_path / "e.toml", toy, systems, "seeds = [1, 2]")
    with ThreadPoolExecutor(2) as pool:
        outcomes = list(pool.map(lambda _: attempt("emmt run e.toml", cwd=tmp_path), range(2)))
    for result in outcomes:
        assert result.status == 1 and "broken/seed1 did not finish: training has diverged" in result.err
        assert "after/seed1 did not finish: it needs broken/seed1" in result.err
    for one in Runs.open(tmp_path / "runs/e").of("fine"):
        assert one.training().updates == 1 and (one.folder / "train.log").read_text().count("$ fairseq-train") == 1
    # What never trained has nothing to be mixed with, so mending it needs no --overwrite.
    edit(tmp_path / "e.toml", "1e30", "1e-3")
    assert "# 2 of 4" in dry_run(read_experiment(tmp_path / "e.toml", output=tmp_path / "runs/e"))


def test_the_cause_of_a_failure_is_its_own_though_another_invocation_has_logged_since(toy, tmp_path, monkeypatch):
    write_experiment(tmp_path / "e.toml", toy, '[systems.one]\ntrain = "--lr 1e30"', "seeds = [1]\ntest_sets = []")
    start = Local.start

    def start_and_be_overtaken(launcher, job):
        handle = start(launcher, job)
        while handle.poll() is None:
            time.sleep(0.01)
        edit(tmp_path / "e.toml", "--lr 1e30", f"{BRIEF} --lr-scheduler linear_epochs --warmup-updates 9999")
        assert "one/seed1 warns" in run("emmt run e.toml -o runs", cwd=tmp_path).err
        return handle

    monkeypatch.setattr(Local, "start", start_and_be_overtaken)
    failed = run_experiment(read_experiment(tmp_path / "e.toml", output=tmp_path / "runs")).failed
    assert re.fullmatch(r"training has diverged: .* \(see .*/train.log\)", failed["one/seed1"])


def test_warnings_are_passed_on_and_a_useless_run_is_named(toy, tmp_path):
    options = "--translation-ratio 1 --max-epoch 2 --lr-scheduler linear_epochs --warmup-updates 9999"
    write_experiment(tmp_path / "e.toml", toy, f'[systems.idle]\ntrain = "{options}"', "seeds = [1]\ntest_sets = []")
    said = run("emmt run e.toml", cwd=tmp_path).err
    assert re.search("idle/seed1 warns: .*--warmup-updates", said) and "NOT LEARNT" in said and "0.00" not in said


def before_each_start(monkeypatch, meddle):
    start = Local.start

    def meddle_and_start(launcher, job):
        meddle()
        return start(launcher, job)

    monkeypatch.setattr(Local, "start", meddle_and_start)


def test_a_run_whose_input_changed_while_it_waited_does_not_train(moved, monkeypatch):
    shutil.rmtree("runs/e/emmt")
    before_each_start(monkeypatch, lambda: edit(moved / "corpus/entities/gold/train.jsonl", "null", "0.5"))
    assert "changed while this run was waiting" in run_experiment("e.toml").failed["emmt/seed1"]
    assert Runs.open("runs/e").run("emmt", 1).record() is None


def test_what_another_invocation_ran_meanwhile_with_other_settings_is_left_as_it_is(finished, moved, monkeypatch):
    shutil.move("runs/e/emmt", "theirs")
    edit(moved / "e.toml", "average:2", "last")
    before_each_start(monkeypatch, lambda: shutil.copytree("theirs", "runs/e/emmt", dirs_exist_ok=True))
    assert "another invocation ran this with other settings" in run_experiment("e.toml").failed["emmt/seed1"]
    one, theirs = (Runs.open(folder / "runs/e").run("emmt", 1) for folder in (moved, finished))
    assert one.record() == theirs.record() and results(moved / "runs/e") == results(finished / "runs/e")


def test_overwrite_discards_nothing_of_a_run_that_another_process_is_in(moved):
    edit(moved / "e.toml", "average:2", "last")
    before = stamps(moved)
    with locked(moved / "runs/e/emmt/seed1"), pytest.raises(InputError, match="another process is running emmt/seed1"):
        run_experiment("e.toml", overwrite=True)
    assert stamps(moved) == before


def test_an_average_of_more_epochs_than_there_are_takes_them_all(toy, tmp_path):
    system = '[systems.a]\ncheckpoint = "average:5"\ntrain = "--translation-ratio 1 --max-epoch 2 --keep-last-epochs 1"'
    run_experiment(
        write_experiment(tmp_path / "e.toml", toy, f"{system}\ntested = false", 'seeds = [1]\noutput = "out"')
    )
    mean, first, second = (
        load_checkpoint(tmp_path / f"out/a/seed1/checkpoints/checkpoint{n}.pt")["model"] for n in ("_average", 1, 2)
    )
    torch.testing.assert_close(mean, {name: (first[name] + second[name]) / 2 for name in mean}, check_dtype=False)


def test_an_interrupted_call_leaves_no_worker_behind(toy, tmp_path, monkeypatch):
    def interrupt_once_it_trains(seconds):
        if (tmp_path / "out/long/seed1/run.json").exists():
            raise KeyboardInterrupt
        time.sleep(seconds)

    monkeypatch.setattr(schedule, "time", SimpleNamespace(monotonic=time.monotonic, sleep=interrupt_once_it_trains))
    system = '[systems.long]\ntrain = "--max-epoch 9999"'
    with pytest.raises(KeyboardInterrupt):
        run_experiment(write_experiment(tmp_path / "e.toml", toy, system, 'seeds = [1]\noutput = "out"'))
    with locked(tmp_path / "out/long/seed1"):
        assert to_do(tmp_path) == ["long/seed1"]


def test_workers_end_with_a_killed_parent(toy, tmp_path):
    write_experiment(tmp_path / "e.toml", toy, '[systems.long]\ntrain = "--max-epoch 9999"', "seeds = [1]")
    killed = attempt("emmt run e.toml", cwd=tmp_path, before=functools.partial(kill_parent_at_sync, "run.json.tmp"))
    assert killed.status == -9
    for _ in range(600):
        try:
            with locked(Runs.open(tmp_path / "runs/e").run("long", 1).folder):
                return
        except Busy:
            time.sleep(0.1)
    pytest.fail("the worker is still training")


def test_a_plugin_runs_in_a_fresh_interpreter_and_its_code_is_on_record(toy, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/__init__.py").write_text(
        "import fairseq_emmt\nfrom fairseq.models import ARCH_CONFIG_REGISTRY, register_model_architecture\n"
        "register_model_architecture('emmt_transformer', 'mine')(lambda a: ARCH_CONFIG_REGISTRY['emmt_transformer'](a))"
    )
    systems = f'[systems.a]\ntrain = "{BRIEF} --user-dir {tmp_path}/mine --arch mine"'
    write_experiment(tmp_path / "e.toml", toy, systems, "seeds = [1]\ntest_sets = []")
    run("emmt run e.toml", cwd=tmp_path)
    one = Runs.open(tmp_path / "runs/e").run("a", 1)
    assert one.scores("valid") and str(tmp_path) not in json.dumps(one.record())
    edit(tmp_path / "mine/__init__.py", "lambda a", "lambda  a")
    assert "--user-dir was 'mine@" in refused("emmt run e.toml", cwd=tmp_path)


def test_a_job_through_submitit_gives_the_same_results(finished, moved):
    shutil.rmtree(moved / "runs/e/text/seed2")
    assert "started on job" in run("emmt run e.toml --slurm cluster=local timeout_min=10").err
    assert results(moved / "runs/e") == results(finished / "runs/e")


def test_slurm_is_asked_for_the_resources_that_were_named(moved, monkeypatch):
    shutil.rmtree(moved / "runs/e/emmt")
    for program in ("sbatch", "srun"):
        (moved / program).write_text(f'#!/bin/sh\ncp "$1" {moved}/asked; echo "no such partition" >&2; exit 1')
        (moved / program).chmod(0o755)
    monkeypatch.setenv("PATH", f"{moved}{os.pathsep}{os.environ['PATH']}")
    with pytest.raises(InputError, match="partiton"):
        run_experiment("e.toml", slurm={"partiton": "gpu"})
    with pytest.raises(InputError, match="did not take emmt/seed1: no such partition"):
        run_experiment("e.toml", slurm={"partition": "gpu", "gpus_per_node": 1})
    asked = {line.removeprefix("#SBATCH ") for line in lines(moved / "asked")}
    assert {"--partition=gpu", "--gpus-per-node=1", "--time=720"} <= asked


def test_the_published_form_is_whole_and_holds_nothing_private(moved):
    assert "4 of 4 runs" in run("emmt publish runs/e -o results/e").out
    files, source, published = contents(moved / "results"), Runs.open("runs/e"), Runs.open("results/e")
    assert all(name.endswith((".json", ".txt.gz")) for name in files) and published.corpus() is None
    text = "".join(data.decode() for name, data in files.items() if name.endswith(".json"))
    assert "/tmp" not in text and "corpus/" not in text and lines(moved / "corpus/text/test.de")[0] not in text
    for ours, theirs in zip(source, published, strict=True):
        assert (ours.record(), ours.training()) == (theirs.record(), theirs.training())
        assert ours.hypotheses("test") == theirs.hypotheses("test")
        assert (ours.scores("valid").statistics["bleu"] == theirs.scores("valid").statistics["bleu"]).all()
    assert figures("results/e") == figures("runs/e") and any(row["p_value"] for row in figures("results/e"))
    with pytest.raises(InputError, match="holds published results"):
        run_experiment(read_experiment("e.toml", output="results/e"))


def test_publishing_again_loses_nothing_without_consent(moved):
    publish("runs/e", "out")
    (moved / "out/README.md").write_text("mine")
    before = stamps(moved / "out")
    assert publish("runs/e", "out").runs == 4 and stamps(moved / "out") == before
    shutil.rmtree(moved / "runs/e/both")
    for target, expected in (("out", "add --overwrite"), ("corpus", "something other"), ("runs", "inside one")):
        with pytest.raises(InputError, match=expected):
            publish("runs/e", target)
    assert stamps(moved / "out") == before
    assert publish("runs/e", "out", overwrite=True).runs == 3
    assert sorted(os.listdir("out")) == ["README.md", "emmt", "experiment.json", "text"]


def test_list_names_what_fairseq_knows():
    found = json.loads(run("emmt list --json").out)
    assert "emmt_multitask" in found["tasks"] and "translation" not in found["tasks"] and "fusions" in found
    assert {"emmt_lstm", "emmt_transformer"} <= {*found["architectures"]} and "tiny" in found["recipes"]
    assert "the recipes are" in refused("emmt list --recipe nothing")
