"""Muon, against torch's own optimisers."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from commands import refused
from toys import train_command

OPTIONS = "--optimizer muon --weight-decay 0.5 --adam-betas '(0.8, 0.9)' --adam-eps 1e-12 --muon-momentum 0.7"


@given(st.integers(1, 20), st.integers(1, 20), st.sampled_from([1e-4, 1, 1e4]))
def test_the_direction_keeps_the_singular_vectors_and_evens_out_the_values(build, rows, columns, scale):
    from fairseq_emmt.training.muon import orthogonalised

    torch.manual_seed(rows * columns)
    left, _, right = torch.linalg.svd(torch.randn(3, rows, columns), full_matrices=False)
    values = scale * (0.05 + torch.rand(3, min(rows, columns)))
    inner = left.mT @ orthogonalised(left @ values.diag_embed() @ right) @ right.mT
    evened = inner.diagonal(dim1=1, dim2=2)
    assert 0.6 < evened.min() <= evened.max() < 1.25
    assert (inner - evened.diag_embed()).abs().max() < 1e-3


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon since 2.9")
def test_layers_move_as_by_torch_s_muon_and_the_rest_as_by_its_adamw(build):
    trainer = build(extra=OPTIONS)
    ours = dict(trainer.model.named_parameters())
    start, theirs = ({name: weight.detach().clone() for name, weight in ours.items()} for _ in range(2))
    layers = [weight for name, weight in theirs.items() if weight.ndim == 2 and "embed_tokens" not in name]
    rest = [
        {"params": [theirs["encoder.embed_tokens.weight"]], "weight_decay": 0.5},
        {"params": [weight for weight in theirs.values() if weight.ndim == 1], "weight_decay": 0},
    ]
    optimisers = [
        trainer.optimizer,
        torch.optim.Muon(layers, 0.01, weight_decay=0.5, momentum=0.7, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(rest, 0.01, betas=(0.8, 0.9), eps=1e-12),
    ]
    for _ in range(3):
        for name, weight in ours.items():
            weight.grad = torch.randn_like(weight)
            theirs[name].grad = weight.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    for name, weight in ours.items():  # torch orthogonalises in bf16
        assert (weight - theirs[name]).norm() < 0.05 * (theirs[name] - start[name]).norm(), name


def test_the_idle_decoder_does_not_move(build):
    trainer = build(extra=OPTIONS)
    batches = {"slots" in batch["net_input"]: batch for batch in trainer.get_train_iterator(1).next_epoch_itr()}
    trainer.train_step([batches[True]])
    weights = dict(trainer.model.named_parameters())
    before = {name: weight.detach().clone() for name, weight in weights.items()}
    trainer.train_step([batches[False]])
    moved = {name.partition(".")[0] for name, weight in weights.items() if not torch.equal(weight, before[name])}
    assert moved == {"encoder", "decoder"} < {name.partition(".")[0] for name in weights}


def test_a_stock_task_is_refused(toy, tmp_path):
    command = train_command(toy, options="--task translation --optimizer muon --max-epoch 1")
    assert "one of this plugin's tasks" in refused(command.replace("--precision fp32", ""), cwd=tmp_path)
