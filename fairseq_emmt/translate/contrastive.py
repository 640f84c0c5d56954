"""Contrastive pairs, as in CoMMuTE (Futeral et al. 2023): is the right translation the likelier one?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_numbers
from fairseq_emmt.formats.text import read_lines, squeeze
from fairseq_emmt.translate.models import is_public
from fairseq_emmt.translate.translator import Translator


@dataclass(frozen=True)
class Contrastive:
    """`accuracy` is the percentage of items whose correct translation has the strictly lower perplexity."""

    accuracy: float
    items: int
    right: int
    ties: int

    @classmethod
    def of(cls, correct: Sequence[float], incorrect: Sequence[float]) -> "Contrastive":
        pairs = list(zip(correct, incorrect, strict=True))
        right = sum(good < bad for good, bad in pairs)
        return cls(100 * right / len(pairs), len(pairs), right, sum(good == bad for good, bad in pairs))


def contrastive_of_model(
    folder: Path | str, checkpoint: Path | str, *, images: Path | str | None = None, **options: Any
) -> Contrastive:
    """Score the raw text of `src.LANG`, `correct.LANG` and `incorrect.LANG` in `folder`.

    `checkpoint` and `options` are as for `Translator.load`. A translator that needs images gets those that `img.order`
    names, from `images` or else from the subfolder of that name.
    """
    root, model = Path(folder), Path(checkpoint)
    if is_public(model, ["any"]):
        # No language is given here to tell a hub's name from a misspelt path, so its form has to.
        if not model.exists() and (len(model.parts) != 2 or model.parent.exists() or model.suffix == ".pt"):
            raise InputError(f"{model} does not exist; name a public model with its owner, as google-t5/t5-small")
        options = _languages_of(root) | options
    translator = Translator.load(checkpoint, **options)
    source_lang, target_lang = translator.languages
    if (inner := root / f"{source_lang}-{target_lang}").is_dir():
        root = inner
    paths = [root / f"src.{source_lang}", root / f"correct.{target_lang}", root / f"incorrect.{target_lang}"]
    texts = [_read_sentences(path) for path in paths]
    for path, text in zip(paths, texts, strict=True):
        if len(text) != len(texts[0]):
            raise InputError(f"{path} has {len(text)} lines but {paths[0]} has {len(texts[0])}")
    pictures: list[Path | None] = [None] * len(texts[0])
    if translator.needs_images:
        from fairseq_emmt.translate.pictures import find_images

        pictures = find_images(root / "img.order", Path(images or root / "images"), len(texts[0]), str(paths[0]))
    losses, items = [], list(zip(*texts, pictures, strict=True))
    for line, (source, correct, incorrect, image) in enumerate(tqdm(items, "score", unit="item", delay=2), 1):
        try:
            losses.append([-score for score in translator.score(source, [correct, incorrect], image)])
        except InputError as error:
            raise InputError.at(root, line, str(error)) from None
    return Contrastive.of(*zip(*losses, strict=True))


def _languages_of(root: Path) -> dict[str, str]:
    """A public model may have many, so the files say which are meant."""
    found = {}
    for option, stem in (("source_lang", "src"), ("target_lang", "correct")):
        paths = [*root.glob(f"{stem}.*")] or [*root.glob(f"*-*/{stem}.*")]
        if len(langs := {path.suffix[1:] for path in paths}) != 1:
            raise InputError(f"{root} has {len(paths)} files {stem}.LANG; name the folder of one pair of languages")
        found[option] = langs.pop()
    return found


def _read_sentences(path: Path) -> list[str]:
    lines = [squeeze(line) for line in read_lines(path)]
    while lines and not lines[-1]:
        lines.pop()
    if not lines or "" in lines:
        raise InputError.at(path, lines.index("") + 1 if lines else 1, "no sentence")
    return lines


def contrastive_of_perplexities(correct: Path | str, incorrect: Path | str) -> Contrastive:
    """From two files of one perplexity a line, as any model may have written them."""
    return Contrastive.of(*read_numbers([correct, incorrect], "give one perplexity a line"))
