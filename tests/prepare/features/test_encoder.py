"""The image encoder against each library's own pipeline, on tiny models with random weights."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torchvision.transforms import functional as transforms

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import WHOLE_IMAGE
from fairseq_emmt.formats.features import Features
from fairseq_emmt.prepare.features.encoder import ImageEncoder
from fairseq_emmt.prepare.features.networks import hub_name

from toys import CASES

# Square and noisy: nothing is cut off by a library's own crop, and another interpolation would show.
PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (50, 50, 3), np.uint8))
TOWER = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
VISION = {**TOWER, "image_size": 32, "patch_size": 8}
TEXT = {**TOWER, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
SQUARE, EDGE = {"height": 32, "width": 32}, {"shortest_edge": 32}
IDS = torch.tensor([[0, 1]])


def vectors(folder, kind, picture=PICTURE, box=WHOLE_IMAGE):
    encoder = ImageEncoder(str(folder), kind, "fp32")
    found = encoder.vectors([encoder.crop(picture, box)] * 2)
    assert found.shape == (2 * encoder.slots, encoder.width)
    return found[encoder.slots :]


def check(folder, **expected):
    for kind, own in expected.items():
        np.testing.assert_allclose(vectors(folder, kind), own.detach(), atol=1e-4 * own.abs().max().item())


def save(folder, name, processor, **config):
    """A model of transformers with its processor. Returns the model, and that processor's inputs for the picture."""
    torch.manual_seed(0)
    model = getattr(transformers, name)(getattr(transformers, name).config_class(**config)).eval()
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor(PICTURE, return_tensors="pt")


def save_vit(folder, name="ViTForImageClassification", **config):
    # The nearest pixel, since Pillow and torchvision round other interpolations differently.
    processor = transformers.ViTImageProcessor(size=SQUARE, resample=Image.Resampling.NEAREST, image_mean=[0.3] * 3)
    return save(folder, name, processor, **VISION, **config)


def by_row(states):
    """(1, width, rows, columns) as a grid's vectors."""
    return torch.stack([states[0, :, y, x] for y in range(states.shape[2]) for x in range(states.shape[3])])


def test_a_vit_gives_its_class_token(tmp_path):
    model, inputs = save_vit(tmp_path, num_labels=7)
    states = model.vit(**inputs).last_hidden_state[0]
    check(tmp_path, patches=states, regions=states[:1], classes=model(**inputs).logits.softmax(1))
    with pytest.raises(InputError, match="gives --kind patches in place of a grid"):
        vectors(tmp_path, "grid")


def test_a_vit_with_a_pooler_and_no_classifier_gives_its_class_token_too(tmp_path):
    model, inputs = save_vit(tmp_path, "ViTModel")
    check(tmp_path, regions=model(**inputs).last_hidden_state[:, 0])
    with pytest.raises(InputError, match="no weights for classifier"):
        vectors(tmp_path, "classes")


def test_dinov2_reads_the_size_of_its_processor_s_crop(tmp_path):
    processor = transformers.BitImageProcessorPil(size=EDGE, crop_size=SQUARE)
    model, inputs = save(tmp_path, "Dinov2Model", processor, **VISION | {"image_size": 64})
    check(tmp_path, regions=model(**inputs).pooler_output, patches=model(**inputs).last_hidden_state[0])


@pytest.mark.parametrize(
    ("name", "processor", "settings", "vision"),
    [
        ("CLIPModel", "CLIPImageProcessorPil", {"size": EDGE, "crop_size": SQUARE}, VISION),
        ("SiglipModel", "SiglipImageProcessorPil", {"size": SQUARE}, VISION),
        (
            "Siglip2Model",
            "Siglip2ImageProcessorPil",
            {"patch_size": 8, "max_num_patches": 16},
            {**TOWER, "patch_size": 8, "num_patches": 16},
        ),
    ],
)
def test_an_image_text_model_gives_the_embedding_that_meets_the_text_s(tmp_path, name, processor, settings, vision):
    processor = getattr(transformers, processor)(**settings)
    model, inputs = save(tmp_path, name, processor, vision_config=vision, text_config=TEXT)
    output = model(input_ids=IDS, **inputs)
    found = vectors(tmp_path, "global")
    np.testing.assert_allclose(found / np.linalg.norm(found), output.image_embeds.detach(), atol=1e-5)
    check(tmp_path, patches=output.vision_model_output.last_hidden_state[0])


def test_clip_s_image_tower_alone_keeps_its_projection(tmp_path):
    processor = transformers.CLIPImageProcessorPil(size=EDGE, crop_size=SQUARE)
    model, inputs = save(tmp_path, "CLIPVisionModelWithProjection", processor, **VISION, projection_dim=6)
    check(tmp_path, regions=model(**inputs).image_embeds)


def test_a_convolutional_model_of_transformers_gives_a_grid(tmp_path):
    processor = transformers.ConvNextImageProcessorPil(size={"shortest_edge": 64}, crop_pct=1.0)
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1], "layer_type": "basic"}
    model, inputs = save(tmp_path, "ResNetModel", processor, **sizes)
    output = model(**inputs)
    check(tmp_path, grid=by_row(output.last_hidden_state), regions=output.pooler_output.flatten(1))
    with pytest.raises(InputError, match="this model gives --kind grid"):
        vectors(tmp_path, "patches")


