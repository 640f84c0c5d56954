"""The named settings in `recipes.toml`, and the other names that `emmt list` gives."""

import functools
import tomllib
from dataclasses import dataclass
from importlib import resources
from typing import Any

import fairseq_emmt
from fairseq_emmt.errors import InputError
from fairseq_emmt.training.options import Options


@dataclass(frozen=True)
class Recipe:
    summary: str
    train: Options
    decode: Options
    checkpoint: str


@functools.cache
def recipes() -> dict[str, Recipe]:
    found: dict[str, Recipe] = {}
    text = resources.files("fairseq_emmt.experiment").joinpath("recipes.toml").read_text("utf-8")
    for name, table in tomllib.loads(text).items():
        base = found[table["extends"]] if "extends" in table else Recipe("", Options(), Options(), "")
        train, decode = (Options.parse(table.get(key, "")) for key in ("train", "decode"))
        checkpoint = table.get("checkpoint", base.checkpoint)
        found[name] = Recipe(table["summary"], base.train | train, base.decode | decode, checkpoint)
    return found


def recipe(name: str) -> Recipe:
    if name.lower() not in recipes():
        raise InputError(f"there is no recipe {name!r}; the recipes are {', '.join(recipes())}")
    return recipes()[name.lower()]


def catalog() -> dict[str, list[str]]:
    """Taken from fairseq's own registries, so that nothing is listed that cannot be used."""
    fairseq_emmt.register()
    from fairseq import models, tasks
    from fairseq.registry import REGISTRIES

    from fairseq_emmt.fusion.registry import fusion_names

    def ours(registry: dict[str, Any]) -> list[str]:
        return sorted(name for name, cls in registry.items() if cls.__module__.startswith("fairseq_emmt."))

    def registered(kind: str) -> list[str]:
        return ours(REGISTRIES[kind]["registry"])

    return {
        "tasks": ours(tasks.TASK_REGISTRY),
        "architectures": ours(models.ARCH_MODEL_REGISTRY),
        "fusions": fusion_names(),
        "criteria": registered("criterion"),
        "optimizers": registered("optimizer"),
        "schedules": registered("lr_scheduler"),
        "recipes": list(recipes()),
    }
