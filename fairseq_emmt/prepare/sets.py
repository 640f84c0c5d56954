"""What `ground` and `extract` may keep or replace of the entity and feature sets that a corpus already has."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EDITED, EntitySet
from fairseq_emmt.formats.features import FILES, Features, feature_folder, read_feature_meta
from fairseq_emmt.formats.files import move_folder
from fairseq_emmt.formats.steps import up_to_date

_THUMBNAIL_CACHES = {".DS_Store", "Thumbs.db"}


def finished_entities(corpus: Corpus, name: str, settings: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    """The entries of the splits that still describe the corpus. With `overwrite`, none."""
    folder = corpus.root / "entities" / name
    if not (folder / "meta.json").is_file():
        check_replaceable(corpus, [folder])

    def stored() -> dict[str, Any] | None:
        old = EntitySet.open(corpus, name)
        for split in corpus.splits:
            if old.problem(split) == EDITED:
                raise InputError(f"{old.path(split)} {EDITED}; move it away, or replace it with --overwrite")
        return old.meta

    if overwrite or not _exists(folder) or not up_to_date(folder, stored, settings):
        return {}
    old = EntitySet.open(corpus, name)
    return {split: old.meta["splits"][split] for split in corpus.splits if old.problem(split) is None}


def stored_splits(corpus: Corpus, name: str) -> list[str]:
    return [split for split in corpus.splits if _exists(feature_folder(corpus, name, split))]


def stored_scale(corpus: Corpus, name: str, replaced: Iterable[str]) -> float:
    """What the imported values of a set's splits, other than the `replaced` ones, were multiplied by."""
    for split in sorted({*stored_splits(corpus, name)} - {*replaced}):
        with suppress(InputError):
            return read_feature_meta(corpus, name, split).get("scale", 1.0)
    return 1.0


def outdated_features(
    corpus: Corpus, name: str, settings: dict[str, Any], overwrite: bool, weights: str | None = None
) -> list[Path]:
    """The splits that `overwrite` has to remove, since one set's vectors must all be made in one way.

    `weights` is the hash of the model's weights, once they have been read.
    """

    def stored(split: str) -> dict[str, Any]:
        meta = read_feature_meta(corpus, name, split)
        own = weights and meta.get("network", {}).get("weights_sha256")
        return {"settings": meta["settings"] | {"the weights' hash": own}}

    outdated = []
    for split in stored_splits(corpus, name):
        folder = feature_folder(corpus, name, split)
        if not folder.joinpath("meta.json").is_file():
            check_replaceable(corpus, [folder])
        if not up_to_date(
            folder, partial(stored, split), settings | {"the weights' hash": weights}, overwrite=overwrite
        ):
            outdated.append(folder)
    check_replaceable(corpus, outdated)
    return outdated


def needs_features(corpus: Corpus, name: str, split: str, inputs: dict[str, Any], overwrite: bool) -> bool:
    """Whether a split has to be made. Call `outdated_features` first, which compares the settings."""
    try:
        needed = overwrite or Features(corpus, name, split).meta["inputs"] != inputs
    except InputError:
        needed = True
    if needed:
        check_replaceable(corpus, [feature_folder(corpus, name, split)])
    return needed


def put_in_place(corpus: Corpus, work: Path, folder: Path, outdated: Iterable[Path] = ()) -> None:
    """Move a finished entity set, or split of a feature set, to `folder`, and delete the `outdated` ones."""
    outdated = [other for other in outdated if other != folder and other.exists()]
    try:
        check_replaceable(corpus, [folder, *outdated])
    except InputError as error:  # a file came while the step ran; after an OSError the work is kept for a rerun
        raise FileExistsError(str(error)) from None
    for other in outdated:
        shutil.rmtree(other)
    move_folder(work, folder)


def _exists(folder: Path) -> bool:
    return folder.is_dir() and any(path.name not in _THUMBNAIL_CACHES for path in folder.iterdir())


def check_replaceable(corpus: Corpus, folders: Iterable[Path]) -> None:
    """Refuse unless all that replacing these folders would delete is sets that emmt wrote."""
    for folder in folders:
        if foreign := _foreign(corpus, folder):
            raise InputError(
                f"{foreign[0]} would be lost, and emmt did not write it; move it away, or give another --name"
            )


def _foreign(corpus: Corpus, folder: Path) -> list[Path]:
    if folder.is_symlink() or not folder.is_dir():
        return [folder] * os.path.lexists(folder)
    kind, path, ours = folder.relative_to(corpus.root).parts[0], folder / "meta.json", set(_THUMBNAIL_CACHES)
    if path.is_file():
        # Not parsed, since a description that was cut short is still ours to replace.
        meta, start = b"".join(path.read_bytes().split()), f'{{"format":"{kind}"'.encode()
        if start[1:] in meta or start.startswith(meta):
            listed = [file.stem for file in folder.glob("*.jsonl") if f'"{file.stem}":{{"corpus"'.encode() in meta]
            ours.update(FILES if kind == "features" else [path.name, *(f"{s}.jsonl" for s in listed + corpus.splits)])
    return sorted(file for file in folder.iterdir() if file.name not in ours or not file.is_file())
