"""An export's `requirements.txt` is all that it needs: to translate, with tables, and to serve."""

import json
import os
import subprocess
import sys
from urllib.parse import urlencode
from urllib.request import urlopen

import openpyxl
import pytest
from packaging.requirements import Requirement

from fairseq_emmt import Translator
from fairseq_emmt.export.folder import export_model

from toys import ROOT, link_distribution

EMMT = [sys.executable, "-S", "-m", "fairseq_emmt"]  # -S leaves out site-packages
TEXT = "A <b>red</b> ball is 1,500 m from the box at 5 pm."


def deploy(model, folder, parts):
    """Install the first `parts` paragraphs of its list. Returns the options for a process that has nothing else."""
    listed = "\n".join((model / "requirements.txt").read_text("utf-8").split("\n\n")[:parts])
    for line in listed.splitlines():
        if not line.startswith("#"):
            link_distribution(Requirement(line).name, folder)
    assert not (folder / "torch").exists()
    (folder / "fairseq_emmt").symlink_to(ROOT / "fairseq_emmt")
    return {"cwd": folder, "env": {**os.environ, "PYTHONPATH": ""}, "text": True, "stdout": subprocess.PIPE}


@pytest.mark.parametrize("family", ["nllb", "marian"])
def test_a_public_model_translates_with_a_glossary_and_a_memory(public, family, tmp_path):
    model = export_model(public(family), tmp_path / "model", source_lang="en", target_lang="de").root
    (tmp_path / "terms.csv").write_text("en,de\nball,Kugel\n")
    (tmp_path / "memory.csv").write_text("en,de\nStraw hat,Strohhut\n")
    (wanted,) = Translator.load(model, glossary=tmp_path / "terms.csv", beam=1).translate([TEXT])
    command = [*EMMT, "translate", "model", "--glossary", "terms.csv", "--memory", "memory.csv", "--beam", "1"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, **deploy(model, tmp_path, 1)) as process:
        for line, translation in (
            (TEXT, wanted),
            ("Straw hat", "Strohhut"),
        ):  # each is answered before the next is read
            print(line, file=process.stdin, flush=True)
            assert process.stdout.readline() == f"{translation}\n"
    assert process.returncode == 0


def test_a_model_of_ours_translates_a_workbook_and_serves(trained, tmp_path):
    model = export_model(trained / "checkpoint_last.pt", tmp_path / "model").root
    (wanted,), options = Translator.load(model).translate([TEXT]), deploy(model, tmp_path, None)
    refusal = subprocess.run(
        [*EMMT, "translate", trained / "checkpoint_last.pt"], input="", stderr=subprocess.PIPE, **options
    )
    assert refusal.returncode == 2 and "needs fairseq and torch" in refusal.stderr
    refusal = subprocess.run([*EMMT, "bench", "train"], stderr=subprocess.PIPE, **options)
    assert refusal.returncode == 2 and refusal.stderr.endswith("with all its dependencies\n")

    book = openpyxl.Workbook()
    for cell in ("Title", TEXT):
        book.active.append([cell])
    book.save(tmp_path / "in.xlsx")
    subprocess.run(
        [*EMMT, *"translate model --table in.xlsx --column Title -o out.xlsx".split()], check=True, **options
    )
    assert wanted in [*openpyxl.load_workbook(tmp_path / "out.xlsx").active.values][1]

    with subprocess.Popen([*EMMT, "serve", "model", "--port", "0"], **options) as server:
        try:
            request = urlencode({"q": TEXT, "source": "auto", "target": "de", "format": "html"}).encode()
            with urlopen(f"{server.stdout.readline().strip()}/translate", request) as answer:
                assert json.load(answer)["translatedText"] == wanted
        finally:
            server.terminate()
