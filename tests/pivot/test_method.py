"""The lexicon, and what is made with it. Nothing here trains a model."""

import random
import tracemalloc
from collections import Counter, defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from fairseq_emmt.pivot import model1
from fairseq_emmt.pivot.back_translation import back_translate
from fairseq_emmt.pivot.evidence import Signal, measure_signal
from fairseq_emmt.pivot.gloss import Glosser
from fairseq_emmt.pivot.lexicon import Captions, Lexicon
from fairseq_emmt.pivot.likeness import is_copy, link_alike
from fairseq_emmt.pivot.links import MAX_CAPTIONS, link
from fairseq_emmt.pivot.mining import mine
from fairseq_emmt.pivot.words import Words, split
from fairseq_emmt.prepare.images import load_image
from fairseq_emmt.translate.requests import Result


def linked(sources, targets):
    texts, images = zip(*(zip(*side, strict=True) for side in (sources, targets)), strict=True)
    return Captions(*texts), link(*images)


@pytest.fixture(scope="module")
def learnt(world):
    captions, links = linked(world.captions("en"), world.captions("de"))
    return Lexicon.learn(captions, links), links


def plain_alignment(source, target):
    """The same model, a link at a time."""
    documents = [[{n: w for n, w in enumerate(row) if w} for row in pair] for pair in zip(source, target, strict=True)]
    together = Counter((s, t) for own, other in documents for s in own for t in other)
    totals = (source > 0).sum(0), (target > 0).sum(0)
    counts = {(s, t): 2 * n / (totals[0][s] + totals[1][t]) for (s, t), n in together.items() if n > 1}
    for _ in range(model1.ITERATIONS):
        forward, backward, new = defaultdict(float), defaultdict(float), defaultdict(float)
        for (s, t), count in counts.items():
            forward[s, t] = count / (5 + sum(n for (one, _), n in counts.items() if one == s))
            backward[s, t] = count / (5 + sum(n for (_, one), n in counts.items() if one == t))
        for own, other in documents:
            for s, t in ((s, t) for s in own for t in other if (s, t) in counts):
                one = other[t] * own[s] * forward[s, t] / (0.002 + sum(w * forward[n, t] for n, w in own.items()))
                two = own[s] * other[t] * backward[s, t] / (0.002 + sum(w * backward[s, n] for n, w in other.items()))
                new[s, t] += (one * two) ** 0.75
        counts = new
    return counts


@pytest.mark.parametrize(("seed", "block"), [(0, 10**6), (1, 20), (2, 1)])
def test_the_sparse_products_give_what_a_loop_over_links_does(seed, block, monkeypatch):
    monkeypatch.setattr(model1, "_BLOCK", block)
    source, target = np.random.default_rng(seed).choice([0, 0, 0, 1.0, 2.0], (2, 12, 7))
    expected = np.zeros((7, 7))
    for place, count in plain_alignment(source, target).items():
        expected[place] = count
    assert expected.any()
    assert model1.align(sparse.csr_array(source), sparse.csr_array(target)).toarray() == pytest.approx(expected)


