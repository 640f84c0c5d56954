"""Putting a corpus folder in place, whole or not at all."""

import itertools
import logging
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import MANIFEST, NO_IMAGE, Corpus, check_name
from fairseq_emmt.formats.files import hash_file, hash_value, move_folder, work_folder, write_lines
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.prepare.captions import Pair

logger = logging.getLogger(__name__)

_WORK = ".prepare.partial"
_FOLDERS = ("text", "bin")


def check_languages(langs: Sequence[str]) -> None:
    for lang in langs:
        # fairseq reads the language pair back from file names, by their dots and their one hyphen.
        if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,31}", lang) or lang.lower() in ("image", "images"):
            raise InputError(f"the language {lang!r} must be a code of letters, digits and '_', as in pt_BR")
    if langs[0].lower() == langs[1].lower():
        raise InputError("the source and target languages need different codes")


def check_split_name(split: str) -> None:
    if re.fullmatch(r"(train|valid)\d+", check_name(split, "the split")):
        raise InputError(f"fairseq would take the split {split!r} for a part of {split[:5]!r}; rename it")


def write_split(folder: Path, split: str, langs: Sequence[str], pairs: Sequence[Pair]) -> dict[str, int]:
    """Write a split's three files in `text/`, and return its entry in the manifest."""
    write_lines(folder / "text" / f"{split}.{langs[0]}", (pair.source for pair in pairs))
    write_lines(folder / "text" / f"{split}.{langs[1]}", (pair.target for pair in pairs))
    write_lines(folder / "text" / f"{split}.images", (pair.image or NO_IMAGE for pair in pairs))
    return {"captions": len(pairs), "with_image": sum(pair.image is not None for pair in pairs)}


def write_corpus(
    root: Path,
    langs: Sequence[str],
    request: dict[str, Any],
    fill: Callable[[Path], dict[str, Any]],
    overwrite: bool,
    inputs: Iterable[Path] = (),
) -> Corpus:
    """Make the corpus that `request` (settings and input hashes) describes, unless it is there already.

    `fill` writes `text/` and `bin/` in the folder that it is given, and returns the manifest's `languages` and
    `splits`. `inputs` are the files that it reads. Entities and features are left alone: their own hashes tell
    whether they still fit.
    """
    if ":" in str(root):
        raise InputError(f"{root}: fairseq reads ':' as a separator of data folders; choose another name")
    if root.is_file():
        raise InputError(f"{root} is a file; name a folder for the corpus")
    request, own = {"languages": list(langs), **request}, _own_files(root, langs)
    advice = "checkpoints need the dictionary that they were trained with, so choose another folder"
    if not overwrite and up_to_date(root, lambda: _stored(root), _settings(request), keep_both=advice):
        logger.info(f"{root} is up to date")
        return Corpus.open(root)
    _refuse_losses(root, own, inputs)
    created = not root.exists()
    try:
        with work_folder(root / _WORK, request) as folder:
            for name in _FOLDERS:
                (folder / name).mkdir(exist_ok=True)
            content = fill(folder)
            files = {name: hash_file(folder / name) for name in _files(folder)}
            manifest = {"source_lang": langs[0], "target_lang": langs[1], **content}
            manifest |= {"files": files, "request": request}
            write_meta(folder / MANIFEST, "corpus", manifest, ["fairseq", "sentencepiece", "sacremoses", "regex"])
            (root / MANIFEST).unlink(missing_ok=True)
            for name in _FOLDERS:
                move_folder(folder / name, root / name)
            (folder / MANIFEST).rename(root / MANIFEST)
    finally:
        if created:
            with suppress(OSError):
                root.rmdir()
    return Corpus.open(root)


def _settings(request: dict[str, Any]) -> dict[str, Any]:
    return {"languages": request["languages"], **request["settings"], "input hash": hash_value(request["inputs"])[:12]}


def _stored(root: Path) -> dict[str, Any] | None:
    if not (root / MANIFEST).exists():
        return None
    corpus = Corpus.open(root)
    if not corpus.is_intact():
        raise InputError(f"{root} holds files that have changed; choose another folder, or replace it with --overwrite")
    return {"settings": _settings(corpus.manifest["request"])}


def _files(root: Path) -> list[str]:
    paths = (path for name in _FOLDERS for path in (root / name).rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(root).as_posix() for path in paths)


def _own_files(root: Path, langs: Sequence[str]) -> Collection[str]:
    """What an earlier `emmt prepare` wrote in `text/` and `bin/`. A folder that someone else made is refused."""
    manifest = root / MANIFEST
    if not os.path.lexists(manifest):
        killed_while_moving = any((root / _WORK).glob(f"*/{MANIFEST}"))
        for name in _FOLDERS:
            if os.path.lexists(root / name) and not killed_while_moving:
                raise InputError(f"{root / name} exists, and `emmt prepare` did not make it; use another folder")
        return _files(root)
    with suppress(InputError):
        return Corpus.open(root).manifest["files"]
    # A damaged manifest lists nothing, but only a corpus has these files, and they give its splits.
    splits = [path.name.split(".")[0] for path in root.glob("bin/emmt/*.words.npy")]
    if not splits:
        raise InputError(f"{manifest} exists, and `emmt prepare` did not make it; use another folder")
    split, lang = "|".join(map(re.escape, splits)), "|".join(langs)
    binaries = rf"dict\.({lang})\.txt|spm\.model|({split})\.[\w-]+\.({lang})\.(bin|idx)|emmt/.+\.npy"
    return [name for name in _files(root) if re.fullmatch(rf"text/({split})\.({lang}|images)|bin/({binaries})", name)]


def _refuse_losses(root: Path, own: Collection[str], inputs: Iterable[Path]) -> None:
    """`text/` and `bin/` are about to be replaced whole."""
    for path, name in itertools.product(inputs, _FOLDERS):
        if path.resolve().is_relative_to((root / name).resolve()):
            raise InputError(f"{path} is an input, and would be replaced with {root / name}; use another folder")
    for name in _files(root):
        if name not in own and not re.fullmatch(r"\.DS_Store|\._.+|\.nfs\w+", Path(name).name):
            raise InputError(f"{root / name} would be lost, and `emmt prepare` did not make it; move it elsewhere")
