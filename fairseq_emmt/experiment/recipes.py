"""The named settings in `recipes.toml`."""

import functools
from dataclasses import dataclass
from importlib import resources

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.sections import tomllib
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
