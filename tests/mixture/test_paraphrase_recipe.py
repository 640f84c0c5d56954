"""The paraphrase paper's optimiser and schedule, and its Table 5 at toy size."""

from argparse import Namespace

import pytest
import torch

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.training.halving import Halving, HalvingConfig
from fairseq_emmt.training.rmsprop import RMSprop, RMSpropConfig

from commands import run
from shell import script as run_script
from toys import ROOT

TABLE = ROOT / "examples/paraphrases/paraphrase_table5.toml"


def rmsprop(weight, lr=1.0):
    return RMSprop(RMSpropConfig(lr=[lr]), [weight])


def test_rmsprop_divides_by_the_root_of_the_mean_square():
    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = rmsprop(weight, 0.1)
    for gradient in (2.0, -1.0):
        weight.grad = torch.tensor([gradient])
        optimizer.step()
    assert weight.item() == pytest.approx(-0.1 * 2 / 0.04**0.5 + 0.1 / (0.99 * 0.04 + 0.01) ** 0.5)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_rate_halves_after_a_worse_epoch_outside_the_grace_period(sign):
    cfg = HalvingConfig(lr=[8.0], grace_epochs=2, max_halvings=3, stop_min_lr=-1.0, disable_validation=False)
    cfg = Namespace(**{**vars(cfg), "maximize_best_checkpoint_metric": sign < 0})
    state, rates = {}, []
    for epoch, loss in enumerate([5, 6, 7, 6.5, 6.5, None, 6.6, 1, 2], 1):
        schedule = Halving(cfg, rmsprop(torch.nn.Parameter(torch.zeros(1))))  # as after a resume
        schedule.load_state_dict(state)
        schedule.step(epoch, loss and sign * loss)
        state, rates = schedule.state_dict(), [*rates, schedule.step_update(0)]
    assert rates == [8, 8, 4, 4, 4, 4, 2, 2, -1]


def test_an_interrupted_gate_halves_and_stops_as_an_uninterrupted_one(toy, trained, tmp_path):
    command = (
        f"fairseq-train {toy}/bin --user-dir fairseq_emmt --task multi_source_paraphrase --arch moe_ensemble "
        f"--experts {trained}/checkpoint2.pt:{trained}/checkpoint3.pt --criterion cross_entropy --optimizer rmsprop "
        "--lr 0.003 --lr-scheduler halving --grace-epochs 1 --max-halvings 3 --max-epoch 30 --batch-size 80 "
        "--num-workers 0 --log-format simple --no-epoch-checkpoints --maximize-best-checkpoint-metric"
    )
    # Told to maximise a loss that falls, the schedule finds every epoch worse.
    log = run(command, "--save-dir", "whole", cwd=tmp_path).log
    assert "epoch 4 validated worse: halving 3 of 3" in log and "begin training epoch 5" not in log
    run(command, "--max-epoch", 3, cwd=tmp_path)  # its checkpoint is written before the second halving
    run(command, cwd=tmp_path)
    assert "begin training" not in run(command, cwd=tmp_path).log
    whole, resumed = (load_checkpoint(tmp_path / name / "checkpoint_last.pt") for name in ("whole", "checkpoints"))
    assert whole["optimizer_history"][-1] == resumed["optimizer_history"][-1]
    assert all(
        torch.equal(weight, resumed["model"][name]) for name, weight in whole["model"].items() if ".gate." in name
    )


def test_the_experiment_file_quotes_the_paper_and_has_its_control(scenes, tmp_path):
    tests = dict.fromkeys(["test2016", "test2017", "mscoco"], scenes / "test")
    data = {"train": scenes / "valid", "valid": scenes / "valid", "tests": tests}
    corpus = prepare(tmp_path / "corpus", "en", "de", pretokenized=True, subwords="none", **data)
    experiment = read_experiment(TABLE, corpus=corpus.root)
    assert experiment.plan.system("mixture").published["test2016"] == {"bleu": 40.5, "meteor": 57.6}
    for gated, uniform in (("mixture", "uniform"), ("seeds-mixture", "seeds-uniform")):
        assert experiment.systems[gated].references == experiment.systems[uniform].references


def test_the_experiment_file_runs(paraphrased, tmp_path):
    text = TABLE.read_text("utf-8")
    (tmp_path / "table5.toml").write_text(f'decode = "--beam 1 --max-len-a 0"\n{text}', "utf-8")
    run(f"emmt run table5.toml --corpus {paraphrased} --train='--encoder-embed-dim 8 --max-update 1'", cwd=tmp_path)
    runs = Runs.open(tmp_path / "runs/table5")
    scored = [run.system for run in runs if run.scores("test")]
    assert scored == [
        *["baseline"] * 5,
        "combine-all",
        "multi-source",
        "uniform",
        "mixture",
        "seeds-uniform",
        "seeds-mixture",
    ]
    settings = load_checkpoint(runs.run("mixture", 1).folder / "checkpoints/checkpoint_best.pt")["cfg"]["model"]
    assert [expert["system"] for expert in settings.expert_args] == [
        "original",
        "deletion",
        "insertion",
        "reordering",
        "substitution",
    ]


def test_the_shell_recipe_runs(paraphrased, tmp_path):
    script = [ROOT / "examples/paraphrases/paraphrase_table5.sh", paraphrased, tmp_path / "my runs"]
    output = run_script(*script, "--encoder-embed-dim", "8", "--max-update", "1", GATE_OPTIONS="--max-update 1")
    systems = ["original", "combine-all", "multi-source", "mixture", "uniform"]
    assert [line for line in output.splitlines() if line.endswith(": test")] == [
        f"{script[2]}/{s}: test" for s in systems
    ]
