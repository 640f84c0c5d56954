"""However a run is stopped, the same command ends it with the weights of an uninterrupted run."""

import functools
import os
import shutil

import pytest
import torch

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError

from commands import attempt, refused, run
from faults import fill_disk_at_sync, fit_batches_of, kill_at_sync, limit_file_size
from toys import generate_command, stamps, train_command

SCHEDULE = "--max-epoch 3 --lr-scheduler linear_epochs --warmup-updates 5 --save-interval-updates 7"
RUNS = {
    "lstm": ("lstm", f"{SCHEDULE} --filler rw --scheme SS --num-workers 1"),
    "muon": ("transformer", f"{SCHEDULE} --translation-ratio 0.6 --optimizer muon --weight-decay 0.1 --rdrop-alpha 1"),
    # Maximising the loss makes every epoch after the first a worse one.
    "patience": ("transformer", "--patience 3 --maximize-best-checkpoint-metric --lr-scheduler reduce_lr_on_plateau"),
}


def assert_same_weights(first, second):
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        ours, theirs = (load_checkpoint(folder / name)["model"] for folder in (first, second))
        assert [key for key in ours if not torch.equal(ours[key], theirs[key])] == []


@pytest.mark.parametrize("name", RUNS)
def test_a_run_that_is_killed_again_and_again_ends_with_the_same_weights(toy, tmp_path, name):
    command = train_command(toy, *RUNS[name])
    run(command, "--save-dir", tmp_path / "whole")
    for file, count in (("checkpoint_best.pt.tmp", 1), ("checkpoint2.pt.tmp", 1), ("checkpoint_last.pt.tmp", 2)):
        killed = attempt(command, "--save-dir", tmp_path / "cut", before=functools.partial(kill_at_sync, file, count))
        assert killed.status == -9
        assert all(load_checkpoint(path)["model"] for path in (tmp_path / "cut").glob("*.pt"))
    assert "Loaded checkpoint" in run(command, "--save-dir", tmp_path / "cut").log
    assert_same_weights(tmp_path / "whole", tmp_path / "cut")
    before = stamps(tmp_path / "cut")
    run(command, "--save-dir", tmp_path / "cut")
    assert stamps(tmp_path / "cut") == before


def test_a_run_that_met_max_update_trains_no_further(toy, tmp_path):
    run(train_command(toy, options="--max-update 3"), cwd=tmp_path)
    before = stamps(tmp_path)
    assert "already met" in run(train_command(toy, options="--max-update 3"), cwd=tmp_path).log
    assert stamps(tmp_path) == before
    assert "num_updates 4" in run(train_command(toy, options="--max-update 4"), cwd=tmp_path).log


def test_a_full_disk_is_named_and_the_run_resumes(toy, trained, tmp_path):
    command = train_command(toy, options=f"--save-dir {tmp_path} --max-epoch 3")
    run(command, "--max-epoch", "1")
    assert "checkpoint2.pt: File too large" in refused(command, before=functools.partial(limit_file_size, 100_000))
    full = functools.partial(fill_disk_at_sync, "checkpoint_last.pt.tmp")
    assert "checkpoint_last.pt: No space left" in refused(command, before=full)
    assert not list(tmp_path.glob("*.tmp"))
    run(command)
    assert_same_weights(trained, tmp_path)


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped"])
def test_a_damaged_checkpoint_is_refused_with_the_newest_whole_one(toy, trained, tmp_path, damage):
    last = shutil.copytree(trained, tmp_path / "checkpoints") / "checkpoint_last.pt"
    (last.parent / "checkpoint_best.pt").unlink()
    data = last.read_bytes()
    middle = len(data) // 2
    flipped = data[:middle] + bytes(byte ^ 1 for byte in data[middle : middle + 500]) + data[middle + 500 :]
    last.write_bytes({"empty": b"", "cut": data[:middle], "flipped": flipped}[damage])
    command = generate_command(toy, last) if damage == "empty" else train_command(toy, options="--max-epoch 4")
    message = refused(command, cwd=tmp_path)
    assert "checkpoint_last.pt is damaged" in message and "checkpoint3.pt" in message


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_loading_a_checkpoint_runs_no_code(toy, tmp_path):
    torch.save({"model": Payload()}, tmp_path / "x.pt")
    for command in (generate_command(toy, "x.pt"), "emmt average x.pt -o y.pt"):
        assert "could run code" in refused(command, cwd=tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("option", "value"), [("filler", "ro"), ("scheme", "T"), ("replacement", "phrase"), ("translation_ratio", 0.5)]
)
def test_a_run_does_not_resume_with_other_settings(build, trained, option, value):
    with pytest.raises(InputError, match=f"{option} was"):
        build(**{option: value}).load_checkpoint(str(trained / "checkpoint_last.pt"))


def test_the_last_epoch_is_validated_and_saved_whatever_the_intervals(toy, trained, tmp_path):
    options = "--max-epoch 3 --max-update 9999 --save-interval 2 --validate-interval 5"
    run(train_command(toy, options=options), "--save-dir", tmp_path)
    wanted = load_checkpoint(trained / "checkpoint3.pt")["model"]
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        found = load_checkpoint(tmp_path / name)["model"]
        assert all(torch.equal(found[key], wanted[key]) for key in wanted)


def test_a_batch_that_does_not_fit_stops_the_run_and_smaller_ones_then_cover_the_whole_epoch(toy, tmp_path):
    command = train_command(toy, options="--max-epoch 1 --translation-ratio 1 --save-interval-updates 2")
    small_gpu = functools.partial(fit_batches_of, 8, tmp_path / "seen", from_update=3)
    assert "does not fit in the GPU's memory" in refused(command, cwd=tmp_path, before=small_gpu)
    (tmp_path / "seen").unlink()
    assert "Loaded checkpoint" in run(f"{command} --batch-size 8 --update-freq 2", cwd=tmp_path, before=small_gpu).log
    assert sorted(map(int, (tmp_path / "seen").read_text().split())) == list(range(160))
