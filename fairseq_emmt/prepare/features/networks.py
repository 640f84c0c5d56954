"""A pretrained vision model of timm or of transformers, built by its own library from a folder of safetensors."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from PIL import Image

from fairseq_emmt.errors import InputError

RESNET50_SIZE = (224, 224)
"""As in the papers, whose grid is 7 x 7, whichever size the weights were trained at."""
_RESNET50_LAYERS = ("bottleneck", 3, 4, 6, 3)
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "interpolation": "bilinear"}


class Activations(NamedTuple):
    """`states` is a map (images, width, rows, columns) or a sequence (images, tokens, width).

    `summary` (images, width) is what a classifier reads or, if classes were asked for, what it gives.
    """

    states: torch.Tensor
    summary: torch.Tensor


def hub_name(model: str) -> str:
    """`timm/resnet18.a1_in1k` for `resnet18`, as timm's users write it. Any other name stays as it is."""
    if "/" in model or Path(model).exists():
        return model
    import timm

    with suppress(RuntimeError):  # no such weights
        return getattr(timm.get_pretrained_cfg(model), "hf_hub_id", None) or model
    return model


def read_network(folder: Path, classes: bool) -> "TimmNetwork | TransformersNetwork":
    if not any(folder.glob("*.safetensors")):
        raise InputError("it has no model.safetensors; other weight files are not read, since they could run code")
    path = folder / "config.json"
    config = json.loads(path.read_bytes()) if path.exists() else {}
    is_timm = config.get("model_type", "timm_wrapper") == "timm_wrapper"
    return TimmNetwork(folder, config, classes) if is_timm else TransformersNetwork(folder, config, classes)


class TimmNetwork:
    """Weights with no `architecture` in a config.json are a ResNet-50, which torchvision lays out as timm does."""

    library = "timm"
    module: Any

    def __init__(self, folder: Path, config: dict[str, Any], classes: bool) -> None:
        import timm

        self._classes = classes
        self.files = [*folder.glob("model.safetensors")] or sorted(folder.glob("*.safetensors"))[:1]
        # timm is handed the weights, since its own search of a folder takes pickles too.
        source: dict[str, Any] = {"source": "", "state_dict": safetensors.torch.load_file(self.files[0])}
        if "architecture" in config:
            self.module = timm.create_model(f"local-dir:{folder}", pretrained=True, pretrained_cfg_overlay=source)
            self.module.pretrained_cfg.pop("state_dict", None)
            settings = timm.data.resolve_model_data_config(self.module)
        else:
            self.module, settings = timm.create_model("resnet50"), _IMAGENET | config.get("pretrained_cfg", {})
            try:
                self.module.load_state_dict(source["state_dict"])
            except RuntimeError:
                raise InputError("weights other than a ResNet-50's need their library's config.json") from None
        if classes and not self.module.num_classes:
            raise InputError("it has no classifier, which --kind classes needs")
        self.is_resnet50 = self.module.pretrained_cfg["architecture"] == "resnet50"
        self.size = RESNET50_SIZE if self.is_resnet50 else tuple(settings["input_size"][1:])
        self.preprocessing: dict[str, Any] = {key: settings[key] for key in _IMAGENET}

    def __call__(self, crops: Sequence[np.ndarray], like: torch.Tensor) -> Activations:
        pixels = torch.from_numpy(np.stack(crops)).to(like.device) / 255  # (images, height, width, 3)
        mean, std = (pixels.new_tensor(self.preprocessing[key]) for key in ("mean", "std"))
        states = self.module.forward_features(((pixels - mean) / std).permute(0, 3, 1, 2).to(like))
        summary = self.module.forward_head(states, pre_logits=not self._classes)
        channels_last = states.ndim == 4 and getattr(self.module, "output_fmt", None) == "NHWC"
        return Activations(states.permute(0, 3, 1, 2) if channels_last else states, summary)


class TransformersNetwork:
    """Of an image-text model such as CLIP, the image tower, whose summary is the embedding that meets the text's."""

    library = "transformers"

    def __init__(self, folder: Path, saved: dict[str, Any], classes: bool) -> None:
        import transformers

        self._processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        loader: Any = transformers.AutoModelForImageClassification if classes else transformers.AutoModel
        if not classes and saved.get("architectures") == ["CLIPVisionModelWithProjection"]:
            loader = transformers.CLIPVisionModelWithProjection  # AutoModel would drop the projection
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # its report lists weights that are not needed here
        try:
            self.module, loading = loader.from_pretrained(
                folder, use_safetensors=True, trust_remote_code=False, output_loading_info=True
            )
        finally:
            transformers.logging.set_verbosity(verbosity)
        config, self._classes = self.module.config, classes
        if config.is_encoder_decoder:
            raise InputError(f"a {config.model_type} gives a decoder's states, not an image's")
        # A ViT's pooler is a layer after the class token that its classifier does not use, and few files hold.
        if hasattr(getattr(self.module, "pooler", None), "dense"):
            self.module.pooler = None
        if hasattr(self.module, "text_model"):
            del self.module.text_model
        if missing := set(loading["missing_keys"]) & self.module.state_dict().keys():
            raise InputError(f"it has no weights for {min(missing)}{', which --kind classes needs' * classes}")
        self.is_resnet50 = config.model_type == "resnet" and (config.layer_type, *config.depths) == _RESNET50_LAYERS
        self.files = [*folder.glob("model.safetensors")] * self.is_resnet50 or sorted(folder.glob("*.safetensors"))
        self.size = RESNET50_SIZE if self.is_resnet50 else self._own_size()
        interpolation = Image.Resampling(self._processor.resample).name.lower()
        mean, std = (getattr(self._processor, key, None) for key in ("image_mean", "image_std"))
        self.preprocessing: dict[str, Any] = {"mean": mean, "std": std, "interpolation": interpolation}
        self._processor.do_resize = self._processor.do_center_crop = False  # crops arrive at that size

    def _own_size(self) -> tuple[int, ...]:
        inputs = self._processor(Image.new("RGB", (64, 64)), return_tensors="pt")
        if "spatial_shapes" in inputs:  # SigLIP 2's NaFlex takes an image cut into patches
            return tuple((inputs["spatial_shapes"][0] * self._processor.patch_size).tolist())
        return tuple(inputs["pixel_values"].shape[-2:])

    def __call__(self, crops: Sequence[np.ndarray], like: torch.Tensor) -> Activations:
        inputs = self._processor([Image.fromarray(crop) for crop in crops], return_tensors="pt").to(like.device)
        inputs["pixel_values"] = inputs["pixel_values"].to(like)
        if self._classes:
            logits = self.module(**inputs).logits
            return Activations(logits, logits)
        output = getattr(self.module, "get_image_features", self.module)(**inputs)
        states, pooled = output.last_hidden_state, output.get("image_embeds", output.get("pooler_output"))
        if pooled is not None:
            return Activations(states, pooled.flatten(1))
        if states.ndim == 4:
            return Activations(states, states.mean((2, 3)))
        only_patches = math.isqrt(states.shape[1]) ** 2 == states.shape[1]
        return Activations(states, states.mean(1) if only_patches else states[:, 0])
