"""`emmt ground`: an entity set for a corpus."""

import logging
import shutil
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus, check_name
from fairseq_emmt.formats.entities import EntitySet, count_entities, read_captions
from fairseq_emmt.formats.files import hash_file, resume_lines, sync, work_folder
from fairseq_emmt.formats.meta import write_meta
from fairseq_emmt.prepare.entities.phrases import ENTITY_RULES, PhraseFinder
from fairseq_emmt.prepare.entities.pipelines import default_pipeline, has_pipeline
from fairseq_emmt.prepare.entities.sources import DEFAULT_DETECTOR, DetectedBoxes, GoldBoxes, PhrasesOnly
from fairseq_emmt.prepare.entities.table_boxes import TableBoxes
from fairseq_emmt.prepare.sets import check_replaceable, finished_entities, put_in_place

logger = logging.getLogger(__name__)

PUBLISHED_COVERAGE = {"phrase": 45.1, "word": 32.6}
"""The percentage of source words that each replacement hides in Huang et al. (2021)."""


def ground(
    corpus: Path | str,
    *,
    images: Path | str | None = None,
    flickr30k_entities: Path | str | None = None,
    boxes: Path | str | Sequence[Path | str] | None = None,
    columns: Sequence[str] | None = None,
    drop_bad_boxes: bool = False,
    splits: Sequence[str] | None = None,
    name: str | None = None,
    model: str = DEFAULT_DETECTOR,
    spacy_model: str | None = None,
    entity_rule: str = "author",
    allow_missing_images: bool = False,
    precision: str = "auto",
    overwrite: bool = False,
) -> EntitySet:
    """Find each caption's phrases, with boxes detected in `images`, taken from annotations, or left out.

    `boxes` names the user's own tables of boxes. No detector runs then, and `images` only gives their sizes.
    """
    data = Corpus.open(corpus)
    if entity_rule not in ENTITY_RULES:
        raise InputError(f"--entity-rule must be one of: {', '.join(ENTITY_RULES)}")
    source: PhrasesOnly
    if flickr30k_entities is not None and (images is not None or boxes):
        raise InputError(f"give {'--boxes' if boxes else '--images'} or --flickr30k-entities, not both")
    if boxes:
        tables = [Path(boxes)] if isinstance(boxes, Path | str) else [Path(table) for table in boxes]
        source = TableBoxes(data, tables, columns, None if images is None else Path(images), drop_bad_boxes)
    elif columns or drop_bad_boxes:
        raise InputError("--columns and --drop-bad-boxes go with --boxes")
    elif images is not None:
        source = DetectedBoxes(data, Path(images), model, precision)
    elif flickr30k_entities is not None:
        source = GoldBoxes(data, Path(flickr30k_entities))
    else:
        source = PhrasesOnly(data)
    name = check_name(name or source.name, "--name")
    pipeline = spacy_model or _default_pipeline(data.source_lang, source)
    settings = {**source.settings, "spacy_model": pipeline, "entity_rule": entity_rule}
    folder = data.root / "entities" / name
    kept = finished_entities(data, name, settings, overwrite)
    inputs = {
        split: {"corpus": data.fingerprint(split), "source": source.fingerprint(split)}
        for split in source.choose_splits(splits, allow_missing_images)
    }
    todo = {s: new for s, new in inputs.items() if s not in kept or kept[s]["source"] != new["source"]}
    if not todo:
        logger.info(f"{folder} is up to date")
        return EntitySet.open(data, name)

    check_replaceable(data, [folder])
    facts = {split: source.check(split) for split in todo}
    tokenizer = Tokenizer(data.source_lang, data.language(data.source_lang))
    finder = PhraseFinder(pipeline, entity_rule, tokenizer, source.needs_parse)
    if not finder.gives_tags(data.sentences(next(iter(todo)), data.source_lang)[:20]):
        untagged = f"the spaCy pipeline {pipeline} gives no part-of-speech tags"
        if source.needs_tags:
            raise InputError(f"{untagged}; name another with --spacy-model")
        logger.info(f"{untagged}, so every word of a phrase is an entity word")
    revision = source.revision()
    with work_folder(data.root / f".ground-{name}.partial", [settings, todo, *revision.values()]) as work:
        for split in kept.keys() - todo.keys():
            shutil.copyfile(folder / f"{split}.jsonl", work / f"{split}.jsonl")
        for split in todo:
            path = work / f"{split}.jsonl"
            counts = _write_split(path, data, split, finder, source)
            kept[split] = {**todo[split], "sha256": hash_file(path), "counts": counts, **facts[split], **revision}
        entries = {split: kept[split] for split in data.splits if split in kept}
        write_meta(work / "meta.json", "entities", {"settings": settings, "splits": entries}, source.libraries)
        put_in_place(data, work, folder)
    return EntitySet.open(data, name)


def _default_pipeline(lang: str, source: PhrasesOnly) -> str:
    if has_pipeline(lang):
        return default_pipeline(lang)
    if not source.needs_tags:
        return "blank:xx"
    raise InputError(
        f"spaCy publishes no pipeline for the language {lang!r}. Name any that gives part-of-speech tags with "
        "--spacy-model, or give --boxes a table whose column `phrase` names the words of each box"
    )


def _write_split(path: Path, corpus: Corpus, split: str, finder: PhraseFinder, source: PhrasesOnly) -> dict[str, int]:
    """Append the captions that `path` still lacks, and count the whole."""
    sentences, images = corpus.sentences(split, corpus.source_lang), corpus.images(split)
    with path.open("a+b") as file:
        done = resume_lines(file)
        items = zip(images[done:], finder.analyse(sentences[done:]), strict=True)
        costly = source.costly(split)
        with tqdm(desc=f"ground {split}", total=sum(costly), initial=sum(costly[:done]), unit="caption") as progress:
            for number, caption in enumerate(source.describe(split, done, items), done):
                file.write(f"{caption.to_json()}\n".encode())
                file.flush()
                if costly[number]:
                    progress.update()
        sync(file)
    return count_entities(read_captions(path), corpus, split)
