"""A wheel, installed outside the checkout and used from another folder."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.util import find_spec

import pytest

from commands import refused
from toys import ROOT, train_command


def call(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, env={**os.environ, "PYTHONPATH": ""})
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-3000:]
    return result.stdout


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The `bin` folder of a new environment that holds our wheel and borrows the dependencies."""
    folder = tmp_path_factory.mktemp("installed")
    shutil.copytree(ROOT / "fairseq_emmt", folder / "source/fairseq_emmt")
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder / "source")
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", "source", cwd=folder)
    shutil.rmtree(folder / "source")
    venv.create(folder / "env", symlinks=True)
    (wheel,) = (folder / "dist").glob("*.whl")
    call(sys.executable, "-m", "pip", "--python", "env/bin/python", "install", "--no-deps", wheel, cwd=folder)
    # A folder named in a .pth file is searched, but its own .pth files, with the checkout's hook, are not run.
    (site,) = folder.glob("env/lib/*/site-packages")
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert str(site) in call("env/bin/python", "-c", "import fairseq_emmt; print(fairseq_emmt.__file__)", cwd=folder)
    return folder / "env/bin"


def test_the_demo_shows_that_the_images_are_used(programs, tmp_path):
    output = call(programs / "emmt", "demo", cwd=tmp_path)
    rebuilt = dict(re.findall(r"^  (\S.*?) +([\d.]+)% of the hidden words", output, re.M))
    assert float(rebuilt["EMMT"]) > 90 and float(rebuilt["EMMT with random objects"]) < 40
    translation, reconstruction = output.split("\nreconstruction\n")
    bleu = re.findall(r"^\S.*? +2 +([\d.]+) ± ", translation, re.M)
    assert len(bleu) == 3 and min(map(float, bleu)) > 80 and "real objects beat random ones" in reconstruction
    page = (tmp_path / "emmt-demo/report.html").read_text("utf-8")
    assert all(f"{value} ± " in page for value in bleu) and "<polyline" in page and "function readAddress" in page
    assert ("Entity accuracy on test" in page) == bool(shutil.which("fast_align") or find_spec("systran_align"))
    assert float(re.search(r"made a translator with ([\d.]+) BLEU", output)[1]) > 50
    assert "SYNTHETIC" in output and "examples/multi30k_gold.sh" in output.splitlines()[-1]
    call(programs / "emmt", "show", "corpus", "--images", "raw/images", "-o", "page.html", cwd=tmp_path / "emmt-demo")
    assert "<h2>line " in (tmp_path / "emmt-demo/page.html").read_text("utf-8")


def test_a_refusal_under_fairseq_train_is_one_message(toy, tmp_path):
    command = train_command(toy, options="--filler xx").split()
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1] == "error: --filler must be one of vo, ro, rw, mlm, not 'xx'"


def test_the_demo_keeps_out_of_other_folders(tmp_path):
    (tmp_path / "mine").touch()
    assert "did not make" in refused(f"emmt demo -o {tmp_path}")
