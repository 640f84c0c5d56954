import functools
import gc
import os
import pickle
import shlex
import shutil
import sys
from pathlib import Path

# One thread a process: the suite runs a process a core. Set before torch is imported.
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"

import pytest
from hypothesis import settings

gc.set_threshold(50_000)  # a full collection walks all that torch, fairseq and spaCy have imported
pytest.register_assert_rewrite("commands", "fake_gpu", "toys")
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The demo is by far the longest test, so it starts first and the other process works beside it."""
    items.sort(key=lambda item: item.path.name != "test_installed.py")


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    from fairseq_emmt.demo.scenes import write_scenes

    folder = tmp_path_factory.mktemp("scenes")
    write_scenes(folder, {"train": (160, 120), "valid": (12, 8), "test": (16, 12)})
    return folder


@pytest.fixture(scope="session")
def toy(scenes, tmp_path_factory):
    """A corpus whose words are split into pieces, where some captions have no image. Never change it."""
    from commands import run
    from toys import add_telling_features

    corpus = tmp_path_factory.mktemp("toy") / "corpus"
    data = f"--train {scenes}/train --valid {scenes}/valid --test {scenes}/test"
    run(f"emmt prepare {corpus} -s en -t de {data} --tokenizer moses --lowercase --subwords bpe:100")
    run(f"emmt ground {corpus} --flickr30k-entities {scenes}/entities")
    add_telling_features(corpus)
    return corpus


@pytest.fixture(scope="session")
def public(scenes, tmp_path_factory):
    """A function from a family's name to the folder of a tiny random model of it. Never change one."""
    from public_models import save_model

    return functools.cache(lambda name: save_model(name, scenes, *map(tmp_path_factory.mktemp, ("parts", name))))


@pytest.fixture(scope="session")
def image_text(scenes, tmp_path_factory):
    """Likewise for `siglip` and `clip`."""
    from public_models import save_image_text_model

    return functools.cache(lambda name: save_image_text_model(name, scenes, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def echo(tmp_path_factory):
    """An export from English to German that gives its input back in lower case. Never change it."""
    from fairseq_emmt.bench.copier import write_copier
    from fairseq_emmt.export.folder import export_model
    from fairseq_emmt.prepare.text import prepare

    folder = tmp_path_factory.mktemp("echo")
    text = "The quick brown fox jumps over a lazy dog.\nA red hat, 1234567890 (and) bags!\nWho sits on the blue box?"
    for lang in ("en", "de"):
        (folder / f"train.{lang}").write_text(text)
    data = {"train": folder / "train", "valid": folder / "train"}
    corpus = prepare(folder / "corpus", "en", "de", tokenizer="moses", lowercase=True, subwords="bpe:110", **data)
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_embed_dim": 16, "decoder_ffn_embed_dim": 16}
    return export_model(write_copier(corpus, folder / "copier.pt", **sizes), folder / "model", int8=False).root


@pytest.fixture
def toy_copy(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "corpus")


@pytest.fixture(scope="session")
def trained(toy, tmp_path_factory):
    """A finished three-epoch run's folder of checkpoints. Never change it."""
    from commands import run
    from toys import train_command

    folder = tmp_path_factory.mktemp("trained")
    run(train_command(toy, options=f"--max-epoch 3 --save-dir {folder}"))
    return folder


@pytest.fixture(scope="session")
def build(toy):
    """A function from fairseq-train options to fairseq's own trainer, in this process."""
    import fairseq_emmt

    from quick_hydra import quicken_hydra
    from toys import train_command

    fairseq_emmt.register()
    quicken_hydra()
    from fairseq import options, tasks, utils
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer

    @functools.cache
    def parse(command):
        args = options.parse_args_and_arch(options.get_training_parser(), shlex.split(command)[1:])
        return pickle.dumps(convert_namespace_to_omegaconf(args))

    def build(backbone="transformer", extra="", corpus=toy, **task_options):
        """Parsing takes a second, so `task_options` are set in a copy of its result."""
        cfg = pickle.loads(parse(train_command(toy, backbone, extra)))
        cfg.task.update({"data": f"{corpus}/bin", **task_options})
        utils.set_torch_seed(cfg.common.seed)
        task = tasks.setup_task(cfg.task)
        return Trainer(cfg, task, task.build_model(cfg.model), task.build_criterion(cfg.criterion))

    return build


@pytest.fixture
def german():
    import spacy

    if not spacy.util.is_package("de_core_news_sm"):
        pytest.skip("needs `emmt install-pipeline de_core_news_sm`")
