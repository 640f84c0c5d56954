"""Checkpoint files that are whole or absent, and that load with torch's safe loading on."""

import argparse
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import atomic_write, copy_file


def allow_checkpoint_classes() -> None:
    """A checkpoint holds the model's settings as a Namespace, and numpy values in its BLEU meters."""
    rebuilders: list[Any] = [np.empty(0).__reduce__()[0], np.float64(0).__reduce__()[0]]
    # numpy 2 moved these two, and either version has to read the other's checkpoints.
    rebuilders = [(f, f"numpy.{core}.multiarray.{f.__name__}") for f in rebuilders for core in ("core", "_core")]
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    torch.serialization.add_safe_globals([argparse.Namespace, np.ndarray, np.dtype, *rebuilders, *dtypes])


def save_atomically(stock: Callable[..., None], obj: Any, filename: str, async_write: bool = False) -> None:
    """On a full disk, stock fairseq retries into the same half-written file and names none."""
    if async_write or "://" in filename:
        stock(obj, filename, async_write)
    else:
        save_checkpoint(obj, Path(filename))


def save_checkpoint(state: Any, path: Path) -> None:
    with atomic_write(path) as file:
        try:
            torch.save(state, file)
        except RuntimeError as error:
            # torch hides the OSError behind a complaint about its own archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def copy_atomically(stock: Callable[..., bool], src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """`checkpoint_last.pt` is a copy, so a kill could cut short the very file that a resume reads."""
    if "://" in f"{src_path}{dst_path}":
        return stock(src_path, dst_path, overwrite)
    copy_file(src_path, dst_path)
    return True


def load_or_explain(stock: Callable[..., Any], path: Any, *args: Any, **kwargs: Any) -> Any:
    if Path(path).is_file():
        refuse_damaged(Path(path))
    try:
        return stock(path, *args, **kwargs)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds Python objects that could run code when loaded, so it was not loaded") from None


def load_checkpoint(path: Path) -> dict[str, Any]:
    """A checkpoint exactly as it was saved."""
    allow_checkpoint_classes()
    state = load_or_explain(torch.load, path, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or not {"model", "optimizer_history"} <= state.keys():
        raise InputError(f"{path}: not a fairseq checkpoint")
    return state


def refuse_damaged(path: Path) -> None:
    if _is_whole(path):
        return
    others = sorted(path.parent.glob("checkpoint*.pt"), key=lambda other: other.stat().st_mtime_ns)
    whole = next((other for other in reversed(others) if _is_whole(other)), None)
    advice = f"the newest whole one is {whole}: use that, or copy it over this one" if whole else None
    raise InputError(f"{path} is damaged or not a checkpoint; {advice or 'there is no whole one beside it'}")


def _is_whole(path: Path) -> bool:
    with path.open("rb") as file:
        if file.read(4) == b"\x80\x02\x8a\x0a":
            return True  # the format before torch 1.6, which has no checksums
        try:
            # torch itself does not verify the archive's checksums.
            with zipfile.ZipFile(file) as archive:
                return archive.testzip() is None and any(n.endswith("data.pkl") for n in archive.namelist())
        except (zipfile.BadZipFile, EOFError, ValueError, OSError, NotImplementedError):
            return False
