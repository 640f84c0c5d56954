"""The steps of `emmt train`. They work in a hidden folder, which survives a kill and goes when the export is there."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.core.device import best_device
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.export.folder import export_model, refuse_other_files
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.exports import META, Export
from fairseq_emmt.formats.files import hash_file, hash_value, move_folder, work_folder
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.prepare.captions import CaptionFiles, read_pairs
from fairseq_emmt.prepare.extract import extract
from fairseq_emmt.prepare.ground import ground
from fairseq_emmt.prepare.images import ImageFolder, check_images, choose_splits
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.training import logs
from fairseq_emmt.training.launch import follow, train_arguments
from fairseq_emmt.training.options import Options
from fairseq_emmt.translate.translator import TooLong, Translator

logger = logging.getLogger(__name__)

_EXAMPLES = 3
_QUIET = "--disable-validation --no-epoch-checkpoints --save-interval-updates 1000 --keep-interval-updates 1"


@dataclass(frozen=True)
class Outcome:
    """`before` and `after` hold `bleu`, `chrf` and `signature`; a model from scratch has no `before`.

    `kept` is the one of them that the export is. Each example has a `source`, a `reference` and a `translation`.
    """

    pairs: int
    held_out: int
    before: dict[str, Any] | None
    after: dict[str, Any]
    kept: str
    examples: list[dict[str, str]]


def train(
    data: Path | str,
    source_lang: str,
    target_lang: str,
    output: Path | str,
    *,
    pretrained: str | None = None,
    images: Path | str | None = None,
    untranslated: Path | str | None = None,
    valid: Path | str | None = None,
    holdout: int | None = None,
    columns: Sequence[str] | None = None,
    drop_bad_pairs: bool = False,
    allow_missing_images: bool = False,
    options: str = "",
    overwrite: bool = False,
) -> Outcome:
    """Make the export `output`. `data` is as for `prepare`, and `options` go over those chosen for fairseq-train."""
    root, langs, own = Path(output), (source_lang, target_lang), Options.parse(options)
    files = [CaptionFiles.find(Path(path), langs) for path in (data, valid) if path is not None]
    files += [CaptionFiles.find_untranslated(Path(untranslated), source_lang)] if untranslated else []
    reading: dict[str, Any] = {
        "holdout": holdout,
        "columns": columns and list(columns),
        "drop_bad_pairs": drop_bad_pairs,
    }
    request = {
        **reading,
        "languages": list(langs),
        "pretrained": pretrained,
        "images": images and str(Path(images).resolve()),
        "options": str(own),
        "data": [hash_file(path)[:16] for found in files for path in found.paths],
    }
    if (root / META).is_file() and (done := _finished(root, request, overwrite)):
        return done
    refuse_other_files(root, [path for found in files for path in found.paths])

    best_device()  # refuses a GPU that cannot work now, or hides it from the trainer
    count = len(read_pairs(files[0], langs, columns))
    reading |= {"valid": valid, "untranslated": untranslated}
    if valid is None and holdout is None:
        reading["holdout"] = sizing.holdout(count)
    reading |= {"pretrained": pretrained} if pretrained else {"subwords": sizing.subwords(count)}
    target = root.resolve()
    with work_folder(target.with_name(f".{target.name}.training"), request | {"options": None}) as work:
        _announce("emmt prepare corpus", source_lang=source_lang, target_lang=target_lang, train=data, **reading)
        corpus = prepare(work / "corpus", *langs, train=data, **reading)
        pictured = _pictured(corpus, images, allow_missing_images)
        chosen = _choose_options(corpus, pictured, own)
        if pictured or corpus.untranslated:
            _find_objects(corpus, images if pictured else None, allow_missing_images)
        (run := work / hash_value(str(chosen))[:16]).mkdir(exist_ok=True)  # other options keep the objects
        try:
            outcome = _train_and_score(corpus, chosen, run)
        except InputError as error:  # after which the folder would be discarded, with all that was trained
            raise ChildProcessError(f"{error}; the work so far is in {work}") from None
        export = Export.open(run / outcome.kept)
        content = {key: value for key, value in export.meta.items() if key not in ("format", "version")}
        write_meta(export.root / META, "export", content | {"training": {"settings": request, **asdict(outcome)}})
        refuse_other_files(root, [])
        move_folder(export.root, target)
    return outcome


def _finished(root: Path, request: dict[str, Any], overwrite: bool) -> Outcome | None:
    @cache
    def stored() -> dict[str, Any]:
        (export := Export.open(root)).check_files()
        if "training" not in export.meta:
            raise InputError(f"{root} is another export; choose another folder, or replace it with --overwrite")
        return export.meta["training"]

    if not up_to_date(root, stored, request, overwrite=overwrite, keep_both="choose another folder"):
        return None
    logger.info(f"{root} is up to date")
    return Outcome(**{key: value for key, value in stored().items() if key != "settings"})


def _announce(command: str, **options: Any) -> None:
    """Say a step as the command that a user could run."""
    words = []
    for name, value in options.items():
        if value:
            words += [f"--{name.replace('_', '-')}"]
            words += [] if value is True else [",".join(value) if isinstance(value, list) else str(value)]
    logger.info(f"$ {command} {shlex.join(words)}")


def _pictured(corpus: Corpus, images: Path | str | None, allow_missing: bool) -> dict[str, int]:
    """How many different images each training split has. All are opened now, before any slow step."""
    if images is None:
        if any(corpus.images("train")):
            logger.warning("the table names images, and without --images the model learns from the text alone")
        return {}
    folder = ImageFolder(Path(images))
    splits = ["train", *(split for split in corpus.untranslated if any(corpus.images(split)))]
    listed = {
        split: folder.listed(corpus, split) for split in choose_splits(corpus, splits, folder.missing, allow_missing)
    }
    check_images(image for found in listed.values() for image in found.values())
    return {split: len(found) for split, found in listed.items()}


def _choose_options(corpus: Corpus, pictured: dict[str, int], own: Options) -> Options:
    """Size the run to the corpus, lay the user's own options over that, and say how long it will take."""
    pairs, tokens = len(corpus.images("train")), len(corpus.token_words("train"))
    if public := corpus.language(corpus.source_lang).get("pretrained"):
        from fairseq_emmt.pretrained.public import PublicModel

        model = PublicModel(public["name"])
        options, weights = Options.parse(sizing.pretrained_options(pairs, model.config.model_type)), model.size()
    else:
        logger.warning("training from nothing; a public model, given with --pretrained NAME, will probably do better")
        options = Options.parse(sizing.scratch_options(pairs, tokens))
        words = corpus.checked(f"bin/dict.{corpus.target_lang}.txt").read_bytes().splitlines()
        weights = sizing.scratch_weights(pairs, len(words))
    if corpus.untranslated:
        options |= Options.parse(f"--translation-ratio 0.5 {'--borrow-objects' if pictured else '--filler mlm'}")
    elif not pictured:
        options |= Options.parse("--translation-ratio 1")
    epochs = own.number("--max-epoch") or options.number("--max-epoch")
    rebuilt = 1 if corpus.untranslated else min(1, sum(pictured.values()) / pairs)
    estimate = sizing.minutes(weights, int(tokens * epochs * (1.3 + rebuilt)), sum(pictured.values()))
    logger.info(f"{pairs:,} pairs and {sum(pictured.values()):,} images will take very roughly {estimate:,} min")
    return options | own


