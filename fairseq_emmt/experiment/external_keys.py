"""The keys of a system that is not trained."""

import os
import re
from pathlib import Path

from fairseq_emmt.experiment.sections import Section
from fairseq_emmt.experiment.settings import External
from fairseq_emmt.translate import rerank
from fairseq_emmt.translate.models import default_beam
from fairseq_emmt.translate.search import Search

SHARED_MODEL_KEYS = ("sources", "images", "allow_missing_images", "rerank_model", "rerank_weight")
MODEL_KEYS = ("beam", "length_penalty", "rerank", "shuffle_images")

_TRAINED_KEYS = ("recipe", "train", "decode", "without", "checkpoint", "ensemble", "tested", "reference")
_CHECKPOINTS = re.compile(r"(\{checkpoint:[^{}\s]+\}:)*\{checkpoint:[^{}\s]+\}")
_HUB_NAME = re.compile(r"\w[\w.-]*(/[\w.-]+)?(?<!\.pt)")


def read_external(own: Section, top: Section) -> External | None:
    """None for a system that has neither `model` nor `outputs`."""

    def giving(key: str) -> Section:
        return own if key in own.values else top

    def refuse(cause: str, *keys: str) -> None:
        for key in own.values.keys() & keys:
            raise own.error(key, cause)

    if "model" not in own.values:
        refuse("goes only with `model`", *SHARED_MODEL_KEYS, *MODEL_KEYS)
        if "outputs" not in own.values:
            return None
    refuse("does not go with `model` or `outputs`, which are not trained or decoded by fairseq", *_TRAINED_KEYS)
    if "outputs" in own.values:
        refuse("give either this or `outputs`", "model")
        if (outputs := own.place("outputs")) is None:
            raise own.error("outputs", 'name the files, as "llm/{split}.txt"')
        return External(outputs=str(outputs))
    name = own.values["model"] if _CHECKPOINTS.fullmatch(own.get("model", str)) else _model(own, "model")
    with own.blame(""):
        beam = default_beam(Path(name)) if os.path.isabs(name) else Search.beam
        checked = Search(own.get("beam", int, default=beam), own.number("length_penalty", 1))
    search: dict = {"beam": checked.beam, "length_penalty": checked.length_penalty}
    if reranks := own.get("rerank", bool):
        weight = giving("rerank_weight").number("rerank_weight", rerank.DEFAULT_WEIGHT)
        if not 0 <= weight <= rerank.MAX_WEIGHT:
            raise giving("rerank_weight").error("rerank_weight", f"must be between 0 and {rerank.MAX_WEIGHT}")
        model = _model(giving("rerank_model"), "rerank_model", rerank.DEFAULT_MODEL)
        search |= {"rerank": True, "rerank_model": model, "rerank_weight": weight}
    else:
        refuse("needs `rerank = true`", "rerank_model", "rerank_weight")
    # A folder at the top is for reranking. A fusion model, which reads images itself, names its own.
    images = (giving("images") if reranks else own).place("images")
    if images is None:
        refuse('needs images = "FOLDER"', *(key for key in ("rerank", "shuffle_images") if own.values.get(key)))
    return External(
        model=name,
        search=search,
        sources=str(giving("sources").place("sources") or ""),
        images=str(images or ""),
        allow_missing_images=giving("allow_missing_images").get("allow_missing_images", bool, default=False),
        shuffle_images=own.get("shuffle_images", bool, default=False),
    )


def _model(section: Section, key: str, default: str = "") -> str:
    """An absolute path, or else a hub name."""
    path, name = section.place(key), section.get(key, str, default=default)
    if path is not None and path.exists():
        return str(path.resolve())
    if not _HUB_NAME.fullmatch(name):
        raise section.error(key, f"{name!r} does not exist, and is neither a hub name nor {{checkpoint:SYSTEM}}")
    return name
