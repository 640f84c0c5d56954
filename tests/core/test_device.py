"""Which device is chosen, on machines that are described to torch."""

import os
from functools import partial

import pytest
import torch

from fairseq_emmt.cli.main import main
from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.launchers import visible_gpus

CARDS = {"K80": (3, 7), "P100": (6, 0), "V100": (7, 0), "T4": (7, 5), "L4": (8, 9), "B200": (10, 0)}
CUDA_13, CUDA_12 = "sm_75 sm_80 sm_86 sm_90 sm_100 sm_120", "sm_50 sm_60 sm_70 sm_75 sm_80 sm_86 sm_90"
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update your GPU driver"


@pytest.fixture
def machine(monkeypatch):
    monkeypatch.setattr(os, "environ", {})

    def machine(cards, kernels=CUDA_13, failure=None):
        def capability(index):
            if failure:
                raise RuntimeError(failure)
            return CARDS[cards.split()[index]]

        change = partial(monkeypatch.setattr, torch.cuda)
        change("device_count", cards.split().__len__)
        change("is_available", lambda: bool(cards) and not failure)
        change("get_device_capability", capability)
        change("get_device_name", cards.split().__getitem__)
        change("get_arch_list", kernels.split)
        monkeypatch.setattr(torch.version, "cuda", "13.0")

    return machine


@pytest.mark.parametrize(
    ("card", "kernels"), [("T4", CUDA_13), ("L4", CUDA_13), ("V100", CUDA_12), ("B200", "compute_90"), ("L4", "gfx90a")]
)
def test_a_card_with_kernels_is_taken(machine, card, kernels):
    machine(card, kernels)
    assert best_device("cpu").type == "cpu"
    assert best_device().type == best_device("cuda").type == "cuda" and visible_gpus() == ["0"]


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        (["V100"], "no kernels for the V100; run `pip install .*/cu126`"),
        (["P100"], "no kernels for the P100; run `pip install .*/cu126`"),
        (["B200", CUDA_12], "no kernels for the B200; run `pip install .*/cu130`"),
        (["K80"], "K80; use a newer card"),
        (["L4", CUDA_13, OLD_DRIVER], "driver 580 or later.*/cu126`"),
        (["L4", CUDA_13, "CUDA unknown error\nmore"], "cannot start CUDA: CUDA unknown error$"),
    ],
)
def test_a_card_that_cannot_work_is_refused_or_hidden_from_fairseq(machine, caplog, description, cause):
    machine(*description)
    with pytest.raises(InputError, match=f"^--device cuda: .*{cause}") as refusal:
        best_device("cuda")
    assert visible_gpus() == [] and best_device().type == "cpu" and not torch.cuda.is_available()
    assert caplog.messages == [str(refusal.value).replace("--device cuda:", "using the CPU, since")]
    assert len(description) == 3 or os.environ["CUDA_VISIBLE_DEVICES"] == ""


def test_an_experiment_gets_only_the_cards_that_work(machine):
    machine("L4 P100 T4")
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,2,7"
    assert visible_gpus() == ["4", "7"]


def test_no_gpu_is_no_cause_for_a_warning(machine, caplog):
    machine("")
    assert best_device().type == "cpu" and not caplog.messages and "CUDA_VISIBLE_DEVICES" not in os.environ


def test_a_command_s_choice_holds_for_all_that_it_starts(machine, toy, scenes, capsys):
    machine("")
    assert main(f"extract {toy} --images {scenes}/images --kind global --device cuda".split()) == 2
    assert capsys.readouterr().err == "emmt: error: --device cuda: no GPU was found\n"
    machine("L4")
    assert main(f"ground {toy}/absent --images {scenes}/images --device cpu".split()) == 2
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "" and visible_gpus() == [] and not torch.cuda.is_available()
