"""The faults of fairseq 0.12.2 that `compat/` mends. If one of these stops failing, its patch can go."""

import subprocess
import sys

import pytest

from fairseq_emmt.compat.storage import load_checkpoint

from commands import attempt, run
from faults import load_unsafely
from toys import generate_command

PLUGIN = "--user-dir fairseq_emmt"


def stock_training(toy):
    return f"fairseq-train {toy}/bin --arch transformer_tiny --optimizer adam --batch-size 16 --max-update 1"


@pytest.fixture(scope="module")
def checkpoint(toy, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stock")
    run(stock_training(toy), "--save-dir", folder)
    return folder / "checkpoint_last.pt"


def test_fairseq_does_not_import_without_the_hook():
    code = (
        "import sys; sys.meta_path[:] = [f for f in sys.meta_path if not hasattr(f, 'repairs_fairseq')]; import hydra"
    )
    assert b"mutable default" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr


def test_a_stock_checkpoint_decodes_only_with_the_patches(toy, checkpoint):
    command = generate_command(toy, checkpoint, "--max-len-b 3")
    assert "Weights only load failed" in attempt(command.replace(PLUGIN, "")).err
    assert "Mask Type" in attempt(command.replace(PLUGIN, ""), before=load_unsafely).err
    assert len(run(command).decoded()) == 16


def test_stock_fairseq_trains_a_finished_run_further(toy, checkpoint, tmp_path):
    command = f"{stock_training(toy)} --restore-file {checkpoint} --save-dir {tmp_path}"
    run(command, *PLUGIN.split())
    assert not list(tmp_path.iterdir())
    run(command, before=load_unsafely)
    assert load_checkpoint(tmp_path / "checkpoint_last.pt")["optimizer_history"][-1]["num_updates"] == 2
