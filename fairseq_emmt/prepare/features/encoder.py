"""The frozen image encoder, which turns boxes and whole images into vectors."""

import itertools
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fairseq_emmt.core.device import best_device, uses_bf16
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import WHOLE_IMAGE, Box
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.prepare.features.networks import hub_name, read_network
from fairseq_emmt.prepare.hub import model_folder


class ImageEncoder:
    """Gives `slots` vectors of `width` numbers for each crop, as features of one `kind`.

    `model` is the hub name or the folder of any vision model of timm or transformers.
    """

    def __init__(
        self, model: str, kind: str, precision: str = "auto", batch_size: int | None = None, where: str | None = None
    ) -> None:
        device, folder = best_device(where), model_folder(hub_name(model))
        dtype = torch.bfloat16 if uses_bf16(precision, device) else torch.float32
        self.kind, self.batch_size = kind, batch_size or (128 if device.type == "cuda" else 16)
        self._like = torch.empty(0, device=device, dtype=dtype)
        try:
            self._network = network = read_network(folder, kind == "classes")
            network.module.eval().float()
            if network.is_resnet50:
                _fold_batch_norms(network.module)
                network.module.to(memory_format=torch.channels_last)
            network.module.to(device, dtype)
            self.slots, self.width = self._try_out()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the libraries' errors share no base class
            reason = str(error).strip().partition("\n")[0]
            raise InputError(f"--model {model} cannot give {kind} features: {reason}") from None
        hashes, (height, width) = [hash_file(path) for path in network.files], network.size
        self.libraries = ("torch", network.library, "pillow")
        self.description = {
            "weights_sha256": hashes[0] if len(hashes) == 1 else hash_value(hashes),
            "precision": str(dtype).removeprefix("torch."),
            "size": height if height == width else [height, width],
            **network.preprocessing,
        }

    def _try_out(self) -> tuple[int, ...]:
        crop = self.crop(Image.radial_gradient("L").convert("RGB"), WHOLE_IMAGE)
        first, second = self.vectors([crop]), self.vectors([crop])
        if np.linalg.norm(first - second) > 1e-2 * np.linalg.norm(first):
            raise InputError("it gives other vectors each time, as a model does that hides patches at random")
        return first.shape

    def crop(self, image: Image.Image, box: Box) -> np.ndarray:
        """(height, width, 3): the box squashed to the model's size, so that none of the object is cut off."""
        left = min(round(box[0] * image.width), image.width - 1)
        top = min(round(box[1] * image.height), image.height - 1)
        right = max(round(box[2] * image.width), left + 1)
        bottom = max(round(box[3] * image.height), top + 1)
        height, width = self._network.size
        resample = Image.Resampling[self._network.preprocessing["interpolation"].upper()]
        return np.asarray(image.crop((left, top, right, bottom)).resize((width, height), resample))

    @torch.inference_mode()
    def vectors(self, crops: Sequence[np.ndarray]) -> np.ndarray:
        """(crops * slots, width). A grid goes row by row, and patches come after any class token."""
        states, summary = self._network(crops, self._like)
        if self.kind == "grid":
            if states.ndim != 4:
                raise InputError("it is a Vision Transformer, which gives --kind patches in place of a grid")
            summary = states.permute(0, 2, 3, 1).flatten(0, 2)
        elif self.kind == "patches":
            if states.ndim != 3:
                raise InputError("that needs a Vision Transformer, and this model gives --kind grid")
            summary = states.flatten(0, 1)
        return (summary.float().softmax(1) if self.kind == "classes" else summary.float()).cpu().numpy()


def _fold_batch_norms(network: nn.Module) -> None:
    """In a ResNet each batch norm follows a convolution, whose weights can absorb it and save a pass over memory."""
    for parent in list(network.modules()):
        for (name, first), (norm_name, second) in itertools.pairwise(list(parent.named_children())):
            if type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(first, second))
                setattr(parent, norm_name, nn.Identity())
