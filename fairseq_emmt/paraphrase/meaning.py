"""How far a paraphrase lies from its original in BERT's space."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from tqdm import tqdm

from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.hub import model_folder

_BATCH = 32


def embed(sentences: Iterable[str], model: str) -> dict[str, np.ndarray]:
    """Each sentence's (width,) mean of the last layer over its own tokens, without [CLS], [SEP] and padding."""
    import torch
    import transformers

    device, folder = best_device(), model_folder(model)
    transformers.logging.set_verbosity_error()  # it would list the unused pre-training head
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        network = transformers.AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"--model {model} is not a text encoder: {str(error).splitlines()[0]}") from None
    network.to(device).eval()
    limit = min(tokenizer.model_max_length, network.config.max_position_embeddings)
    ordered, vectors = sorted(dict.fromkeys(sentences), key=len), dict[str, np.ndarray]()
    for start in tqdm(range(0, len(ordered), _BATCH), "embed", unit="batch", delay=2):
        batch = ordered[start : start + _BATCH]
        inputs = tokenizer(
            batch, padding=True, truncation=True, max_length=limit, return_special_tokens_mask=True, return_tensors="pt"
        ).to(device)
        real = 1 - inputs.pop("special_tokens_mask").unsqueeze(-1)  # (batch, tokens, 1); padding counts as special
        with torch.inference_mode():
            states = network(**inputs).last_hidden_state  # (batch, tokens, width)
        means = (states * real).sum(1) / real.sum(1).clamp(min=1)
        vectors.update(zip(batch, means.float().cpu().numpy(), strict=True))
    return vectors


def distances(pairs: Sequence[tuple[str, str]], vectors: Mapping[str, np.ndarray]) -> dict[str, float]:
    """The mean squared error and the cosine distance, each with the standard error of its mean."""
    a, b = (np.array([vectors[sentence] for sentence in side], np.float64) for side in zip(*pairs, strict=True))
    norms = np.maximum(np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1), 1e-12)
    found: dict[str, float] = {"pairs": len(pairs)}
    for name, values in (("mse", ((a - b) ** 2).mean(1)), ("cosine", 1 - (a * b).sum(1) / norms)):
        found |= {name: float(values.mean()), f"{name}_error": float(values.std() / max(len(values) - 1, 1) ** 0.5)}
    return found
