"""The options of every task. fairseq reads their annotations at run time, and fails on `X | None`."""

from dataclasses import dataclass, field
from typing import Any, Optional

from fairseq.tasks.translation import TranslationConfig
from omegaconf import II

from fairseq_emmt.errors import InputError


def option(description: str, default: Any = None) -> Any:
    return field(default=default, metadata={"help": description})


def choose(name: str, value: str, choices: Any) -> str:
    """`value` as `choices` spells it."""
    for choice in choices:
        if choice.lower() == value.lower().replace("_", "-"):
            return choice
    raise InputError(f"--{name} must be one of {', '.join(choices)}, not {value!r}")


@dataclass
class TaskOptions(TranslationConfig):
    entities: Optional[str] = option("the entity set, if the corpus has several")
    features: Optional[str] = option("the feature set, if several would do")
    shuffle_images: int = option("in decoding, give each caption another's image, by this seed (0: its own)", 0)
    init_from: Optional[str] = option("start the translator from this text-only checkpoint, stock or ours")
    rdrop_alpha: float = option("run each batch twice, and add this many times the mean of the two KL divergences", 0.0)

    seed: int = II("common.seed")
    valid_subset: str = II("dataset.valid_subset")
    disable_validation: bool = II("dataset.disable_validation")
    finetune_from_model: Optional[str] = II("checkpoint.finetune_from_model")
    best_checkpoint_metric: str = II("checkpoint.best_checkpoint_metric")
    maximize_best_checkpoint_metric: bool = II("checkpoint.maximize_best_checkpoint_metric")
