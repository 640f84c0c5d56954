"""The recipes for a user's own data, at toy size. `own_model.sh` is in test_init_from.py."""

import itertools
import re
import shutil
import sys

import numpy as np

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.prepare.captions import Pair
from fairseq_emmt.prepare.holdout import hold_out

from shell import script
from toys import CASES, ROOT, lines

TINY = "--encoder-embed-dim 16 --encoder-layers 1 --decoder-layers 1 --max-update 2".split()


def test_the_manual_s_five_commands(tmp_path):
    commands = re.search(r"## Step by step.*?```sh\n(.*?)```", (ROOT / "docs/train.md").read_text("utf-8"), re.DOTALL)[
        1
    ]
    assert len(commands.replace("\\\n", "").splitlines()) == 5
    # Just enough pairs for the commands' own --holdout, and one image, since the detector is slow.
    words = ["".join(letters) for letters in itertools.product("abcdef", repeat=3)][:201]
    (kept,), _ = hold_out([Pair(line, word, word, None) for line, word in enumerate(words, 1)], 200)
    rows = ["en,de,image", *(f"{word},{word}," for word in words)]
    rows[kept.line] = "A red ball.,Ein roter Ball.,1.jpg"
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    (tmp_path / "photos").mkdir()
    shutil.copy(CASES / "images/1.jpg", tmp_path / "photos")
    (tmp_path / "new.en").write_text("A box.\n\nA red ball.\n")
    script("bash", "-ec", commands, cwd=tmp_path)
    assert len(lines(tmp_path / "new.de")) == 3 and (tmp_path / "corpus/features/detected/train").is_dir()


def test_a_headless_table_with_boxes_and_a_hindi_target(tmp_path):
    rows = [f"{n}\t4\t16\t20\t20\tA red ball on grass {n}\tघास पर लाल गेंद।" for n in (1, 2)]
    (tmp_path / "t.txt").write_text("\n".join(rows), "utf-8")
    arguments = [tmp_path / "t.txt", "en", "hi", CASES / "images", tmp_path]
    printed = script(ROOT / "examples/own_data/own_boxes.sh", *arguments, *TINY, HOLDOUT="1")
    assert "train: 1 vectors of width 2048" in printed and re.search(r"quick: valid\nBLEU .*tok:13a", printed)


def test_another_detector_s_features(toy_copy, tmp_path):
    (tmp_path / "npz").mkdir()
    for image in set(lines(toy_copy / "text/train.images")):
        np.savez(tmp_path / f"npz/{image}.npz", features=np.eye(2, 5), boxes=[[0, 0, 1, 1]] * 2, labels=[0, 1])
    (tmp_path / "classes.txt").write_text("ball\nstar\n")
    arguments = [toy_copy, tmp_path / "npz", tmp_path / "run"]
    printed = script(
        ROOT / "examples/own_data/own_features.sh", *arguments, *TINY, LABELS=str(tmp_path / "classes.txt")
    )
    assert "phrases by label" in printed and "run: test\nBLEU" in printed
    weights = load_checkpoint(tmp_path / "run/checkpoints/checkpoint_last.pt")["model"]
    assert weights["filler.projection.weight"].shape == (16, 5)


def test_german_to_english(tmp_path, german):
    for folder in ("tok", "image_splits"):
        (tmp_path / folder).mkdir()
    for split in ("train", "val"):
        shutil.copy(CASES / "lists/clean.txt", tmp_path / f"image_splits/{split}.txt")
        for lang in ("en", "de"):
            shutil.copy(CASES / f"text/clean.{lang}", tmp_path / f"tok/{split}.lc.norm.tok.{lang}")
    assert "quick-masked: valid\nBLEU" in script(
        ROOT / "examples/own_data/multi30k_german.sh", tmp_path, tmp_path / "w", *TINY
    )
    assert '"text": "ein roter ball"' in lines(tmp_path / "w/corpus/entities/phrases/train.jsonl")[0]


def test_the_measurement_of_a_large_corpus(tmp_path):
    printed = script(
        sys.executable, ROOT / "examples/own_data/scale.py", tmp_path / "w", "--captions", 20, "--regions", 50
    )
    assert printed.splitlines()[-1].startswith("training, to its first update")
    assert re.search(r"train: matched (\d+) of \1 boxes", (tmp_path / "w/steps.log").read_text())
