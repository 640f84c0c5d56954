"""`emmt extract --import DIR`: another detector's vectors, matched to the phrases of an entity set.

Only some phrases find a region, and a feature set has a vector for every box. So the result is a feature set and
an entity set of the same name, in which a phrase has the box of its region, or none.
"""

import functools
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.entities import EntitySet, count_entities
from fairseq_emmt.formats.features import (
    Features,
    append_vectors,
    choose_scale,
    feature_folder,
    finish_features,
    fits_float16,
    peaks_of,
)
from fairseq_emmt.formats.files import hash_file, hash_value, work_folder, write_lines
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.regions import read_vectors
from fairseq_emmt.prepare.entities.sources import is_english
from fairseq_emmt.prepare.features.matching import Labels, Matcher, Matches, RegionFiles
from fairseq_emmt.prepare.images import ImageFolder, choose_splits
from fairseq_emmt.prepare.sets import (
    check_replaceable,
    finished_entities,
    outdated_features,
    put_in_place,
    stored_splits,
)

logger = logging.getLogger(__name__)

MATCHES = ("overlap", "label")
_BATCH_ROWS = 2048
_SAMPLED_FILES = 64


def import_regions(
    corpus: Path | str,
    folder: Path | str,
    *,
    entities: str | None = None,
    match: str | None = None,
    min_overlap: float = 0.5,
    labels: Path | str | None = None,
    images: Path | str | None = None,
    splits: Sequence[str] | None = None,
    name: str = "matched",
    allow_missing_images: bool = False,
    overwrite: bool = False,
) -> EntitySet:
    """Give each phrase of `entities` a vector from its image's `.npz` file in `folder`. Returns the new entity set.

    `match` is `overlap` by default if the phrases have boxes, and else `label`. `labels` is a file that names the
    detector's classes. `images` gives the sizes of the images whose files have boxes in pixels and no size.
    """
    data, files = Corpus.open(corpus), RegionFiles(Path(folder))
    phrases = _phrases(data, entities, check_name(name, "--name"))
    match = match or ("overlap" if any(map(phrases.has_boxes, phrases.meta["splits"])) else "label")
    if match not in MATCHES or not 0 < min_overlap <= 1:
        raise InputError("--match must be overlap or label, and --min-overlap above 0 and at most 1")
    if labels is not None and match != "label":
        raise InputError("--labels goes with --match label")
    classes = Labels(None if labels is None else Path(labels), is_english(data)) if match == "label" else None
    matcher = Matcher(files, classes, min_overlap, None if images is None else ImageFolder(Path(images)))
    settings: dict[str, Any] = {"source": "regions", "phrases": phrases.name, "match": match}
    settings |= {"labels": hash_value(classes.classes)} if classes else {"min_overlap": min_overlap}
    kept = _finished_splits(data, name, settings, overwrite)

    todo = {}
    for split in choose_splits(data, splits, files.missing, allow_missing_images):
        if not splits and split != "train" and split not in phrases.meta["splits"]:
            logger.warning(f"{split}: skipped, since the entity set {phrases.name} does not cover it")
            continue
        source = hash_value([phrases.sha256(split), files.fingerprint(data.images(split)), images is not None])
        if kept.get(split, {}).get("source") != source:
            todo[split] = {"corpus": data.fingerprint(split), "source": source}
    if not todo:
        logger.info(f"{data.root / 'features' / name} is up to date")
        return EntitySet.open(data, name)

    kept = {split: entry for split, entry in kept.items() if split not in todo}
    stale = [feature_folder(data, name, split) for split in stored_splits(data, name) if split not in kept]
    target = data.root / "entities" / name
    check_replaceable(data, [target, *stale, *(feature_folder(data, name, split) for split in todo)])
    with work_folder(data.root / f".extract-{name}.partial", [settings, todo, kept]) as work:
        (work / "entities").mkdir(exist_ok=True)
        for split in kept:
            shutil.copyfile(target / f"{split}.jsonl", work / "entities" / f"{split}.jsonl")
        written, form = {}, next((_Form(entry["width"], entry.get("scale", 1.0)) for entry in kept.values()), None)
        for split, entry in todo.items():
            matches = matcher.match(split, list(phrases.read(split)))
            if matches.groups:
                form = form or _Form.of(matches)
                written[split] = _write_split(work, data, name, split, matches, {**entry, "settings": settings}, form)
            elif splits or split == "train":
                raise InputError(f"no phrase of {phrases.path(split)} matches a region in {folder} by {match}")
            else:
                logger.warning(f"{split}: skipped, since none of its phrases matches a region")
        if not written and kept and EntitySet.open(data, name).meta["splits"] == kept:
            return EntitySet.open(data, name)
        entries = {split: written.get(split) or kept[split] for split in data.splits if split in kept | written}
        write_meta(work / "entities/meta.json", "entities", {"settings": settings, "splits": entries}, ["numpy"])
        # A kill between the moves leaves features whose hashes do not fit, and a rerun makes them again.
        put_in_place(data, work / "entities", target, stale)
        for split in written:
            put_in_place(data, work / "features" / split, feature_folder(data, name, split))
    return EntitySet.open(data, name)


