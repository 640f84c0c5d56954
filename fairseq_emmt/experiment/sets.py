"""Which of a corpus's entities, features and paraphrases a run reads. Its task says."""

import copy
from argparse import Namespace
from contextlib import suppress

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import Cell
from fairseq_emmt.experiment.parsed import quietly_in, reading
from fairseq_emmt.experiment.settings import DecodingJob


def sets_read(cell: Cell, output: DecodingJob | None = None) -> set[str]:
    """Each as `KIND/NAME`, for training or else for an output.

    What fairseq or the task refuses counts as reading nothing. The check before training reports it, and until then
    it does not stop the other systems, whose sets may be the only ones made so far.
    """
    found: set[str] = set()
    for model in [cell] if cell.trains else cell.needed:
        trained = reading(model.system.train, True, cell.cwd, model.system.corpus.root)
        asked = trained if output is None else reading(output.options, False, cell.cwd, cell.system.corpus.root)
        if trained and asked:
            # What a decoding leaves open, it takes from the checkpoint.
            values = {key: getattr(trained, key, v) if v in (None, "") else v for key, v in vars(asked).items()}
            with suppress(InputError), quietly_in(cell.cwd):
                found |= _ask_task(cell, Namespace(**copy.deepcopy(values)), training=output is None)
    return found


def _ask_task(cell: Cell, args: Namespace, training: bool) -> set[str]:
    from fairseq import tasks

    task = tasks.TASK_REGISTRY[args.task]
    if hasattr(task, "sets_read"):
        return {f"{kind}/{name}" for kind, name in tasks.setup_task(args).sets_read(args if training else None)}
    if task.__module__.startswith("fairseq."):
        return set()
    # A user's own task may read any.
    kinds = ("entities", "features", "paraphrases")
    return {f"{kind}/{name}" for kind in kinds for name in cell.system.corpus.names(kind)}
