import functools
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.boxes import iou
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet, Phrase
from fairseq_emmt.formats.features import Features
from fairseq_emmt.prepare import regions
from fairseq_emmt.prepare.features.matching import by_overlap
from fairseq_emmt.reconstruction.options import Reconstruction
from fairseq_emmt.reconstruction.task import with_sets

from toys import CASES, contents, stamps

BOXES = np.array([[0, 0, 32, 24], [32, 0, 64, 24], [0, 24, 32, 48], [32, 24, 64, 48]])


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


def save(name, image, **arrays):
    """Region r of an image has the vector (image, r, 7)."""
    own = {"boxes": BOXES, "features": np.array([[image, region, 7] for region in range(4)], np.float32)}
    own |= {"labels": ["dog", "dog", "Hot Dog", "woman"], "image_width": 64, "image_height": 48, **arrays}
    Path("npz").mkdir(exist_ok=True)
    np.savez(f"npz/{name}", **{key: value for key, value in own.items() if value is not None})


def matched():
    """For each caption, its matched phrases with their image and region."""
    corpus = Corpus.open("c")
    features = Features(corpus, "matched", "train")
    return [
        [
            (p.text, *vector[:2])
            for p, vector in zip([p for p in c.phrases if p.box], features.of_caption(n), strict=True)
        ]
        for n, c in enumerate(EntitySet.open(corpus, "matched").read("train"))
    ]


@pytest.fixture
def phrases(emmt, captions):
    rows = [("1.jpg", "A dog sees a small dog."), ("2.jpg", "Two women eat hot dogs."), ("-", "A dog.")]
    captions(*rows, ("1.jpg", "The woman fills a dog bowl."))
    emmt("ground c --no-boxes --splits train")
    save("1.npz", 1, scores=[0.2, 0.9, 0.5, 0.5], info=np.array([Trap()]))
    save("2.jpg.npz", 2)


BY_LABEL = [[("dog", 1, 1), ("small dog", 1, 0)], [("two women", 2, 3), ("hot dogs", 2, 2)], [], [("the woman", 1, 3)]]


def test_phrases_take_the_regions_that_bear_their_noun(emmt, phrases):
    assert "train: matched 5 of 6 phrases by label (83.3%); vectors of width 3" in emmt("extract c --import npz")
    assert matched() == BY_LABEL and not Path("sprung").exists()
    first = next(EntitySet.open(Corpus.open("c"), "matched").read("train")).phrases[0]
    assert (first.box, first.score) == ((0.5, 0, 1, 0.5), 0.9)
    assert with_sets(Corpus.open("c"), Reconstruction()).features == "matched"
    before = stamps("c")
    assert "up to date" in emmt("extract c --import npz") and stamps("c") == before
    save("2.jpg.npz", 5)
    emmt("extract c --import npz")
    assert matched()[1] == [("two women", 5, 3), ("hot dogs", 5, 2)]
    assert "--name" in emmt("extract c --import npz --match overlap", 2)


def test_labels_match_words_that_punctuation_touches(emmt, captions):
    captions(("1.jpg", 'The Woman, with "hot dogs", waves.'), raw=True)
    emmt("ground c --no-boxes --splits train")
    save("1.npz", 1)
    emmt("extract c --import npz")
    assert [region for _, _, region in matched()[0]] == [3, 2]


@pytest.mark.parametrize("size", [1e-9, 1e9])
def test_tiny_and_huge_vectors_keep_their_digits(emmt, phrases, size):
    for name, image in (("1.npz", 1), ("2.jpg.npz", 2)):
        save(name, image, features=size * np.array([[image, region, 7] for region in range(4)], np.float32))
    assert "multiplied by 2^" in emmt("extract c --import npz")
    features = Features(Corpus.open("c"), "matched", "train")
    np.testing.assert_allclose(
        features.of_caption(1).astype(float) / features.scale / size, [[2, 3, 7], [2, 2, 7]], 1e-3
    )


def test_numbered_classes_with_synonyms_and_no_image_size(emmt, phrases):
    save("2.jpg.npz", 2, labels=[0, 0, 2, 1], image_width=None)
    assert "give the classes' names with --labels" in emmt("extract c --import npz", 2)
    Path("classes.txt").write_text("dog\nperson, woman\n")
    assert "has the class 2, and classes.txt names 0 to 1" in emmt("extract c --import npz --labels classes.txt", 2)
    Path("classes.txt").write_text("dog\nperson, woman\nhot dog\n")
    emmt("extract c --import npz --labels classes.txt")
    assert matched() == BY_LABEL


