"""What the frozen feature extractors share."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from fairseq_emmt.formats.entities import Box
from fairseq_emmt.training.precision import best_device, uses_bf16


class Network:
    """Gives `slots` vectors of `width` numbers for each crop, as features of one `kind`."""

    width: int
    slots: int
    description: dict[str, Any]

    def __init__(self, kind: str, precision: str, batch_size: int | None) -> None:
        self.kind, self.device = kind, best_device()
        self.dtype = torch.bfloat16 if uses_bf16(precision, self.device) else torch.float32
        self.batch_size = batch_size or (128 if self.device.type == "cuda" else 16)

    def describe(self, weights: str, size: int, preprocessing: dict[str, Any]) -> None:
        """`weights` is their hash, and `preprocessing` has `mean`, `std` and `interpolation`."""
        precision = str(self.dtype).removeprefix("torch.")
        self.description = {"weights_sha256": weights, "precision": precision, "size": size, **preprocessing}

    def crop(self, image: Image.Image, box: Box) -> np.ndarray:
        """(size, size, 3): the box squashed to a square, so that none of the object is cut off."""
        left = min(round(box[0] * image.width), image.width - 1)
        top = min(round(box[1] * image.height), image.height - 1)
        right = max(round(box[2] * image.width), left + 1)
        bottom = max(round(box[3] * image.height), top + 1)
        size, resample = self.description["size"], Image.Resampling[self.description["interpolation"].upper()]
        return np.asarray(image.crop((left, top, right, bottom)).resize((size, size), resample))

    def pixels(self, crops: Sequence[np.ndarray]) -> torch.Tensor:
        """(crops, 3, size, size), normalised."""
        pixels = torch.from_numpy(np.stack(crops)).to(self.device) / 255
        mean, std = (pixels.new_tensor(self.description[key]) for key in ("mean", "std"))
        return ((pixels - mean) / std).permute(0, 3, 1, 2).to(self.dtype)

    def vectors(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """(crops * slots, width)"""
        raise NotImplementedError


def read_preprocessing(folder: Path) -> dict[str, Any]:
    """What `Network.describe` needs to know of a model in the layout of transformers."""
    settings = json.loads((folder / "preprocessor_config.json").read_bytes())
    interpolation = Image.Resampling(settings.get("resample", 2)).name.lower()
    return {"mean": settings["image_mean"], "std": settings["image_std"], "interpolation": interpolation}
