"""Drawn scenes of two coloured objects, with English and German captions and gold annotations."""

import itertools
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageDraw

from fairseq_emmt.formats.corpus import NO_IMAGE
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.tables import write_table

SIZE = 192

_COLOURS = {
    "red": ("rot", (215, 40, 40)),
    "green": ("grün", (40, 165, 60)),
    "blue": ("blau", (40, 80, 220)),
    "yellow": ("gelb", (240, 205, 30)),
    "black": ("schwarz", (25, 25, 25)),
}
_SHAPES = {"ball": ("Ball", "m"), "box": ("Kiste", "f"), "star": ("Stern", "m"), "triangle": ("Dreieck", "n")}
_SIZES = {"": ("", 29), "small": ("klein", 20), "big": ("groß", 38)}
# The German, and the direction from the second object to the first.
_RELATIONS = {
    "above": ("über", (0, -1)),
    "below": ("unter", (0, 1)),
    "left of": ("links von", (-1, 0)),
    "right of": ("rechts von", (1, 0)),
}
# The article and the adjective's ending, by gender.
_NOMINATIVE = {"m": ("ein", "er"), "f": ("eine", "e"), "n": ("ein", "es")}
_DATIVE = {"m": ("einem", "en"), "f": ("einer", "en"), "n": ("einem", "en")}


@dataclass(frozen=True)
class Thing:
    size: str
    colour: str
    shape: str

    def english(self) -> str:
        return " ".join(word for word in ("a", self.size, self.colour, self.shape) if word)

    def german(self, case: Mapping[str, tuple[str, str]]) -> str:
        noun, gender = _SHAPES[self.shape]
        article, ending = case[gender]
        stems = (_SIZES[self.size][0], self.colour and _COLOURS[self.colour][0])
        return " ".join([article, *(stem + ending for stem in stems if stem), noun])


@dataclass(frozen=True)
class Scene:
    first: Thing
    relation: str
    second: Thing

    def english(self) -> str:
        return f"A{self.first.english()[1:]} is {self.relation} {self.second.english()}."

    def german(self) -> str:
        subject = self.first.german(_NOMINATIVE)
        return f"E{subject[1:]} ist {_RELATIONS[self.relation][0]} {self.second.german(_DATIVE)}."


def write_scenes(folder: Path, splits: Mapping[str, tuple[int, int]], seed: int = 0) -> None:
    """Write `SPLIT.en`, `.de` and `.images`, with `images/` and, in Flickr30K Entities' layout, `entities/`.

    `splits` gives each split's number of captions and how many of them have a picture. No caption occurs
    twice, and colours and shapes are independent of all other words, so only the picture can tell them.
    """
    rng = random.Random(seed)
    things = [Thing(*choice) for choice in itertools.product(_SIZES, _COLOURS, _SHAPES)]
    every = [Scene(*choice) for choice in itertools.product(things, _RELATIONS, things)]
    chosen = iter(rng.sample(every, sum(captions for captions, _ in splits.values())))
    folder.mkdir(parents=True, exist_ok=True)
    for split, (captions, pictures) in splits.items():
        scenes = list(itertools.islice(chosen, captions))
        pictured = set(rng.sample(range(captions), pictures))
        images = [
            _write_picture(folder, f"{split}{number}", scene, rng) if number in pictured else NO_IMAGE
            for number, scene in enumerate(scenes)
        ]
        write_lines(folder / f"{split}.en", (scene.english() for scene in scenes))
        write_lines(folder / f"{split}.de", (scene.german() for scene in scenes))
        write_lines(folder / f"{split}.images", images)


def write_descriptions(folder: Path, pictures: int, seed: int = 1) -> None:
    """Write `en.csv` and `de.csv`, with two captions of each picture, of which none translates another.

    Each writer leaves out some sizes and colours. Only the pictures' names are needed, so none is drawn.
    """
    rng, rows = random.Random(seed), {"en": [("en", "image")], "de": [("de", "image")]}
    for number in range(pictures):
        things = [Thing(*(rng.choice([*filter(None, words)]) for words in (_SIZES, _COLOURS, _SHAPES))) for _ in "12"]
        first, second = (
            [Thing(size, colour, one.shape) for size in (one.size, "") for colour in (one.colour, one.colour, "")]
            for one in things
        )
        relation, told = rng.choice(list(_RELATIONS)), dict[Scene, None]()
        while len(told) < 4:
            told[Scene(rng.choice(first), relation, rng.choice(second))] = None
        for lang, scene in zip(("en", "en", "de", "de"), told, strict=True):
            rows[lang].append((scene.english() if lang == "en" else scene.german(), f"{number}.png"))
    for lang, own in rows.items():
        write_table(folder / f"{lang}.csv", own)


def _write_picture(folder: Path, name: str, scene: Scene, rng: random.Random) -> str:
    image = Image.new("RGB", (SIZE, SIZE), _shade((235, 235, 235), rng))
    boxes = []
    for thing, side in ((scene.first, 1), (scene.second, -1)):
        x, y = (SIZE // 2 + side * step * 48 + rng.randint(-4, 4) for step in _RELATIONS[scene.relation][1])
        radius = _SIZES[thing.size][1] + rng.randint(-2, 2)
        _draw(ImageDraw.Draw(image), thing, x, y, radius, rng)
        boxes.append((x, y, radius + 3))
    sentence = f"[/EN#1/other {scene.first.english()}] is {scene.relation} [/EN#2/other {scene.second.english()}] ."
    return save_picture(folder, name, image, sentence, boxes)


def save_picture(folder: Path, name: str, image: Image.Image, sentence: str, boxes: list[tuple[int, int, int]]) -> str:
    """With its annotation, in Flickr30K Entities' layout. Each phrase's box is a centre and a reach."""
    for part in ("images", "entities/Sentences", "entities/Annotations"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    image.save(folder / "images" / f"{name}.png")
    lines = ["<annotation>", f"<size><width>{SIZE}</width><height>{SIZE}</height></size>"]
    for chain, (x, y, reach) in enumerate(boxes, 1):
        corners = {"xmin": x - reach, "ymin": y - reach, "xmax": x + reach, "ymax": y + reach}
        box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners.items())
        lines.append(f"<object><name>{chain}</name><bndbox>{box}</bndbox></object>")
    (folder / f"entities/Annotations/{name}.xml").write_text("\n".join([*lines, "</annotation>\n"]), "utf-8")
    (folder / f"entities/Sentences/{name}.txt").write_text(f"{sentence}\n", "utf-8")
    return f"{name}.png"


def _shade(colour: tuple[int, ...], rng: random.Random) -> tuple[int, ...]:
    return tuple(value + rng.randint(-14, 14) for value in colour)


def _draw(canvas: ImageDraw.ImageDraw, thing: Thing, x: int, y: int, radius: int, rng: random.Random) -> None:
    fill = _shade(_COLOURS[thing.colour][1], rng)
    if thing.shape == "ball":
        canvas.ellipse((x - radius, y - radius, x + radius, y + radius), fill)
        return
    # The corners' distances from the centre, clockwise.
    corners = {"box": [1.0] * 4, "triangle": [1.0] * 3, "star": [1.0, 0.42] * 5}[thing.shape]
    tilt = rng.uniform(-0.2, 0.2) + (math.pi / 4 if thing.shape == "box" else 0)
    points = []
    for number, reach in enumerate(corners):
        angle = tilt + 2 * math.pi * number / len(corners)
        points.append((x + radius * reach * math.sin(angle), y - radius * reach * math.cos(angle)))
    canvas.polygon(points, fill)
