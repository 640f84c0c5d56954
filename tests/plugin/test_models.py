"""The backbones, driven by fairseq's own trainer and search."""

import copy
from argparse import Namespace

import numpy as np
import pytest
import torch
from fairseq import options
from fairseq.models import ARCH_MODEL_REGISTRY

from fairseq_emmt.errors import InputError

from fake_gpu import check_task
from toys import both_backbones


def one_batch_each(trainer):
    batches = list(trainer.get_train_iterator(1).next_epoch_itr())
    return [next(b for b in batches if ("slots" in b["net_input"]) == wanted) for wanted in (False, True)]


def moved_by(trainer, batch):
    """The top-level parts in which a weight of their own changes in one update."""
    before = {name: weight.clone() for name, weight in trainer.model.named_parameters()}
    trainer.train_step([batch])
    return {n.split(".")[0] for n, weight in trainer.model.named_parameters() if not torch.equal(weight, before[n])}


@both_backbones
@pytest.mark.parametrize("replacement", ["word", "phrase"])
@pytest.mark.parametrize("scheme", ["SR", "SS", "T"])
@pytest.mark.parametrize("filler", ["vo", "ro", "rw", "mlm"])
def test_every_cell_of_the_paper_trains_the_right_parts(build, backbone, replacement, scheme, filler):
    trainer = build(backbone, replacement=replacement, scheme=scheme, filler=filler)
    translation, reconstruction = one_batch_each(trainer)
    rebuilding = {"SR": {"reconstruction_decoder"}, "SS": {"decoder", "reconstruction_decoder"}, "T": {"decoder"}}
    expected = {"encoder"} | rebuilding[scheme] | (set() if filler == "rw" else {"filler"})
    # The second round would show Adam's momentum moving an idle decoder.
    for _ in range(2):
        assert moved_by(trainer, translation) == {"encoder", "decoder"}
        assert moved_by(trainer, reconstruction) == expected


@both_backbones
@pytest.mark.parametrize(
    "options",
    [
        {"scheme": "SR", "filler": "vo"},
        {"scheme": "SS", "filler": "mlm", "replacement": "phrase", "rdrop_alpha": 1.0},
        {"scheme": "T", "filler": "ro"},
    ],
    ids=lambda options: options["scheme"],
)
def test_both_objectives_train_on_a_fake_gpu(build, backbone, options):
    trainer = build(backbone, **options)
    assert len(check_task(trainer.task, trainer.model, trainer.criterion)) == 2


@both_backbones
@pytest.mark.parametrize("scheme", ["SR", "SS", "T"])
def test_beam_scores_equal_teacher_forcing_when_rebuilding(build, backbone, scheme):
    trainer = build(backbone, "--batch-size 64", scheme=scheme)
    batch, model = one_batch_each(trainer)[1], trainer.model.eval()
    search = trainer.task.build_generator([model.reconstructor()], Namespace(beam=3, max_len_b=6))
    inputs = batch["net_input"]
    for row, (best, *_) in list(enumerate(search.generate([model], batch)))[::16]:
        real = inputs["src_tokens"][row] != 1
        alone = {key: inputs[key][row, real][None] for key in ("src_tokens", "slots")}
        previous = best["tokens"].roll(1)[None]
        logits, _ = model(**alone, src_lengths=real.sum()[None], prev_output_tokens=previous, objects=inputs["objects"])
        forced = logits[0].log_softmax(-1).gather(1, best["tokens"][:, None])[:, 0]
        torch.testing.assert_close(best["positional_scores"], forced, atol=1e-4, rtol=1e-4)


@both_backbones
def test_the_translator_is_fairseq_s_stock_model(build, backbone):
    trainer = build(backbone, "--batch-size 64")
    ours, args = trainer.model.eval(), copy.copy(trainer.cfg.model)
    stock = ARCH_MODEL_REGISTRY[backbone].build_model(args, trainer.task).eval()
    stock.load_state_dict({k: v for k, v in ours.state_dict().items() if k.startswith(("encoder.", "decoder."))})
    inputs = one_batch_each(trainer)[0]["net_input"]
    assert (inputs["src_tokens"] == 1).any()
    torch.testing.assert_close(ours(**inputs)[0], stock(**inputs)[0])


