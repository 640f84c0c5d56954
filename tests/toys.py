"""Small corpora and models that several test files share."""

import os
import shutil
from importlib import metadata
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement

from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import append_vectors, feature_folder, finish_features

from commands import run

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests" / "cases"
WORDS = ["red", "green", "blue", "yellow", "black", "ball", "box", "star", "triangle"]
BACKBONES = {
    "transformer": "--arch emmt_transformer --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 "
    "--encoder-layers 1 --decoder-layers 1",
    "lstm": "--arch emmt_lstm --encoder-embed-dim 32",
}
OPTIONS = (
    "--user-dir fairseq_emmt --task emmt_multitask --criterion label_smoothed_cross_entropy --label-smoothing 0.1 "
    "--optimizer adam --lr 0.01 --batch-size 16 --num-workers 0 --log-format simple --precision fp32"
)
both_backbones = pytest.mark.parametrize("backbone", BACKBONES)


def train_command(corpus, backbone="transformer", options=""):
    return f"fairseq-train {corpus}/bin {OPTIONS} {BACKBONES.get(backbone, f'--arch emmt_{backbone}')} {options}"


def generate_command(corpus, checkpoint, options=""):
    return (
        f"fairseq-generate {corpus}/bin --user-dir fairseq_emmt --path {checkpoint} --post-process sentencepiece "
        f"--max-len-b 50 --beam 2 --num-workers 0 {options}"
    )


def describe(phrase):
    """An object vector that says in plain numbers which colour and shape a phrase names."""
    return [float(word in phrase.text.split()) for word in WORDS]


def add_telling_features(root, splits=("train", "valid", "test"), name="gold", scale=1):
    corpus = Corpus.open(root)
    entities = EntitySet.open(corpus, name)
    for split in splits:
        groups = [[describe(p) for p in caption.phrases if p.box] for caption in entities.read(split)]
        vectors = scale * np.array([vector for group in groups for vector in group])
        sizes = np.array([len(group) for group in groups])
        folder = feature_folder(corpus, name, split)
        folder.mkdir(parents=True)
        append_vectors(folder, vectors.shape, len(vectors), lambda row, vectors=vectors: [vectors])
        inputs = {"image_list": corpus.fingerprint(split)["image_list"], "entities": entities.sha256(split)}
        meta = {"kind": "regions", "entities": name, "settings": {}, "inputs": inputs}
        finish_features(folder, np.cumsum([0, *sizes[sizes > 0]]), np.where(sizes, np.cumsum(sizes > 0) - 1, -1), meta)


def lay_out_cases(folder, de="clean.de", en="clean.en", images="clean.txt"):
    """The four captions of tests/cases as `train.*` and `valid.*`, with one file perhaps in another form."""
    folder.mkdir(exist_ok=True)
    for suffix, name in (("en", f"text/{en}"), ("de", f"text/{de}"), ("images", f"lists/{images}")):
        shutil.copy(CASES / name, folder / f"train.{suffix}{'.gz' * name.endswith('.gz')}")
    for lang in ("en", "de"):
        shutil.copy(CASES / f"text/clean.{lang}", folder / f"valid.{lang}")
    return f"emmt prepare {folder}/corpus -s en -t de --train {folder}/train --valid {folder}/valid --pretokenized"


def prepare_cases(folder, **forms):
    run(lay_out_cases(folder, **forms))
    return folder / "corpus"


def lines(path):
    return Path(path).read_text("utf-8").splitlines()


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in Path(folder).rglob("*") if path.is_file()}


def link_distribution(name, folder):
    """Make an installed library and all that it requires importable from `folder`."""
    distribution = metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
        if not (folder / top).exists():
            (folder / top).symlink_to(distribution.locate_file(top))
    for requirement in map(Requirement, distribution.requires or ()):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            link_distribution(requirement.name, folder)


def real_data(name):
    """A folder of real data, found through EMMT_TEST_DATA. The test is skipped without it."""
    folder = Path(os.environ.get("EMMT_TEST_DATA", "/nonexistent"), name)
    if not folder.is_dir():
        pytest.skip(f"EMMT_TEST_DATA does not name a folder that holds {name}")
    return folder.resolve()


def write_experiment(path, corpus, systems, top=""):
    """An experiment file whose models train in a moment, and still learn enough for their scores to differ."""
    train = (
        f"{BACKBONES['transformer']} --task emmt_multitask --criterion label_smoothed_cross_entropy --optimizer adam "
        "--lr 0.02 --batch-size 16 --max-epoch 3 --dropout 0.05 --precision fp32"
    )
    head = (
        f'corpus = "{corpus}"\nrecipe = "none"\ntrain = "{train}"\ndecode = "--beam 2 --max-len-a 1 --max-len-b 10"\n'
    )
    Path(path).write_text(f"{head}{top}\n{systems}", "utf-8")
    return Path(path)


def save_checkpoint(trainer, path):
    trainer.consolidate_optimizer()
    trainer.save_checkpoint(str(path), {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}})
    return path
