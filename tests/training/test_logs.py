"""What a run's log is made to say."""

import signal

import pytest

from fairseq_emmt.training.logs import epoch_tokens_in, last_words, update_in

from commands import run
from toys import train_command


@pytest.mark.parametrize(
    ("ending", "cause"), [(signal.SIGSEGV, "it crashed"), (signal.SIGKILL, "it was stopped from outside")]
)
def test_a_crash_is_told_from_a_kill(tmp_path, ending, cause):
    log = tmp_path / "train.log"
    log.write_text("2026-01-01 00:00:00 | INFO | fairseq.trainer | begin training epoch 1\n")
    assert last_words([log], -ending) == f"signal {int(ending)}: {cause} (see {log})"


def test_the_log_gives_an_epoch_s_tokens_with_those_of_added_pairs(toy, tmp_path):
    options = "--max-epoch 1 --translation-ratio 1 --augment --no-save --log-format json --log-interval 1"
    log = run(train_command(toy, options=options), cwd=tmp_path).log.splitlines()
    trained = sum(float(update["wpb"]) for update in map(update_in, log) if update)
    assert [*filter(None, map(epoch_tokens_in, log))] == [trained]


def test_a_refusal_is_the_cause_even_if_the_process_then_aborts(tmp_path):
    (log := tmp_path / "train.log").write_text("error: too large\nterminate called without an active exception\n")
    assert last_words([log], -signal.SIGABRT) == f"signal 6: too large (see {log})"