def test_no_table_of_all_word_pairs_is_held(monkeypatch):
    monkeypatch.setattr(model1, "_BLOCK", 50_000)
    source, target = (sparse.random_array((4, 1500), density=0.9, format="csr", random_state=n) for n in (0, 1))
    tracemalloc.start()
    model1.align(source, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1500 * 1500 * 8


@pytest.mark.parametrize("lang", ["de", "zh"])
def test_the_glossary_has_each_thing_and_colour_as_it_is_spelt_and_no_article(world, lang):
    glossary = Lexicon.learn(*linked(world.captions("en"), world.captions(lang))).glossary()
    found = {entry.source: entry.target for entry in glossary}
    assert found.items() >= {word["en"]: word[lang] for word in world.things + world.colours}.items()
    assert not found.keys() & {"a", "and", "is"}


def test_links_have_a_signal_until_they_are_shuffled(world):
    english, german = world.captions("en"), world.captions("de")
    assert measure_signal(*linked(english, german)).is_real
    for seed in range(4):
        names = random.Random(seed).sample(range(300), 300)
        shuffled = [(caption, f"{names[line // 2]}.png") for line, (caption, _) in enumerate(german)]
        signal = measure_signal(*linked(english, shuffled))
        assert not signal.is_real and signal.accuracy == pytest.approx(0.5, abs=0.12)


def test_a_signal_has_to_be_useful_and_three_standard_errors_above_chance():
    signals = (0.59, 0.001), (0.61, 0.001), (0.75, 0.09), (0.75, 0.08)
    assert [Signal(*signal).is_real for signal in signals] == [False, True, False, True]


def test_captions_without_an_image_link_nothing_and_a_placeholder_links_only_so_many():
    images = [None, *["placeholder"] * (MAX_CAPTIONS + 5)]
    assert link(images, [None, "placeholder"]) == [([*range(1, MAX_CAPTIONS + 1)], [1])]


def test_mined_pairs_name_the_same_things_and_few_such_pairs_are_missed(world, learnt):
    (lexicon, links), meaning = learnt, {word[lang]: word["en"] for word in world.things for lang in ("en", "de")}
    english, german = (
        [{meaning[word] for word in split(caption) if word in meaning} for caption in side.captions]
        for side in lexicon.captions.sides
    )
    mined = mine(lexicon, links)
    assert all(english[source] == german[target] for source, target in mined)
    assert len(mined) >= sum(any(english[s] == german[t] for s in own for t in other) for own, other in links)
    assert all(len(set(side)) == len(mined) for side in zip(*mined, strict=True))


def test_a_gloss_keeps_every_thing_and_copies_what_the_lexicon_lacks(world, learnt):
    gloss = Glosser(learnt[0], 1)
    for english, german in world.pairs(["en", "de"], 40):
        words = gloss(german.replace(" und", " von Zoë 42 und"))
        things = {word["en"] for word in world.things} & set(split(english))
        assert things | {"zoë", "42"} <= set(split(words.lower())) and words.endswith(".") and " ." not in words


def test_a_chinese_gloss_has_no_spaces_and_its_own_full_stop(world):
    gloss = Glosser(Lexicon.learn(*linked(world.captions("en"), world.captions("zh"))), 0)
    found = gloss("There is a blue dog and a green tree.")
    assert set("蓝狗绿树") <= set(found) and found.endswith("。") and not set(" .") & set(found)


@given(st.text("ab Ä狗あก่.,。-'’1(<\u0301\u200d🙂", min_size=1))
def test_any_text_has_a_gloss(learnt, text):
    assert Glosser(learnt[0], 0)(text)


@pytest.mark.parametrize(
    ("word", "parts"),
    [("hunden", "hunde"), ("strandball", "strand ball"), ("hundestrand", "hunde strand"), ("hund", "hund"), ("x", "x")],
)
def test_a_rare_word_is_read_as_common_ones(word, parts):
    assert Words(["Hunde am Strand, ein Hund, ein Ball"] * 6 + [word]).read(word) == parts.split()


def test_a_back_translation_that_drops_adds_or_swaps_content_is_rejected(learnt):
    good = "There is a blue dog and a green tree."
    outputs = [
        Result(good),
        Result("A green tree and a blue dog."),
        Result("There is a blue dog."),
        Result("There is a blue dog and a green tree and a horse."),
        Result("There is a blue horse and a green tree."),
        Result(good, flags=("runaway",)),
        Result("", error="too long"),
    ]
    translator = SimpleNamespace(run=lambda requests: outputs)
    found = back_translate(translator, ["Da ist ein blauer Hund und ein grüner Baum."] * len(outputs), learnt[0])
    assert found == [good, outputs[1].translation, *[None] * 5]


def test_a_photo_that_one_side_lacks_is_linked_to_its_nearest():
    vectors = {"both": [0, 0, 1], "a": [1, 0, 0], "copy of a": [3, 0.1, 0], "b": [0, 1, 0], "like b": [0.5, 1, 0.5]}
    found = link_alike(
        ["both", "a", "b"], ["like b", "copy of a", "both"], {n: np.array(v) for n, v in vectors.items()}
    )
    assert found == [("a", "copy of a"), ("b", "like b")]
    assert link_alike(["both"], ["both", "b"], {n: np.array(v) for n, v in vectors.items()}) == [("both", "b")]


def test_a_resized_jpeg_is_a_copy_and_another_thing_on_the_same_background_is_not(scenes, tmp_path):
    pictures = [load_image(path) for path in sorted((scenes / "images").iterdir())[:20]]
    for picture in pictures:
        picture.resize((120, 90)).save(tmp_path / "copy.jpg")
        copy = load_image(tmp_path / "copy.jpg")
        assert [other for other in pictures if is_copy(copy, other)] == [picture]
