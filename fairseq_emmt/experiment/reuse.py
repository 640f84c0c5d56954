"""Taking a run over from another experiment that has trained the very same thing."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.changes import Busy, locked
from fairseq_emmt.experiment.records import MODEL_KEYS, Recorder, with_features_of
from fairseq_emmt.formats.files import copy_file, link_or_copy
from fairseq_emmt.formats.plans import PLAN, VALID
from fairseq_emmt.formats.runs import RUN, TRAINED, Run, Runs, write_record

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Offer:
    """An equal run elsewhere, the record that it would have here, and its outputs that are equal too."""

    run: Run
    record: dict[str, Any]
    outputs: dict[str, list[str] | None]

    @property
    def whole(self) -> bool:
        return len(self.outputs) == len(self.record["decode"])


def adopt_all(cells: Sequence[Cell], recorder: Recorder, folders: Sequence[Path]) -> None:
    """Take over what equal runs in the folders have to offer. `cells` has each after those that it needs."""
    others = [run for folder in folders if (folder / PLAN).exists() for run in Runs.open(folder)]
    if not others:
        return
    # Unfinished cells want checkpoints. Turning a run down for the lack of one can leave more cells unfinished.
    wanted: set[Cell] = set()
    while True:
        offers, hints = _offers(cells, recorder, others, wanted)
        unfinished = [cell for cell in cells if not (offers[cell].whole if cell in offers else cell.is_done())]
        if not (more := {other for cell in unfinished for other in cell.needed} - wanted):
            break
        wanted |= more
    for hint in hints:
        logger.info(hint)
    for cell, offer in offers.items():
        with suppress(Busy), locked(cell.run.folder):
            if _is_open(cell):
                _adopt(cell, offer)
    recorder.forget()


def _is_open(cell: Cell) -> bool:
    return cell.needs_training() if cell.trains else not cell.is_done()


def _offers(
    cells: Sequence[Cell], recorder: Recorder, others: Sequence[Run], wanted: set[Cell]
) -> tuple[dict[Cell, _Offer], list[str]]:
    """What each cell could take, and hints about runs that differ only in their features. Nothing is written."""
    offers: dict[Cell, _Offer] = {}
    hints = []
    recorder.forget()
    for cell in filter(_is_open, cells):
        try:
            asked = recorder.record(cell)
        except InputError:  # one that `--only` left out, whose files are still to come
            continue
        for other in others:
            theirs = other.record() if other.seed == cell.run.seed else None
            if not (theirs and (other.training() if cell.trains else _has_our_members(other, cell, offers))):
                continue
            record = recorder.as_stored(cell, other, asked)
            lenient = with_features_of(other, record)
            ours = lenient if cell.other_features else record
            if any(theirs.get(key) != ours[key] for key in MODEL_KEYS):
                if lenient["data"] != record["data"]:
                    hints.append(f"{other.folder} had other features; --allow-other-features would take it for {cell}")
                continue
            origin = {key: theirs[key] for key in ("version", "made_with")}
            offer = _Offer(other, ours | origin, _equal_decodings(ours, other, theirs))
            if (other.folder / "checkpoints" / cell.checkpoint.name).exists() or (offer.whole and cell not in wanted):
                offers[cell] = offer
                recorder.assume(cell, ours)
                break
    return offers, hints


def _has_our_members(other: Run, ensemble: Cell, offers: dict[Cell, _Offer]) -> bool:
    """Equal settings give other weights on another processor, so the members must be the very same runs."""
    for member in ensemble.needed:
        ours = (offers[member].run if member in offers else member.run).training()
        if ours is None or ours != replace(member.run, folder=other.folder.parents[1] / str(member)).training():
            return False
    return True


def _equal_decodings(record: dict[str, Any], other: Run, theirs: dict[str, Any]) -> dict[str, list[str] | None]:
    equal = (name for name, decoding in record["decode"].items() if theirs["decode"].get(name) == decoding)
    outputs = {name: other.hypotheses(name) for name in equal if other.scores(name)}
    # The published form has validation's scores without its output.
    return {name: lines for name, lines in outputs.items() if name == VALID or lines is not None}


def _adopt(cell: Cell, offer: _Offer) -> None:
    """Each file that marks a step as done comes after what it vouches for."""
    folder, other = cell.run.folder, offer.run
    write_record(folder / RUN, "run", offer.record)
    if (checkpoint := other.folder / "checkpoints" / cell.checkpoint.name).exists():
        cell.checkpoint.parent.mkdir(exist_ok=True)
        cell.checkpoint.unlink(missing_ok=True)
        link_or_copy(checkpoint, cell.checkpoint)
    if cell.trains:
        copy_file(other.folder / TRAINED, folder / TRAINED)
    for name, lines in offer.outputs.items():
        if lines is not None:
            cell.run.write_hypotheses(name, lines)
        else:
            (folder / "hyp" / f"{name}.txt").unlink(missing_ok=True)  # a half-decoded ensemble's own
        (folder / "scores").mkdir(exist_ok=True)
        # Byte for byte, so that publishing them again alters nothing.
        for file in (*(f"{name}.{kind}.json" for kind in other.analyses(name)), f"{name}.json"):
            copy_file(other.folder / "scores" / file, folder / "scores" / file)
