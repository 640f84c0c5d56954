"""Seeded float32 updates give the losses that release 0.1.0 gave, from the corpus and checkpoints that it stored."""

import json
import shlex
import shutil

import numpy as np
import pytest

from toys import BACKBONES, ROOT

STORED = ROOT / "tests/stored/version1"
COMMON = "--optimizer adam --lr 0.01 --batch-size 8 --num-workers 0 --precision fp32"
SMOOTHED = "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --dropout 0"
RUNS = {
    **{
        f"{backbone} {scheme}": f"{sizes} {SMOOTHED} --task emmt_multitask --scheme {scheme}"
        for backbone, sizes in BACKBONES.items()
        for scheme in ("SR", "SS", "T")
    },
    "gated": f"{BACKBONES['transformer']} {SMOOTHED} --task multimodal_translation --fusion gated",
    "doubly-attentive": f"{BACKBONES['lstm']} {SMOOTHED} --task multimodal_translation --fusion doubly-attentive",
    "gate": "--task multi_source_paraphrase --arch moe_ensemble --criterion cross_entropy --gate-dropout 0 "
    f"--experts {STORED}/lstm/checkpoint_last.pt:{STORED}/transformer/checkpoint_last.pt",
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    from commands import run

    folder = tmp_path_factory.mktemp("same")
    shutil.copytree(STORED / "corpus", folder / "corpus")
    for shape in ((32, 9), (32, 9, 2, 2)):
        np.save(folder / "array.npy", np.sin(np.arange(np.prod(shape))).reshape(shape))
        run("emmt extract corpus --import array.npy --split train", cwd=folder)
    return folder / "corpus"


def losses(corpus, options):
    from fairseq import tasks, utils
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.options import get_training_parser, parse_args_and_arch
    from fairseq.trainer import Trainer

    arguments = shlex.split(f"{corpus}/bin --user-dir fairseq_emmt --save-dir {corpus.parent} {COMMON} {options}")
    cfg = convert_namespace_to_omegaconf(parse_args_and_arch(get_training_parser(), arguments))
    utils.set_torch_seed(1)
    task = tasks.setup_task(cfg.task)
    trainer = Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))
    return [float(trainer.train_step([batch])["loss"]) for batch in trainer.get_train_iterator(1).next_epoch_itr()]


@pytest.mark.parametrize("name", RUNS)
def test_an_epoch_has_the_recorded_losses(corpus, name):
    recorded = json.loads((STORED / "losses.json").read_bytes())[name]
    assert losses(corpus, RUNS[name]) == pytest.approx(recorded, abs=3e-3)
