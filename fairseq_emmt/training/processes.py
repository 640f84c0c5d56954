"""Child processes that end when their parent does, even after `kill -9`."""

import logging
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from fairseq_emmt.errors import InputError

T = TypeVar("T")

_CALL = "--call"


def worker_environment(threads: int | str | None) -> dict[str, str]:
    """With this process's search path in absolute form, so that a child finds the same code from any folder."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    limits = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)) if threads else {}
    return {**os.environ, "PYTHONPATH": path, **limits}


def end_with(parent: int) -> None:
    """End this process as soon as `parent` is gone. A killed parent cannot tell it, so it has to look."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def child(
    module: str, arguments: Sequence[str], threads: int | None = None, *, piped: bool = True
) -> Iterator["subprocess.Popen[str]"]:
    """`python -m MODULE`, for as long as the block lasts. If `piped`, its `stdout` has all that it prints, at once."""
    environment = {**worker_environment(threads), "PYTHONWARNINGS": "ignore", "PYTHONUTF8": "1"}
    command = [sys.executable, "-u", "-m", __name__, str(os.getpid()), module, *arguments]
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if piped else {}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, encoding="utf-8", errors="replace", **streams
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def in_child(call: Callable[[], T]) -> T:
    """What `call` returns or refuses, from a process of its own. Only a process's end frees all its GPU memory.

    multiprocessing would run the user's script again in the child.
    """
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "call")).write_bytes(pickle.dumps((call, logging.getLogger("fairseq_emmt").level)))
        with child(_CALL, [str(path)], piped=False) as process:
            if status := process.wait():
                raise ChildProcessError(f"a step's process ended with status {status}")
        result, error = pickle.loads(path.read_bytes())
    if error is not None:
        raise error
    return result


def _answer(path: Path) -> None:
    call, level = pickle.loads(path.read_bytes())
    logger = logging.getLogger("fairseq_emmt")
    logger.handlers, logger.propagate = [logging.StreamHandler()], False
    logger.setLevel(level or logging.WARNING)
    answer: tuple[Any, Exception | None]
    try:
        answer = call(), None
    except (InputError, OSError) as error:
        answer = None, error
    path.write_bytes(pickle.dumps(answer))


if __name__ == "__main__":
    end_with(int(sys.argv[1]))
    sys.argv = sys.argv[2:]
    if sys.argv[0] == _CALL:
        _answer(Path(sys.argv[1]))
    else:
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
