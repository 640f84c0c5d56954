"""Refusing misspelt options before anything trains, by asking fairseq's own parsers."""

import logging
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt.core.quiet import silenced
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.parsed import parse


def check_cells(cells: Sequence[Cell], source: Path, options_only: bool = False) -> None:
    """One cell stands for its system, since seeds differ in nothing that could be misspelt."""
    for name, cell in {cell.run.system: cell for cell in cells}.items():
        try:
            with silenced(logging.INFO, cell.cwd):
                args = None if cell.system.external else _parse_all(cell)
                if not options_only:
                    _check(cell, args)
        except InputError as error:
            raise InputError(f"{source}, system {name}: {error}") from None


def _parse_all(cell: Cell) -> Namespace | None:
    """The training options, if it trains."""
    for arguments in {tuple(cell.decode_arguments(output, "cpu")) for output in cell.system.outputs}:
        parse(arguments, training=False)
    return parse(cell.train_arguments(), training=True) if cell.trains else None


def _check(cell: Cell, args: Namespace | None) -> None:
    for output in cell.system.outputs:
        cell.system.corpus.check_binaries(output.split)
    if (given := cell.system.external) and given.model and not cell.needed and not os.path.isabs(given.model):
        from fairseq_emmt.pretrained.public import PublicModel

        PublicModel(given.model)  # fetches its settings alone
    if given and "rerank_model" in given.search:
        from fairseq_emmt.translate.matcher import matcher_settings

        matcher_settings(given.search["rerank_model"])
    if args is None:
        return
    for split in (args.train_subset, *args.valid_subset.split(",")):
        cell.system.corpus.check_binaries(split)
    limits = (args.max_epoch, args.max_update, args.patience, args.stop_time_hours, args.stop_min_lr)
    if max(limits) <= 0 and args.lr_scheduler in ("fixed", "inverse_sqrt"):  # others may have a rule of their own
        raise InputError("training would never end; give --max-epoch, --max-update or --patience")
    start = args.finetune_from_model
    if start and not cell.needed and not os.path.exists(start) and cell.needs_training():  # a run's own come later
        raise InputError(f"{start} does not exist in {cell.cwd}")
    from fairseq import tasks

    if hasattr(task := tasks.setup_task(args), "plan_training"):
        task.plan_training(args, [output.split for output in cell.system.outputs])
