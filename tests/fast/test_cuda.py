"""The tuned step on a GPU. These need no parser and no images, so they run on a bare training machine."""

import shlex
from argparse import Namespace

import pytest
import torch

from toys import both_backbones, train_command

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture(scope="module")
def on_gpu(tmp_path_factory):
    from fairseq import options, tasks
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer

    from fairseq_emmt.bench.synthetic import generate_corpus

    corpus = generate_corpus(tmp_path_factory.mktemp("random"), pairs=200, vocabulary=90, width=24)

    def build(backbone, extra):
        command = train_command(corpus.root, backbone, f"--distributed-world-size 1 --adam-eps 1e-3 {extra}")
        args = options.parse_args_and_arch(options.get_training_parser(), shlex.split(command)[1:])
        cfg = convert_namespace_to_omegaconf(args)
        torch.manual_seed(1)
        task = tasks.setup_task(cfg.task)
        trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
        return trainer, list(trainer.get_train_iterator(1).next_epoch_itr())

    return build


def train(trainer, batches):
    """Three epochs, so that shapes run plainly, are recorded and are replayed. Updates have one batch or two."""
    updates = [batches[start : start + 1 + start % 2] for start in range(len(batches))]
    losses = [trainer.train_step(update)["loss"] for update in 3 * updates]
    return torch.tensor(losses), trainer.model.state_dict()


@both_backbones
def test_graphs_train_as_the_plain_step_does(on_gpu, backbone, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    tuned, plain = (on_gpu(backbone, f"--dropout 0 --lr 0.002 {step}") for step in ("--cuda-graphs", "--plain-step"))
    torch.testing.assert_close(train(*tuned), train(*plain), atol=3e-3, rtol=1e-3)
    assert len(tuned[0].task._graphs.recordings) > 5


@both_backbones
def test_a_replay_draws_the_dropout_that_a_launch_would(on_gpu, backbone):
    options = "--precision bf16 --dropout 0.3 --rdrop-alpha 2 --scheme SS --lr 0.002"
    graphed, launched = (train(*on_gpu(backbone, f"{options} {how}"))[0] for how in ("--cuda-graphs", ""))
    torch.testing.assert_close(graphed, launched, atol=0.01, rtol=0)


@both_backbones
@pytest.mark.parametrize("how", ["", "--cuda-graphs"])
def test_the_passes_and_the_optimiser_never_wait_for_the_device(on_gpu, backbone, how):
    from fairseq.utils import move_to_cuda

    trainer, batches = on_gpu(backbone, f"--precision bf16 {how}")
    for batch in 2 * batches:
        trainer.train_step([batch])
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in batches:
            trainer.zero_grad()
            trainer.task.train_step(move_to_cuda(batch), trainer.model, trainer.criterion, trainer.optimizer, 0)
            trainer.optimizer.step()
        with pytest.raises(RuntimeError, match="synchronizing"):
            trainer.clip_grad_norm(0)  # fairseq's trainer stops on a norm that is not finite
    finally:
        torch.cuda.set_sync_debug_mode("default")


@both_backbones
def test_the_batched_search_is_fairseq_s_on_a_gpu(on_gpu, backbone):
    from fairseq.utils import move_to_cuda

    trainer, batches = on_gpu(backbone, "")
    train(trainer, batches)
    batch = move_to_cuda(next(batch for batch in batches if "slots" not in batch["net_input"]))
    found = []
    for batched in (False, True):
        trainer.task.cfg.batched_search = batched
        search = trainer.task.build_generator([trainer.model], Namespace(beam=3, max_len_b=20))
        found.append([best["tokens"].tolist() for best, *_ in search.generate([trainer.model], batch)])
    assert found[0] == found[1]
