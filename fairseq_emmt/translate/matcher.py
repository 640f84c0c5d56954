"""An image-text model of transformers, which says how well a sentence fits a picture."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from fairseq_emmt.core.device import best_device, uses_bf16
from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.images import load_image
from fairseq_emmt.pretrained.public import load_public, load_weights

_BATCHES = {"cpu": (12, 4), "cuda": (192, 64)}  # texts and images; a CPU is fastest with what fits its cache
_REMEMBERED_IMAGES = 50_000  # 150 MB of the default model's vectors
_SIGLIP_LENGTH = 64

_File = tuple[Path, int, int]


def matcher_settings(name: str) -> Any:
    """Refuses a wrong name or kind of model without fetching its weights."""
    config = load_public(name, "AutoConfig")
    if not (hasattr(config, "text_config") and hasattr(config, "vision_config")):
        raise InputError(f"--rerank-model {name} is a {config.model_type} model, not one like SigLIP or CLIP")
    return config


class Matcher:
    """`name` is a hub name or a folder."""

    def __init__(self, name: str, device: str) -> None:
        config = matcher_settings(name)
        self._model = model = load_weights(name, "AutoModel", attention="eager").to(best_device(device))
        if not all(hasattr(model, method) for method in ("get_text_features", "get_image_features")):
            raise InputError(f"--rerank-model {name} gives no vector for a text or for an image, as SigLIP and CLIP do")
        self._tokenizer, self._processor = load_public(name, "AutoTokenizer"), load_public(name, "AutoImageProcessor")
        self._scale = (model.logit_scale.exp() if hasattr(model, "logit_scale") else 1 / model.temperature).item()
        # SigLIP has only ever read lower case, padded to its full length, and sums a text up in its last position.
        self._siglip = config.model_type.startswith("siglip")
        self._longest = min(config.text_config.max_position_embeddings, self._tokenizer.model_max_length)
        self._seen: dict[_File, Tensor] = {}
        self._bf16 = uses_bf16("auto", model.device)
        _tune(model, self._bf16)

    def logits(self, pairs: Sequence[tuple[str, Path]]) -> list[float]:
        """The model's own scaled cosine, for each text and its image."""
        text_batch, image_batch = _BATCHES[self._model.device.type]
        texts = _in_batches(self._read_texts, [text for text, _ in pairs], text_batch)
        files = {path: _file(path) for _, path in pairs}
        unseen = [one for one in files.values() if one not in self._seen]
        self._seen |= _in_batches(self._read_images, unseen, image_batch)
        found = [self._scale * float(texts[text] @ self._seen[files[path]]) for text, path in pairs]
        while len(self._seen) > _REMEMBERED_IMAGES:
            del self._seen[next(iter(self._seen))]
        return found

    def _read_texts(self, texts: list[str]) -> Tensor:
        """(texts, width)"""
        inputs = self._tokenizer(
            [text.lower() for text in texts] if self._siglip else texts,
            padding="max_length" if self._siglip else True,
            truncation=True,
            max_length=min(self._longest, _SIGLIP_LENGTH) if self._siglip else self._longest,
            return_attention_mask=not self._siglip,
            return_tensors="pt",
        )
        return self._unit_vectors(self._model.get_text_features, inputs)

    def _read_images(self, files: list[_File]) -> Tensor:
        """(images, width). Each is scaled down before the next is opened."""
        each = [self._processor(images=[load_image(path)], return_tensors="pt") for path, _, _ in files]
        inputs = {name: torch.cat([one[name] for one in each]) for name in each[0]}
        return self._unit_vectors(self._model.get_image_features, inputs)

    @torch.inference_mode()
    def _unit_vectors(self, features: Any, inputs: Any) -> Tensor:
        device = self._model.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self._bf16):
            vectors = features(**{name: x.to(device) for name, x in inputs.items()}, return_dict=True).pooler_output
        return torch.nn.functional.normalize(vectors.float(), dim=1).cpu()


def _tune(model: Any, bf16: bool) -> None:
    for layer in list(model.modules()):
        if bf16 and isinstance(layer, torch.nn.Linear):  # or autocast would convert it for every batch
            layer.bfloat16()
        # torch's tanh form takes up to a quarter of SigLIP's time, and is within 0.0005 of the exact one.
        if type(getattr(layer, "activation_fn", None)).__name__ == "GELUTanh":
            layer.activation_fn = torch.nn.GELU()


def _file(path: Path) -> _File:
    """With its time and size, since a server may keep writing new pictures to one name."""
    status = path.stat()
    return path.resolve(), status.st_mtime_ns, status.st_size


def _in_batches(read: Callable[[list], Tensor], items: list, size: int) -> dict[Any, Tensor]:
    """The vector of each different item."""
    items = list(dict.fromkeys(items))
    vectors = (vector for start in range(0, len(items), size) for vector in read(items[start : start + size]))
    return dict(zip(items, vectors, strict=True))