def _find_objects(corpus: Corpus, images: Path | str | None, allow_missing: bool) -> None:
    """Without images there are only the phrases to find."""
    settings: dict[str, Any] = {"splits": ["train", *corpus.untranslated]}
    settings |= {"images": images, "allow_missing_images": allow_missing} if images else {}
    _announce("emmt ground corpus", **settings)
    ground(corpus.root, **settings)
    if images:
        settings["splits"] = [split for split in settings["splits"] if any(corpus.images(split))]
        _announce("emmt extract corpus", **settings)
        extract(corpus.root, **settings)


def _train_and_score(corpus: Corpus, options: Options, work: Path) -> Outcome:
    sources, references = (corpus.sentences("valid", lang) for lang in (corpus.source_lang, corpus.target_lang))
    scorer = Scorer(corpus.root / "text" / f"valid.{corpus.target_lang}", references)
    public = corpus.language(corpus.source_lang).get("pretrained")
    scores, outputs = {}, {}
    for stage in ("before", "after") if public else ("after",):
        if public and stage == "before":
            export_model(public["name"], work / stage, source_lang=corpus.source_lang, target_lang=corpus.target_lang)
        elif not (work / stage / META).is_file():
            _fairseq_train(corpus, options, work / "checkpoints")
            export_model(work / "checkpoints" / "checkpoint_last.pt", work / stage)
        outputs[stage] = _translate(Translator.load(work / stage), sources, f"translate {stage} training")
        found = scorer.scores(outputs[stage], f"the model {stage} training")
        scores[stage] = {"bleu": found.bleu, "chrf": found.chrf, "signature": found.signature}
    logger.info("$ emmt export checkpoints -o MODEL")
    kept = max(reversed(scores), key=lambda stage: (scores[stage]["bleu"], scores[stage]["chrf"]))
    triples = list(zip(sources, references, outputs[kept], strict=True))[:: -(-len(sources) // _EXAMPLES)]
    examples = [dict(zip(("source", "reference", "translation"), triple, strict=True)) for triple in triples]
    return Outcome(len(corpus.images("train")), len(sources), scores.get("before"), scores["after"], kept, examples)


def _translate(translator: Translator, sources: list[str], label: str) -> list[str]:
    try:
        return translator.translate(sources, name="valid", progress=label)
    except TooLong as error:
        logger.warning(error)
        return error.translations


def _fairseq_train(corpus: Corpus, options: Options, folder: Path) -> None:
    """A failure is a ChildProcessError, after which the work so far is kept."""
    options = Options.parse(_QUIET) | options
    logger.info(f"$ fairseq-train {shlex.join(train_arguments(Path('corpus/bin'), options))}")
    own = Options.parse(["--save-dir", str(folder), "--log-format", "json", "--log-interval", "5"])
    path, bar = folder.with_suffix(".log"), "{desc}: {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"
    with tqdm(desc="train", total=(epochs := options.number("--max-epoch")), bar_format=bar) as progress:
        for line in follow(train_arguments(corpus.root / "bin", options | own), path):
            if step := logs.update_in(line):
                progress.set_postfix(loss=step["loss"], refresh=False)
                progress.update(min(step["update"], epochs) - progress.n)
