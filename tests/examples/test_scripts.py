"""The shell recipes, at toy size."""

import re
import shutil
import subprocess

import pytest

from shell import script
from toys import CASES, ROOT, lines

TINY = "--encoder-embed-dim 16 --encoder-layers 1 --decoder-layers 1 --max-update 2".split()


def recipe(name, *arguments, **variables):
    """The headings of the scores that a recipe prints."""
    return re.findall(
        r"([^/]+)\nBLEU \d", script(next((ROOT / "examples").rglob(name)), *arguments, *TINY, **variables)
    )


@pytest.fixture
def multi30k(tmp_path):
    """The four captions of tests/cases in Multi30K's layout. Only one training caption's image exists."""
    task = tmp_path / "multi 30k/data/task1"
    for folder in (task / "tok", task / "image_splits", tmp_path / "images"):
        folder.mkdir(parents=True)
    for split in ("train", "val", "test_2016_flickr"):
        for lang in ("en", "de"):
            shutil.copy(CASES / f"text/clean.{lang}", task / f"tok/{split}.lc.norm.tok.{lang}")
        names = lines(CASES / "lists/clean.txt")
        (task / f"image_splits/{split}.txt").write_text("\n".join(n if split == "train" else f"x{n}" for n in names))
    shutil.copy(CASES / "images/1.jpg", tmp_path / "images")
    return tmp_path / "multi 30k"


def test_gold_boxes_with_the_quick_recipe(multi30k, tmp_path):
    found = recipe("multi30k_gold.sh", multi30k, CASES / "entities", tmp_path / "images", tmp_path / "my work")
    assert found == ["quick-gold: test2016"]
    assert len((tmp_path / "my work/quick-gold/hyp/test2016.txt").read_text("utf-8").split("\n")) == 5


def test_detected_boxes_with_the_paper_s_transformer(multi30k, tmp_path):
    found = recipe("multi30k_detected.sh", multi30k, tmp_path / "images", tmp_path / "work", RECIPE="paper_transformer")
    assert found == ["paper_transformer-detected: test2016"]


def test_an_ablation_with_the_paper_s_rnn(toy, tmp_path):
    assert recipe("ablations.sh", toy, tmp_path, "test", FILLERS="ro") == ["SR-ro: test", "SR-ro: test, rebuilt"]


def test_a_table_of_one_s_own(tmp_path):
    rows = ["en,de,image", "A red ball.,Ein roter Ball.,1.jpg", "A box.,Eine Kiste.,2.jpg", "A dog.,Ein Hund.,"]
    (tmp_path / "captions.csv").write_text("\n".join(rows))
    found = recipe("own_data.sh", tmp_path / "captions.csv", "en", "de", CASES / "images", tmp_path)
    assert found == ["quick: valid"] and (tmp_path / "boxes.html").exists()


@pytest.mark.parametrize(
    "path", sorted(set((ROOT / "examples").rglob("*.sh")) - {ROOT / "examples/common.sh"}), ids=lambda p: p.name
)
def test_a_recipe_without_arguments_says_how_to_use_it(path):
    result = subprocess.run([path], capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.startswith(f"usage: {path.name} ")
