"""What earlier releases stored still opens, and gives the scores that it gave then."""

import json
import shutil

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.prepare.text import prepare

from commands import run
from toys import ROOT, contents

FOLDERS = sorted(path for path in (ROOT / "tests/stored").iterdir() if path.is_dir())


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: path.name)
def test_a_stored_corpus_and_its_checkpoints_decode_and_resume(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "stored")
    recorded = json.loads((folder / "commands.json").read_text("utf-8"))
    for command, expected in recorded["decode"].items():
        assert run(command, cwd=folder).scores() == pytest.approx(expected, abs=1e-3)
    log = run(recorded["resume"], cwd=folder).log
    assert "Loaded checkpoint" in log and "Saved checkpoint" in log


def test_preparing_over_a_version_1_corpus_keeps_its_words_and_entities(tmp_path):
    root = shutil.copytree(ROOT / "tests/stored/version1/corpus", tmp_path / "corpus")
    raw, before = shutil.copytree(root / "text", tmp_path / "raw"), contents(root)
    options = {"train": raw / "train", "valid": raw / "valid", "lowercase": True}
    with pytest.raises(InputError, match="other settings"):
        prepare(root, "en", "de", **options)
    assert contents(root) == before
    corpus = prepare(root, "en", "de", **options, overwrite=True)
    assert corpus.language("en")["tokenizer"] == "moses" and EntitySet.open(corpus).problem("train") is None
