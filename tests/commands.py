"""Runs the real entry points, each in a process of its own.

The processes are forked from a server that has already run `warm.py`, which saves seconds a
command. The server never imports the plugin, so `--user-dir` has to do its work.
"""

import atexit
import importlib
import multiprocessing
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spare import keep_a_spare

ENTRY_POINTS = {
    "emmt": ("fairseq_emmt.cli.main", "main"),
    "fairseq-preprocess": ("fairseq_cli.preprocess", "cli_main"),
    "fairseq-train": ("fairseq_cli.train", "cli_main"),
    "fairseq-hydra-train": ("fairseq_cli.hydra_train", "cli_main"),
    "fairseq-validate": ("fairseq_cli.validate", "cli_main"),
    "fairseq-generate": ("fairseq_cli.generate", "cli_main"),
    "fairseq-interactive": ("fairseq_cli.interactive", "cli_main"),
}
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["warm"])
# The server finds that module through the environment alone.
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(Path(__file__).parent)]))


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def log(self):
        """Which stream fairseq logs to depends on the order of its imports."""
        return self.out + self.err

    def scores(self):
        """The score of each sentence's best output, in corpus order."""
        rows = [line.split("\t") for line in self.out.splitlines() if line.startswith("H-")]
        return [float(row[1]) for row in sorted(rows, key=lambda row: int(row[0][2:]))]

    def decoded(self):
        """fairseq's best output for each sentence, by its number."""
        rows = [line.split("\t") for line in self.out.splitlines() if line.startswith("D-")]
        return {int(row[0][2:]): row[2] for row in sorted(rows, key=lambda row: int(row[0][2:]))}


def _child(argv, cwd, scratch, before):
    os.chdir(cwd)
    multiprocessing.set_start_method("fork", force=True)
    for descriptor, name in enumerate(("in", "out", "err")):
        os.dup2(os.open(scratch / name, os.O_RDWR | os.O_APPEND), descriptor)
    sys.stdin, sys.argv = os.fdopen(0, encoding="utf-8"), argv
    if argv[0] == "emmt" and {"train", "generate", "bench"} & set(argv[1:3]):
        keep_a_spare(_status_of)
    if argv[0] == "emmt":
        # As in a fresh process, where fairseq is not there yet, and each command has to register the plugin itself.
        fairseq = sys.modules.pop("fairseq")
        importlib.import_module("fairseq_emmt")
        sys.modules["fairseq"] = fairseq
    if before is not None:
        before()
    module, function = ENTRY_POINTS[argv[0]]
    sys.exit(_status_of(lambda: getattr(importlib.import_module(module), function)()))


def _status_of(main):
    """What the interpreter does around a program."""
    try:
        status = main()
    except SystemExit as error:
        status = error.code
    except Exception:
        sys.excepthook(*sys.exc_info())
        status = 1
    if isinstance(status, str):
        print(status, file=sys.stderr)
    atexit._run_exitfuncs()  # a forked process skips them, and TensorBoard flushes there
    return 1 if isinstance(status, str) else status or 0


def attempt(command, *arguments, cwd=".", stdin="", before=None):
    """`command` is split like a shell line, and `arguments` are added as they are. `before` runs in the child."""
    argv = [*shlex.split(command), *map(str, arguments)]
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name, text in (("in", stdin), ("out", ""), ("err", "")):
            (scratch / name).write_text(text, "utf-8")
        process = FORKS.Process(target=_child, args=(argv, os.path.abspath(cwd), scratch, before))
        process.start()
        process.join()
        return Result(process.exitcode, *((scratch / name).read_text("utf-8") for name in ("out", "err")))


def set_variable(name, value):
    """For `before`, since a forked command has the server's environment."""
    os.environ[name] = value


def run(*args, **kwargs):
    result = attempt(*args, **kwargs)
    assert result.status == 0, result.out[-2000:] + result.err[-4000:]
    return result


def refused(*args, **kwargs):
    """The message of a command that has to exit with status 2 and no traceback."""
    result = attempt(*args, **kwargs)
    assert result.status == 2 and "Traceback" not in result.err + result.out, result.out[-2000:] + result.err[-4000:]
    return result.err[result.err.rindex("error: ") :]


@contextmanager
def started(*arguments, log, python=(sys.executable,), variables=(), cwd=None):
    """The address of an `emmt serve` on a free port, which has to stop cleanly."""
    command = [*python, "-m", "fairseq_emmt", "serve", *map(str, arguments), "--port", "0"]
    options = {"text": True, "cwd": cwd, "env": {**os.environ, "EMMT_API_KEY": "", **dict(variables)}}
    with (
        log.open("w") as errors,
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, **options) as process,
    ):
        try:
            url = process.stdout.readline().strip()
            assert url.startswith("http://127.0.0.1:"), log.read_text()
            yield url
        finally:
            process.terminate()
    assert process.returncode == 0
