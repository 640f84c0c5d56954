"""Starting each cell once those that it needs are trained, and saying how long the rest will take."""

import logging
import time
from collections.abc import Sequence

from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.changes import Busy, locked
from fairseq_emmt.experiment.launchers import Handle, Local, Slurm
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.experiment.worker import BUSY, DONE, Job
from fairseq_emmt.formats.plans import VALID
from fairseq_emmt.formats.runs import TRAINED
from fairseq_emmt.training import logs

logger = logging.getLogger(__name__)

REPORT_SECONDS = 60
DECODING_SHARE = 0.05  # of a cell's time, roughly


class Schedule:
    def __init__(self, cells: Sequence[Cell], launcher: Local | Slurm, recorder: Recorder) -> None:
        self.cells, self.launcher, self.recorder = cells, launcher, recorder
        self.waiting = list(cells)
        self.running: dict[Cell, Handle] = {}
        self.failed: dict[Cell, str] = {}
        self._elsewhere: set[Cell] = set()
        self._attempt = logs.Attempt()
        self._warned: set[tuple[str, str]] = set()
        self._began = self._reported = time.monotonic()
        self._work_at_start = {cell: self._work_left(cell) for cell in cells}

    def run(self) -> dict[Cell, str]:
        """Why each cell that failed did so."""
        try:
            while self.waiting or self.running:
                self._start_ready()
                time.sleep(self.launcher.interval)
                for cell, handle in list(self.running.items()):
                    if (status := handle.poll()) is not None:
                        self._ended(cell, status)
                if time.monotonic() - self._reported > REPORT_SECONDS:
                    for cell in self.running:
                        self._pass_warnings_on(cell)
                    self._report(f"{len(self.running)} running")
        finally:
            for handle in self.running.values():
                handle.stop()
        return self.failed

    def _start_ready(self) -> None:
        for cell in list(self.waiting):
            if len(self.running) >= self.launcher.jobs:
                return
            untrained = [other for other in cell.needed if not (other.run.folder / TRAINED).exists()]
            if lost := [other for other in untrained if other not in self.waiting and other not in self.running]:
                self.waiting.remove(cell)
                self.failed[cell] = f"it needs {lost[0]}, which was not trained"
                self._report(f"{cell} is left out: {self.failed[cell]}")
            elif not untrained and self._is_free(cell):
                self.waiting.remove(cell)
                self.running[cell] = handle = self.launcher.start(Job(cell, self.recorder.record(cell), self._attempt))
                logger.info(f"{cell} started on {handle.place}")

    def _is_free(self, cell: Cell) -> bool:
        """Only to spare a start: the worker takes the lock itself."""
        try:
            with locked(cell.run.folder):
                return True
        except Busy:
            if cell not in self._elsewhere:
                logger.info(f"{cell} is being run by another process; waiting for it")
            self._elsewhere.add(cell)
            return False

    def _ended(self, cell: Cell, status: int) -> None:
        place = self.running.pop(cell).place
        self._pass_warnings_on(cell)
        if status == BUSY:
            self.waiting.append(cell)
        elif status == DONE and cell.is_done():
            self._report(f"{cell} is done{self._verdict(cell)}")
        else:
            paths = [cell.run.folder / name for name in (logs.TRAIN_LOG, logs.DECODE_LOG)]
            self.failed[cell] = self._attempt.last_words(paths, status)
            self._report(f"{cell} failed on {place}: {self.failed[cell]}")

    def _verdict(self, cell: Cell) -> str:
        scores = cell.run.scores(VALID)
        if scores is None:
            return ""
        if round(scores.values["bleu"], 2) or cell.system.external:
            return f", with {scores.values['bleu']:.2f} validation BLEU"
        return (
            ", but has NOT LEARNT to translate: its validation BLEU is 0. It needs more captions, more updates or "
            f"another --lr; its losses are in {cell.run.folder / logs.TRAIN_LOG}"
        )

    def _pass_warnings_on(self, cell: Cell) -> None:
        """Of this attempt, and each once for a system, since its seeds warn alike."""
        found = self._attempt.warnings(cell.run.folder / logs.TRAIN_LOG)
        for output in cell.system.outputs:
            if scores := cell.run.scores(output.name):
                found += [f"{output.name}: {warning}" for warning in scores.values.get("warnings", ())]
        for warning in found:
            if (cell.run.system, warning) not in self._warned:
                self._warned.add((cell.run.system, warning))
                logger.warning(f"{cell} warns: {warning}")

    def _work_left(self, cell: Cell) -> float:
        """In cells, each taken to cost the same."""
        if cell.system.external:
            return 1 if cell.system.external.model else DECODING_SHARE
        training = cell.trains and not (cell.run.folder / TRAINED).exists()
        share = logs.share_trained(cell.run.folder / logs.TRAIN_LOG, cell.system.train) if training else 1
        return DECODING_SHARE + (1 - DECODING_SHARE) * (1 - share)

    def _report(self, news: str) -> None:
        self._reported = now = time.monotonic()
        unfinished = [*self.waiting, *self.running]
        left = sum(map(self._work_left, unfinished))
        done = sum(work for cell, work in self._work_at_start.items() if cell not in self.failed) - left
        estimate = (
            f", about {logs.duration((now - self._began) * left / done)} left" if unfinished and done > 1e-6 else ""
        )
        logger.info(f"[{len(self.cells) - len(unfinished)}/{len(self.cells)}{estimate}] {news}")
