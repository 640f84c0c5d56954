"""One cell from start to end, in a process of its own: fairseq keeps a run's best score in a global."""

import logging
import os
import platform
import re
import shlex
import sys
import time
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fairseq_emmt
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.changes import Busy, change_of, locked, save_record
from fairseq_emmt.experiment.external import ExternalRun
from fairseq_emmt.experiment.parsed import parse
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.formats.files import hash_file, matches
from fairseq_emmt.formats.runs import Training
from fairseq_emmt.training import logs

DONE, FAILED, REFUSED, BUSY = 0, 1, 2, 75

logger = logging.getLogger("emmt")


@dataclass(frozen=True)
class Job:
    """A cell with the record that was checked for it. `jobs` is how many runs share its device."""

    cell: Cell
    record: dict[str, Any]
    attempt: logs.Attempt
    jobs: int = 1

    def __call__(self) -> int:
        try:
            with locked(self.cell.run.folder):
                return self._work()
        except Busy:
            return BUSY
        except SystemExit as error:  # the reason is in the log
            return REFUSED if error.code == REFUSED else FAILED

    def checkpoint(self) -> Any:
        """submitit calls this to queue a job again that met its time limit or was pre-empted."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)

    def _work(self) -> int:
        cell, run = self.cell, self.cell.run
        os.chdir(cell.cwd)
        _log_to(run.folder / (logs.TRAIN_LOG if cell.needs_training() else logs.DECODE_LOG), self.attempt)
        try:
            fairseq_emmt.register()
            # Hours may have passed since the check, and another invocation may have worked here.
            record = Recorder().record(cell)
            if record != self.record and record != Recorder().as_stored(cell, run, self.record):
                raise InputError("the corpus, a plugin or another input changed while this run was waiting")
            if change := change_of(run, record):
                raise InputError(f"another invocation ran this with other settings: {change.cause}")
            save_record(run, record)
            if cell.needs_training():
                _train(cell, self.jobs)
            if cell.missing_outputs():
                _log_to(run.folder / logs.DECODE_LOG, self.attempt)
                _decode(cell)
        except Exception as error:
            from fairseq_emmt.compat.refusals import without_traceback

            without_traceback(traceback.print_exception, type(error), error, error.__traceback__)
            return FAILED
        return DONE


def _train(cell: Cell, jobs: int) -> None:
    from fairseq_cli.train import cli_main

    from fairseq_emmt.core.device import best_device

    _check_checkpoints(cell.needed)
    log, train = cell.run.folder / logs.TRAIN_LOG, cell.system.train
    start = time.monotonic() - logs.logged_seconds(log)
    sys.argv = ["fairseq-train", *cell.train_arguments(best_device().type)]
    logger.info(f"$ {shlex.join(sys.argv)}")
    cli_main()
    seconds = round(time.monotonic() - start, 1)
    _choose_checkpoint(cell)
    curves = logs.read_curves(log, train.get("--valid-subset", "valid").split(",")[0])
    epochs, updates = (
        int(max((value or 0 for curve in curves.values() for value in curve.get(key, [])), default=0))
        for key in ("epoch", "num_updates")
    )
    device = _device_name("--cpu" in train, cell.ranks)
    tested = cell.checkpoint.name, hash_file(cell.checkpoint)
    cell.run.write_training(Training(seconds, device, jobs, epochs, updates, *tested, curves, logs.precision(log)))


def _choose_checkpoint(cell: Cell) -> None:
    from fairseq_emmt.compat.storage import save_checkpoint
    from fairseq_emmt.training.average import last_epochs, mean_checkpoint

    folder, count = cell.checkpoint.parent, cell.averaged
    if count:
        first = folder / f"checkpoint{cell.system.train.get('--save-interval', '1')}.pt"
        if first.exists():  # none was deleted, so a short run has simply had fewer epochs
            count = min(count, len(list(folder.glob("checkpoint[0-9]*.pt"))))
        paths = last_epochs(folder, count)
        logger.info(f"averaging {', '.join(path.name for path in paths)}")
        save_checkpoint(mean_checkpoint(paths), cell.checkpoint)
    if not cell.checkpoint.exists():
        raise InputError(f"training wrote no {cell.checkpoint.name}; check --save-interval and --validate-interval")


def _decode(cell: Cell) -> None:
    from fairseq_emmt.core.device import best_device
    from fairseq_emmt.experiment.decoding import Decoded, Decoder, save_output

    _check_checkpoints([cell] if cell.trains else cell.needed)
    loaded = decoder = None
    external = cell.system.external and ExternalRun(cell, cell.system.external)
    for other in cell.needed if external else ():
        parse(other.train_arguments(), training=True)  # imports any plugin that its checkpoint needs
    for output in cell.missing_outputs():
        if external:
            lines, warnings = external.output(output.split, best_device().type)
            decoded = Decoded(dict(enumerate(lines)), warnings)
        else:
            arguments = cell.decode_arguments(output, best_device().type)
            logger.info(f"$ {shlex.join(['fairseq-generate', *arguments, '--gen-subset', output.split])}")
            if decoder is None or arguments != loaded:
                loaded, decoder = arguments, Decoder(arguments)
            decoded = decoder.decode(output.split, Tokenizer.of(cell.system.corpus, output.lang))
        scores = save_output(cell.run, cell.system.corpus, output, decoded)
        logger.info(f"{output.name}: BLEU {scores.values['bleu']:.2f}")


def _check_checkpoints(cells: list[Cell]) -> None:
    for cell in cells:
        training = cell.run.training()
        if training is None or not matches(cell.checkpoint, training.checkpoint_sha256):
            raise InputError(
                f"{cell.checkpoint} is missing or is not the one that was trained; "
                f"bring it back, or remove {cell.run.folder} to train again"
            )


def _device_name(cpu: bool, ranks: int) -> str:
    import torch

    if torch.cuda.is_available() and not cpu:
        return f"{ranks} × " * (ranks > 1) + torch.cuda.get_device_name()
    info, threads = Path("/proc/cpuinfo"), torch.get_num_threads()
    match = re.search(r"model name\s*: (.+)", info.read_text() if info.exists() else "")
    return f"{match[1].strip() if match else platform.machine()}, {threads} thread{'s' * (threads > 1)}"


def _log_to(path: Path, attempt: logs.Attempt) -> None:
    """Everything that this process prints or logs, whatever it inherited."""
    with attempt.begin(path) as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    logging.basicConfig(format=logs.LOG_FORMAT, datefmt=logs.TIME_FORMAT, level="INFO", stream=sys.stdout, force=True)
    ours = logging.getLogger("fairseq_emmt")
    ours.handlers, ours.propagate = [], True
