"""ResNet-50 as a frozen feature extractor."""

import itertools
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import Box
from fairseq_emmt.formats.files import hash_file
from fairseq_emmt.prepare.hub import model_folder
from fairseq_emmt.training.precision import best_device, uses_bf16

SIZE = 224
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "interpolation": "bilinear"}


class ResNet50:
    """Weights in torchvision's layout, such as timm's, from `model.safetensors`."""

    width = 2048
    grid_slots = (SIZE // 32) ** 2

    def __init__(self, model: str, precision: str, batch_size: int | None = None) -> None:
        import torchvision

        self._device = best_device()
        self._dtype = torch.bfloat16 if uses_bf16(precision, self._device) else torch.float32
        self.batch_size = batch_size or (128 if self._device.type == "cuda" else 16)
        folder = model_folder(model)
        network = torchvision.models.resnet50().eval()
        try:
            network.load_state_dict(safetensors.torch.load_file(folder / "model.safetensors"))
            self._preprocessing = _read_preprocessing(folder / "config.json")
        except (OSError, ValueError, RuntimeError, safetensors.SafetensorError):
            raise InputError(
                f"--model {model} has no model.safetensors with ResNet-50 weights in torchvision's layout, "
                "or a damaged config.json"
            ) from None
        _fold_batch_norms(network)
        trunk = nn.Sequential(*list(network.children())[:-2])
        self._trunk = trunk.to(self._device, self._dtype).to(memory_format=torch.channels_last)
        self._resample = Image.Resampling[self._preprocessing["interpolation"].upper()]
        self.description = {
            "weights_sha256": hash_file(folder / "model.safetensors"),
            "precision": str(self._dtype).removeprefix("torch."),
            "size": SIZE,
            **self._preprocessing,
        }

    def crop(self, image: Image.Image, box: Box) -> np.ndarray:
        """(SIZE, SIZE, 3): the box squashed to a square, so that none of the object is cut off."""
        left = min(round(box[0] * image.width), image.width - 1)
        top = min(round(box[1] * image.height), image.height - 1)
        right = max(round(box[2] * image.width), left + 1)
        bottom = max(round(box[3] * image.height), top + 1)
        return np.asarray(image.crop((left, top, right, bottom)).resize((SIZE, SIZE), self._resample))

    @torch.inference_mode()
    def grids(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """(crops, grid_slots, width): the last stage's map, row by row. Its mean is the pooled vector."""
        pixels = torch.from_numpy(np.stack(crops)).to(self._device) / 255  # (crops, SIZE, SIZE, 3)
        mean, std = (pixels.new_tensor(self._preprocessing[key]) for key in ("mean", "std"))
        maps = self._trunk(((pixels - mean) / std).permute(0, 3, 1, 2).to(self._dtype))
        return maps.flatten(2).transpose(1, 2).float().cpu().numpy()


def _read_preprocessing(path: Path) -> dict:
    config = json.loads(path.read_bytes()).get("pretrained_cfg", {}) if path.exists() else {}
    return {key: config.get(key, default) for key, default in _IMAGENET.items()}


def _fold_batch_norms(network: nn.Module) -> None:
    """Each batch norm follows a convolution, whose weights can absorb it and save a pass over memory."""
    for parent in list(network.modules()):
        for (name, first), (norm_name, second) in itertools.pairwise(list(parent.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, norm_name, nn.Identity())
