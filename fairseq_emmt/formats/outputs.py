"""Files that a user names with `-o` and the like. One replaces only an earlier output of its kind, and never an input.

Plain text cannot say who wrote it, so each output has a hidden receipt beside it, `.NAME.emmt`, with its kind and hash.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import atomic_write, hash_file, hash_value, write_lines

Inputs = Iterable[Path | str | None]


def check_output(path: Path | str, kind: str, inputs: Inputs = (), *, overwrite: bool | None = None) -> None:
    """Refuse a `path` that `open_output` would refuse, so that a command can stop before its slow work.

    `kind` names the output in messages, as in "report". `overwrite` is the command's `--overwrite`, if it has one,
    which also replaces an output that was edited since.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise InputError(f"{path} is a folder; name a file for the {kind}")
    if not os.path.isfile(path):
        if not os.path.exists(path) and not target.parent.is_dir():
            raise InputError(f"cannot write {path}: there is no folder {target.parent}")
        return
    for source in inputs:
        if source is not None and os.path.exists(source) and os.path.samefile(source, path):
            raise InputError(f"{path} would replace {source}, which this command reads; choose another name")
    if _stream(path) is not None or not target.stat().st_size:
        return
    hashes = _receipts(target, kind)
    if not hashes:
        raise InputError(f"{path} exists, and is no {kind} that emmt wrote there; choose another name, or delete it")
    if not os.access(target, os.W_OK):
        raise InputError(f"{path} is read-only; choose another name, or delete it")
    if not overwrite and hash_file(target) not in hashes:
        remedy = "delete it" if overwrite is None else "give --overwrite"
        raise InputError(f"{path} has changed since emmt wrote it; choose another name, or {remedy}")


@contextmanager
def open_output(
    path: Path | str, kind: str, inputs: Inputs = (), *, overwrite: bool | None = None, job: Any = None
) -> Iterator[BinaryIO]:
    """Open an output, which appears once it is whole. A link is followed, and a pipe or a device is written to.

    `job` is all that decides its content, for `is_made_by`.
    """
    check_output(path, kind, inputs, overwrite=overwrite)
    stream = _stream(path)
    if stream is not None or (os.path.exists(path) and not os.path.isfile(path)):
        sys.stdout.flush()
        with open(path if stream is None else os.dup(stream), "wb") as device:
            yield device
        return
    target = Path(os.path.realpath(path))
    with atomic_write(target) as file:
        yield file
        file.flush()
        # The old file's hash stays, since a kill may leave that file.
        hashes = [hash_file(version) for version in (target, Path(file.name)) if version.is_file()]
        made_by = [] if job is None else [f"{hash_value([job, hashes[-1]])} job"]
        write_lines(_receipt(target), [*(f"{sha256} {kind}" for sha256 in hashes), *made_by])


def is_made_by(path: Path | str, job: Any) -> bool:
    """Whether `path` is just what `open_output` wrote for this `job`."""
    target = Path(os.path.realpath(path))
    return target.is_file() and hash_value([job, hash_file(target)]) in _receipts(target, "job")


def write_output(
    path: Path | str, content: str | bytes, kind: str, inputs: Inputs = (), *, overwrite: bool | None = None
) -> None:
    """Write `content` exactly as it is, text in UTF-8."""
    with open_output(path, kind, inputs, overwrite=overwrite) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def _receipt(target: Path) -> Path:
    return target.with_name(f".{target.name}.emmt")


def _receipts(target: Path, kind: str) -> list[str]:
    """The hashes of what emmt last wrote to `target` as a `kind`."""
    receipt = _receipt(target)
    lines = receipt.read_text("utf-8", "replace").splitlines() if receipt.is_file() else []
    return [line[:64] for line in lines if line[65:] == kind]


def _stream(path: Path | str) -> int | None:
    """The descriptor, if `path` is standard output or error, which the shell may have sent to a file."""
    for descriptor in (1, 2):
        with suppress(OSError):
            if os.path.samestat(os.stat(path), os.fstat(descriptor)):
                return descriptor
    return None
