"""Putting a corpus folder in place, whole or not at all."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import MANIFEST, NO_IMAGE, Corpus, check_name
from fairseq_emmt.formats.files import hash_file, move_folder, work_folder, write_lines
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.prepare.captions import Pair

logger = logging.getLogger(__name__)

_WORK = ".prepare.partial"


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
) -> Corpus:
    """Make the corpus that `request` (settings and input hashes) describes, unless it is there already.

    `fill` writes `text/` and `bin/` in the folder that it is given, and returns the manifest's `languages`
    and `splits`. Entities and features are left alone: their own hashes tell whether they still fit.
    """
    if ":" in str(root):
        raise InputError(f"{root}: fairseq reads ':' as a separator of data folders; choose another name")
    request = {"languages": list(langs), **request}
    if not (root / MANIFEST).exists():
        _refuse_foreign_folders(root)
    elif not overwrite:
        return _same_corpus(root, request)
    created = not root.exists()
    try:
        with work_folder(root / _WORK, request) as folder:
            for name in ("text", "bin"):
                (folder / name).mkdir(exist_ok=True)
            content = fill(folder)
            paths = sorted(path for path in folder.glob("*/**/*") if path.is_file())
            files = {path.relative_to(folder).as_posix(): hash_file(path) for path in paths}
            manifest = {"source_lang": langs[0], "target_lang": langs[1], **content}
            manifest |= {"files": files, "request": request}
            write_meta(folder / MANIFEST, "corpus", manifest, ["fairseq", "sentencepiece", "sacremoses"])
            (root / MANIFEST).unlink(missing_ok=True)
            for name in ("text", "bin"):
                move_folder(folder / name, root / name)
            (folder / MANIFEST).rename(root / MANIFEST)
    finally:
        if created:
            with suppress(OSError):
                root.rmdir()
    return Corpus.open(root)


def _same_corpus(root: Path, request: dict[str, Any]) -> Corpus:
    corpus = Corpus.open(root)
    changed = [key for key in request if corpus.manifest["request"].get(key) != request[key]]
    if changed or not corpus.is_intact():
        problem = f"a corpus with other {' and '.join(changed)}" if changed else "files that have changed"
        raise InputError(
            f"{root} already holds {problem}. Checkpoints need the dictionary that they were trained with, "
            "so choose another folder, or replace this corpus with --overwrite"
        )
    logger.info(f"{root} is up to date")
    return corpus


def _refuse_foreign_folders(root: Path) -> None:
    killed_while_moving = any((root / _WORK).glob(f"*/{MANIFEST}"))
    for name in ("text", "bin"):
        if (root / name).exists() and not killed_while_moving:
            raise InputError(f"{root / name} exists, and `emmt prepare` did not make it; use another folder")
