"""ResNet-50 as a frozen feature extractor."""

import itertools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_file
from fairseq_emmt.prepare.hub import model_folder
from fairseq_emmt.prepare.network import Network, read_preprocessing

SIZE = 224
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "interpolation": "bilinear"}
_STANDARD = {"hidden_act": "relu", "downsample_in_first_stage": False, "downsample_in_bottleneck": False}
"""Settings of transformers that change what a ResNet computes, but not the shapes of its weights."""
_RENAMED = {
    r"classifier\.1": "fc",
    r"resnet\.embedder\.embedder\.convolution": "conv1",
    r"resnet\.embedder\.embedder\.normalization": "bn1",
    r"resnet\.encoder\.stages\.(\d)\.layers": "layer{}",
    r"shortcut\.convolution": "downsample.0",
    r"shortcut\.normalization": "downsample.1",
    r"layer\.(\d)\.convolution": "conv{}",
    r"layer\.(\d)\.normalization": "bn{}",
}
"""Parts of a weight's name in transformers, and in torchvision, which counts these from one."""


class ResNet50(Network):
    """Weights from `model.safetensors`, in the layout of torchvision and timm or in that of transformers."""

    width = 2048
    grid_slots = (SIZE // 32) ** 2

    def __init__(self, model: str, precision: str, batch_size: int | None = None, kind: str = "global") -> None:
        import torchvision

        super().__init__(kind, precision, batch_size)
        if kind == "patches":
            raise InputError(f"--kind patches needs a Vision Transformer; --model {model} may give --kind grid")
        folder = model_folder(model)
        network = torchvision.models.resnet50().eval()
        try:
            weights, preprocessing = _read_model(folder)
            network.load_state_dict(weights)
        except InputError:
            raise
        except (OSError, ValueError, KeyError, RuntimeError, safetensors.SafetensorError):
            raise InputError(
                f"--model {model} has no model.safetensors with ResNet-50 weights in torchvision's layout or that of "
                "transformers, or a damaged config.json or preprocessor_config.json"
            ) from None
        _fold_batch_norms(network)
        trunk, self._classifier = nn.Sequential(*list(network.children())[:-2]), network.fc
        self._trunk = trunk.to(self.device, self.dtype).to(memory_format=torch.channels_last)
        self.slots = self.grid_slots if kind == "grid" else 1
        if kind == "classes":
            self.width = network.fc.out_features
        self.describe(hash_file(folder / "model.safetensors"), SIZE, preprocessing)

    @torch.inference_mode()
    def grids(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """(crops, grid_slots, 2048): the last stage's map, row by row. Its mean is the pooled vector."""
        return self._trunk(self.pixels(crops)).flatten(2).transpose(1, 2).float().cpu().numpy()

    @torch.inference_mode()
    def vectors(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        grids = self.grids(crops)
        if self.kind == "classes":
            return self._classifier(torch.from_numpy(grids.mean(axis=1))).softmax(1).numpy()
        return grids.reshape(-1, self.width) if self.kind == "grid" else grids.mean(axis=1)


def _read_model(folder: Path) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    """The weights under torchvision's names, and how their images are prepared."""
    weights, path = safetensors.torch.load_file(folder / "model.safetensors"), folder / "config.json"
    config = json.loads(path.read_bytes()) if path.exists() else {}
    if config.get("model_type") != "resnet":
        return weights, {key: config.get("pretrained_cfg", {}).get(key, usual) for key, usual in _IMAGENET.items()}
    for key, usual in _STANDARD.items():
        if config.get(key, usual) != usual:
            raise InputError(f"{path} sets {key} to {config[key]}, so --model is not the standard ResNet-50")
    return {_torchvision_name(name): weight for name, weight in weights.items()}, read_preprocessing(folder)


def _torchvision_name(name: str) -> str:
    for old, new in _RENAMED.items():
        if found := re.search(old, name):
            name = name.replace(found[0], new.format(*(int(number) + 1 for number in found.groups())))
    return name


def _fold_batch_norms(network: nn.Module) -> None:
    """Each batch norm follows a convolution, whose weights can absorb it and save a pass over memory."""
    for parent in list(network.modules()):
        for (name, first), (norm_name, second) in itertools.pairwise(list(parent.named_children())):
            if isinstance(first, nn.Conv2d) and isinstance(second, nn.BatchNorm2d):
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, norm_name, nn.Identity())