def _phrases(corpus: Corpus, entities: str | None, name: str) -> EntitySet:
    others = [other for other in corpus.names("entities") if other != name] if entities is None else []
    own = [other for other in others if EntitySet.open(corpus, other).origin is None]
    phrases = EntitySet.open(corpus, entities or (own[0] if len(own) == 1 else None))
    if phrases.name == name:
        raise InputError(f"the result would replace the entity set {name} that it is made from; give another --name")
    return phrases


def _finished_splits(corpus: Corpus, name: str, settings: dict[str, Any], overwrite: bool) -> dict[str, Any]:
    """The entries of the splits whose entities and features are both whole."""
    outdated_features(corpus, name, settings, overwrite)
    finished = {}
    for split, entry in finished_entities(corpus, name, settings, overwrite).items():
        with suppress(InputError):
            Features(corpus, name, split, EntitySet.open(corpus, name))
            finished[split] = entry
    return finished


class _Form(NamedTuple):
    """What all the vectors of a set share: their width, and the factor that brings them into float16's range."""

    width: int
    scale: float

    @classmethod
    def of(cls, matches: Matches) -> "_Form":
        """From a sample, since reading every file twice would double the time."""
        sample = matches.groups[:: -(-len(matches.groups) // _SAMPLED_FILES)]
        vectors = [read_vectors(path, count)[list(taken)] for path, count, taken in sample]
        scale = choose_scale(peaks := np.concatenate([peaks_of(some) for some in vectors]))
        if not fits_float16(peaks * scale).all():  # suit the ordinary vectors, so that a refusal names an odd one
            scale = choose_scale(np.median(peaks[peaks > 0], keepdims=True))
        return cls(vectors[0].shape[1], scale)


def _write_split(
    work: Path, corpus: Corpus, name: str, split: str, matches: Matches, facts: dict[str, Any], form: _Form
) -> dict[str, Any]:
    """Returns the split's entry for the entity set."""
    path, folder = work / "entities" / f"{split}.jsonl", work / "features" / split
    write_lines(path, (caption.to_json() for caption in matches.captions))
    folder.mkdir(parents=True, exist_ok=True)
    offsets = np.cumsum([0, *(len(taken) for _, _, taken in matches.groups)])
    shape = (int(offsets[-1]), form.width)
    append_vectors(folder, shape, _BATCH_ROWS, lambda row: _batches(matches, offsets, form, row))
    inputs = {"image_list": facts["corpus"]["image_list"], "entities": hash_file(path), "regions": facts["source"]}
    meta = {"kind": "regions", "entities": name, "settings": facts["settings"], "inputs": inputs, "scale": form.scale}
    finish_features(folder, offsets, matches.rows, meta, ["numpy"])
    counts = count_entities(matches.captions, corpus, split)
    entry = {"sha256": inputs["entities"], "counts": counts, "candidates": matches.candidates, **form._asdict()}
    return {"corpus": facts["corpus"], "source": facts["source"], **entry}


def _batches(matches: Matches, offsets: np.ndarray, form: _Form, first_row: int) -> Iterator[np.ndarray]:
    read = functools.lru_cache(maxsize=1)(read_vectors)

    def vectors_of(path: Path, count: int, taken: tuple[int, ...]) -> np.ndarray:
        vectors = read(path, count)[list(taken)] * np.float64(form.scale)
        if vectors.shape[1] != form.width:
            raise InputError(f"{path} has vectors of width {vectors.shape[1]}, and the files before it {form.width}")
        if not (fits := fits_float16(peaks := peaks_of(vectors))).all():
            raise InputError(
                f"{path}: a vector reaches {peaks[fits.argmin()] / form.scale:.3g}, too far from the other files' for "
                "float16 to hold them all; mend that file, or scale every vector to unit length"
            )
        return vectors.astype(np.float16)

    first = int(np.searchsorted(offsets, first_row, "right")) - 1
    groups = tqdm(matches.groups[first:], "copy vectors", unit="caption", delay=2)
    rows = islice((row for group in groups for row in vectors_of(*group)), first_row - offsets[first], None)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield np.stack(batch)
