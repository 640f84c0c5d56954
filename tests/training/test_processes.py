"""Work that is done in a process of its own."""

import os
from functools import partial

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.training.options import Options
from fairseq_emmt.training.processes import in_child


def test_a_call_runs_in_a_child_and_its_result_or_refusal_comes_back():
    assert in_child(os.getppid) == os.getpid()
    with pytest.raises(InputError, match="options start with two hyphens"):
        in_child(partial(Options.parse, "lr 1"))
    with pytest.raises(ChildProcessError, match="status 3"):
        in_child(partial(os._exit, 3))
