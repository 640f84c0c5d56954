"""Imported arrays, Vision Transformers and class probabilities."""

import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
import torchvision

from fairseq_emmt.cli.main import main
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import WHOLE_IMAGE
from fairseq_emmt.prepare.arrays import import_array
from fairseq_emmt.prepare.extract import extract, open_network
from fairseq_emmt.prepare.images import load_image

from toys import CASES, stamps


def saved(folder, array):
    np.save(folder / "array.npy", array)
    return folder / "array.npy"


@pytest.mark.parametrize(
    "shape, dtype, kind, as_vectors",
    [
        ((6,), "<f4", "global", lambda row: row[None]),
        ((6, 1, 1), ">f8", "global", lambda row: row.reshape(1, 6)),
        ((16, 3, 3), "<f2", "grid", lambda row: [row[:, y, x] for y in range(3) for x in range(3)]),
        ((3, 3, 16), "<f4", "grid", lambda row: row.reshape(9, 16)),
        ((9, 6), "<f2", "grid", lambda row: row),
        ((10, 16), "<f2", "patches", lambda row: row),
    ],
)
@pytest.mark.parametrize("order", ["C", "F"])
def test_row_n_becomes_caption_n_s_vectors(toy_copy, tmp_path, shape, dtype, kind, as_vectors, order):
    array = np.random.default_rng(0).normal(size=(16, *shape)).astype(dtype, order)
    features = import_array(toy_copy, saved(tmp_path, array), "test")
    assert features.meta["kind"] == kind
    for line, image in enumerate(Corpus.open(toy_copy).images("test")):
        expected = np.array(as_vectors(array[line]), "f2")
        np.testing.assert_array_equal(features.of_caption(line), expected if image else expected[:0])


def test_a_bad_array_is_refused_and_changes_nothing(toy_copy, tmp_path, capsys):
    command = f"extract {toy_copy} --import {saved(tmp_path, np.ones((16, 6), 'f4'))} --split test".split()
    assert main(command) == 0 and capsys.readouterr().out == "test: 12 vectors of width 6, for 12 of 16 captions\n"
    before = stamps(toy_copy)
    assert main(command) == 0
    for array, message in [
        (np.ones((15, 6)), "has 15 rows, and test has 16 captions"),
        (np.ones((16, 7)), "width was 6 and is now 7"),
        (np.ones((16, 16, 9)), "does not tell the vectors' axis"),
        (np.ones(16), "does not tell"),
        (np.ones((16, 6), int), "floats are needed"),
        (np.full((16, 6), 1e6), "beyond float16"),
        (np.full((16, 6), np.nan), "not finite"),
        (np.array([{}] * 16), "not a whole .npy file"),
    ]:
        saved(tmp_path, array)
        assert main(command) == 2 and message in capsys.readouterr().err
    saved(tmp_path, np.ones((16, 6))).write_bytes((tmp_path / "array.npy").read_bytes()[:-9])
    assert main(command) == 2 and "not a whole .npy file" in capsys.readouterr().err
    assert main(command[:-2]) == 2 and "needs --split" in capsys.readouterr().err
    assert stamps(toy_copy) == before


def test_a_vit_gives_what_transformers_own_pipeline_does(toy_copy, scenes, vit):
    import transformers

    model = transformers.ViTForImageClassification.from_pretrained(vit).eval()
    line, name = next((n, name) for n, name in enumerate(Corpus.open(toy_copy).images("valid")) if name)
    pixels = transformers.AutoImageProcessor.from_pretrained(vit)(
        load_image(scenes / "images" / name), return_tensors="pt"
    )
    with torch.no_grad():
        states, classes = model.vit(**pixels).last_hidden_state[0], model(**pixels).logits.softmax(1)
    for kind, expected in (("patches", states), ("global", states[:1]), ("classes", classes)):
        found = extract(toy_copy, scenes / "images", kind=kind, splits=["valid"], model=str(vit), precision="fp32")
        np.testing.assert_allclose(found["valid"].of_caption(line), expected, atol=0.02)
    with pytest.raises(InputError, match="gives --kind patches in place of a grid"):
        open_network(str(vit), "grid")


def test_a_vit_without_a_classifier_gives_no_classes(vit, tmp_path):
    folder = shutil.copytree(vit, tmp_path / "vit")
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    safetensors.torch.save_file(
        {k: v for k, v in weights.items() if "classifier" not in k}, folder / "model.safetensors"
    )
    assert open_network(str(folder), "patches").slots == 1 + (32 // 2) ** 2
    with pytest.raises(InputError, match="no weights for classifier"):
        open_network(str(folder), "classes")


def test_a_resnet_s_class_probabilities_are_torchvision_s(tmp_path):
    stock = torchvision.models.resnet50(zero_init_residual=True).eval()
    safetensors.torch.save_file(stock.state_dict(), tmp_path / "model.safetensors")
    network = open_network(str(tmp_path), "classes", "fp32")
    crops = [network.crop(load_image(CASES / "images/1.jpg"), WHOLE_IMAGE)]
    np.testing.assert_allclose(network.vectors(crops), stock(network.pixels(crops)).softmax(1).detach(), rtol=1e-3)
    with pytest.raises(InputError, match="needs a Vision Transformer"):
        open_network(str(tmp_path), "patches")
