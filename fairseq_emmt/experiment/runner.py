"""`emmt run`: check an experiment against its folder, then do whatever is missing."""

import fnmatch
import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate import additions
from fairseq_emmt.experiment.cells import Cell, cells_of
from fairseq_emmt.experiment.changes import Busy, Change, change_of, has_results, locked
from fairseq_emmt.experiment.checks import check_cells
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.launchers import Local, Slurm, visible_gpus
from fairseq_emmt.experiment.records import Recorder, with_features_of
from fairseq_emmt.experiment.reuse import adopt_all
from fairseq_emmt.experiment.schedule import Schedule
from fairseq_emmt.experiment.sections import suggestion
from fairseq_emmt.experiment.settings import PLUGINS, Experiment
from fairseq_emmt.formats.plans import PLAN, Plan, is_ours
from fairseq_emmt.formats.runs import Runs

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    """`failed` gives the cause for each run, named `SYSTEM/seedN`, that did not finish."""

    runs: Runs
    failed: dict[str, str]


def run_experiment(
    experiment: Experiment | Path | str,
    *,
    jobs: int | None = None,
    only: Sequence[str] = (),
    slurm: Mapping[str, Any] | None = None,
    overwrite: bool = False,
) -> Outcome:
    """Train, decode and score every missing cell of a file, or of what `read_experiment` made of one.

    `only` has patterns for the systems to run now, with whatever they need. `slurm` holds submitit's settings.
    `overwrite` discards results whose settings or inputs have changed, which are otherwise refused.
    """
    if jobs is not None and jobs < 1:
        raise InputError("--jobs must be 1 or more")
    experiment = experiment if isinstance(experiment, Experiment) else read_experiment(experiment)
    recorder, everything = Recorder(), cells_of(experiment)
    cells, changes = _left_to_do(experiment, everything, recorder, only, overwrite)
    launcher: Local | Slurm | None = None
    if cells:
        plugins = any(cell.system.train.only(*PLUGINS).items for cell in everything)
        launcher = Local(cells, jobs, plugins) if slurm is None else Slurm(cells, jobs, slurm, experiment.output)
    for cell, change in changes.items():
        try:
            with locked(cell.run.folder):
                logger.info(f"{cell}: discarding what is out of date, since {change.cause}")
                change.discard()
        except Busy:
            raise InputError(f"another process is running {cell} with the old settings; stop it first") from None
    recorder.forget()  # what was discarded no longer lends its spelling
    with locked(experiment.output, wait=True):
        experiment.plan.write(experiment.output)
    for folder in experiment.reuse if cells else ():
        if not (folder / PLAN).exists():
            logger.info(f"{folder} has no runs to reuse")
    adopt_all(everything, recorder, experiment.reuse)
    cells = [cell for cell in cells if not cell.is_done()]
    logger.info(f"{experiment.output}: {len(cells)} of {len(everything)} runs to do")
    failed = Schedule(cells, launcher, recorder).run() if launcher else {}
    runs = Runs(experiment.output, experiment.plan)
    with locked(experiment.output, wait=True):
        _add_measures(experiment, runs)
    return Outcome(runs, {str(cell): cause for cell, cause in failed.items()})


def dry_run(experiment: Experiment | Path | str, *, only: Sequence[str] = ()) -> str:
    """A shell script of the work that is left, after the same checks as a real run. Nothing is written."""
    experiment = experiment if isinstance(experiment, Experiment) else read_experiment(experiment)
    everything = cells_of(experiment)
    cells, changes = _left_to_do(experiment, everything, Recorder(), only, overwrite=False)
    device = "cuda" if cells and visible_gpus() else "cpu"
    lines = [f"# {len(cells)} of {len(everything)} runs to do", shlex.join(["cd", str(experiment.folder)])]
    for cell in cells:
        lines += ["", f"# {cell}", *cell.commands(device, again=cell in changes)]
    return "\n".join(lines)


def _chosen(experiment: Experiment, cells: list[Cell], patterns: Sequence[str]) -> list[Cell]:
    names = set() if patterns else set(experiment.systems)
    for pattern in patterns:
        if not (matching := [name for name in experiment.systems if fnmatch.fnmatchcase(name, pattern)]):
            raise InputError(f"--only: no system matches {pattern!r}{suggestion(pattern, experiment.systems)}")
        names.update(matching)
    chosen = {cell for cell in cells if cell.run.system in names}
    for cell in reversed(cells):
        if cell in chosen:
            chosen.update(cell.needed)
    return [cell for cell in cells if cell in chosen]


def _left_to_do(
    experiment: Experiment, cells: list[Cell], recorder: Recorder, only: Sequence[str], overwrite: bool
) -> tuple[list[Cell], dict[Cell, Change]]:
    """The chosen cells that have work left, checked; and the changes in all, since all end up in one table."""
    _check_folder(experiment.output)
    wanted = _chosen(experiment, cells, only)
    known = [cell for cell in cells if cell in wanted or has_results(cell.run)]  # the others' inputs may come later
    changes = {cell: change for cell in known if (change := change_of(cell.run, recorder.record(cell)))}
    refused = {cell: change for cell, change in changes.items() if not (change.grown and _can_decode(cell))}
    if refused and not overwrite:
        check_cells(list(refused), experiment.path, options_only=True)  # a misspelling is no change to consent to
        (first, change), *_ = refused.items()
        systems = ", ".join(dict.fromkeys(cell.run.system for cell in refused))
        keepable = change_of(first.run, with_features_of(first.run, recorder.record(first))) is None
        hint = ". If these are the same features extracted again, --allow-other-features keeps the results" * keepable
        raise InputError(
            f"{first.run.folder} was run otherwise: {change.cause}. Undo the change, choose another folder with -o, "
            f"or add --overwrite to discard what is out of date in {len(refused)} run(s) of {systems}{hint}"
        )
    chosen = [cell for cell in wanted if cell in changes or not cell.is_done()]
    check_cells(chosen, experiment.path)
    return chosen, changes


def _check_folder(folder: Path) -> None:
    if not os.path.lexists(folder / PLAN):
        return
    try:
        plan = Plan.read(folder)
    except InputError as error:
        if not is_ours(folder / PLAN, "experiment"):
            raise InputError(f"{folder / PLAN} was not written by `emmt run`; choose another folder with -o") from None
        if str(error).endswith("upgrade fairseq-emmt"):  # any other of ours is damaged, and simply written again
            raise
    else:
        if plan.corpus is None:
            raise InputError(f"{folder} holds published results; run in another folder")


def _can_decode(ensemble: Cell) -> bool:
    return all(member.needs_training() or member.checkpoint.exists() for member in ensemble.needed)


def _add_measures(experiment: Experiment, runs: Runs) -> None:
    """A missing aligner or jar costs its own measure and nothing else."""
    wanted: dict[str, tuple[Callable[..., int], Any]] = {
        "entity accuracy": (additions.add_entity_accuracy, experiment.entity_accuracy),
        "METEOR": (additions.add_meteor, experiment.meteor),
    }
    for name, (add, setting) in wanted.items():
        try:
            if setting is not None:
                add(runs, additions.corpus_of(runs), setting)
        except InputError as error:
            logger.warning(f"no {name}: {error}")
