"""What a checkpoint records of its fusion method, under `fusion` in the record of `formats/checkpoints.py`."""

from dataclasses import asdict, dataclass, field
from typing import Any

from fairseq_emmt.formats.checkpoints import record_of


@dataclass(frozen=True)
class FeatureSource:
    """A feature set as it was in training. `slots` is the most vectors that a caption had.

    `model`, `weights` (their SHA-256) and `grounding` (the entity set's settings) say how to make the features
    of a new image. They are None where there is nothing to say, as for imported features.
    """

    name: str
    kind: str
    width: int
    slots: int
    model: str | None = None
    weights: str | None = None
    grounding: dict[str, Any] | None = None
    scale: float = 1.0  # by which imported values were multiplied to fit float16


@dataclass(frozen=True)
class FusionSettings:
    """`needs_image` is whether the method reads an image when it translates."""

    name: str
    needs_image: bool
    sources: list[FeatureSource]
    options: dict[str, Any] = field(default_factory=dict)


def fusion_of(args: Any) -> FusionSettings | None:
    saved = (record_of(args) or {}).get("fusion")
    return saved and FusionSettings(**{**saved, "sources": [FeatureSource(**source) for source in saved["sources"]]})


def record_fusion(args: Any, settings: FusionSettings) -> None:
    args.emmt["fusion"] = asdict(settings)
