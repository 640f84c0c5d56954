"""`emmt paraphrase mine`: paraphrases by rule, from spaCy's parse and the image's other captions."""

import hashlib
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.bitext import read_bitext
from fairseq_emmt.formats.corpus import Corpus, base_language
from fairseq_emmt.formats.files import hash_value, resume_lines, sync, work_folder
from fairseq_emmt.formats.flickr import FlickrEntities
from fairseq_emmt.formats.paraphrases import Entry, Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.formats.steps import up_to_date
from fairseq_emmt.paraphrase.mining.links import Link, gold_links, head_links
from fairseq_emmt.paraphrase.mining.parse import Sentence, parse
from fairseq_emmt.paraphrase.mining.rules import RULES_VERSION, rewrite
from fairseq_emmt.paraphrase.words import Words, bare_words
from fairseq_emmt.prepare.captions import image_name
from fairseq_emmt.prepare.entities.pipelines import default_pipeline, load_pipeline
from fairseq_emmt.prepare.images import choose_splits

logger = logging.getLogger(__name__)

MAX_OTHER_CAPTIONS = 10
MAX_WORDS = 80
"""Longer captions are left as they are: the rules are made for single sentences."""

_MORE = "--flickr30k-entities or --captions gives more"
_UNMATCHED = "If they are many, the image list is out of step with the annotations"


def mine(
    corpus: Path | str,
    *,
    flickr30k_entities: Path | str | None = None,
    captions: Path | str | None = None,
    columns: Sequence[str] | None = None,
    splits: Sequence[str] | None = None,
    name: str = "mined",
    seed: int = 1,
    spacy_model: str | None = None,
    allow_missing_images: bool = False,
    overwrite: bool = False,
) -> ParaphraseSet:
    """Write up to four paraphrases for each caption. Those that a person wrote in the same set are kept.

    `captions` is a table of further descriptions of the images, with the columns `image` and the source language,
    unless `columns` says otherwise. The default `splits` are train and any other that was mined before.
    """
    data = Corpus.open(corpus)
    data.check_splits(splits or ())
    if columns and captions is None:
        raise InputError("--columns describes the table of --captions, so give that too")
    if base_language(data.source_lang) not in ("en", "eng", "english"):
        raise InputError(f"the rules are for English, and the source language of {data.root} is {data.source_lang}")
    found = ParaphraseSet.open_or_empty(data, name)
    splits = splits or [split for split in data.splits if split == "train" or "mine" in found.notes(split)]
    gold = None if flickr30k_entities is None else FlickrEntities(Path(flickr30k_entities))
    if gold is not None:
        choose_splits(data, splits, lambda image: _lacking(gold, image), allow_missing_images)
    others = OtherCaptions(data, gold, _read_captions(data, Path(captions), columns) if captions is not None else {})
    settings = {"seed": seed, "spacy_model": spacy_model or default_pipeline("en"), "rules": RULES_VERSION}
    settings |= {"flickr30k_entities": gold is not None, "captions": captions is not None}

    jobs = {}
    for split in splits:
        stored, inputs = partial(found.notes(split).get, "mine"), others.fingerprint(split)
        if overwrite or not up_to_date(found.path(split), stored, settings, inputs) or found.problem(split):
            jobs[split] = {"settings": settings, "inputs": inputs}
    if not jobs:
        logger.info(f"{found.folder} is up to date")
        return found

    entries = {split: _people_only(found, split) for split in jobs}
    nlp, notes = load_pipeline(str(settings["spacy_model"]), parse=True), {}
    with work_folder(data.root / f".mine-{name}.partial", jobs) as work:
        for split, job in jobs.items():
            alone = 0
            for line, had_others, texts in _mine_split(work / split, others, split, nlp, seed):
                new = {op: Paraphrase(text, "rule") for op, text in texts.items()}
                entries[split][line] = entries[split][line].updated({**new, **entries[split][line].paraphrases})
                alone += not had_others
            notes[split] = {"mine": {**job, "captions_alone": alone}}
            if alone:
                logger.warning(
                    f"{split}: {alone:,} of {len(entries[split]):,} captions have no other caption of their image, "
                    f"so their insertion and substitution are left out. {_UNMATCHED if gold else _MORE}"
                )
        return found.write(entries, notes)