def save_timm(folder, architecture, size=32, **arguments):
    torch.manual_seed(0)
    own = {"input_size": (3, size, size), "crop_pct": 1.0, "interpolation": "lanczos", "mean": (0.1, 0.5, 0.7)}
    model = timm.create_model(architecture, pretrained_cfg_overlay=own, num_classes=5, **arguments).eval()
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model, timm.data.create_transform(**timm.data.resolve_model_data_config(model))(PICTURE)[None]


@pytest.mark.parametrize(
    ("architecture", "arguments", "kind", "arrange"),
    [
        ("resnet18", {"channels": (8, 8, 8, 16), "zero_init_last": False}, "grid", by_row),
        ("vit_tiny_patch16_224", {"img_size": 64, "embed_dim": 12, "depth": 1}, "patches", lambda states: states[0]),
        (
            "swin_tiny_patch4_window7_224",
            {"img_size": 64, "embed_dim": 6, "depths": (1, 1), "num_heads": (1, 2), "window_size": 4},
            "grid",
            lambda states: states[0].flatten(0, 1),
        ),
    ],
)
def test_a_model_of_timm_gives_what_timm_gives(tmp_path, architecture, arguments, kind, arrange):
    model, pixels = save_timm(tmp_path, architecture, 64, **arguments)
    check(tmp_path, classes=model(pixels).softmax(1), **{kind: arrange(model.forward_features(pixels))})
    model.reset_classifier(0)
    check(tmp_path, regions=model(pixels))


def test_timm_s_own_names_stand_for_its_models_on_the_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("resnet34").mkdir()
    hub = {"resnet18": "timm/resnet18.a1_in1k", "resnet50.tv_in1k": "timm/resnet50.tv_in1k"}
    for name in (*hub, "resnet34", "resnet18.mine", "unknown", "timm/resnet18.a1_in1k"):
        assert hub_name(name) == hub.get(name, name)


def test_bare_weights_are_torchvision_s_resnet_50_and_a_box_is_squashed_to_224(tmp_path):
    torch.manual_seed(0)
    stock = torchvision.models.resnet50(zero_init_residual=True).eval()
    safetensors.torch.save_file(stock.state_dict(), tmp_path / "model.safetensors")
    crop = PICTURE.crop((5, 10, 45, 25)).resize((224, 224), Image.Resampling.BILINEAR)
    pixels = transforms.normalize(transforms.to_tensor(crop), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = stock(pixels[None]).softmax(1).detach()
    np.testing.assert_allclose(vectors(tmp_path, "classes", box=(0.1, 0.2, 0.9, 0.5)), expected, rtol=1e-3)
    config = {"architecture": "resnet50", "num_classes": 1000, "pretrained_cfg": {"input_size": [3, 176, 176]}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    assert ImageEncoder(str(tmp_path), "grid", "fp32").slots == 49


def test_no_code_of_a_model_runs_and_no_pickle_is_read(tmp_path):
    model, _ = save_vit(tmp_path / "own")
    (tmp_path / "own/mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModel": "mine.Model"}}
    (tmp_path / "own/config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="custom code") as refusal:
        vectors(tmp_path / "own", "global")
    assert not (tmp_path / "ran").exists() and "trust_remote_code" not in str(refusal.value)
    save_vit(tmp_path / "pickled")
    (tmp_path / "pickled/model.safetensors").unlink()
    torch.save(model.state_dict(), tmp_path / "pickled/pytorch_model.bin")
    with pytest.raises(InputError, match=r"no model\.safetensors"):
        vectors(tmp_path / "pickled", "global")
    # timm itself would prefer the pickle to safetensors of another name.
    model, pixels = save_timm(tmp_path / "both", "resnet18", channels=(8, 8, 8, 8))
    (tmp_path / "both/model.safetensors").rename(tmp_path / "both/weights.safetensors")
    (tmp_path / "both/pytorch_model.bin").write_text("not to be read")
    check(tmp_path / "both", classes=model(pixels).softmax(1))


def test_a_model_that_would_give_wrong_vectors_is_refused(tmp_path):
    save_vit(tmp_path / "masked", "ViTMAEModel")
    with pytest.raises(InputError, match="other vectors each time"):
        vectors(tmp_path / "masked", "patches")
    model, _ = save_vit(tmp_path / "partial")
    weights = safetensors.torch.load_file(tmp_path / "partial/model.safetensors")
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"need their library's config\.json"):
        vectors(tmp_path, "global")
    del weights["vit.embeddings.cls_token"]
    safetensors.torch.save_file(weights, tmp_path / "partial/model.safetensors")
    with pytest.raises(InputError, match=r"no weights for embeddings\.cls_token"):
        vectors(tmp_path / "partial", "global")


def test_a_set_never_mixes_the_weights_that_one_folder_has_had(emmt, captions):
    captions(("1.jpg", "A ball."))
    command = f"extract c --images {CASES}/images --kind global --model vit --precision fp32"
    save_vit(Path("vit"))
    emmt(command)
    assert "up to date" in emmt(command)
    model, _ = save_vit(Path("vit"), initializer_range=0.3)
    assert "the weights' hash was" in emmt(command, 2)
    emmt(f"{command} --overwrite")
    expected = vectors("vit", "global", Image.open(CASES / "images/1.jpg"))
    np.testing.assert_allclose(Features(Corpus.open("c"), "global", "train").of_caption(0), expected, atol=2e-3)

    model.vit.layernorm.weight.data *= 1e6
    model.save_pretrained("vit")
    assert "float16 cannot hold" in emmt(f"{command} --overwrite", 2)
    shutil.rmtree("vit")
    assert "up to date" in emmt(command)
