import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.captions import Pair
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
