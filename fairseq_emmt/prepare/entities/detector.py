"""OWL-ViT: the best box for each phrase."""

from collections.abc import Sequence

import torch
from PIL import Image

from fairseq_emmt.core.device import best_device, uses_bf16
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.entities import Box
from fairseq_emmt.prepare.hub import model_folder


class Detector:
    def __init__(self, model: str, precision: str, device: str | None = None) -> None:
        import transformers

        self._device = best_device(device)
        self._bf16 = uses_bf16(precision, self._device)
        folder = model_folder(model)
        try:
            kind = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False).model_type
            if kind != "owlvit":
                raise ValueError(f"it is of the type {kind}")
            self._processor = transformers.OwlViTProcessor.from_pretrained(folder)
            network = transformers.OwlViTForObjectDetection.from_pretrained(folder, use_safetensors=True)
        except (OSError, ValueError) as error:
            raise InputError(f"--model {model} is not an OWL-ViT model in safetensors: {error}") from None
        self._network = network.to(self._device).eval()
        if self._bf16:  # autocast would round these weights anew for every image
            for module in network.modules():
                if isinstance(module, torch.nn.Linear):
                    module.bfloat16()

    @torch.inference_mode()
    def locate(self, image: Image.Image, phrases: Sequence[str]) -> list[tuple[Box, float]]:
        """A box and its score for each phrase, all from one pass over the image."""
        length = self._network.config.text_config.max_position_embeddings
        text = self._processor.tokenizer(
            list(phrases), padding="max_length", truncation=True, max_length=length, return_tensors="pt"
        )
        pixels = self._processor.image_processor(image, return_tensors="pt")
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16):
            output = self._network(**text.to(self._device), **pixels.to(self._device))
        logits, best = output.logits[0].float().max(dim=0)  # (patches, phrases) to (phrases,)
        # The processor squashes the image without padding, so these are fractions of the original.
        centres, sizes = output.pred_boxes[0, best].float().split(2, dim=1)  # (phrases, 2) each
        corners = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=1).clamp(0, 1)
        boxes = [tuple(round(value, 5) for value in box) for box in corners.tolist()]
        return [(box, round(score, 5)) for box, score in zip(boxes, logits.sigmoid().tolist(), strict=True)]
