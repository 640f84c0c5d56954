"""What a run's log is made to say."""

import signal

import pytest

from fairseq_emmt.training.logs import Attempt, epoch_tokens_in, update_in

from commands import run
from toys import train_command

LOGGED = "2026-01-01 00:00:00 | {} | fairseq.trainer | {}\n".format


def attempt_that_wrote(text, log):
    with (attempt := Attempt()).begin(log) as file:
        file.write(text)
    return attempt


@pytest.mark.parametrize(
    ("ending", "cause"), [(signal.SIGSEGV, "it crashed"), (signal.SIGKILL, "it was stopped from outside")]
)
def test_a_crash_is_told_from_a_kill(tmp_path, ending, cause):
    attempt = attempt_that_wrote(LOGGED("INFO", "begin training epoch 1"), log := tmp_path / "train.log")
    assert attempt.last_words([log], -ending) == f"signal {int(ending)}: {cause} (see {log})"


def test_the_log_gives_an_epoch_s_tokens_with_those_of_added_pairs(toy, tmp_path):
    options = "--max-epoch 1 --translation-ratio 1 --augment --no-save --log-format json --log-interval 1"
    log = run(train_command(toy, options=options), cwd=tmp_path).log.splitlines()
    trained = sum(float(update["wpb"]) for update in map(update_in, log) if update)
    assert [*filter(None, map(epoch_tokens_in, log))] == [trained]


def test_a_refusal_is_the_cause_even_if_the_process_then_aborts(tmp_path):
    log = tmp_path / "train.log"
    attempt = attempt_that_wrote("error: too large\nterminate called without an active exception\n", log)
    assert attempt.last_words([log], -signal.SIGABRT) == f"signal 6: too large (see {log})"


def test_attempts_that_share_logs_each_have_their_own_cause_and_warnings(tmp_path):
    logs = train, decode = tmp_path / "train.log", tmp_path / "decode.log"
    first = attempt_that_wrote(LOGGED("WARNING", "slow") + "error: cut sho", train)
    second = attempt_that_wrote(LOGGED("WARNING", "odd") * 2, train)
    with second.begin(decode) as file:
        file.write("error: no such split\n")
    assert first.last_words(logs, 2) == f"cut sho (see {train})" and first.warnings(train) == ["slow"]
    assert second.last_words(logs, 2) == f"no such split (see {decode})" and second.warnings(train) == ["odd"]
    assert Attempt().last_words(logs, -signal.SIGKILL) == "signal 9: it ended before it logged anything"
