"""Pretrained weights, by hub name or from a folder."""

from contextlib import suppress
from pathlib import Path

from fairseq_emmt.errors import InputError

_WANTED = (".json", ".txt", ".safetensors")


def model_folder(model: str) -> Path:
    """A local folder with the model's settings and safetensors weights. Pickled weights are never fetched."""
    if Path(model).is_dir():
        return Path(model)

    from huggingface_hub import hf_hub_download, model_info, try_to_load_from_cache

    try:
        # File by file, as timm and transformers fetch them: not every mirror can list a revision, as a snapshot needs.
        names = [file.rfilename for file in model_info(model).siblings or []]
        paths = [hf_hub_download(model, name) for name in names if "/" not in name and name.endswith(_WANTED)]
    except Exception as error:  # the hub's errors share no base class across its versions
        with suppress(ValueError):  # not a hub's name at all
            for weights in ("model.safetensors", "model.safetensors.index.json"):
                if isinstance(cached := try_to_load_from_cache(model, weights), str):
                    return Path(cached).parent
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"--model {model} is not a folder, and the model hub did not give it: {reason}") from None
    if not paths:
        raise InputError(f"--model {model} has neither settings nor safetensors weights")
    return Path(paths[0]).parent
