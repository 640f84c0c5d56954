"""What earlier releases stored still opens, and gives the scores that it gave then."""

import json
import shutil

import pytest

from commands import run
from toys import ROOT

FOLDERS = sorted(path for path in (ROOT / "tests/stored").iterdir() if path.is_dir())


@pytest.mark.parametrize("stored", FOLDERS, ids=lambda path: path.name)
def test_a_stored_corpus_and_its_checkpoints_decode_and_resume(stored, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "stored")
    recorded = json.loads((folder / "commands.json").read_text("utf-8"))
    for command, expected in recorded["decode"].items():
        assert run(command, cwd=folder).scores() == pytest.approx(expected, abs=1e-3)
    log = run(recorded["resume"], cwd=folder).log
    assert "Loaded checkpoint" in log and "Saved checkpoint" in log
