"""`emmt extract --import FILE.npy`: ready-made features of whole images, such as Multi30K's own."""

import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.features import (
    MAX_WIDTH,
    Features,
    append_vectors,
    choose_scale,
    feature_folder,
    finish_features,
    fits_float16,
    hash_input_rows,
    peaks_of,
)
from fairseq_emmt.formats.files import hash_file, work_folder
from fairseq_emmt.prepare.sets import needs_features, outdated_features, put_in_place, stored_scale

logger = logging.getLogger(__name__)

_BATCH_NUMBERS = 1 << 23


def import_array(
    corpus: Path | str,
    file: Path | str,
    split: str,
    *,
    kind: str | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> Features:
    """The array has a row for each caption of `split`, or for each pair of the input that `emmt prepare` took it from.

    Its shape tells the `kind`, except that `classes` has to be said.
    """
    data, path = Corpus.open(corpus), Path(file)
    images = data.images(split)
    array, kinds = _by_slot(_open(path), path)
    if (kind := kind or kinds[0]) not in kinds:
        raise InputError(f"by its shape {path} holds {' or '.join(kinds)} features, not {kind}")
    name, slots, width = check_name(name or kind, "--name"), math.prod(array.shape[1:-1]), array.shape[-1]
    folder = feature_folder(data, name, split)
    if path.resolve().parent.parent == folder.parent.resolve():
        raise InputError(f"{path} lies in the set {name} that it would replace; give another --name")
    if width > MAX_WIDTH:
        raise InputError(f"{path} has vectors of width {width:,}, over the limit of {MAX_WIDTH:,}")
    # A corpus with no image list leaves it to the array, and otherwise a caption without an image has a dummy row.
    pictured = np.array([image is not None for image in images]) if any(images) else np.ones(len(images), bool)
    kept, step = _rows(data, split, path, len(array))[pictured], max(1, _BATCH_NUMBERS // (slots * width))

    def batches(first: int) -> Iterator[np.ndarray]:
        for start in tqdm(range(first, len(kept), step), f"import {split}", unit="batch", delay=2):
            yield array[kept[start : start + step]]

    peaks = np.concatenate([peaks_of(batch) for batch in batches(0)])
    scale = _scale(path, kept, peaks, stored_scale(data, name, [split] * overwrite))
    settings: dict[str, Any] = {"kind": kind, "entities": None, "model": None, "width": width}
    if scale != 1:  # a setting, since the splits of a set must share it
        settings["scale"] = scale
    inputs = {"image_list": data.fingerprint(split)["image_list"], "images": hash_file(path), "entities": None}
    if rows := hash_input_rows(data, split):
        inputs["rows"] = rows
    outdated = outdated_features(data, name, settings, overwrite)
    if not needs_features(data, name, split, inputs, overwrite):
        logger.info(f"{folder} is up to date")
        return Features(data, name, split)

    def compute(first_vector: int) -> Iterator[np.ndarray]:
        for batch in batches(first_vector // slots):
            yield (batch if scale == 1 else batch * np.float64(scale)).reshape(-1, width)

    meta = {"kind": kind, "entities": None, "settings": settings, "inputs": inputs, "scale": scale}
    with work_folder(data.root / f".extract-{name}-{split}.partial", meta) as work:
        append_vectors(work, (len(kept) * slots, width), step * slots, compute)
        finish_features(work, slots * np.arange(len(kept) + 1), np.where(pictured, pictured.cumsum() - 1, -1), meta)
        put_in_place(data, work, folder, outdated)
    return Features(data, name, split)


def _rows(corpus: Corpus, split: str, path: Path, count: int) -> np.ndarray:
    """(captions,): each caption's row in an array of `count` rows."""
    captions, origin = len(corpus.images(split)), corpus.input_rows(split)
    if count == captions:
        return np.arange(captions)
    if origin is not None and count == origin[1]:
        return origin[0]
    needs = f"{path} has {count:,} rows, and {split} has {captions:,} captions; it needs one row for each, in order"
    if origin is not None:
        needs += f", or one for each of the {origin[1]:,} pairs that `emmt prepare` took them from"
    elif count > captions and corpus.manifest["version"] == 1:
        rebuild = corpus.command("prepare", "...", "--overwrite")
        needs += f". If pairs were dropped or held out, `{rebuild}` records which, and their rows then follow"
    raise InputError(needs)


def _scale(path: Path, rows: np.ndarray, peaks: np.ndarray, preferred: float) -> float:
    if not (finite := np.isfinite(peaks)).all():
        raise InputError(f"{path}, row {rows[finite.argmin()] + 1}: a number is not finite")
    scale = choose_scale(peaks, preferred)
    if not fits_float16(peaks * scale).all():
        least, most = np.where(peaks > 0, peaks, np.inf).argmin(), peaks.argmax()
        raise InputError(
            f"{path}: row {rows[least] + 1} reaches only {peaks[least]:.3g} and row {rows[most] + 1} reaches "
            f"{peaks[most]:.3g}, a span that float16 cannot hold; mend those rows, or scale each to unit length"
        )
    return scale


def _open(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        if path.suffix.lower() == ".npy":
            raise InputError(f"{path} is not a whole .npy file of numbers: {error}") from None
        raise InputError(
            f"{path} is not a .npy file. For whole images, save one array with a row a caption, by numpy.save. For "
            "regions, as in a bottom-up TSV file, write one .npz file an image with the arrays features, boxes, "
            "image_width and image_height, and give --import their folder; docs/data.md has a script"
        ) from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if array.dtype.kind != "f" or array.size == 0:
        raise InputError(f"{path} holds {array.shape} values of type {array.dtype}, where floats are needed")
    return array


def _by_slot(array: np.ndarray, path: Path) -> tuple[np.ndarray, tuple[str, ...]]:
    """A view whose last axis is a vector's, and the kinds of features that it can be."""

    def square(count: int) -> bool:
        return math.isqrt(count) ** 2 == count

    match [size for size in array.shape[1:] if size > 1]:
        case [width]:
            return array.reshape(len(array), width), ("global", "classes")
        case [width, rows, columns] if array.ndim == 4 and rows == columns != width:
            return array.transpose(0, 2, 3, 1), ("grid",)
        case [rows, columns, width] if array.ndim == 4 and rows == columns != width:
            return array, ("grid",)
        case [slots, _] if array.ndim == 3 and square(slots - 1):
            return array, ("patches",)
        case [slots, width] if array.ndim == 3 and square(slots) and not square(width):
            return array, ("grid", "patches")
    raise InputError(
        f"{path} has the shape {array.shape}, which does not tell the vectors' axis; save it as (captions, width), "
        "(captions, width, side, side) or (captions, 1 + patches, width)"
    )
