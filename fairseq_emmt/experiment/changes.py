"""Changing a run's folder: its lock, its record, and which of its results a new record puts out of date."""

import fcntl
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.meta import differences
from fairseq_emmt.formats.runs import RUN, TRAINED, Run, write_record
from fairseq_emmt.training.logs import TRAIN_LOG

_CHECKPOINT = re.compile(r"checkpoint(\d+|_\d+_\d+|_best|_last|_average|\.best_.*)\.pt")
_LIBRARIES = ("fairseq", "torch", "numpy", "sacrebleu", "sentencepiece")


class Busy(Exception):
    """Another process is working in this folder."""


@contextmanager
def locked(folder: Path, wait: bool = False) -> Iterator[None]:
    """The system releases the lock however its holder ends, so none is ever left behind."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / ".lock").open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            raise Busy(str(folder)) from None
        yield


@dataclass(frozen=True)
class Change:
    """Why a run's results are out of date, and where they are. `grown` is an ensemble that gained members."""

    cause: str
    paths: list[Path]
    grown: bool = False

    def discard(self) -> None:
        for path in self.paths:
            path.unlink(missing_ok=True)


def change_of(run: Run, new: dict[str, Any]) -> Change | None:
    """None if whatever the folder holds was made as `new` asks. What marks work as done is discarded first."""
    old, folder = run.record(), run.folder
    if old is None:
        if any(path for part in ("checkpoints/*", "hyp/*", "scores/*", TRAINED) for path in folder.glob(part)):
            raise InputError(
                f"{folder} has no {RUN}, so `emmt run` did not make it; move it away, or choose another folder with -o"
            )
        return None
    if not has_results(run):
        return None
    results = [*(path for name in old["decode"] for path in reversed(run.files_of(name))), folder / TRAINED]
    everything = [*results, *_checkpoints(run), folder / TRAIN_LOG]
    if cause := differences(old["train"], new["train"]):
        return Change(cause, everything)
    if names := _changed(old["data"], new["data"]):
        return Change(f"the corpus has changed in {names}", everything)
    if names := _changed(old["needs"], new["needs"]):
        grown = not new["train"] and old["needs"].items() < new["needs"].items()
        return Change(
            f"it now has {names} too" if grown else f"it depends on {names}, which changed", everything, grown
        )
    if old["checkpoint"] != new["checkpoint"] and (folder / TRAINED).exists():
        return Change(f"checkpoint was {old['checkpoint']!r} and is now {new['checkpoint']!r}", results)
    stale = {
        name: cause
        for name, decoding in new["decode"].items()
        if (folder / "scores" / f"{name}.json").exists()
        and (cause := differences(old["decode"].get(name, {}), decoding))
    }
    paths = [path for name in stale for path in reversed(run.files_of(name))]
    return Change(f"in decoding {', '.join(stale)}, {next(iter(stale.values()))}", paths) if stale else None


def _checkpoints(run: Run) -> list[Path]:
    """Those with the names that training gives, and so not a user's own copy."""
    return [path for path in run.folder.glob("checkpoints/*") if _CHECKPOINT.fullmatch(path.name)]


def has_results(run: Run) -> bool:
    return bool((run.folder / TRAINED).exists() or _checkpoints(run) or any(run.folder.glob("scores/*.json")))


def _changed(old: dict[str, str], new: dict[str, str]) -> str:
    return ", ".join(name for name in {**old, **new} if old.get(name) != new.get(name))


def save_record(run: Run, new: dict[str, Any]) -> None:
    """Decodings that the file no longer asks for stay on record, since their results stay in the folder."""
    old = run.record()
    content = {**new, "decode": {**(old["decode"] if old else {}), **new["decode"]}}
    if old is not None and has_results(run):
        content["version"] = old["version"]
    if old is None or not (run.training() or any(run.folder.glob("scores/*.json"))):
        write_record(run.folder / RUN, "run", content, _LIBRARIES)
    elif any(old.get(key) != value for key, value in content.items()):
        write_record(run.folder / RUN, "run", {**content, "made_with": old["made_with"]})  # what trained it
