"""`ground` and `extract` replace only what they wrote, and the commands that their refusals name work."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features
from fairseq_emmt.prepare import ground

from toys import contents

GROUND = "ground c --boxes b.csv --spacy-model blank:en --entity-rule paper"
ARRAY = "extract c --import a.npy --split train --kind classes --name own"
REGIONS = "extract c --import npz --min-overlap 0.3"
FOLDERS = [
    (GROUND, "entities/imported"),
    (ARRAY, "features/own/train"),
    (REGIONS, "entities/matched"),
    (REGIONS, "features/matched/train"),
]


@pytest.fixture
def made(emmt, captions):
    captions(("1", "A dog."), ("2", "A cat."))
    Path("b.csv").write_text("image,phrase,left,top,right,bottom\n1,dog,0,0,1,1\n2,cat,0,0,1,1")
    np.save("a.npy", np.eye(2, 3))
    Path("npz").mkdir()
    for image in (1, 2):
        np.savez(f"npz/{image}", boxes=[[0, 0, 1, 1]], features=[[image, 7.0]])
    for command in (GROUND, ARRAY, REGIONS):
        emmt(command)


@pytest.mark.parametrize(("command", "folder"), FOLDERS)
def test_a_user_s_file_in_a_set_is_never_deleted(emmt, made, command, folder):
    for name in ("notes.txt", "mine.jsonl", "old/meta.json"):
        mine = Path("c", folder, name)
        mine.parent.mkdir(exist_ok=True)
        mine.write_text("mine")
        before = contents("c")
        assert "up to date" in emmt(command)
        assert f"{folder}/{Path(name).parts[0]} would be lost" in emmt(f"{command} --overwrite", 2)
        assert contents("c") == before
        shutil.move(Path("c", folder, Path(name).parts[0]), ".")
    emmt(f"{command} --overwrite")


@pytest.mark.parametrize(("command", "folder"), FOLDERS)
def test_a_user_s_folder_with_our_file_names_is_never_deleted(emmt, made, command, folder):
    meta = Path("c", folder, "meta.json")
    for text in ('{"made_by": "me"}', None):
        meta.write_text(text) if text else meta.unlink()
        before = contents("c")
        assert "would be lost" in emmt(f"{command} --overwrite", 2) and contents("c") == before
    emmt(f"{command} --name other {'--entities imported' * (command == REGIONS)}")


@pytest.mark.parametrize(("command", "folder"), FOLDERS)
def test_a_description_that_was_cut_short_is_rebuilt_on_request(emmt, made, command, folder):
    before, meta = contents("c"), Path("c", folder, "meta.json")
    for length in (200, 5):
        meta.write_bytes(meta.read_bytes()[:length])
        assert "--overwrite" in emmt(command, 2)
        emmt(f"{command} --overwrite")
        assert contents("c") == before


def test_corrected_entities_are_not_replaced_unasked(emmt, made):
    path = Path("c/entities/imported/train.jsonl")
    path.write_text(edited := path.read_text().replace("1.0", "0.9"))
    assert "has changed since it was written; move it away" in emmt(GROUND, 2) and path.read_text() == edited
    path.rename("mine.jsonl")
    emmt(GROUND)
    assert path.read_text() == edited.replace("0.9", "1.0")


def test_an_import_never_replaces_its_own_input(emmt, made):
    command = ARRAY.replace("a.npy", "c/features/own/train/vectors.npy")
    assert "that it would replace; give another --name" in emmt(f"{command} --overwrite", 2)
    emmt(f"{command} --name copy")


def test_a_file_that_comes_during_the_work_survives_and_so_does_the_work(emmt, made, monkeypatch):
    mine, stock = Path("c/entities/imported/notes.txt"), ground.write_meta
    with monkeypatch.context() as patch:
        patch.setattr(ground, "write_meta", lambda *arguments: (stock(*arguments), mine.touch()))
        assert "notes.txt would be lost" in emmt(f"{GROUND} --overwrite", 2)
    assert mine.exists() and list(Path("c").glob(".ground-imported.partial/*/train.jsonl"))


@pytest.mark.parametrize(
    ("lost", "read"),
    [
        ("entities/imported/train.jsonl", lambda corpus: EntitySet.open(corpus, "imported").read("train")),
        ("entities/matched/train.jsonl", lambda corpus: EntitySet.open(corpus, "matched").read("train")),
        ("features/own/train/rows.npy", lambda corpus: Features(corpus, "own", "train")),
        ("features/matched/train/vectors.npy", lambda corpus: Features(corpus, "matched", "train")),
    ],
)
def test_the_command_that_a_refusal_names_makes_the_same_set_again(emmt, made, lost, read):
    before = contents("c")
    Path("c", lost).unlink()
    with pytest.raises(InputError) as refusal:
        read(Corpus.open("c"))
    command = re.search("`emmt (.*)`", str(refusal.value))[1]
    emmt(command.replace("TABLE", "b.csv").replace("FILE.npy", "a.npy").replace("DIR", "npz"))
    assert contents("c") == before
