"""The tuned step and the batched search, against fairseq's own code."""

import copy
from argparse import Namespace

import pytest
import torch
from fairseq import checkpoint_utils
from fairseq.tasks.translation import TranslationTask

from fairseq_emmt.errors import InputError
from fairseq_emmt.fast import native
from fairseq_emmt.fast.products import TunedLinear
from fairseq_emmt.fast.search import BatchedSearch
from fairseq_emmt.fast.step import TunedCriterion
from fairseq_emmt.fast.tuning import tune

from toys import both_backbones, save_checkpoint


def one_batch_each(trainer):
    batches = list(trainer.get_train_iterator(1).next_epoch_itr())
    return [next(b for b in batches if ("slots" in b["net_input"]) == wanted) for wanted in (False, True)]


def assert_same_gradients(tuned, plain):
    assert plain.task.scoring(plain.model, plain.criterion) is plain.criterion or plain.cfg.task.rdrop_alpha
    assert isinstance(tuned.task.scoring(tuned.model, tuned.criterion), TunedCriterion)
    for batch in one_batch_each(plain):
        results = []
        for trainer in (tuned, plain):
            trainer.zero_grad()
            _, _, log = trainer.task.train_step(batch, trainer.model, trainer.criterion, trainer.optimizer, 0)
            results.append((log, {n: p.grad for n, p in trainer.model.named_parameters() if p.grad is not None}))
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


@both_backbones
@pytest.mark.parametrize("scheme", ["SR", "SS"])
@pytest.mark.parametrize("kernels", [True, False])
def test_the_tuned_step_has_the_plain_step_s_loss_and_gradients(build, backbone, scheme, kernels, monkeypatch):
    if not kernels:
        monkeypatch.setattr(native, "handles", lambda x: False)
    assert_same_gradients(*(build(backbone, "--dropout 0", scheme=scheme, plain_step=step) for step in (False, True)))


@pytest.mark.parametrize(
    ("backbone", "options"),
    [
        (
            "transformer",
            "--encoder-normalize-before --decoder-normalize-before --decoder-layers 2 --activation-fn gelu",
        ),
        ("transformer", "--decoder-embed-dim 24 --checkpoint-activations"),
        ("lstm", "--encoder-layers 2 --decoder-layers 2 --decoder-hidden-size 20 --decoder-out-embed-dim 12"),
    ],
)
def test_so_it_has_for_other_shapes_of_model(build, backbone, options):
    trainers = (
        build(backbone, f"--dropout 0 {options}", plain_step=step, left_pad_source=False) for step in (False, True)
    )
    assert_same_gradients(*trainers)


@both_backbones
def test_both_steps_reach_the_same_weights_and_continue_each_other(build, backbone, tmp_path):
    # A large epsilon shows whether it is added where fairseq adds it, and damps rounding in tiny gradients.
    options = "--dropout 0 --adam-eps 1e-3 --weight-decay 0.1 --clip-norm 0.05"
    tuned, plain = trainers = [build(backbone, options, plain_step=step) for step in (False, True)]
    translation, reconstruction = one_batch_each(plain)
    for _ in range(2):
        logs = [[each.train_step([batch]) for batch in (translation, translation, reconstruction)] for each in trainers]
        assert [log["loss"] for log in logs[0]] == pytest.approx([log["loss"] for log in logs[1]], abs=2e-3)
        torch.testing.assert_close(tuned.model.state_dict(), plain.model.state_dict(), atol=1e-4, rtol=1e-4)
        assert type(tuned.optimizer) is not type(plain.optimizer)
        for number, trainer in enumerate(trainers):
            trainer.consolidate_optimizer()
            trainer.save_checkpoint(
                str(tmp_path / f"{number}.pt"), {"train_iterator": {"epoch": 1, "iterations_in_epoch": 3}}
            )
        for number, trainer in enumerate(reversed(trainers)):
            trainer.load_checkpoint(str(tmp_path / f"{number}.pt"))


@both_backbones
def test_gradients_in_bf16_stay_close_to_float32_ones(build, backbone):
    gradients = []
    for precision in ("fp32", "bf16"):
        trainer = build(backbone, "--dropout 0", precision=precision)
        for batch in one_batch_each(trainer):
            trainer.task.train_step(batch, trainer.model, trainer.criterion, trainer.optimizer, 0)
        gradients.append(torch.cat([weight.grad.flatten() for weight in trainer.model.parameters()]))
        assert trainer.task.state_dict()["precision"] == precision.replace("fp", "float")
    assert 1e-5 < (gradients[0] - gradients[1]).norm() / gradients[0].norm() < 0.05


