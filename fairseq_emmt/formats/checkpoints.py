"""What our checkpoints record beyond fairseq's own content, as `args.emmt` in the model's settings.

The record holds plain values only, so that torch's safe loading accepts it:

    version          the checkpoint format's number
    dictionaries     the SHA-256 of the source and of the target dictionary's symbols
    reconstruction   a `Reconstruction` as a dict, or None for a text-only model
    fusion           only with a method: its `FusionSettings` as a dict
    data             hashes and settings of the training data, which a resumed run must repeat
    paraphrases      only if any were trained on: the name of their set, and who wrote them

From version 2 on, `task_state` has the dictionaries and tokenisers, as `core/checkpoint.py` writes and reads them.
"""

from collections.abc import Sequence
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.meta import FORMAT_VERSIONS, check_version, differences


def record_of(args: Any) -> dict[str, Any] | None:
    """The record in a model's settings; None for a stock model."""
    record = getattr(args, "emmt", None)
    if record is not None:
        check_version("checkpoint", record["version"], "the checkpoint")
    return record


def start_record(args: Any, task: Any, data: dict[str, Any] | None = None) -> None:
    args.emmt = {
        "version": FORMAT_VERSIONS["checkpoint"],
        "dictionaries": _dictionary_hashes(task),
        "reconstruction": None,
        "data": data or {},
    }


def check_dictionaries(args: Any, task: Any) -> None:
    """fairseq would load a checkpoint onto any dictionary of the same size, and emit nonsense."""
    record = record_of(args)
    if record is None:
        start_record(args, task)
    elif record["dictionaries"] != _dictionary_hashes(task):
        raise InputError(
            "the checkpoint was trained with other dictionaries than this data folder has, or in the other "
            "direction; use the data folder that it was trained on"
        )


def check_continuation(path: str, saved_args: Any, args: Any, resuming: bool) -> None:
    """Refuse to go on from a checkpoint whose weights meant something else."""
    saved, current = record_of(saved_args), record_of(args)
    if saved is None or current is None:
        return
    if saved["dictionaries"] != current["dictionaries"]:
        raise InputError(f"{path} was trained with other dictionaries than this data folder has")
    old, new = ({**(record["reconstruction"] or {}), **record["data"]} for record in (saved, current))
    if resuming and (changed := differences(old, new)):
        raise InputError(
            f"{path} belongs to a run with other settings or data ({changed}); "
            "repeat that run's options, or choose another --save-dir"
        )


def refuse_untrained(path: object, args: Any) -> None:
    record = record_of(args)
    if record and record["data"].get("task") == "reconstruction" and record["reconstruction"]["scheme"] != "T":
        raise InputError(
            f"{path} was trained on reconstruction alone, so it cannot translate; "
            "train it further with --task emmt_multitask --finetune-from-model"
        )


def fits_dictionaries(args: Any, dictionaries: Sequence[Any]) -> bool:
    """Whether these are a model's source and target dictionary. A stock model does not say, and fits any."""
    record = record_of(args)
    return record is None or record["dictionaries"] == _hashes(dictionaries)


def _dictionary_hashes(task: Any) -> list[str]:
    return _hashes([task.source_dictionary, task.target_dictionary])


def _hashes(dictionaries: Sequence[Any]) -> list[str]:
    return [hash_value(dictionary.symbols) for dictionary in dictionaries]