@dataclass(frozen=True)
class OtherCaptions:
    """Everything that is said about an image. For training, nothing that another split holds is part of it."""

    corpus: Corpus
    gold: FlickrEntities | None
    extra: dict[str, list[str]]

    def fingerprint(self, split: str) -> str:
        digest = hashlib.sha256(hash_value([self.corpus.fingerprint(split), self.extra]).encode())
        digest.update(hash_value(sorted(self.held_out(split))).encode())
        for image in self.corpus.images(split):
            if self.gold and image and not self.gold.missing(image):
                digest.update(self.gold.contents(image)[0])
        return digest.hexdigest()

    def held_out(self, split: str) -> set[tuple[str, str]]:
        others = [other for other in self.corpus.translated if split == "train" and other != split]
        entries = (entry for other in others for entry in blank_entries(self.corpus, other))
        return {(entry.image, _letters(entry.original.split())) for entry in entries if entry.image}

    def links(
        self, entry: Entry, sentence: Sentence, company: Iterable[Sentence], held_out: set[tuple[str, str]]
    ) -> list[Link] | None:
        """None if nothing else is known about the image."""

        def usable(words: Sequence[str]) -> bool:
            return (entry.image, _letters(words)) not in held_out

        if self.gold and entry.image and not self.gold.missing(entry.image):
            own, phrases = self.gold.links(entry.image, [word.text for word in sentence.words]) or ([], [])
            if phrases := [phrase for phrase in phrases if usable(phrase.words)]:
                return gold_links(sentence, own, phrases)
        others = (other for other in company if other.plain != sentence.plain and usable(other.plain))
        chosen = list(itertools.islice(others, MAX_OTHER_CAPTIONS))
        return head_links(sentence, chosen) if chosen else None


def _mine_split(path: Path, others: OtherCaptions, split: str, nlp: Any, seed: int) -> Iterator[list[Any]]:
    """Each caption's line, whether its image had other captions, and its paraphrases. `path` keeps finished images."""
    entries, held_out = blank_entries(others.corpus, split), others.held_out(split)
    by_image: dict[str | int, list[int]] = {}
    for line, entry in enumerate(entries):
        if 0 < len(entry.original.split()) <= MAX_WORDS:
            by_image.setdefault(entry.image or line, []).append(line)
    with path.open("a+b") as file:
        done = resume_lines(file)
        groups = list(by_image.values())[done:]
        texts = [
            [*(entries[n].original for n in lines), *others.extra.get(entries[lines[0]].image or "", [])]
            for lines in groups
        ]
        parsed = parse(nlp, itertools.chain.from_iterable(texts), Words(others.corpus))
        progress = tqdm(groups, f"mine {split}", len(by_image), initial=done, unit="image")
        for lines, group in zip(progress, texts, strict=True):
            company, results = list(itertools.islice(parsed, len(group))), []
            for line, sentence in zip(lines, company, strict=False):
                links = others.links(entries[line], sentence, company, held_out)
                results.append([line, links is not None, rewrite(sentence, links or [], seed)])
            file.write(f"{json.dumps(results)}\n".encode())
        sync(file)
        file.seek(0)
        for row in file:
            yield from json.loads(row)


def _people_only(found: ParaphraseSet, split: str) -> list[Entry]:
    """Only a person's work cannot be made again, so only that stands in the way of replacing a stale split."""
    if found.written_by("person", split):
        return [entry.only(["person"]) for entry in found.read(split)]
    return blank_entries(found.corpus, split)


def _read_captions(corpus: Corpus, path: Path, columns: Sequence[str] | None) -> dict[str, list[str]]:
    words, extra = Words(corpus), dict[str, list[str]]()
    known = {image for split in corpus.splits for image in corpus.images(split)}
    for _, cells in read_bitext(path, [corpus.source_lang], columns).rows:
        image, text = image_name(cells.get("image", "")), cells[corpus.source_lang]
        wanted = image in known and len(extra.get(image or "", [])) < MAX_OTHER_CAPTIONS
        if image and wanted and len(text.split()) <= MAX_WORDS and (tokens := words.tokenize(text)):
            extra.setdefault(image, []).append(tokens)
    if not extra:
        raise InputError(f"{path}: no row has a caption of an image that {corpus.root} names")
    return extra


def _lacking(gold: FlickrEntities, image: str) -> str | None:
    path = gold.missing(image)
    return path and f"no annotation file {path}"


def _letters(words: Sequence[str]) -> str:
    return "".join(bare_words(" ".join(words)))
