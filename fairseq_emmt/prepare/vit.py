"""A Vision Transformer as a frozen feature extractor."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.prepare.network import Network, read_preprocessing

TYPES = ("vit", "dinov2")


class ViT(Network):
    """A ViT or DINOv2 in the layout of transformers. Its `global` vector is the class token's last state."""

    def __init__(self, model: str, folder: Path, kind: str, precision: str, batch_size: int | None) -> None:
        import transformers
        from safetensors import SafetensorError

        super().__init__(kind, precision, batch_size)
        if kind == "grid":
            raise InputError(f"--model {model} is a Vision Transformer, which gives --kind patches in place of a grid")
        loader = transformers.AutoModelForImageClassification
        try:
            settings = json.loads((folder / "preprocessor_config.json").read_bytes())
            preprocessing = read_preprocessing(folder)
            network, loading = loader.from_pretrained(folder, use_safetensors=True, output_loading_info=True)
        except (OSError, ValueError, KeyError, RuntimeError, SafetensorError) as error:
            raise InputError(f"--model {model} is not a whole Vision Transformer in safetensors: {error}") from None
        if missing := [key for key in loading["missing_keys"] if kind == "classes" or "classifier" not in key]:
            raise InputError(f"--model {model} has no weights for {min(missing)}, which --kind {kind} needs")
        config, crop = network.config, settings.get("crop_size")
        self._network = network.eval().to(self.device, self.dtype)
        size = crop["height"] if settings.get("do_center_crop") and isinstance(crop, dict) else config.image_size
        self.width = config.num_labels if kind == "classes" else config.hidden_size
        self.slots = 1 + (size // config.patch_size) ** 2 if kind == "patches" else 1
        hashes = [hash_file(path) for path in sorted(folder.glob("*.safetensors"))]
        self.describe(hashes[0] if len(hashes) == 1 else hash_value(hashes), size, preprocessing)

    @torch.inference_mode()
    def vectors(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        if self.kind == "classes":
            return self._network(self.pixels(crops)).logits.float().softmax(1).cpu().numpy()
        states = self._network.base_model(self.pixels(crops)).last_hidden_state  # (crops, 1 + patches, width)
        return states[:, : self.slots].flatten(0, 1).float().cpu().numpy()
