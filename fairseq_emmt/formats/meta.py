"""The versioned JSON file that describes each stored folder."""

import json
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from fairseq_emmt import __version__
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.text import read_lines

FORMAT_VERSIONS = {
    "corpus": 2,
    "entities": 1,
    "features": 1,
    "checkpoint": 2,
    "export": 2,
    "experiment": 1,
    "run": 2,
    "scores": 1,
    "paraphrases": 1,
    "collection": 1,
}
_REQUIRED_KEYS = {
    "corpus": {"source_lang", "target_lang", "languages", "splits", "files", "request"},
    "entities": {"settings", "splits"},
    "features": {"settings", "inputs", "kind", "entities", "shape", "rms_norm", "sample_sha256", "files"},
}


def check_version(kind: str, version: object, name: object) -> None:
    if version not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise InputError(
            f"{name}: {kind} format version {version}, but fairseq-emmt {__version__} reads up to version "
            f"{FORMAT_VERSIONS[kind]}; upgrade fairseq-emmt"
        )


def write_meta(path: Path, kind: str, content: dict[str, Any], libraries: Iterable[str] = ()) -> None:
    """Write `content` with the format's name and number, and the versions of what made it."""
    made_with = {"fairseq-emmt": __version__} | {name: metadata.version(name) for name in libraries}
    meta = {"format": kind, "version": FORMAT_VERSIONS[kind], "made_with": made_with, **content}
    write_lines(path, [json.dumps(meta, indent=2, ensure_ascii=False)])


def read_meta(path: Path, kind: str, remedy: str, required: Iterable[str] = ()) -> dict[str, Any]:
    """Read what `write_meta` wrote. `remedy` is the command that makes the file, and `required` its keys."""
    if not path.is_file():
        raise InputError(f"{path} does not exist; make it with `{remedy}`")
    try:
        meta = json.loads("\n".join(read_lines(path)))
    except json.JSONDecodeError as error:
        raise InputError.at(path, error.lineno, f"damaged; rebuild it with `{remedy} --overwrite`") from None
    if not isinstance(meta, dict) or meta.get("format") != kind:
        raise InputError(f"{path} is not the description of {kind} that `{remedy}` writes; is this the right folder?")
    check_version(kind, meta.get("version"), path)
    if not {*_REQUIRED_KEYS.get(kind, ()), *required} <= meta.keys():
        raise InputError(f"{path}: not a whole description of {kind}; rebuild it with `{remedy} --overwrite`")
    return meta


def differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    """The settings that differ, for a message; empty if none does."""
    keys = [key for key in {**old, **new} if old.get(key) != new.get(key)]
    return "; ".join(f"{key} was {old.get(key)!r} and is now {new.get(key)!r}" for key in keys)
