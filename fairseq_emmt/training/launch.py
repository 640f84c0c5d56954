"""The one way in which this package starts fairseq-train."""

import logging
from collections.abc import Generator
from pathlib import Path

from fairseq_emmt.core.device import best_device
from fairseq_emmt.training import logs
from fairseq_emmt.training.options import Options
from fairseq_emmt.training.processes import child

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


def follow(arguments: list[str], log: Path, threads: int | None = None) -> Generator[str, None, None]:
    """Train, and give each line as it is added to `log`. The trainer ends when this iterator is closed.

    A failure is a ChildProcessError with fairseq's reason. A run that ends well passes its warnings on.
    """
    attempt = logs.Attempt()
    with attempt.begin(log) as file, child(TRAINER, arguments, threads) as process:
        for line in process.stdout or ():
            file.write(line)
            yield line
        status = process.wait()
    if status:
        raise ChildProcessError(f"fairseq-train failed: {attempt.last_words([log], status)}")
    for warning in attempt.warnings(log):
        logger.warning(f"fairseq-train warns: {warning}")


def train(arguments: list[str], log: Path, threads: int | None = None) -> None:
    """As `follow`, to the end."""
    for _ in follow(arguments, log, threads):
        pass
