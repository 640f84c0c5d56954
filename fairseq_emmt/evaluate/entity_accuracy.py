"""The entity accuracy of Huang et al. (2021): how often a source word is translated as in the reference."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.align import Links, align, aligner_name
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.evaluate.mismatch import mismatches
from fairseq_emmt.evaluate.words import WordClass
from fairseq_emmt.formats.corpus import Corpus

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Counts:
    """Of the source words that are aligned in the reference, those in the class and the others."""

    entity_right: int
    entity_words: int
    other_right: int
    other_words: int


@dataclass(frozen=True)
class Accuracy:
    """Percentages, or their increments over a baseline."""

    entity: float
    other: float
    all: float

    @classmethod
    def of(cls, runs: Sequence[Counts]) -> "Accuracy":
        """The mean over runs. A class with no words has 0."""
        return cls(
            fmean(100 * run.entity_right / max(run.entity_words, 1) for run in runs),
            fmean(100 * run.other_right / max(run.other_words, 1) for run in runs),
            fmean(100 * (r.entity_right + r.other_right) / max(r.entity_words + r.other_words, 1) for r in runs),
        )

    def __sub__(self, baseline: "Accuracy") -> "Accuracy":
        return Accuracy(self.entity - baseline.entity, self.other - baseline.other, self.all - baseline.all)

    @property
    def difference(self) -> float:
        """Of increments, the paper's figure: below zero, entity words gained more than the others."""
        return self.other - self.entity


@dataclass(frozen=True)
class EntityAccuracy:
    """The last three are None without a baseline."""

    aligner: str
    words: str
    entity_words: int
    other_words: int
    accuracy: Accuracy
    baseline: Accuracy | None = None
    increment: Accuracy | None = None
    difference: float | None = None


def entity_accuracy(
    corpus: Path | str,
    hypotheses: Sequence[Path | str],
    baseline: Sequence[Path | str] = (),
    *,
    split: str,
    words: str = "entity",
    entities: str | None = None,
) -> EntityAccuracy:
    """The mean over one file of translations for each seed of a system, and of its baseline."""
    data = Corpus.open(corpus)
    data.check_splits([split])
    chosen, paths = WordClass.open(data, words, entities), [*hypotheses, *baseline]
    outputs, references = read_outputs(paths, data.checked(f"text/{split}.{data.target_lang}"))
    for path, lines in zip(paths, outputs, strict=True):
        for problem in mismatches(lines, references):
            logger.warning(f"{path}: the output {problem}")
    counts = count_right(chosen, [(split, lines) for lines in outputs])
    ours = Accuracy.of(counts[: len(hypotheses)])
    facts = (aligner_name(), chosen.name, counts[0].entity_words, counts[0].other_words, ours)
    if not baseline:
        return EntityAccuracy(*facts)
    theirs = Accuracy.of(counts[len(hypotheses) :])
    return EntityAccuracy(*facts, theirs, ours - theirs, (ours - theirs).difference)


def count_right(words: WordClass, outputs: Sequence[tuple[str, Sequence[str]]]) -> list[Counts]:
    """For each split and output, the source words that are aligned to the same words as in the reference.

    One model aligns everything. It is learnt from all splits of the corpus and from no output, so that a run's
    counts are the same whichever runs are counted with it.
    """
    corpus = words.corpus
    positions = {split: words.positions(split) for split in dict(outputs)}
    for split, chosen in positions.items():
        if not any(chosen):
            raise InputError(f"{split} of {corpus.root} has no {words.name} words")
    sources, references = (
        {split: _words(corpus, corpus.sentences(split, lang), lang) for split in corpus.translated}
        for lang in (corpus.source_lang, corpus.target_lang)
    )
    training = [pair for split in corpus.translated for pair in zip(sources[split], references[split], strict=True)]
    texts = [(split, references[split]) for split in positions]
    texts += [(split, _words(corpus, lines, corpus.target_lang)) for split, lines in outputs]
    logger.info(f"Training {aligner_name()} on {len(training):,} pairs, to align {len(outputs)} outputs")
    pairs = [pair for split, text in texts for pair in zip(sources[split], text, strict=True)]
    links = iter(align(pairs, training))
    translations = ([_translations(sentence, next(links)) for sentence in text] for _, text in texts)
    wanted = {split: next(translations) for split in positions}
    return [_count(positions[split], wanted[split], next(translations)) for split, _ in outputs]


def _words(corpus: Corpus, sentences: Sequence[str], lang: str) -> list[list[str]]:
    return [[word.lower() for word in corpus.split_words(sentence, lang)] for sentence in sentences]


def _translations(target: Sequence[str], links: Links) -> dict[int, set[str]]:
    found = defaultdict(set)
    for source, position in links:
        found[source].add(target[position])
    return found


def _count(
    positions: list[frozenset[int]], wanted: list[dict[int, set[str]]], found: list[dict[int, set[str]]]
) -> Counts:
    entity: list[bool] = []
    other: list[bool] = []
    for chosen, reference, output in zip(positions, wanted, found, strict=True):
        for position, words in reference.items():
            (entity if position in chosen else other).append(output.get(position) == words)
    return Counts(sum(entity), len(entity), sum(other), len(other))
