"""`emmt export`: one folder that translates without the corpus, the images or this plugin's models."""

import json
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fairseq_emmt.core.tokenizer import model_file
from fairseq_emmt.errors import InputError
from fairseq_emmt.export.requirements import write_requirements
from fairseq_emmt.formats.exports import CTRANSLATE2, FOR_TORCH, GLOSSARY, META, TRANSFORMERS, Export, exported_files
from fairseq_emmt.formats.files import hash_file, hash_value, move_folder, work_folder, write_lines
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.translate.locate import find_checkpoint
from fairseq_emmt.translate.models import check_languages, is_public, open_trained
from fairseq_emmt.translate.protectors.terms import read_terms
from fairseq_emmt.translate.search import Search

logger = logging.getLogger(__name__)


def export_model(
    checkpoint: Path | str,
    output: Path | str,
    *,
    source_lang: str | None = None,
    target_lang: str | None = None,
    corpus: Path | str | None = None,
    subword_model: Path | str | None = None,
    glossary: Path | str | None = None,
    int8: bool | None = None,
    int8_pairs: Sequence[tuple[str, str]] = (),
    beam: int | None = None,
    slim: bool = False,
    shortlist: bool = False,
    overwrite: bool = False,
) -> Export:
    """Export a checkpoint, a run folder, a public model or an export.

    The first four options are as for `Translator.load`. `glossary` is a table of terms, or an export whose own are
    taken. They travel with the model, in place of any that it had. Unless `int8` decides, it is taken if it scores
    `int8_pairs` about as well as float32. Those are held out, as a corpus stores them, and by default a checkpoint's
    validation pairs. Without any, an export keeps its precision. `beam` becomes the export's default. A `slim` export
    has only what a server needs.
    """
    langs, root, path = (source_lang, target_lang), Path(output), Path(checkpoint)
    if (earlier := Export.find(path)) and subword_model is not None:
        raise InputError(f"{path} is an export, which needs no --subword-model")
    if not (earlier or is_public(path, langs)):
        path = find_checkpoint(path)
    elif int8 is None and not int8_pairs:
        int8 = earlier is not None and earlier.is_int8
    if beam is not None:
        Search(beam)  # refuses a bad one
    if earlier:
        beam = beam or earlier.beam
    origin = model_identity(path, langs)
    subwords = None if subword_model is None else hash_file(Path(subword_model))
    request: dict[str, Any] = {"checkpoint": origin, "subword_model": subwords, "int8": int8, "shortlist": shortlist}
    request |= {} if glossary is None else {"glossary": model_identity(Path(glossary), langs)}
    request |= {name: value for name, value in {"beam": beam, "slim": slim}.items() if value}
    if (root / META).is_file() and not overwrite:
        return _same_export(root, request)
    refuse_other_files(root, [path, subword_model, glossary])

    # This imports torch, which a finished export should not wait for.
    from fairseq_emmt.export.convert import write_models

    trained = open_trained(path, langs, corpus, subword_model)
    check_languages(path, langs, trained.tokenizers)
    languages = {tokenizer.lang: tokenizer.settings for tokenizer in trained.tokenizers}
    terms = trained.terms if glossary is None else glossary_terms(glossary, (trained.source_lang, trained.target_lang))
    target = root.resolve()
    with work_folder(target.with_name(f".{target.name}.partial"), request) as work:
        folder = work / "export"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        for lang, dictionary in zip((trained.source_lang, trained.target_lang), trained.dictionaries, strict=True):
            dictionary.save(str(folder / f"dict.{lang}.txt"))
        if (source := trained.tokenizers[0]).model is not None:
            (folder / str(model_file(source.settings))).write_bytes(source.model)
        pairs = (int8_pairs or trained.validation_pairs()) if int8 is None else ()
        architecture, converted = write_models(trained, folder, bool(int8), shortlist, pairs)
        if slim:
            _slim_down(folder, converted is not None)
        write_requirements(folder, {"languages": languages, "ctranslate2": converted})
        if terms:
            write_lines(folder / GLOSSARY, [json.dumps(terms, ensure_ascii=False)])
        files = sorted(file for file in folder.rglob("*") if file.is_file())
        meta = {
            "source_lang": trained.source_lang,
            "target_lang": trained.target_lang,
            "languages": languages,
            "architecture": architecture,
            "max_positions": trained.max_positions,
            "ctranslate2": converted,
            "carrying": trained.carrying,
            **({"beam": beam} if beam else {}),
            "request": request | {"int8": bool(int8)},
            "files": {file.relative_to(folder).as_posix(): hash_file(file) for file in files},
        }
        write_meta(folder / META, "export", meta, ["fairseq", "ctranslate2", "sentencepiece", "sacremoses"])
        for file in files:  # safetensors writes its own for their owner alone
            with suppress(PermissionError):  # some file systems have no permissions
                shutil.copymode(folder / META, file)
        refuse_other_files(root, [])  # again, since exporting takes a while
        move_folder(folder, target)
    return Export.open(root)


def _slim_down(folder: Path, converted: bool) -> None:
    if not converted:
        raise InputError("--slim needs CTranslate2, which cannot run this model")
    for path in folder.iterdir():
        if path.name.startswith(FOR_TORCH):
            shutil.rmtree(path) if path.is_dir() else path.unlink()


def glossary_terms(path: Path | str, langs: tuple[str, str]) -> list[tuple[str, str]]:
    return export.terms() if (export := Export.find(path)) else read_terms(Path(path), langs)


def model_identity(path: Path, langs: Sequence[str | None]) -> str:
    """A hash of an export, a file, a public model's folder, or its name on the hub."""
    if export := Export.find(path):
        return export.identity()
    if path.is_file():
        return hash_file(path)
    return hash_value([str(path), langs, *map(hash_file, sorted(filter(Path.is_file, path.glob("*"))))])


def _same_export(root: Path, request: dict[str, Any]) -> Export:
    export = Export.open(root)
    # A shortlist that was not asked for is no difference, since translating leaves it alone.
    made = export.meta["request"] | ({} if request["shortlist"] else {"shortlist": False})
    made["int8"] = None if request["int8"] is None else export.is_int8
    up_to_date(root, lambda: {"settings": made}, request, keep_both="choose another folder")
    export.check_files()
    logger.info(f"{root} is up to date")
    return export


def refuse_other_files(root: Path, inputs: Sequence[Path | str | None]) -> None:
    """Whatever is at `root` will be deleted."""
    if not root.exists() or (root.is_dir() and not any(root.iterdir())):
        return
    if (files := exported_files(root)) is None:
        raise InputError(f"{root} exists, and is not an export; choose another folder")
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix()
        if path.is_symlink() or not (name in (CTRANSLATE2, TRANSFORMERS) if path.is_dir() else name in files):
            raise InputError(f"--overwrite would remove {path}, which is no part of this export; move it first")
        if any(given is not None and Path(given).resolve() == path.resolve() for given in inputs):
            raise InputError(f"--overwrite would remove {path}, which this command reads; choose another folder")
