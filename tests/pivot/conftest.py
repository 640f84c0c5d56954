"""Photos of three coloured things. A caption names two of them, so two captions of one photo seldom say the same."""

import random
from types import SimpleNamespace

import pytest

THINGS = (
    "dog Hund 狗, horse Schimmel 马, bird Vogel 鸟, fish Fisch 鱼, tree Baum 树, hat Hut 帽, ball Ball 球, "
    "car Wagen 车, table Tisch 桌, chair Stuhl 椅, shoe Schuh 鞋, stone Stein 石, bear Bär 熊, moon Mond 月, "
    "tower Turm 塔, basket Korb 篮, mirror Spiegel 镜, spoon Löffel 勺, coat Mantel 衣, monkey Affe 猴, "
    "river Fluss 河, mountain Berg 山, star Stern 星, apple Apfel 果"
)
COLOURS = "brown brauner 棕, blue blauer 蓝, green grüner 绿, yellow gelber 黄, black schwarzer 黑, white weißer 白"
FORMS = {"en": "There is a {} {} and a {} {}.", "de": "Da ist ein {} {} und ein {} {}.", "zh": "有{}{}和{}{}。"}


@pytest.fixture(scope="session")
def world():
    things, colours = (
        [dict(zip(FORMS, entry.split(), strict=True)) for entry in words.split(",")] for words in (THINGS, COLOURS)
    )

    def photo(number):
        rng = random.Random(number)
        return [(rng.choice(colours), thing) for thing in rng.sample(things, 3)]

    def say(lang, named):
        return FORMS[lang].format(*(word[lang] for pair in named for word in pair))

    def captions(lang, photos=300, each=2):
        """Each caption with its image."""
        rng = random.Random(lang)
        return [(say(lang, rng.sample(photo(n), 2)), f"{n}.png") for n in range(photos) for _ in range(each)]

    def pairs(langs, count):
        """Translations, of photos that have no other captions."""
        return [tuple(say(lang, photo(10**6 + n)[:2]) for lang in langs) for n in range(count)]

    def write(path, header, rows):
        path.write_text("\n".join([header, *map(",".join, rows), ""]), "utf-8")

    return SimpleNamespace(things=things, colours=colours, captions=captions, pairs=pairs, write=write)
