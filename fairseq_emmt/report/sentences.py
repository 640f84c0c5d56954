"""The sentences that the page's script shows: every run's output, with the source and reference if known."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from fairseq_emmt.evaluate.additions import ENTITIES, references_in
from fairseq_emmt.evaluate.significance import bleu
from fairseq_emmt.evaluate.words import WordClass
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.text import direction, unescape
from fairseq_emmt.report.results import Cell

MAX_SENTENCES = 5000


def collect_sentences(cells: Sequence[Cell], corpus: Corpus | None, entities: str | None) -> list[dict[str, Any]]:
    """One test set's first `MAX_SENTENCES`, in corpus order. Each has:

    line       its line in the split, from 1
    texts      the different outputs and references, which the other keys name by their place here
    systems    a system's name to its `runs`, each a text and a smoothed sentence BLEU, and its `reference`
    source     its text in parts, of which every second is an entity word, and `image`; both only with a corpus
    """
    sentences: dict[int, dict[str, Any]] = {}
    for cell in cells:
        for run, scores in cell.runs:
            outputs = run.hypotheses(cell.decoding) or []
            references = references_in(corpus, scores) if corpus else None
            if corpus is not None and references is None:
                continue
            shown = unescape if "tok:none" in scores.values["signature"] else str  # only tokenised text has escapes
            points = bleu(scores.statistics["bleu"], add=1).round(1).tolist()
            for place, line in enumerate((scores.lines or range(len(outputs)))[: min(len(outputs), MAX_SENTENCES)]):
                sentence = sentences.setdefault(line, {"line": line + 1, "texts": [], "systems": {}})
                system = sentence["systems"].setdefault(cell.system.name, {"runs": []})
                system["runs"].append([_place(sentence["texts"], shown(outputs[place])), points[place]])
                if references is not None:
                    system["reference"] = _place(sentence["texts"], shown(references[place]))
    if corpus is not None and sentences:
        split = next(scores.split for cell in cells for _, scores in cell.runs)
        sources, images = corpus.sentences(split, corpus.source_lang), corpus.images(split)
        marked = _entity_words(corpus, split, entities or _counted_with(cells))
        for line, sentence in sentences.items():
            sentence |= {"source": _parts(corpus, sources[line], marked[line] if marked else ()), "image": images[line]}
    return [sentences[line] for line in sorted(sentences)]


def directions(sentences: list[dict[str, Any]]) -> dict[str, Any]:
    """Which way the `source` is written, and each of the `systems`' outputs, which need not share a language."""
    outputs: dict[str, list[str]] = {}
    for sentence in sentences:
        for name, system in sentence["systems"].items():
            outputs.setdefault(name, []).append(sentence["texts"][system.get("reference", system["runs"][0][0])])
    source = direction("".join(sentence.get("source", ())) for sentence in sentences)
    return {"source": source, "systems": {name: direction(texts) for name, texts in outputs.items()}}


def _parts(corpus: Corpus, source: str, marked: Iterable[int]) -> list[str]:
    spans = corpus.word_spans(source)
    cuts = [0, *(cut for word in sorted(marked) for cut in spans[word]), len(source)]
    parts = [source[start:end] for start, end in itertools.pairwise(cuts)]
    return list(map(unescape, parts)) if corpus.is_tokenized(corpus.source_lang) else parts


def _place(texts: list[str], text: str) -> int:
    if text not in texts:
        texts.append(text)
    return texts.index(text)


def _counted_with(cells: Sequence[Cell]) -> str | None:
    """The entity set of the stored accuracies, so that the marked words are the counted ones."""
    stored = (run.scores(cell.decoding, ENTITIES) for cell in cells for run, _ in cell.runs)
    return next((scores.values["entities"] for scores in stored if scores), None)


def _entity_words(corpus: Corpus, split: str, preferred: str | None) -> list[frozenset[int]] | None:
    for name in sorted(corpus.names("entities"), key=lambda name: name != preferred):
        found = EntitySet.open(corpus, name)
        if found.problem(split) is None:
            return WordClass(corpus, "entity", found).positions(split)
    return None
