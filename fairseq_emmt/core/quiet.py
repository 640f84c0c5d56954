"""Keeping logs out of a command's results."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout
from pathlib import Path


@contextmanager
def quiet_fairseq() -> Iterator[None]:
    """fairseq's commands log every step to standard output, from the moment that they are imported."""
    tasks = (f"fairseq_emmt.{name}" for name in ("core", "reconstruction", "fusion", "mixture"))
    loggers = [logging.getLogger(name) for name in ("fairseq", "fairseq_cli", *tasks)]
    levels = [logger.level for logger in loggers]
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with redirect_stdout(sys.stderr), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="torch")  # deprecations that fairseq trips
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


@contextmanager
def silenced(level: int, folder: Path | None = None) -> Iterator[None]:
    """Nothing at or below `level` is logged. Meanwhile, relative paths start at `folder`."""
    disabled = logging.root.manager.disable
    logging.disable(level)
    try:
        with chdir(folder) if folder else nullcontext():
            yield
    finally:
        logging.disable(disabled)
