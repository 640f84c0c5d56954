"""`emmt paraphrase analyze`: a set's lengths, edits, parts of speech and meaning, beside the published values."""

import json
import logging
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from fairseq_emmt import __version__
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.align import Links, align, aligner_name
from fairseq_emmt.formats.collection import with_answers
from fairseq_emmt.formats.corpus import Corpus, base_language
from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.formats.paraphrases import AUTHORS, OPERATIONS, Entry, ParaphraseSet, count_authors
from fairseq_emmt.formats.text import unescape
from fairseq_emmt.paraphrase import measures
from fairseq_emmt.paraphrase.meaning import distances, embed
from fairseq_emmt.paraphrase.measures import Pair, Sentence
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.prepare.entities.pipelines import default_pipeline, load_pipeline

logger = logging.getLogger(__name__)

PUBLISHED: dict[str, dict[str, Any]] = {
    "deletion": {"length_change": -25.61, "words_deleted": 3.197, "tags": ["NN", "IN", "JJ"]},
    "insertion": {"length_change": 25.24, "words_inserted": 2.877, "tags": ["NN", "JJ", "IN"]},
    "reordering": {"distance_moved": 5.348, "tags": ["DT→DT", "NN→NN", "IN→IN"]},
    "substitution": {"words_substituted": 1.663, "tags": ["NN→NN", "NNS→NNS", "VBG→VBG"]},
}
"""Effendi et al. (2020), on people's paraphrases of 10,000 Multi30K captions."""

_TOP_TAGS = 8


def analyze(
    corpus: Path | str,
    *,
    splits: Sequence[str] | None = None,
    name: str | None = None,
    by: Sequence[str] = ("person", "rule"),
    sample: int = 1000,
    seed: int = 1,
    model: str | None = None,
    spacy_model: str | None = None,
) -> dict[str, Any]:
    """Measure the paraphrases that the authors in `by` wrote, by default in every split. The result is ready for JSON.

    BERT reads `sample` pairs of each operation, drawn by `seed`, and is not loaded if that is 0.
    """
    data = Corpus.open(corpus)
    data.check_splits(splits or ())
    if sample < 0 or not set(by) <= set(AUTHORS):
        raise InputError(f"--sample cannot be negative, and --by takes some of: {', '.join(AUTHORS)}")
    found = ParaphraseSet.open(data, name, "--name")
    splits = splits or [split for split in data.splits if split in found.splits]
    entries = [entry.only(by) for split in splits for entry in with_answers(found, split, found.read(split))]
    if not any(entry.paraphrases for entry in entries):
        raise InputError(f"{found.folder} has no paraphrases by a {' or a '.join(by)} in {', '.join(splits)}; see --by")
    bert = "bert-base-uncased" if base_language(data.source_lang) == "en" else "bert-base-multilingual-cased"
    settings = {
        "set": found.name,
        "splits": list(splits),
        "by": list(by),
        "aligner": _aligner(),
        "tagger": spacy_model or default_pipeline(data.source_lang),
        "model": (model or f"google-bert/{bert}") if sample else None,
        "sample": sample,
        "seed": seed,
    }
    cache, key = found.folder / ".analysis.json", hash_value([__version__, settings, [e.to_json() for e in entries]])
    with suppress(OSError, ValueError, KeyError, TypeError):
        return json.loads(cache.read_bytes())[key]
    result = {"settings": settings, "captions": len(entries), **_measure(entries, Words(data), settings)}
    result["published"] = PUBLISHED
    with suppress(InputError):  # the corpus may be read-only
        write_lines(cache, [json.dumps({key: result})])
    return result


def _aligner() -> str | None:
    try:
        return aligner_name()
    except InputError as error:
        logger.warning(f"moved and substituted words are left out: {error}")
        return None


def _measure(entries: Sequence[Entry], words: Words, settings: dict[str, Any]) -> dict[str, Any]:
    nlp = load_pipeline(settings["tagger"], parse=False)
    # BERT comes first, so that a wrong --model is refused before the long part.
    meaning = _meaning(entries, words, settings) if settings["sample"] else {}

    def split(text: str) -> Sentence:
        return tuple(map(unescape, words.split(text, nlp)))

    pairs = {op: [(split(e.original), split(e.text(op))) for e in entries if op in e.paraphrases] for op in OPERATIONS}
    linked = [op for op in ("reordering", "substitution") if pairs[op] and settings["aligner"]]
    training = [pair for op in OPERATIONS for pair in pairs[op]]
    found = iter(align([pair for op in linked for pair in pairs[op]], training) if linked else ())
    links = {op: [next(found) for _ in pairs[op]] for op in linked}
    tagged = [*(old for old, _ in pairs["deletion"]), *(new for _, new in pairs["insertion"])]
    tags = _tag(nlp, [*tagged, *(side for op in linked for pair in pairs[op] for side in pair)])
    authors = count_authors(entries)
    operations = {
        op: {
            "pairs": len(pairs[op]),
            "authors": authors[op],
            **(_edits(op, pairs[op], links.get(op), tags) if pairs[op] else {}),
        }
        for op in OPERATIONS
    }
    return {"operations": operations, "meaning": meaning}


def _edits(
    operation: str, pairs: list[Pair], links: list[Links] | None, tags: dict[Sentence, list[str]]
) -> dict[str, Any]:
    found: dict[str, Any] = {"length_change": measures.length_change(pairs)}
    counts: Counter[str] = Counter()
    if operation == "deletion":
        found["words_deleted"] = -measures.words_gained(pairs)
        counts = measures.tags_removed(pairs, tags)
    elif operation == "insertion":
        found["words_inserted"] = measures.words_gained(pairs)
        counts = measures.tags_removed(((new, old) for old, new in pairs), tags)
    elif links is not None:
        if operation == "reordering":
            found["distance_moved"] = measures.distance_moved(links)
        else:
            found["words_substituted"] = measures.words_substituted(pairs, links)
        counts = measures.tag_pairs(pairs, links, tags, moved=operation == "reordering")
    return found | {"tags": {tag: 100 * count / counts.total() for tag, count in counts.most_common(_TOP_TAGS)}}


def _tag(nlp: Any, sentences: Iterable[Sentence]) -> dict[Sentence, list[str]]:
    from spacy.tokens import Doc

    distinct = list(dict.fromkeys(sentences))
    docs = nlp.pipe((Doc(nlp.vocab, list(sentence)) for sentence in distinct), batch_size=256)
    pairs = zip(tqdm(distinct, "tag", unit="sentence", delay=2), docs, strict=True)
    return {sentence: [token.tag_ or token.pos_ for token in doc] for sentence, doc in pairs}


def _meaning(entries: Sequence[Entry], words: Words, settings: dict[str, Any]) -> dict[str, dict[str, float]]:
    shuffled, size = random.Random(settings["seed"]).sample(entries, len(entries)), settings["sample"]
    pairs = {op: [(e.original, e.text(op)) for e in shuffled if op in e.paraphrases][:size] for op in OPERATIONS}
    # In shuffled order, the next caption is a random one.
    originals = [entry.original for entry in shuffled[: size + 1]]
    pairs["random"] = list(zip(originals, originals[1:], strict=False))
    readable = {text: words.readable(text) for found in pairs.values() for pair in found for text in pair}
    vectors = embed(readable.values(), settings["model"])
    by_text = {text: vectors[shown] for text, shown in readable.items()}
    return {name: distances(found, by_text) for name, found in pairs.items() if found}
