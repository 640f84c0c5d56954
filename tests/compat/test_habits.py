"""What fairseq's users are used to typing either works, or is refused in one line whose advice works."""

import fcntl
import io
import multiprocessing
import os
import zipfile

import numpy as np
import pytest
import torch
from fairseq.optim.amp_optimizer import AMPOptimizer

from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.errors import InputError

from commands import refused, run
from toys import ROOT, generate_command, train_command


def test_a_save_dir_takes_one_run_at_a_time_and_keeps_a_users_files(toy, tmp_path):
    (tmp_path / "dummy").write_text("mine")
    command, other_run = train_command(toy, options=f"--save-dir {tmp_path} --max-update 1"), os.open(tmp_path, 0)
    fcntl.flock(other_run, fcntl.LOCK_SH)
    assert "another run is training in" in refused(command)
    os.close(other_run)
    run(command)
    assert (tmp_path / "dummy").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--bf16", "give --precision bf16"),
        ("--lr 1000", "training has diverged: the loss is"),
        ("--lr 1e30", "training has diverged"),
    ],
)
def test_a_run_that_cannot_work_ends_with_its_reason(toy, tmp_path, options, expected):
    assert expected in refused(train_command(toy, options=f"--max-epoch 2 {options}"), cwd=tmp_path)
    assert not list(tmp_path.rglob("checkpoint*.pt"))


@pytest.mark.parametrize("task", ["emmt_multitask", "translation"])
def test_hydra_is_pointed_to_fairseq_train(toy, tmp_path, task):
    (tmp_path / "mine.yaml").write_text(
        "# @package _group_\ncommon: {user_dir: fairseq_emmt}\nmodel: {_name: emmt_transformer}\n"
        f"task: {{_name: {task}, data: {toy}/bin}}\ncriterion: {{_name: cross_entropy}}\ndataset: {{batch_size: 4}}\n"
    )
    assert "use fairseq-train" in refused(
        f"fairseq-hydra-train --config-dir {tmp_path} --config-name mine", cwd=tmp_path
    )


@pytest.mark.parametrize("command", ["generate", "interactive"])
def test_replace_unk_is_refused(toy, trained, command):
    decode = generate_command(toy, trained / "checkpoint_last.pt").replace("generate", command, 1)
    assert "--replace-unk does not work in fairseq 0.12.2; leave it out" in refused(decode, "--replace-unk")


def test_alignments_are_refused_for_a_model_without_attention_weights():
    stored = ROOT / "tests/stored/version1"
    command = generate_command(
        stored / "corpus", ROOT / "tests/stored/version1/mixtures/mixture.pt", "--print-alignment"
    )
    assert "leave out --print-alignment" in refused(command)


def test_muon_refuses_half_weights(build):
    trainer = build(extra="--optimizer muon")
    trainer.model.half()
    with pytest.raises(InputError, match="--precision bf16 in place of --fp16 or --memory-efficient-fp16"):
        trainer.optimizer.step()


def test_amp_unscales_the_gradients_once(build):
    """On a CPU fairseq's scaler is switched off, so the test gives it one that is not."""
    steps = {}
    for name, step in (("stock", AMPOptimizer.step.__wrapped__), ("mended", AMPOptimizer.step)):
        weight = torch.nn.Parameter(torch.zeros(()))
        amp = AMPOptimizer.build_optimizer(build(extra="--optimizer sgd").cfg, [weight])
        amp._grad_scaler = torch.amp.GradScaler("cpu", init_scale=128)
        amp.backward(3 * weight)
        amp.clip_grad_norm(0)
        step(amp)
        steps[name] = -weight.item() / amp.get_lr()
    assert steps == pytest.approx({"stock": 3 / 128, "mended": 3})


def test_the_lstm_is_kept_from_autocast_on_whichever_device_it_is(build):
    encoder, seen = build("lstm", plain_step=True).model.encoder, []
    encoder.lstm.register_forward_pre_hook(
        lambda _, x: seen.append((x[0].data.dtype, torch.is_autocast_enabled("cpu")))
    )
    with torch.autocast("cpu", torch.bfloat16):
        encoder.recur(torch.ones(2, 1, 32, dtype=torch.bfloat16), torch.zeros(2, 1, dtype=torch.bool), None)
    assert seen == [(torch.float32, False)]


@pytest.mark.parametrize("module", ["numpy.core.multiarray", "numpy._core.multiarray"])
def test_bleu_meters_load_whichever_numpy_saved_them(tmp_path, module):
    torch.save(
        {"model": {}, "optimizer_history": [], "counts": np.arange(4), "length": np.int64(7)}, saved := io.BytesIO()
    )
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "a.pt", "w") as target:
        for name in source.namelist():
            content = source.read(name)
            for written in (b"numpy.core.multiarray", b"numpy._core.multiarray"):
                content = content.replace(written, module.encode())
            target.writestr(name, content)
            assert not name.endswith("data.pkl") or module.encode() in content
    state = load_checkpoint(tmp_path / "a.pt")
    assert state["counts"].tolist() == [0, 1, 2, 3] and state["length"] == 7


def test_the_last_epoch_s_loader_has_stopped_its_worker_when_the_next_epoch_starts(build):
    trainer, others = build(extra="--num-workers 1"), set(multiprocessing.active_children())
    assert list(trainer.get_train_iterator(1).next_epoch_itr())
    (worker,) = set(multiprocessing.active_children()) - others
    trainer.get_train_iterator(2)
    worker.join(20)
    assert worker.exitcode == 0  # and so it was not killed either
