"""Taking a run over from another experiment that has trained the very same thing."""

import logging
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.records import MODEL_KEYS, Busy, Recorder, locked, with_features_of
from fairseq_emmt.formats.files import atomic_write
from fairseq_emmt.formats.plans import PLAN, VALID
from fairseq_emmt.formats.runs import RUN, TRAINED, Run, Runs, write_record

logger = logging.getLogger(__name__)


def adopt_all(cells: Sequence[Cell], recorder: Recorder, folders: Sequence[Path]) -> None:
    """`cells` has each after those that it needs. Going backwards shows whose checkpoints are still wanted."""
    wanted: set[Cell] = set()
    for cell in reversed(cells) if folders else ():
        if not adopt_finished(cell, recorder.record(cell), folders, needs_checkpoint=cell in wanted):
            wanted.update(cell.needed)
    if any(cell.other_features for cell in cells):
        recorder.forget()


def adopt_finished(cell: Cell, record: dict[str, Any], folders: Sequence[Path], needs_checkpoint: bool = False) -> bool:
    """Whether the cell is done, after taking what an equal run in one of the folders has to offer."""
    others = (run for folder in folders if (folder / PLAN).exists() for run in Runs.open(folder))
    for other in others if cell.needs_training() else ():
        theirs = other.record() if other.seed == cell.run.seed else None
        if not (theirs and other.training()):
            continue
        lenient = with_features_of(other, record)
        ours = lenient if cell.other_features else record
        if any(theirs.get(key) != ours[key] for key in MODEL_KEYS):
            if lenient["data"] != record["data"]:
                logger.info(f"{other.folder} had other features; --allow-other-features would take it for {cell}")
            continue
        outputs = _equal_decodings(ours, other, theirs)
        whole = len(outputs) == len(ours["decode"])
        if (other.folder / "checkpoints" / cell.checkpoint.name).exists() or (whole and not needs_checkpoint):
            with suppress(Busy), locked(cell.run):
                if cell.needs_training():
                    _adopt(cell, {**ours, "made_with": theirs["made_with"]}, other, outputs)
            break
    return cell.is_done()


def _equal_decodings(record: dict[str, Any], other: Run, theirs: dict[str, Any]) -> dict[str, list[str] | None]:
    equal = (name for name, decoding in record["decode"].items() if theirs["decode"].get(name) == decoding)
    outputs = {name: other.hypotheses(name) for name in equal if other.scores(name)}
    # The published form has validation's scores without its output.
    return {name: lines for name, lines in outputs.items() if name == VALID or lines is not None}


def _adopt(cell: Cell, record: dict[str, Any], other: Run, outputs: dict[str, list[str] | None]) -> None:
    """Each file that marks a step as done comes after what it vouches for."""
    folder = cell.run.folder
    write_record(folder / RUN, "run", record)
    if (checkpoint := other.folder / "checkpoints" / cell.checkpoint.name).exists():
        cell.checkpoint.parent.mkdir(exist_ok=True)
        cell.checkpoint.unlink(missing_ok=True)
        try:
            os.link(checkpoint, cell.checkpoint)  # checkpoints are replaced and never rewritten, so sharing is safe
        except OSError:
            _copy(checkpoint, cell.checkpoint)
    _copy(other.folder / TRAINED, folder / TRAINED)
    for name, lines in outputs.items():
        if lines is not None:
            cell.run.write_hypotheses(name, lines)
        (folder / "scores").mkdir(exist_ok=True)
        # Byte for byte, so that publishing them again alters nothing.
        for file in (*(f"{name}.{kind}.json" for kind in other.analyses(name)), f"{name}.json"):
            _copy(other.folder / "scores" / file, folder / "scores" / file)


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, atomic_write(target) as copy:
        shutil.copyfileobj(original, copy)
