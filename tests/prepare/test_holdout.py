import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.captions import Pair
from fairseq_emmt.prepare.duplicates import Duplicates
from fairseq_emmt.prepare.holdout import hold_out
from fairseq_emmt.prepare.text import prepare

SPELLINGS = ["dog {}.", "Dog {} .", "DOG  {}", "d\xadog{}"]


@given(st.lists(st.tuples(st.integers(0, 40), st.sampled_from(SPELLINGS), st.none() | st.integers(0, 40)), max_size=30))
def test_no_source_and_no_image_is_on_both_sides(drawn):
    rows = [*drawn, *((n, SPELLINGS[0], None) for n in range(50, 55))]
    names = [image if image is None else f"{image}{'.jpg' * (n % 2)}" for n, (*_, image) in enumerate(rows)]
    pairs = [Pair(n, form.format(dog), "x", names[n]) for n, (dog, form, _) in enumerate(rows)]
    train, valid = hold_out(pairs, 4)
    assert len(valid) >= 4 and sorted(train + valid) == pairs
    for column in (0, 2):
        assert {rows[pair.line][column] for pair in train} & {rows[pair.line][column] for pair in valid} <= {None}


def test_a_much_repeated_caption_stays_in_training_and_the_refusal_says_what_fits():
    pairs = [Pair(n, f"dog {max(n, 96)}", "x", None) for n in range(100)]
    with pytest.raises(InputError, match="97 of the 100 pairs are linked.*--holdout 3 or less"):
        hold_out(pairs, 10)
    assert hold_out(pairs, 3)[1] == pairs[97:]


def test_each_caption_knows_its_input_row(tmp_path):
    sources = ["a 0", "a 1", "", "a 3", "a 4", "a 5"]
    (tmp_path / "t.en").write_text("\n".join(sources))
    (tmp_path / "t.de").write_text("\n".join("bbbbbb"))
    corpus = prepare(tmp_path / "c", "en", "de", train=tmp_path / "t", holdout=2, drop_bad_pairs=True)
    for split, size in (("train", 3), ("valid", 2)):
        rows, total = corpus.input_rows(split)
        assert (len(rows), total) == (size, 6) and [sources[row] for row in rows] == corpus.sentences(split, "en")


def catalogue(seed, variants):
    """Forty products with names of their own, each in every variant. A pair's row is its product."""
    draw = random.Random(seed)

    def name(length):
        return " ".join("".join(draw.choices("abcdefghijklmnop", k=6)) for _ in range(length))

    products = [(name(length), name(length)) for length in draw.choices(range(8, 25), k=40)]
    rows = [(form.format(*texts), row) for row, texts in enumerate(products) for form in variants]
    draw.shuffle(rows)
    return [Pair(line, *text.split("|"), None, row) for line, (text, row) in enumerate(rows)]


@pytest.mark.parametrize(
    "variants",
    [
        ["{0}, size S|{1}, Größe S", "{0}, size M|{1}, Größe M", "{0}, size XL|{1}, Größe XL"],
        ["{0} 500 ml (2 x 250)|{1} 500 ml", "{0} 1.5 l (6 x 0.25)|{1} 1,5 l"],
        ["{0} in red, small|{1} rot klein", "{0} in blue, large|{1} blau groß", "{0} in blue, small|{1} blau klein"],
        ["{0}|{1}", "{1}|{1}"],
    ],
)
@given(seed=st.integers(0, 4))
def test_no_product_is_on_both_sides(variants, seed):
    train, valid = hold_out(catalogue(seed, variants), 12)
    assert 12 <= len(valid) < 18 and not {pair.row for pair in train} & {pair.row for pair in valid}


def test_near_duplicates_are_found_in_a_script_without_spaces():
    index = Duplicates(["男性用の綿の長袖シャツです。色は赤", "二人の男性がボートで湖を渡っています"])
    assert set(index.of("男性用の綿の長袖シャツです。色は青")) == {0} and not list(index.of("男性が綿を運んでいます"))


@given(st.lists(st.sets(st.sampled_from("abcdefghijkl"), min_size=1), min_size=1, max_size=25))
def test_the_index_finds_what_comparing_every_two_sentences_finds(drawn):
    index = Duplicates(" ".join(sorted(words)) for words in drawn)
    for words in drawn:
        sizes = [(len(words & other), max(len(words), len(other))) for other in drawn]
        near = {n for n, (both, most) in enumerate(sizes) if both == most or both >= max(2, min(most - 1, 0.8 * most))}
        assert set(index.of(" ".join(sorted(words)))) == near


def test_variants_of_one_sentence_are_still_split_and_the_overlap_is_named(tmp_path, caplog):
    (tmp_path / "t.csv").write_text("\n".join(["en,de", *(f"A ball number {n}.,Ball Nummer {n}." for n in range(20))]))
    prepare(tmp_path / "c", "en", "de", train=tmp_path / "t.csv", holdout=4)
    assert "valid: 4 of its 4 pairs are also training pairs, or nearly so" in caplog.text
