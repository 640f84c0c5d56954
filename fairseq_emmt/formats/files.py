"""Hashes, atomic writes, and work that continues after a kill."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fairseq_emmt.errors import InputError

_WORK = re.compile(r"lock|([a-z]+-)?[0-9a-f]{16}|\.emmt-\w+\.old|\.nfs\w+|\.DS_Store")


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_value(value: Any) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def matches(path: Path, sha256: str) -> bool:
    return path.is_file() and hash_file(path) == sha256


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """Open a file that takes the place of `path`, with its permissions, only once it is whole.

    This is for files inside the product's own folders; `outputs.py` guards those that a user names. A link at `path`
    is replaced, so that a `checkpoint_last.pt` linked to another model leaves that model alone.
    """
    draft = path.with_name(f".emmt-{path.name}.tmp")  # a fixed name, so that the next try clears what a kill left
    try:
        with _locked(draft) as file:
            try:
                file.truncate(0)
                if path.is_file() and not path.is_symlink():
                    with suppress(PermissionError):  # some file systems have no permissions
                        shutil.copymode(path, draft)
                yield file
                sync(file)
                draft.replace(path)
            except BaseException:
                draft.unlink(missing_ok=True)
                raise
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror or error}") from None


def _locked(path: Path) -> BinaryIO:
    """Open `path` for writing, once no other process has it."""
    while True:
        file = open(path, "wb", opener=lambda name, flags: os.open(name, flags & ~os.O_TRUNC | os.O_NOFOLLOW, 0o666))  # noqa: SIM115
        with suppress(OSError):  # nor have all of them locks
            fcntl.flock(file, fcntl.LOCK_EX)
        with suppress(FileNotFoundError):  # the process before us has renamed it
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                return file
        file.close()


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with atomic_write(path) as file:
        file.writelines(f"{line}\n".encode() for line in lines)


def copy_file(source: Path | str, target: Path | str) -> None:
    with open(source, "rb") as original, atomic_write(Path(target)) as copy:
        shutil.copyfileobj(original, copy)


def link_or_copy(source: Path | str, target: Path | str) -> None:
    """For a large file that is only ever replaced, never rewritten, so that two folders can share it."""
    try:
        os.link(source, target)
    except OSError:
        copy_file(source, target)


def resume_lines(file: BinaryIO) -> int:
    """How many lines a file opened with `a+b` holds, once the half line that a kill can leave is cut off."""
    file.seek(0)
    lengths = [len(line) for line in file if line.endswith(b"\n")]
    file.truncate(sum(lengths))
    return len(lengths)


def move_folder(source: Path, target: Path) -> None:
    """Put `source` in the place of `target`. A kill leaves the old folder, the new one or none."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".old", ".emmt-", source.parent, ignore_cleanup_errors=True) as aside:
        old = Path(aside, "old")
        if target.is_dir():
            shutil.copymode(target, source)
        if os.path.lexists(target):
            target.rename(old)
        try:
            source.rename(target)
        except BaseException:
            if os.path.lexists(old) and not os.path.lexists(target):
                old.rename(target)
            raise


@contextmanager
def work_area(path: Path) -> Iterator[Path]:
    """A locked folder for unfinished work. All that it holds is removed when the block succeeds, and only then."""
    if path.is_symlink() or path.is_file() or not all(_WORK.fullmatch(entry.name) for entry in path.glob("*")):
        raise InputError(f"{path} is where emmt keeps unfinished work, but emmt did not write it; move it away")
    path.mkdir(parents=True, exist_ok=True)
    lock, discard = (path / "lock").open("ab"), False
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{path}: another emmt command is working here; wait for it to end") from None
        try:
            yield path
            discard = True
        finally:
            discard = discard or not any(entry.is_dir() for entry in path.glob("*"))
    finally:
        lock.close()  # first, since NFS cannot remove a folder with an open file
        if discard:
            shutil.rmtree(path, ignore_errors=True)


@contextmanager
def work_folder(path: Path, job: Any) -> Iterator[Path]:
    """A folder in the work area `path`, which still holds what an earlier try at `job` left.

    It survives a kill, Ctrl-C or a full disk. A refusal removes it only if there was no earlier try.
    """
    with work_area(path):
        output = path / hash_value(job)[:16]
        new = not output.exists()
        output.mkdir(exist_ok=True)
        try:
            yield output
        except InputError as error:
            if new and not isinstance(error.__context__, OSError):
                shutil.rmtree(output, ignore_errors=True)
            raise
