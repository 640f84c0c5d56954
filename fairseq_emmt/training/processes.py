"""The one way to start a child process of ours. It ends when its parent does, even after `kill -9`."""

import logging
import os
import pickle
import runpy
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from fairseq_emmt.errors import InputError

T = TypeVar("T")

_CALL = "--call"


def end_with(parent: int) -> None:
    """End this process as soon as `parent` is gone. A killed parent cannot tell it, so it has to look."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def start(
    module: str, arguments: Sequence[object], threads: int | str | None, variables: Mapping[str, str], **options: Any
) -> "subprocess.Popen[str]":
    """`python -m MODULE`, with further environment `variables`, and `options` of `Popen`."""
    environment = {**os.environ, "PYTHONWARNINGS": "ignore", "PYTHONUTF8": "1", **variables}
    # In absolute form, so that the child finds the same code from any folder.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    if threads:
        environment |= dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads))
    command = [sys.executable, "-u", "-m", __name__, str(os.getpid()), module, *map(str, arguments)]
    options = {"stdin": subprocess.DEVNULL, **options}
    return subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **options)


@contextmanager
def child(
    module: str,
    arguments: Sequence[object],
    threads: int | None = None,
    variables: Mapping[str, str] | None = None,
    **options: Any,
) -> Iterator["subprocess.Popen[str]"]:
    """As `start`, for as long as the block lasts. By default its `stdout` has all that it prints, at once."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
    with start(module, arguments, threads, variables or {}, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def wait_for_peak_memory(process: "subprocess.Popen[str]") -> int:
    """In bytes, and of this child alone. It sets `returncode`, as `wait` does."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def in_child(call: Callable[[], T]) -> T:
    """What `call` returns or refuses, from a process of its own. Only a process's end frees all its GPU memory.

    multiprocessing would run the user's script again in the child.
    """
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "call")).write_bytes(pickle.dumps((call, logging.getLogger("fairseq_emmt").level)))
        with child(_CALL, [path], stdout=None, stderr=None) as process:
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
