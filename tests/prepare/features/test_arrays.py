"""Ready-made features of whole images."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fairseq_emmt.cli.main import main
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.features import Features
from fairseq_emmt.prepare.features.arrays import import_array

from toys import CASES, ROOT, lines, stamps


def saved(folder, array):
    np.save(folder / "array.npy", array)
    return folder / "array.npy"


@pytest.mark.parametrize(
    "shape, dtype, kind, as_vectors",
    [
        ((6,), "<f4", "global", lambda row: row[None]),
        ((6, 1, 1), ">f8", "global", lambda row: row.reshape(1, 6)),
        ((16, 3, 3), "<f2", "grid", lambda row: [row[:, y, x] for y in range(3) for x in range(3)]),
        ((3, 3, 16), "<f4", "grid", lambda row: row.reshape(9, 16)),
        ((9, 6), "<f2", "grid", lambda row: row),
        ((10, 16), "<f2", "patches", lambda row: row),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_row_n_becomes_caption_n_s_vectors(toy_copy, tmp_path, shape, dtype, kind, as_vectors, order):
    array = np.random.default_rng(0).normal(size=(16, *shape)).astype(dtype, order)
    features = import_array(toy_copy, saved(tmp_path, array), "test")
    assert features.meta["kind"] == kind
    for line, image in enumerate(Corpus.open(toy_copy).images("test")):
        expected = np.array(as_vectors(array[line]), "f2")
        np.testing.assert_array_equal(features.of_caption(line), expected if image else expected[:0])


def test_a_bad_array_is_refused_and_changes_nothing(toy_copy, tmp_path, capsys):
    command = f"extract {toy_copy} --import {saved(tmp_path, np.ones((16, 6), 'f4'))} --split test".split()
    assert main(command) == 0 and capsys.readouterr().out == "test: 12 vectors of width 6, for 12 of 16 captions\n"
    before = stamps(toy_copy)
    assert main(command) == 0
    for array, message in [
        (np.ones((15, 6)), "has 15 rows, and test has 16 captions"),
        (np.ones((16, 7)), "width was 6 and is now 7"),
        (np.ones((16, 16, 9)), "does not tell the vectors' axis"),
        (np.ones(16), "does not tell"),
        (np.ones((16, 6), int), "floats are needed"),
        (np.logspace(-20, 20, 16)[:, None] * np.ones(6), "a span that float16 cannot hold"),
        (np.full((16, 6), np.nan), "not finite"),
        (np.array([{}] * 16), "not a whole .npy file"),
    ]:
        saved(tmp_path, array)
        assert main(command) == 2 and message in capsys.readouterr().err
    saved(tmp_path, np.ones((16, 6))).write_bytes((tmp_path / "array.npy").read_bytes()[:-9])
    assert main(command) == 2 and "not a whole .npy file" in capsys.readouterr().err
    assert main(command[:-2]) == 2 and "needs --split" in capsys.readouterr().err
    assert stamps(toy_copy) == before


def firsts(split="train"):
    """The first number of each caption's vector, as it was imported."""
    features = Features(Corpus.open("c"), "global", split)
    return [float(features.of_caption(n)[0, 0]) / features.scale for n in range(len(features.rows))]


def test_a_dropped_pair_s_row_goes_too(emmt):
    shutil.copytree(CASES / "field/features-after-drop", ".", dirs_exist_ok=True)
    emmt("prepare c -s en -t de --train train --valid valid --drop-bad-pairs --subwords none")
    emmt("extract c --import train.npy --split train")
    assert firsts() == [0, 2, 3]
    message = emmt(f"extract c --import {saved(Path(), np.ones((5, 8)))} --split train", 2)
    assert "has 5 rows, and train has 3 captions" in message and "each of the 4 pairs" in message
    emmt(f"extract c --import {saved(Path(), np.eye(3, 8))} --split train")
    assert firsts() == [1, 0, 0]


def test_rows_follow_their_captions_into_the_held_out_split(emmt):
    """With no image list, nothing but the rows themselves tells that an import is out of date."""
    np.save("all.npy", np.arange(30.0)[:, None] * np.ones(2))
    Path("t.de").write_text("Ein Hund\n" * 30)
    for empty in (7, 20):
        Path("t.en").write_text("".join(f"dog {n}\n" if n != empty else "\n" for n in range(30)))
        emmt("prepare c -s en -t de --train t --holdout 6 --drop-bad-pairs --subwords none --overwrite")
        with pytest.raises(InputError, match="does not exist" if empty == 7 else "other rows of the input"):
            firsts()
        for split in ("train", "valid"):
            emmt(f"extract c --import all.npy --split {split}")
            assert firsts(split) == [int(line.split()[1]) for line in lines(f"c/text/{split}.en")]


@pytest.mark.parametrize(("size", "dtype"), [(1e-9, "f4"), (1e-6, "f4"), (3e5, "f4"), (1e30, "f4"), (1e-200, "f8")])
def test_tiny_and_huge_values_keep_their_digits_and_a_set_keeps_one_scale(emmt, captions, size, dtype):
    captions(("1", "A dog."), ("2", "A cat."))
    train, valid = (np.array(rows, dtype) * size for rows in ([[1.234, -2], [0.05, 0]], [[-9.87, 1]]))
    assert "multiplied by 2^" in emmt(f"extract c --import {saved(Path(), train)} --split train")
    emmt(f"extract c --import {saved(Path(), valid)} --split valid")
    assert firsts() + firsts("valid") == pytest.approx([1.234 * size, 0.05 * size, -9.87 * size], rel=1e-3, abs=0)
    first, second = (Features(Corpus.open("c"), "global", split) for split in ("train", "valid"))
    assert first.scale == second.scale and 1 < first.meta["rms_norm"] < 100
    assert "scale was" in emmt(f"extract c --import {saved(Path(), np.ones((1, 2)))} --split valid", 2)


def test_a_bottom_up_file_is_refused_with_a_script_that_converts_it(emmt):
    shutil.copytree(CASES / "field/bottom-up-tsv", ".", dirs_exist_ok=True)
    emmt("prepare c -s en -t de --train train --valid train --subwords none")
    message = emmt("extract c --import features.tsv --split train", 2)
    assert "one .npz file an image" in message and "docs/data.md has a script" in message
    exec(re.search("```python\n(.*?)```", (ROOT / "docs/data.md").read_text("utf-8"), re.DOTALL)[1], {})
    Path("b.csv").write_text("image,phrase,x,y,w,h\n3,goat,.2,.2,.7,.6")
    emmt("ground c --boxes b.csv --splits train")
    emmt("extract c --import npz")
    assert Features(Corpus.open("c"), "matched", "train").of_caption(2).tolist() == [[3] * 4]
