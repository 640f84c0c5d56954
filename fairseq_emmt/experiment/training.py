"""The one way in which this package starts fairseq-train."""

import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path
from typing import IO, Any

from fairseq_emmt.core.device import best_device
from fairseq_emmt.experiment import logs
from fairseq_emmt.experiment.options import Options

logger = logging.getLogger(__name__)

TRAINER = "fairseq_cli.train"
PLUGIN = Options.parse("--user-dir fairseq_emmt")
# Left to itself, fairseq takes every GPU, and so multiplies the batch by their number.
ONE_CARD = Options.parse("--distributed-world-size 1")


def train_arguments(data: Path, options: Options, device: str | None = None, *, plugin: bool = True) -> list[str]:
    """`options` over our defaults, for the corpus's `bin` folder. `device` is cpu or cuda; by default, the best."""
    device = device or best_device().type
    loaders = int(device == "cuda" and "--cpu" not in options)  # on a CPU, a loader only competes for the core
    defaults = (PLUGIN if plugin else Options()) | ONE_CARD | Options.parse(f"--num-workers {loaders}")
    return [str(data), *(defaults | options).words]


def start_training(
    arguments: list[str], output: IO[Any] | int, threads: int | None = None, module: str = TRAINER
) -> "subprocess.Popen[str]":
    """A process that prints everything, unbuffered, to `output`: an open file or `subprocess.PIPE`."""
    environment = {**worker_environment(threads), "PYTHONWARNINGS": "ignore", "PYTHONUTF8": "1"}
    command = [sys.executable, "-u", "-m", module, *arguments]
    streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, env=environment, encoding="utf-8", errors="replace", **streams)


def train(arguments: list[str], log: IO[bytes], threads: int | None = None) -> None:
    """Train to the end, adding to the open `log`, and pass its warnings on.

    A failure is a ChildProcessError with fairseq's reason, so that `work_folder` keeps the checkpoints.
    """
    path = Path(log.name)
    start = path.stat().st_size
    logger.info(f"$ {shlex.join(['fairseq-train', *arguments])} >> {path}")
    with start_training(arguments, log, threads) as process:
        try:
            status = process.wait()
        finally:
            process.kill()
    for warning in logs.warnings(path, start):
        logger.warning(f"fairseq-train warns: {warning}")
    if status:
        raise ChildProcessError(f"fairseq-train failed: {logs.last_words([path], status)}")


def worker_environment(threads: int | str | None) -> dict[str, str]:
    """With this process's search path in absolute form, so that a child finds the same code from any folder."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    limits = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], str(threads)) if threads else {}
    return {**os.environ, "PYTHONPATH": path, **limits}
