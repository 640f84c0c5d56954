"""Pretrained weights, by hub name or from a folder."""

from pathlib import Path

from fairseq_emmt.errors import InputError


def model_folder(model: str) -> Path:
    """A local folder with the model's settings and safetensors weights. Pickled weights are never fetched."""
    if Path(model).is_dir():
        return Path(model)

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=["*.json", "*.txt", "*.safetensors"]))
    except Exception as error:  # the hub's errors share no base class across its versions
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"--model {model} is not a folder, and the model hub did not give it: {reason}") from None
