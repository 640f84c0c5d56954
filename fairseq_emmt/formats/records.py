"""Tables of records: JSON Lines, JSON and Parquet. A nested key becomes a column such as `translation.en`."""

import json
import logging
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fairseq_emmt.errors import InputError, Place
from fairseq_emmt.formats.sheets import Grid, Unreadable, cell_text, library
from fairseq_emmt.formats.text import MAX_TEXT_BYTES, stream_lines

logger = logging.getLogger(__name__)

MAX_KEYS = 1000
MAX_DEPTH = 8
MAX_PARQUET_ROWS = 10_000_000

Records = Iterable[tuple[int, dict[str, str]]]


def json_lines(path: Path) -> Records:
    """Each line's number and its cells by key."""
    for number, line in enumerate(stream_lines(path), 1):
        if line.strip():
            try:
                record = _DECODER.decode(line)
            except (ValueError, RecursionError):
                record = None
            yield number, _cells(record, path, number)


def read_json(path: Path) -> list[Grid]:
    """JSON Lines, an array of records, or the captions of COCO or Karpathy. The content tells which."""
    try:
        document = _DECODER.decode("\n".join(stream_lines(path)).rstrip() or "[]")
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return [_grid(path, json_lines(path))]
        raise InputError.at(path, error.lineno, f"not JSON ({error.msg}, at character {error.colno})") from None
    except InputError:
        raise
    except (ValueError, RecursionError):
        raise InputError(f"{path}: a number is too long, or the JSON is nested too deeply") from None
    if _lists(document, "annotations", "image_id"):
        return [_numbered(path, "annotation", _coco(path, document))]
    if _lists(document, "images", "sentences"):
        return [_numbered(path, "caption", _karpathy(path, document["images"]))]
    if isinstance(document, list):
        return [_numbered(path, "record", document)]
    return [_grid(path, [(1, _cells(document, path, 1))])]


def read_parquet(path: Path) -> list[Grid]:
    arrow, parquet = library("pyarrow", path), library("pyarrow.parquet", path)
    try:
        with path.open("rb") as source:
            file = parquet.ParquetFile(source)
            # Hugging Face stores the images themselves, as bytes with no logical type.
            kept = {
                number: column.path
                for number, column in enumerate(file.schema)
                if column.physical_type != "BYTE_ARRAY" or column.logical_type.type != "NONE"
            }
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            size = sum(group.column(number).total_uncompressed_size for group in groups for number in kept)
            if size > MAX_TEXT_BYTES or file.metadata.num_rows > MAX_PARQUET_ROWS:
                limit = f"{MAX_PARQUET_ROWS:,} rows, or of {MAX_TEXT_BYTES:,} bytes without its images"
                raise InputError(f"{path}: over the limit of {limit}")
            batches = file.iter_batches(4096, columns=list(kept.values()))
            return [_numbered(path, "row", (record for batch in batches for record in batch.to_pylist()))]
    except InputError:
        raise
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        raise InputError(f"{path}: cannot be read as Parquet ({error})") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON's reader would keep the last of two values under one key."""
    record = dict(pairs)
    for key, value in pairs if len(record) < len(pairs) else ():
        if record[key] != value:
            record[key] = Unreadable(f"the key {key!r} occurs twice; keep one")
    return record


_DECODER = json.JSONDecoder(object_pairs_hook=_object)


def _cells(record: Any, path: Path, line: int, depth: int = 0) -> dict[str, str]:
    if not isinstance(record, dict):
        raise InputError.at(path, line, 'not one caption\'s JSON object, such as {"en": "A dog.", "de": "Ein Hund."}')
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, dict) and depth < MAX_DEPTH:
            cells |= {f"{key}.{inner}": cell for inner, cell in _cells(value, path, line, depth + 1).items()}
        elif value is not None or depth == 0:
            cells[key] = value if isinstance(value, Unreadable) else cell_text(value)
    return cells


def _numbered(path: Path, unit: str, records: Iterable[Any]) -> Grid:
    grid = _grid(path, ((n, _cells(record, path, Place.of(unit, n))) for n, record in enumerate(records, 1)))
    grid.unit = unit
    return grid


def _grid(path: Path, records: Records) -> Grid:
    columns: dict[str, int] = {}
    rows = {}
    for number, cells in records:
        rows[number] = {columns.setdefault(key, len(columns)): cell for key, cell in cells.items()}
        if len(columns) > MAX_KEYS:
            raise InputError(f"{path}: over the limit of {MAX_KEYS} different keys; give each caption its own object")
    if not columns:
        raise InputError(f"{path}: no captions")
    return Grid({0: dict(enumerate(columns)), **rows})


def _lists(document: Any, key: str, inner: str) -> bool:
    """Whether `document[key]` is a list of objects, of which the first has the key `inner`."""
    items = document.get(key) if isinstance(document, dict) else None
    return isinstance(items, list) and bool(items) and all(isinstance(i, dict) for i in items) and inner in items[0]


def _coco(path: Path, document: dict[str, Any]) -> Iterator[dict[str, Any]]:
    images = document["images"] if _lists(document, "images", "id") else []
    names = {str(image.get("id")): image.get("file_name", image.get("id")) for image in images}
    for number, annotation in enumerate(document["annotations"], 1):
        key = str(annotation.pop("image_id", None))
        if names and key not in names:
            raise InputError.at(path, Place.of("annotation", number), f"no entry of images has the id {key}")
        yield annotation | {"image": names.get(key, key)}


def _karpathy(path: Path, images: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    held_out = 0
    for number, image in enumerate(images, 1):
        if image.get("split") in ("val", "test"):
            held_out += 1
        elif _lists(image, "sentences", "raw"):
            name = "/".join(str(image[key]) for key in ("filepath", "filename") if image.get(key))
            yield from ({"image": name, "caption": sentence.get("raw")} for sentence in image["sentences"])
        elif image.get("sentences") != []:
            raise InputError.at(path, Place.of("image", number), "its sentences are not objects with the key raw")
    if held_out:
        logger.info(f"{path}: left out the {held_out:,} images of the splits val and test")
