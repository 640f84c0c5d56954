"""What a failed run's log is made to say."""

import signal

import pytest

from fairseq_emmt.training.logs import last_words


@pytest.mark.parametrize(
    ("ending", "cause"), [(signal.SIGSEGV, "it crashed"), (signal.SIGKILL, "it was stopped from outside")]
)
def test_a_crash_is_told_from_a_kill(tmp_path, ending, cause):
    log = tmp_path / "train.log"
    log.write_text("2026-01-01 00:00:00 | INFO | fairseq.trainer | begin training epoch 1\n")
    assert last_words([log], -ending) == f"signal {int(ending)}: {cause} (see {log})"
