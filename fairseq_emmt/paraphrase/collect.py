"""`emmt paraphrase collect`: serving the form."""

import logging
import random
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.collection import FILE, Collection, caption_id, with_answers
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import work_folder
from fairseq_emmt.formats.paraphrases import OPERATIONS, ParaphraseSet
from fairseq_emmt.paraphrase.form import MAX_REQUEST_BYTES, Task, create_app
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.prepare.images import ImageFolder, choose_splits
from fairseq_emmt.serve.hosting import is_loopback, listen, run_app

logger = logging.getLogger(__name__)


def collect(
    corpus: Path | str,
    images: Path | str,
    *,
    splits: Sequence[str] = ("train",),
    name: str = "collected",
    limit: int | None = None,
    seed: int = 1,
    host: str = "127.0.0.1",
    port: int = 8000,
    require_token: bool = False,
    allow_missing_images: bool = False,
    announce: Callable[[str], object] = print,
) -> ParaphraseSet:
    """Serve the form until Ctrl-C, and return the set with its answers. `announce` is given the link.

    `limit` takes a sample, by `seed`, of the training captions. Any `host` but loopback requires a token.
    """
    data, folder = Corpus.open(corpus), ImageFolder(Path(images))
    if limit is not None and limit < 1:
        raise InputError("--limit must be at least 1")
    choose_splits(data, splits, folder.missing, allow_missing_images)
    found = ParaphraseSet.open_or_empty(data, name)
    tasks = choose_tasks(found, folder, splits, limit, seed)
    guarded = require_token or not is_loopback(host)
    with work_folder(data.root / f".collect-{name}.partial", None), listen(host, port) as listener:
        found = _take_in(found, splits)
        with closing(Collection(found.folder / FILE)) as collection:
            collection.offer(
                key for key, task in tasks.items() if len(task.entry.only(["person"]).paraphrases) < len(OPERATIONS)
            )
            token = collection.token() if guarded else None
            app = create_app(collection, tasks, Words(data), token)
            logger.info(f"{collection.progress('')[0]:,} of {len(tasks):,} captions are waiting; stop with Ctrl-C")
            query, limits = f"?token={token}" if token else "", {"max_request_body_size": MAX_REQUEST_BYTES}
            run_app(app, listener, lambda url: announce(url + query), connection_limit=500, **limits)
    return _take_in(ParaphraseSet.open(data, name), splits)


def choose_tasks(
    found: ParaphraseSet, folder: ImageFolder, splits: Sequence[str], limit: int | None, seed: int
) -> dict[str, Task]:
    """The captions that have their image, shuffled. Raising `limit` keeps the captions of the smaller sample."""
    tasks: dict[str, Task] = {}
    # The small splits first: without them, no paraphraser can be tuned or scored.
    for split in sorted(splits, key=lambda split: split == "train"):
        listed = folder.listed(found.corpus, split)
        entries = [entry for entry in found.read_or_blank(split) if entry.image in listed]
        random.Random(seed).shuffle(entries)
        for entry in entries[: limit if split == "train" else None]:
            tasks[caption_id(split, entry)] = Task(split, entry, listed[entry.image or ""])
    return tasks


def _take_in(found: ParaphraseSet, splits: Sequence[str]) -> ParaphraseSet:
    return found.write({s: with_answers(found, s, found.read_or_blank(s)) for s in [*found.usable_splits, *splits]})
