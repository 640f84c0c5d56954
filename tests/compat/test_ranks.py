"""EMMT on two real ranks, which meet through a file and talk over gloo on the loopback interface."""

import functools
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from fairseq_emmt.compat.storage import load_checkpoint

from commands import run
from faults import be_a_rank
from toys import train_command

RANKS = "--distributed-world-size 2 --distributed-backend gloo --distributed-no-spawn --cpu"
# 10 + 7 batches an epoch: the ranks often have different tasks in one update, and one runs out first.
OPTIONS = "--translation-ratio 0.6 --no-epoch-checkpoints"


def train_two_ranks(toy, folder, epochs, more=""):
    def rank(number):
        place = f"--distributed-rank {number} --distributed-init-method file://{folder}/meeting{epochs}"
        command = train_command(toy, options=f"{RANKS} {place} {OPTIONS} --max-epoch {epochs} {more}")
        log = run(command, cwd=folder, before=functools.partial(be_a_rank, folder / f"rank{number}.pt")).log
        return log, *torch.load(folder / f"rank{number}.pt")

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(rank, range(2)))


def test_two_ranks_stay_in_step_resume_and_end_with_equal_weights(toy, tmp_path):
    (_, _, early), _ = train_two_ranks(toy, tmp_path, 1, "--ddp-backend legacy_ddp")
    (log, updates, first), (_, other_updates, second) = train_two_ranks(toy, tmp_path, 2)
    assert "Loaded checkpoint" in log and "training on 2 devices" in log and "reconstruction_loss" in log
    assert updates == other_updates == 2 * 9
    saved = load_checkpoint(tmp_path / "checkpoints/checkpoint_last.pt")["model"]
    assert all(torch.equal(first[name], second[name]) and torch.equal(first[name], saved[name]) for name in first)
    moved = {name.split(".")[0] for name in first if not torch.equal(first[name], early[name])}
    assert moved == {"encoder", "decoder", "reconstruction_decoder", "filler"}


def test_two_ranks_log_the_losses_of_one_that_takes_the_same_batches(toy, tmp_path):
    """With separate embeddings the output layer is a weight that only the criterion uses."""
    same = "--dropout 0 --separate-embeddings --log-format json --disable-validation --no-save"
    (shared, *_), _ = train_two_ranks(toy, tmp_path, 1, f"{same} --update-freq 2")
    alone = run(train_command(toy, options=f"{OPTIONS} --max-epoch 1 {same} --update-freq 4"), cwd=tmp_path).log
    two, one = (re.findall(r'"train_(?:translation_|reconstruction_)?loss": "(.*?)"', log) for log in (shared, alone))
    assert len(one) == 3 and [*map(float, two)] == pytest.approx([*map(float, one)], abs=2e-3)
