"""The tasks' options. fairseq reads these annotations at run time, so they use `Optional`."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.tasks.translation import TranslationConfig
from omegaconf import II


def _option(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass
class ReconstructionConfig(TranslationConfig):
    # None means the default in training, and the checkpoint's value in decoding.
    replacement: Optional[str] = _option("hide each entity's nouns (word, the default) or all of it (phrase)")
    scheme: Optional[str] = _option(
        "rebuild the source with a decoder of its own (SR, the default) or with the translation decoder (SS), "
        "or produce the target (T)"
    )
    filler: Optional[str] = _option(
        "fill hidden words with their object (vo, the default), a random object (ro), random words (rw) or a mask (mlm)"
    )
    entities: Optional[str] = _option("the entity set, if the corpus has several")
    features: Optional[str] = _option("the feature set, if the entities have several")
    mask_all_phrases: bool = _option("with rw or mlm, hide every phrase, and not just those that vo would hide", False)
    precision: str = _option("auto, fp32 or bf16; auto takes bf16 where the hardware computes it", "auto")
    plain_step: bool = _option("use fairseq's own dropout and loss code: the same mathematics, slower", False)

    seed: int = II("common.seed")
    valid_subset: str = II("dataset.valid_subset")
    disable_validation: bool = II("dataset.disable_validation")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    maximize_best_checkpoint_metric: bool = II("checkpoint.maximize_best_checkpoint_metric")


@dataclass
class MultitaskConfig(ReconstructionConfig):
    translation_ratio: Optional[float] = _option(
        "the share of batches that translate (default: every caption with an object is rebuilt once an epoch)"
    )
