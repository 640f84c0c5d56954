"""The methods' training passes as CUDA graphs."""

import pytest
import torch
from fairseq.utils import move_to_cuda

import fairseq_emmt
from fairseq_emmt.fast.graphs import GraphedPasses
from fairseq_emmt.fast.tuning import tune
from fairseq_emmt.fusion.checks import BACKBONES, Trial
from fairseq_emmt.fusion.registry import OURS, fusion_class

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("name", [name for name in OURS if fusion_class(name).replayable])
def test_a_replay_gives_what_a_launch_does(name):
    fairseq_emmt.register()
    for backbone in BACKBONES.keys() - fusion_class(name).unsuited.keys():
        trial = Trial(name, "", backbone)
        model, found = trial.model.cuda().train(), []
        tune(model)
        passes = GraphedPasses(trial.sums, model.parameters())
        for seed in (2, 3, 2):  # launched, recorded and replayed
            batch = move_to_cuda(trial.inputs(images=trial.draw_images(seed)))
            model.zero_grad()
            torch.manual_seed(1)
            found.append((passes(batch), [gradient.clone() for gradient in passes.gradients]))
        assert len(passes.recordings) == 1
        torch.testing.assert_close(found[2], found[0], atol=1e-3, rtol=1e-3)
