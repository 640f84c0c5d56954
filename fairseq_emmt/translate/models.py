"""Opening whatever `emmt translate` takes: an export, checkpoints, a run folder or a public model."""

import importlib.util
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.exports import CHECKPOINT, CTRANSLATE2, FOR_TORCH, META, Export
from fairseq_emmt.formats.files import hash_file, hash_value
from fairseq_emmt.translate.locate import find_checkpoint
from fairseq_emmt.translate.search import Engine, Search


class Model(NamedTuple):
    """`tokenizers` and `max_positions` are the source's and the target's. `pictures` reads a fusion model's images."""

    engine: Engine
    tokenizers: Sequence[Tokenizer]
    max_positions: Sequence[int]
    carrying: str | None
    pictures: Any = None
    terms: Sequence[tuple[str, str]] = ()  # an export's glossary


def is_public(path: Path, langs: Sequence[str | None]) -> bool:
    """A name that is no file counts as a hub's only if a language is given, so that a misspelt path is refused."""
    return (path / "config.json").is_file() or (any(langs) and not path.exists() and os.pathsep not in str(path))


def model_files(path: Path) -> list[Path]:
    """The files that translating with a model reads. One on the hub has none."""
    if not path.exists():
        members = [Path(part) for part in str(path).split(os.pathsep) if part]
        return [file for member in members if member.exists() for file in model_files(member)]
    if export := Export.find(path):
        unused = FOR_TORCH if export.meta["ctranslate2"] and path == export.root else ()
        files = (export.root / name for name in (META, *export.meta["files"]) if not name.startswith(unused))
        return list(filter(Path.is_file, files))  # a deployment may leave some out
    return sorted(filter(Path.is_file, path.iterdir())) if is_public(path, ()) else [find_checkpoint(path)]


def default_beam(path: Path) -> int:
    return (export.beam if (export := Export.find(path)) else None) or Search.beam


def served_bytes(path: Path) -> int | None:
    """The size of what a server needs. That of a model on the hub is not known."""
    return sum(file.stat().st_size for file in model_files(path)) or None


def model_hash(path: Path) -> str:
    """A model on the hub is known by its name alone."""
    return hash_value([*map(hash_file, model_files(path))] or str(path))


def check_languages(path: Path, langs: Sequence[str | None], tokenizers: Sequence[Tokenizer]) -> None:
    own = [tokenizer.lang for tokenizer in tokenizers]
    if any(given not in (None, lang) for given, lang in zip(langs, own, strict=True)):
        raise InputError(f"{path} translates {own[0]} to {own[1]}; leave out -s and -t")


def open_model(path: Path, langs: Sequence[str | None], corpus: Any, subword_model: Any, search: Search) -> Model:
    if is_public(path, langs):
        need_torch(f"the public model {path}")
        return _from_trained([open_trained(path, langs, corpus, subword_model)], search)
    if export := Export.find(path):
        if corpus is not None or subword_model is not None:
            raise InputError(f"{export.root} is an export, which needs no --corpus or --subword-model")
        return _from_export(export, search, use_fairseq=path != export.root)
    paths = [path] if path.exists() else [Path(part) for part in str(path).split(os.pathsep) if part]
    for member in paths or [path]:
        if not member.exists():
            advice = "; for a public model of that name, give its languages with -s and -t"
            raise InputError(f"{member} does not exist{advice * (member == path)}")
    need_torch("an ensemble" if len(paths) > 1 else f"{path} has no {META}, so it is not an export, and")
    return _from_trained([open_trained(member, langs, corpus, subword_model) for member in paths], search)


def open_trained(path: Path, langs: Sequence[str | None], corpus: Any, subword_model: Any) -> Any:
    """One model as torch runs it: a `Trained`."""
    from fairseq_emmt.translate.exported import Exported
    from fairseq_emmt.translate.trained import Trained
    from fairseq_emmt.translate.untouched import Untouched

    if is_public(path, langs):
        return Untouched(str(path), langs)
    return Exported(export, corpus) if (export := Export.find(path)) else Trained(path, corpus, subword_model)


def _from_trained(members: Sequence[Any], search: Search) -> Model:
    from fairseq_emmt.translate.fairseq_engine import FairseqEngine

    first = members[0]
    readers = [member.picture_reader(search.device) for member in members]
    for member, reader in zip(members, readers, strict=True):
        if reader is not None and len(members) > 1:
            raise InputError(f"{member.path} reads images; decode its ensemble with fairseq-generate")
        if _text_handling(member) != _text_handling(first):
            raise InputError(f"{first.path} and {member.path} differ in their languages, subwords or dictionaries")
    engine = FairseqEngine([member.model for member in members], search)
    limits = [min(side) for side in zip(*(member.max_positions for member in members), strict=True)]
    carrying = first.carrying if all(member.carrying == first.carrying for member in members) else None
    terms = [term for member in members for term in member.terms]
    return Model(engine, first.tokenizers, limits, carrying, readers[0], terms)


def _text_handling(trained: Any) -> list[Any]:
    sides = zip(trained.tokenizers, trained.dictionaries, strict=True)
    return [(one.lang, one.settings["tokenizer"], one.settings["lowercase"], words.symbols) for one, words in sides]


def _from_export(export: Export, search: Search, use_fairseq: bool) -> Model:
    meta, limits = export.meta, export.meta["max_positions"]
    tokenizers = [Tokenizer(**state) for state in export.tokenizer_states()]
    engine: Engine
    if use_fairseq or meta["ctranslate2"] is None:
        need_torch(f"{export.root / CHECKPOINT}")
        from fairseq_emmt.translate.fairseq_engine import FairseqEngine

        engine = FairseqEngine.from_export(export, search)
    else:
        from fairseq_emmt.translate.ct2_engine import CT2Engine

        engine = CT2Engine(export.checked(CTRANSLATE2), limits[1] - 1, search, meta["ctranslate2"].get("frame"))
    return Model(engine, tokenizers, limits, meta.get("carrying"), terms=export.terms())


def need_torch(subject: str) -> None:
    if not all(map(importlib.util.find_spec, ("fairseq", "torch"))):
        raise InputError(f"{subject} needs fairseq and torch, which only an exported Transformer does without")