def test_a_checkpoint_of_the_former_int16_opens_and_nothing_new_is_trained_in_it(build, tmp_path):
    (trainer := build()).cfg.task.precision = "int16"
    _, _, task = checkpoint_utils.load_model_ensemble_and_task([str(save_checkpoint(trainer, tmp_path / "a.pt"))])
    assert task.cfg.precision == "int16"
    with pytest.raises(InputError, match="--precision must be auto, fp32 or bf16"):
        build(precision="int16")


@both_backbones
def test_r_drop_s_two_passes_differ_by_their_dropout_alone(build, backbone):
    def added_loss(dropout):
        trainer = build(backbone, f"--dropout {dropout}", rdrop_alpha=1e4)
        batch = one_batch_each(trainer)[1]
        loss, _, log = trainer.task.train_step(batch, trainer.model, trainer.criterion, trainer.optimizer, 0)
        return loss / trainer.task.valid_step(batch, trainer.model, trainer.criterion)[0] - 1

    assert abs(added_loss(0)) < 1e-4 < added_loss(0.3) / 5


def test_r_drop_s_plain_form_has_the_tuned_one_s_loss_and_gradients(build):
    tuned, plain = trainers = [build(rdrop_alpha=2.0, plain_step=True) for _ in range(2)]
    tuned.task.cfg.plain_step = False  # with the plain layers, so that both draw the same dropout
    results, batch = [], one_batch_each(plain)[1]
    for trainer in trainers:
        torch.manual_seed(1)
        loss, *_ = trainer.task.scoring(trainer.model, trainer.criterion)(trainer.model.train(), batch)
        results.append((loss, torch.autograd.grad(loss, list(trainer.model.encoder.parameters()))))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_a_subclass_is_tuned_and_keeps_its_own_methods():
    class Doubling(torch.nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    layer, x = Doubling(3, 2), torch.randn(4, 3)
    expected = layer(x)
    tune(layer)
    assert isinstance(layer, Doubling) and isinstance(layer, TunedLinear)
    torch.testing.assert_close(layer(x), expected)


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 1},
        {"beam": 5},
        {"beam": 3, "lenpen": 0.5, "min_len": 9, "unkpen": 2, "temperature": 1.5},
        {"beam": 4, "max_len_a": 0.2, "max_len_b": 4, "unnormalized": True},
    ],
)
@pytest.mark.parametrize("kind", ["transformer", "lstm", "ensemble"])
def test_the_batched_search_is_fairseq_s(build, trained, kind, options):
    trainer = build("lstm")
    batch = one_batch_each(trainer)[0]
    for _ in range(8):
        trainer.train_step([batch])
    (transformer,), _ = checkpoint_utils.load_model_ensemble([str(trained / "checkpoint_last.pt")])
    models = {"transformer": [transformer], "lstm": [trainer.model], "ensemble": [transformer, trainer.model]}[kind]
    stock = trainer.task.build_generator(models, Namespace(**{"max_len_b": 30, **options}))
    batched = BatchedSearch.replacing(copy.copy(stock))
    assert type(batched) is BatchedSearch and type(stock) is not BatchedSearch
    keys = ("tokens", "score", "positional_scores")
    ours, theirs = (
        [[[found[key] for key in keys] for found in sentence] for sentence in search.generate(models, batch)]
        for search in (batched, stock)
    )
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=1e-4)


def test_validation_gives_the_plain_step_s_loss_and_bleu(build, trained):
    logs = []
    for step in (False, True):
        trainer = build(plain_step=step, eval_bleu=True, eval_bleu_args='{"beam": 2, "max_len_b": 30}')
        trainer.model.load_state_dict(
            checkpoint_utils.load_checkpoint_to_cpu(str(trained / "checkpoint_last.pt"))["model"]
        )
        trainer.task.load_dataset("valid")
        batch = next(trainer.get_valid_iterator("valid").next_epoch_itr())
        logs.append(trainer.task.valid_step(batch, trainer.model, trainer.criterion)[2])
    assert logs[0]["_bleu_counts_0"] > 0
    torch.testing.assert_close(*logs)
    task = trainer.task
    task.tokenizer, task.cfg.eval_bleu_remove_bpe = None, "sentencepiece"
    stock = TranslationTask._inference_with_bleu(task, task.sequence_generator, batch, trainer.model)
    assert stock.counts == [logs[0][f"_bleu_counts_{order}"] for order in range(4)]