def test_a_dummy_batch_gives_no_gradient(build):
    trainer = build()
    for batch in one_batch_each(trainer):
        trainer.task.train_step(batch, trainer.model, trainer.criterion, trainer.optimizer, 0, ignore_grad=True)
    assert all(not weight.grad.any() for weight in trainer.model.parameters())


def test_the_defaults_are_the_paper_s_sizes():
    transformer, lstm = (
        options.parse_args_and_arch(options.get_training_parser(), ["x", "--user-dir", "fairseq_emmt", "--arch", arch])
        for arch in ("emmt_transformer", "emmt_lstm")
    )
    sizes = ("embed_dim", "ffn_embed_dim", "layers", "attention_heads")
    for half in ("encoder", "decoder"):
        assert [getattr(transformer, f"{half}_{size}") for size in sizes] == [128, 256, 4, 4]
    assert (transformer.dropout, transformer.attention_dropout, transformer.encoder_normalize_before) == (
        0.2,
        0.2,
        False,
    )
    widths = (
        lstm.encoder_embed_dim,
        2 * lstm.encoder_hidden_size,
        lstm.decoder_hidden_size,
        lstm.decoder_out_embed_dim,
    )
    assert widths == (500,) * 4 and (lstm.encoder_bidirectional, lstm.dropout) == (True, 0.3)


def test_the_schedule_ends_at_zero_with_the_last_epoch(build):
    trainer = build(extra="--lr-scheduler linear_epochs --warmup-updates 4 --max-epoch 3")
    rates = []
    for number in (1, 2, 3):
        trainer.begin_epoch(number)
        for _ in range(10):
            rates.append(trainer.get_lr())
            trainer.set_num_updates(trainer.get_num_updates() + 1)
    shares = [0.25, 0.5, 0.75, *[1] * 7, *(n / 20 for n in range(20, 0, -1))]
    assert rates == pytest.approx([0.01 * share for share in shares]) and trainer.get_lr() == 0


@pytest.mark.parametrize("frequency", [1, 2])
def test_a_run_of_one_epoch_ends_at_zero_too(build, frequency):
    trainer = build(extra=f"--lr-scheduler linear_epochs --warmup-updates 2 --max-epoch 1 --update-freq {frequency}")
    batches = len(trainer.get_train_iterator(1).next_epoch_itr())
    updates, rates = len(range(0, batches, frequency)), []
    trainer.begin_epoch(1)
    for number in range(updates + 1):
        trainer.set_num_updates(number)
        rates.append(trainer.get_lr())
    assert rates == pytest.approx([0.005, 0.01, *np.linspace(0.01, 0, updates - 1)])


@pytest.mark.parametrize(("warmup", "warned"), [(20, []), (21, [2, 4]), (400, [2, 4])])
def test_a_run_that_is_mostly_warm_up_says_so_early_and_at_its_end(build, caplog, warmup, warned):
    trainer = build(extra=f"--lr-scheduler linear_epochs --warmup-updates {warmup} --max-epoch 4")
    said = []
    for number in (1, 2, 3, 4):
        caplog.clear()
        trainer.begin_epoch(number)
        trainer.set_num_updates(10 * number)
        said += [number] * caplog.text.count(f"about 40 updates, and --warmup-updates asks for {warmup}")
    assert said == warned


@pytest.mark.parametrize("sharing", ["", "--share-decoder-input-output-embed", "--share-all-embeddings"])
def test_the_embedding_range_stretches_each_table_once_and_no_layer(build, sharing):
    usual, wide = (build("lstm", f"{sharing} {option}", scheme="SR").model for option in ("", "--embedding-range 0.5"))
    for name, weight in wide.named_parameters():
        stretched = "embed_tokens" in name or name.startswith("filler")
        torch.testing.assert_close(weight, usual.get_parameter(name) * (5 if stretched else 1), msg=name)
    assert 0.45 < wide.decoder.embed_tokens.weight.abs().max() <= 0.5


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf"])
def test_an_embedding_range_that_is_no_size_is_refused(build, value):
    with pytest.raises(InputError, match="--embedding-range is .* above 0"):
        build("lstm", f"--embedding-range={value}")
