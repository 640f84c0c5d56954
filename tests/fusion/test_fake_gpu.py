"""Each method's training pass keeps to its device."""

import itertools

import pytest
import torch
from torch._subclasses import FakeTensor

import fairseq_emmt
from fairseq_emmt.fast.tuning import tune
from fairseq_emmt.fusion.checks import BACKBONES, Trial
from fairseq_emmt.fusion.registry import OURS, fusion_class

from fake_gpu import check_pass


def check(name, backbone):
    fairseq_emmt.register()
    trial = Trial(name, "", backbone, encoder_layers=1, decoder_layers=1)
    tune(trial.model)
    check_pass(trial.model, lambda batch: trial.sums(batch)["loss"], trial.inputs([0, 2]))


@pytest.mark.parametrize(
    ("name", "backbone"), [(name, b) for name in OURS for b in BACKBONES if b not in fusion_class(name).unsuited]
)
def test_a_method_trains_on_a_fake_gpu(name, backbone, monkeypatch):
    if not fusion_class(name).replayable:  # it asks whether its draft has ended
        answers = itertools.cycle([False, False, True])
        monkeypatch.setattr(FakeTensor, "__bool__", lambda _: next(answers))
    check(name, backbone)


def test_a_tensor_left_on_the_cpu_fails_on_a_fake_gpu(monkeypatch):
    def encode(self, encoder, text, batch):
        return encoder.read(text.having(text.states + torch.zeros(text.states.shape)))

    monkeypatch.setattr(fusion_class("gated"), "encode", encode)
    with pytest.raises(RuntimeError, match="(?s)cuda.*cpu"):
        check("gated", "transformer")
