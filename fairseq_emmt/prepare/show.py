"""`emmt show`: one page on which to check captions, boxes and degraded sources by eye."""

import base64
import io
import itertools
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import REPLACEMENTS, Caption, EntitySet
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.text import unescape
from fairseq_emmt.prepare.images import ImageFolder

MAX_CAPTIONS = 2000
_THUMBNAIL = (480, 480)


def show(
    corpus: Path | str,
    images: Path | str,
    output: Path | str,
    *,
    entities: str | None = None,
    split: str = "train",
    start: int = 1,
    limit: int = 60,
) -> int:
    """Write the page for up to `limit` captions that have an image, from line `start`. Returns how many."""
    if not 0 < limit <= MAX_CAPTIONS:
        raise InputError(f"--limit must be between 1 and {MAX_CAPTIONS}")
    data = Corpus.open(corpus)
    found, listed = EntitySet.open(data, entities), ImageFolder(Path(images)).listed(data, split)
    langs = (data.source_lang, data.target_lang)
    sources, targets = (data.sentences(split, lang) for lang in langs)
    rows = enumerate(zip(found.read(split), sources, targets, strict=True), 1)
    boxed_only = found.has_boxes(split)
    cards = (
        {"line": line, "target": unescape(target), **_card(caption, source, listed[caption.image].load(), boxed_only)}
        for line, (caption, source, target) in rows
        if line >= start and caption.image in listed
    )
    shown = list(itertools.islice(cards, limit))
    if not shown:
        raise InputError(f"{images} has none of the images that {data.image_list(split)} names from line {start}")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    page = templates.get_template("show.html").render(
        corpus=data.root.resolve().name, split=split, entities=found.name, total=len(sources), cards=shown
    )
    write_lines(Path(output), [page])
    return len(shown)


def _card(caption: Caption, source: str, image: Image.Image, boxed_only: bool) -> dict[str, Any]:
    words = [unescape(word) for word in source.split()]
    image.thumbnail(_THUMBNAIL)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    phrases = list(enumerate(caption.phrases, 1))
    phrase_of = {position: number for number, phrase in phrases for position in range(*phrase.span)}
    # As in training, a phrase with no box stays as text, unless the set has no boxes at all.
    replaced = [(number, phrase) for number, phrase in phrases if phrase.box or not boxed_only]
    degraded = {}
    for replacement in REPLACEMENTS:
        hidden = {position: number for number, phrase in replaced for position in phrase.positions(replacement)}
        degraded[replacement] = [(hidden.get(position), word) for position, word in enumerate(words)]
    runs = itertools.groupby(range(len(words)), phrase_of.get)
    return {
        "image": caption.image,
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "aspect": image.width / image.height,
        "boxes": [(number, phrase) for number, phrase in phrases if phrase.box],
        "boxed": {number for number, phrase in phrases if phrase.box},
        "source": [(number, " ".join(words[position] for position in run)) for number, run in runs],
        "degraded": degraded,
    }