def test_boxes_take_the_regions_that_they_overlap(emmt, captions):
    captions(("1", "A cat on a mat and a hat."), ("2", "A cat."))
    rows = ["1,cat,.5,.5,.9,1", "1,mat,.3,.3,.7,.7", "1,hat,0,0,.5,.4", "2,cat,.5,0,1,.5"]
    Path("b.csv").write_text("\n".join(["image,phrase,left,top,right,bottom", *rows]))
    emmt("ground c --boxes b.csv")
    save("1.npz", 1, boxes=BOXES / [64, 48, 64, 48], labels=None, image_width=None)
    assert "line 2: no file 2.npz" in emmt("extract c --import npz", 2)
    save("2.npz", 2, labels=None, image_width=None)
    assert "2.npz has boxes in pixels and no size" in emmt("extract c --import npz", 2)
    assert "matched 3 of 4 boxes by overlap" in emmt(f"extract c --import npz --images {CASES}/images")
    assert matched() == [[("cat", 1, 3), ("hat", 1, 0)], [("cat", 2, 1)]]


def test_bad_files_are_refused_and_nothing_is_unpickled(emmt, phrases):
    faults = [
        ({"labels": np.array([Trap()] * 4)}, "holds Python objects"),
        ({"features": np.array([Trap()] * 4)}, "holds Python objects"),
        ({"features": np.ones((4, 5))}, "has vectors of width 5, and the files before it 3"),
        ({"features": np.ones((3, 3))}, "`features` is (3, 3)"),
        ({"features": np.full((4, 3), np.nan)}, "NaN"),
        ({"features": np.full((4, 3), -1e15)}, "float16"),
        ({"boxes": None}, "needs an array `boxes`"),
        ({"labels": None}, "needs an array `labels` of shape (4,)"),
        ({"boxes": BOXES[:, [2, 3, 0, 1]]}, "not width and height"),
        ({"boxes": BOXES * 3}, "mostly outside the 64x48 image"),
    ]
    before = contents("c")
    for arrays, expected in faults:
        save("2.jpg.npz", 2, **arrays)
        message = emmt("extract c --import npz", 2)
        assert "2.jpg.npz" in message and expected in message
    Path("npz/2.jpg.npz").write_bytes(Path("npz/1.npz").read_bytes()[:-30])
    assert "not a whole .npz file" in emmt("extract c --import npz", 2)
    assert contents("c") == before and not Path("sprung").exists()


def test_an_interrupted_import_continues(emmt, phrases, monkeypatch):
    stock, read = regions.read_vectors, []

    def read_vectors(path, count, stop):
        read.append(path.name)
        if stop and path.name == "2.jpg.npz":
            raise KeyboardInterrupt
        return stock(path, count)

    monkeypatch.setattr(regions, "_BATCH_ROWS", 1)
    monkeypatch.setattr(regions, "_SAMPLED_FILES", 1)
    monkeypatch.setattr(regions, "read_vectors", functools.partial(read_vectors, stop=True))
    emmt("extract c --import npz", 130)
    with pytest.raises(InputError):
        matched()
    monkeypatch.setattr(regions, "read_vectors", functools.partial(read_vectors, stop=False))
    read.clear()
    emmt("extract c --import npz")
    # The first file is opened only as the sample that tells the width and the scale.
    assert matched() == BY_LABEL and read == ["1.npz", "2.jpg.npz"]


_box = st.tuples(*[st.integers(0, 8)] * 2, *[st.integers(1, 8)] * 2).map(lambda b: (*b[:2], b[0] + b[2], b[1] + b[3]))


@given(_box, st.lists(_box, max_size=5))
def test_overlap_agrees_with_the_plain_formula(own, others):
    overlaps = [iou(own, other) for other in others]
    expected = overlaps.index(max(overlaps)) if max(overlaps, default=0) >= 0.3 else None
    phrases = [Phrase((0, 1), "x", (0,), own), Phrase((1, 2), "y", (1,))]
    assert by_overlap(phrases, np.array(others, float).reshape(-1, 4), 0.3) == [expected, None]
