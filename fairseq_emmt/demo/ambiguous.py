"""`emmt scenes`: drawn scenes in which only the picture tells which German word is right.

The English names a shape, and the German its colour too. Each English sentence comes equally often with each colour.
"""

import itertools
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from fairseq_emmt.demo.scenes import _COLOURS, _NOMINATIVE, _SHAPES, _SIZES, SIZE, Thing, _draw, _shade, save_picture
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import move_folder, work_folder, write_lines
from fairseq_emmt.formats.runs import Runs

SPLITS = {"train": 480, "valid": 40, "test": 200}
CHANCE = 100 / len(_COLOURS)

_MARKER = ".scenes"
# The German, and the direction from the centre.
_PLACES = {
    "at the top": ("oben", (0, -1)),
    "at the bottom": ("unten", (0, 1)),
    "on the left": ("links", (-1, 0)),
    "on the right": ("rechts", (1, 0)),
}


def draw_scenes(output: Path | str, splits: Mapping[str, int] = SPLITS, seed: int = 0) -> None:
    """Write `SPLIT.en`, `.de` and `.images`, with `images/` and, in Flickr30K Entities' layout, `entities/`."""
    root, rng = Path(output).resolve(), random.Random(seed)
    if (root / _MARKER).is_file():
        return
    if root.exists() and not (root.is_dir() and not any(root.iterdir())):
        raise InputError(f"{output} exists, and `emmt scenes draw` did not make it; name another folder")
    sentences = list(itertools.product(_SIZES, _SHAPES, _PLACES))
    with work_folder(root.with_name(f".{root.name}.partial"), [dict(splits), seed]) as folder:
        for split, count in splits.items():
            rng.shuffle(sentences)
            endless = (
                (Thing(s, colour, shape), p) for s, shape, p in itertools.cycle(sentences) for colour in _COLOURS
            )
            scenes = list(itertools.islice(endless, count))
            lines = [_write_scene(folder, f"{split}{n}", *scene, rng) for n, scene in enumerate(scenes)]
            for suffix, column in zip(("en", "de", "images"), zip(*lines, strict=True), strict=True):
                write_lines(folder / f"{split}.{suffix}", column)
        write_lines(folder / _MARKER, [])
        move_folder(folder, root)


def _write_scene(folder: Path, name: str, thing: Thing, place: str, rng: random.Random) -> tuple[str, str, str]:
    german_place, direction = _PLACES[place]
    x, y = (SIZE // 2 + 44 * step + rng.randint(-6, 6) for step in direction)
    radius = _SIZES[thing.size][1] + rng.randint(0, 5)
    image = Image.new("RGB", (SIZE, SIZE), _shade((235, 235, 235), rng))
    _draw(ImageDraw.Draw(image), thing, x, y, radius, rng)
    phrase = Thing(thing.size, "", thing.shape).english()
    file = save_picture(folder, name, image, f"[/EN#1/other {phrase}] is {place} .", [(x, y, radius)])
    return f"{phrase} is {place} .", f"{thing.german(_NOMINATIVE)} ist {german_place} .", file


@dataclass(frozen=True)
class ColourScores:
    """For each decoding, the percentage of sentences with the right colour and no other: a mean over seeds."""

    system: str
    right: dict[str, float]


def score_colours(runs: Path | str, corpus: Path | str | None = None) -> list[ColourScores]:
    folder = Runs.open(runs)
    data = folder.corpus(corpus)
    if data is None:
        raise InputError(f"the corpus of {runs} is not where it was; name it with --corpus")
    found = []
    for system in folder.plan.systems:
        shares: dict[str, list[float]] = {}
        for run, decoding in itertools.product(folder.of(system.name), system.decodings):
            scores, outputs = run.scores(decoding), run.hypotheses(decoding)
            if scores is not None and outputs is not None:  # published runs lack validation's output
                wanted = list(map(_colours, scores.references(data)))
                if any(len(colours) != 1 for colours in wanted):
                    raise InputError(f"{data.root} was not made from `emmt scenes draw`")
                pairs = zip(map(_colours, outputs), wanted, strict=True)
                shares.setdefault(decoding, []).append(100 * sum(a == b for a, b in pairs) / len(wanted))
        found.append(ColourScores(system.name, {name: sum(each) / len(each) for name, each in shares.items()}))
    return found


def _colours(sentence: str) -> list[str]:
    return [stem for word in sentence.split() for stem, _ in _COLOURS.values() if word.startswith(stem)]
