"""What another detector found in one image: an `.npz` file of boxes and their vectors. Nothing is unpickled."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.features import MAX_WIDTH

MAX_ARRAY_BYTES = 1 << 28

# Each array's usual names, ours first.
_NAMES = {
    "features": ("features", "vectors", "feats", "feat", "x"),
    "boxes": ("boxes", "bbox", "bboxes"),
    "labels": ("labels", "classes", "objects", "objects_id"),
    "scores": ("scores", "objects_conf"),
    "image_width": ("image_width", "image_w", "img_w", "width"),
    "image_height": ("image_height", "image_h", "img_h", "height"),
}


@dataclass(frozen=True)
class Regions:
    """`boxes` (regions, 4) are left, top, right and bottom, in pixels unless `size` is (1, 1).

    `labels` (regions,) are names or class numbers.
    """

    path: Path
    boxes: np.ndarray
    size: tuple[float, float] | None
    labels: np.ndarray | None
    scores: np.ndarray | None

    @classmethod
    def read(cls, path: Path, with_labels: bool) -> "Regions":
        with _opened(path) as file:
            boxes = _numbers(path, file, "boxes")
            if boxes is None or (boxes.size and boxes.shape[1:] != (4,)):
                raise _lacks(path, file, "boxes", "(regions, 4)")
            boxes = boxes.reshape(-1, 4).astype(np.float64)
            if (boxes[:, 2:] < boxes[:, :2]).any():
                raise InputError(f"{path}: a box is reversed; give left, top, right and bottom, not width and height")
            labels, scores = _array(path, file, "labels") if with_labels else None, _numbers(path, file, "scores")
            if with_labels and (labels is None or labels.shape != (len(boxes),)):
                raise _lacks(path, file, "labels", f"({len(boxes)},)")
            if scores is not None and scores.shape != (len(boxes),):
                raise _lacks(path, file, "scores", f"({len(boxes)},)")
            # Pixels would not all be so small. A few fractions may overhang the image.
            size = (1.0, 1.0) if (boxes < 2).all() else _size(path, file)
            return cls(path, boxes, size, labels, scores)


def read_vectors(path: Path, count: int) -> np.ndarray:
    """(count, width): a file's vectors."""
    with _opened(path) as file:
        vectors = _numbers(path, file, "features")
        if vectors is None or vectors.ndim != 2 or len(vectors) != count or not 0 < vectors.shape[1] <= MAX_WIDTH:
            raise _lacks(path, file, "features", f"({count}, width), with a width of at most {MAX_WIDTH:,}")
    return vectors


def checksum(path: Path) -> int:
    """Of every array, from the archive's own directory, so that the vectors need not be read."""
    with _opened(path) as file:
        return zlib.crc32(repr(sorted((entry.filename, entry.CRC) for entry in file.zip.infolist())).encode())


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as stream, np.lib.npyio.NpzFile(stream, allow_pickle=False) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError) as error:
        raise InputError(f"{path}: not a whole .npz file, as numpy.savez writes ({error})") from None


def _array(path: Path, file: Any, name: str) -> np.ndarray | None:
    key = next((key for key in _NAMES[name] if f"{key}.npy" in file.zip.NameToInfo), None)
    if key is None:
        return None
    if file.zip.getinfo(f"{key}.npy").file_size > MAX_ARRAY_BYTES:
        raise InputError(f"{path}: `{key}` is over the limit of {MAX_ARRAY_BYTES:,} bytes for an array")
    try:
        array = file[key]
    except (ValueError, MemoryError):
        array = None
    if not isinstance(array, np.ndarray):
        raise InputError(
            f"{path}: `{key}` is damaged, or holds Python objects, which could run code if they were loaded; "
            "save it as a plain array of numbers or strings"
        )
    return array


def _numbers(path: Path, file: Any, name: str) -> np.ndarray | None:
    array = _array(path, file, name)
    if array is not None and (array.dtype.kind not in "fiu" or not np.isfinite(array).all()):
        raise InputError(f"{path}: the {name} must be numbers, and none of them NaN or infinite")
    return array


def _size(path: Path, file: Any) -> tuple[float, float] | None:
    width, height = (_numbers(path, file, name) for name in ("image_width", "image_height"))
    if width is None or height is None:
        return None
    if width.size != 1 or height.size != 1 or min(width.item(), height.item()) <= 0:
        raise InputError(f"{path}: image_width and image_height must each be one number above 0")
    return float(width.item()), float(height.item())


def _lacks(path: Path, file: Any, name: str, shape: str) -> InputError:
    key = next((key for key in _NAMES[name] if key in file.files), None)
    found = f"`{key}` is {file[key].shape}" if key else f"it holds {', '.join(file.files[:12]) or 'nothing'}"
    return InputError(f"{path} needs an array `{name}` of shape {shape}; {found}")
