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
from fairseq_emmt.formats.entities import REPLACEMENTS, Box, Caption, EntitySet, shared_area
from fairseq_emmt.formats.outputs import check_output, write_output
from fairseq_emmt.formats.text import direction, unescape
from fairseq_emmt.prepare.images import ImageFolder

MAX_CAPTIONS = 2000
_KIND = "page of boxes"
_THUMBNAIL = (480, 480)
_FRAME = (280, 300)
"""The least room, in pixels, that the page gives a picture."""
_TAG = 18
"""The side of a box's number, and of the margin in which numbers may stand."""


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
    inputs = [image.path for image in listed.values()]
    check_output(output, _KIND, inputs)
    sources, targets = (data.sentences(split, lang) for lang in (data.source_lang, data.target_lang))
    rows = enumerate(zip(found.read(split), sources, targets, strict=True), 1)
    boxed_only = found.has_boxes(split)
    cards = (
        {
            "line": line,
            "target": unescape(target) if data.is_tokenized(data.target_lang) else target,
            **_text(data, caption, source, boxed_only),
            **_picture(caption, listed[caption.image].load()),
        }
        for line, (caption, source, target) in rows
        if line >= start and caption.image in listed
    )
    shown = list(itertools.islice(cards, limit))
    if not shown:
        raise InputError(f"{images} has none of the images that {data.image_list(split)} names from line {start}")
    templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    dirs = {"source": direction(sources), "target": direction(data.sentences(split, data.target_lang))}
    page = templates.get_template("show.html").render(
        corpus=data.root.resolve().name,
        split=split,
        entities=found.name,
        total=len(sources),
        cards=shown,
        tag=_TAG,
        dirs=dirs,
    )
    write_output(output, f"{page}\n", _KIND, inputs)
    return len(shown)


def _text(corpus: Corpus, caption: Caption, source: str, boxed_only: bool) -> dict[str, Any]:
    """Each row is a list of the space before, a phrase's number or None, and text."""
    places = corpus.word_spans(source)
    gaps = [" " * (number > 0 and places[number - 1][1] < start) for number, (start, _) in enumerate(places)]
    plain = unescape if corpus.is_tokenized(corpus.source_lang) else str

    def piece(number: int | None, first: int, last: int) -> tuple[str, int | None, str]:
        return gaps[first], number, plain(source[places[first][0] : places[last][1]])

    phrases = dict(enumerate(caption.phrases, 1))
    phrase_of = {position: number for number, phrase in phrases.items() for position in range(*phrase.span)}
    runs = [(number, list(run)) for number, run in itertools.groupby(range(len(places)), phrase_of.get)]
    # As in training, a phrase with no box stays as text, unless the set has no boxes at all.
    replaced = [(number, phrase) for number, phrase in phrases.items() if phrase.box or not boxed_only]
    degraded = {}
    for replacement in REPLACEMENTS:
        hidden = {position: number for number, phrase in replaced for position in phrase.positions(replacement)}
        degraded[replacement] = [piece(hidden.get(position), position, position) for position in range(len(places))]
    marked = [piece(number, run[0], run[-1]) for number, run in runs]
    return {"phrases": phrases, "source": marked, "degraded": degraded}


def _picture(caption: Caption, image: Image.Image) -> dict[str, Any]:
    image.thumbnail(_THUMBNAIL)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=80)
    aspect = image.width / image.height
    width = min(_FRAME[0], _FRAME[1] * aspect)
    boxes = {number: phrase.box for number, phrase in enumerate(caption.phrases, 1) if phrase.box}
    tags = _place_tags(boxes, width, width / aspect)
    return {
        "image": caption.image,
        "jpeg": base64.b64encode(jpeg.getvalue()).decode(),
        "width": round(_FRAME[1] * aspect),
        # The largest first, so that a small box lies on top and can be pointed at.
        "boxes": [(number, boxes[number], tags[number]) for number in reversed(tags)],
    }


def _place_tags(boxes: dict[int, Box], width: float, height: float) -> dict[int, tuple[int, int, int, int]]:
    """Where each box's number stands, the smallest box first: which corner, as 0 or 1 across and down, and how far off.

    A number touches its box from outside, where it covers no other number and as little of small boxes as it can.
    """
    pixels = {n: (box[0] * width, box[1] * height, box[2] * width, box[3] * height) for n, box in boxes.items()}
    areas = {n: max(shared_area(box, box), 1) for n, box in pixels.items()}
    places = [
        (across, down, *offset)
        for step in range(len(boxes) // 8 + 1)
        for down, across in itertools.product((0, 1), repeat=2)
        for offset in (
            (_TAG * (step - across * (2 * step + 1)), _TAG * (down - 1)),  # above or below
            (_TAG * (across - 1), _TAG * (step - down * (2 * step + 1))),  # to the left or right
        )
    ]
    tags: dict[int, tuple[int, int, int, int]] = {}
    taken: list[Box] = []

    def square(box: Box, place: tuple[int, int, int, int]) -> Box:
        left, top = box[2 * place[0]] + place[2], box[1 + 2 * place[1]] + place[3]
        return left, top, left + _TAG, top + _TAG

    def cost(tag: Box) -> float:
        hidden = sum(shared_area(tag, box) / areas[n] for n, box in pixels.items() if areas[n] < 25 * _TAG**2)
        return round(sum(shared_area(tag, other) for other in taken) + hidden, 3)

    for number in sorted(boxes, key=areas.__getitem__):
        _, _, tags[number] = min((cost(square(pixels[number], place)), n, place) for n, place in enumerate(places))
        taken.append(square(pixels[number], tags[number]))
    return tags
