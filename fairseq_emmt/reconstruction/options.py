"""EMMT's options, and what a checkpoint records of them."""

from dataclasses import dataclass
from typing import Any, Optional

from fairseq_emmt.core.options import choose, option
from fairseq_emmt.formats.checkpoints import record_of
from fairseq_emmt.formats.entities import REPLACEMENTS

SCHEMES = ("SR", "SS", "T")
FILLERS = ("vo", "ro", "rw", "mlm")
OBJECT_FILLERS = ("vo", "ro")


@dataclass
class ReconstructionOptions:
    # None means the default in training, and the checkpoint's value in decoding.
    replacement: Optional[str] = option("hide each entity's nouns (word, the default) or all of it (phrase)")
    scheme: Optional[str] = option(
        "rebuild the source with a decoder of its own (SR, the default) or with the translation decoder (SS), "
        "or produce the target (T)"
    )
    filler: Optional[str] = option(
        "fill hidden words with their object (vo, the default), a random object (ro), random words (rw) or a mask (mlm)"
    )
    mask_all_phrases: bool = option("with rw or mlm, hide every phrase, and not just those that vo would hide", False)
    borrow_objects: bool = option("train captions without an image on objects that their nouns have elsewhere", False)


@dataclass(frozen=True)
class Reconstruction:
    """How a model does the second task: the task's options, and an object vector's width and usual length."""

    replacement: str = "word"
    scheme: str = "SR"
    filler: str = "vo"
    entities: str | None = None
    features: str | None = None
    mask_all_phrases: bool = False
    object_width: int = 0
    object_norm: float = 1.0


def given_settings(cfg: Any) -> dict[str, Any]:
    """The fields of a `Reconstruction` that a task's options name."""
    choices = {"replacement": REPLACEMENTS, "scheme": SCHEMES, "filler": FILLERS}
    given = {name: choose(name, value, choices[name]) for name in choices if (value := getattr(cfg, name)) is not None}
    return given | {
        name: value for name in ("entities", "features", "mask_all_phrases") if (value := getattr(cfg, name))
    }


def reconstruction_of(args: Any) -> Reconstruction | None:
    """From a model's settings; None for a text-only model."""
    saved = (record_of(args) or {}).get("reconstruction")
    return saved and Reconstruction(**saved)
