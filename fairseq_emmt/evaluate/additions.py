"""Further measures for the finished runs of an experiment. Each is stored, and computed only once."""

import logging
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.align import aligner_name
from fairseq_emmt.evaluate.entity_accuracy import count_right
from fairseq_emmt.evaluate.meteor import MeteorProgram
from fairseq_emmt.evaluate.outside import OutsideMetric
from fairseq_emmt.evaluate.score import Scorer
from fairseq_emmt.evaluate.words import WordClass
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.runs import Run, Runs, RunScores

logger = logging.getLogger(__name__)

ENTITIES, METEOR, TER = "entities", "meteor", "ter"
OUTSIDE = "metric-"  # how the analysis of an outside metric is named, before its own name in lower case


@dataclass(frozen=True)
class _Decoded:
    run: Run
    decoding: str
    scores: RunScores
    lines: list[str]

    def lacks(self, analysis: str, settings: dict[str, Any]) -> bool:
        stored = self.run.scores(self.decoding, analysis)
        return stored is None or any(stored.values.get(key) != value for key, value in settings.items())

    def store(self, analysis: str, values: dict[str, Any], **statistics: np.ndarray) -> None:
        self.run.write_scores(self.decoding, replace(self.scores, values=values, statistics=statistics), analysis)


def corpus_of(runs: Runs, folder: Path | str | None = None) -> Corpus:
    corpus = runs.corpus(folder)
    if corpus is None:
        raise InputError(f"{runs.root} does not say where its corpus is; give --corpus")
    return corpus


def add_entity_accuracy(runs: Runs, corpus: Corpus, entities: str | None = None) -> int:
    """Count for each test output that lacks it, with one training of the aligner. Returns how many did."""
    found, aligner = EntitySet.open(corpus, entities), aligner_name()
    words = WordClass(corpus, "entity", found)
    outputs = _outputs(runs, corpus)
    splits = list(dict.fromkeys(output.scores.split for output in outputs))
    if lacking := [split for split in splits if not words.covers(split)]:
        remedy = corpus.command("ground", "--no-boxes")
        problem = f"the entity set {found.name} lacks {', '.join(lacking)}; `{remedy}` marks the words of any split"
        if lacking == splits:
            raise InputError(problem)
        logger.warning(problem)
    settings = {
        split: {"aligner": aligner, "entities": found.name, "entities_sha256": found.sha256(split)}
        for split in splits
        if words.covers(split)
    }
    todo = [o for o in outputs if o.scores.split in settings and o.lacks(ENTITIES, settings[o.scores.split])]
    if todo:
        for output, counts in zip(todo, count_right(words, [(o.scores.split, o.lines) for o in todo]), strict=True):
            output.store(ENTITIES, {**settings[output.scores.split], "counts": asdict(counts)})
    return len(todo)


def add_meteor(runs: Runs, corpus: Corpus, folder: Path | str) -> int:
    """Score each test output that lacks it. Returns how many did. Raises `MeteorUnavailable` with the reason."""
    program = MeteorProgram(folder, corpus.target_lang, raw=not corpus.is_tokenized(corpus.target_lang))
    settings = {"meteor_signature": program.signature}
    todo = [output for output in _outputs(runs, corpus) if output.lacks(METEOR, settings)]
    for output in tqdm(todo, "METEOR", unit="output", delay=2):
        meteor, _ = program.score(output.lines, output.scores.references(corpus))
        output.store(METEOR, {"meteor": meteor, **settings})
    return len(todo)


def add_ter(runs: Runs, corpus: Corpus) -> int:
    """For the runs of releases that did not compute it. Returns how many outputs lacked it."""
    todo = [o for o in _outputs(runs, corpus) if TER not in o.scores.statistics and o.lacks(TER, {})]
    for output in tqdm(todo, "TER", unit="output", delay=2):
        reference = corpus.root / "text" / f"{output.scores.split}.{output.scores.lang}"
        values, statistics = Scorer(reference, output.scores.references(corpus)).ter(output.lines)
        output.store(TER, values, **statistics)
    return len(todo)


def add_outside_metric(runs: Runs, corpus: Corpus, metric: OutsideMetric) -> int:
    """Returns how many outputs were scored. A command runs once for each, and files are read every time.

    Files are named by {system}, {seed} and {split}. A command gets detokenised text, as neural metrics expect.
    """
    analysis = OUTSIDE + metric.name.lower()
    settings = {"name": metric.name, "signature": metric.signature, "lower_is_better": metric.lower_is_better}
    todo = [o for o in _outputs(runs, corpus) if metric.command is None or o.lacks(analysis, settings)]
    if metric.command is None:
        names = [{"system": o.run.system, "seed": o.run.seed, "split": o.decoding} for o in todo]
        if len({metric.file(**name) for name in names}) < len(todo):
            raise InputError("--scores must name a file for each output, as 'comet/{system}.{seed}.{split}.txt'")
        found: Iterable[np.ndarray] = [metric.read(len(o.lines), **name) for o, name in zip(todo, names, strict=True)]
    else:
        found = (metric.run(*_raw_texts(corpus, o)) for o in tqdm(todo, metric.name, unit="output", delay=2))
    for output, counts in zip(todo, found, strict=True):
        output.store(analysis, settings, scores=counts)
    return len(todo)


def _raw_texts(corpus: Corpus, output: _Decoded) -> list[list[str]]:
    """The source, the output and the reference."""
    langs = corpus.source_lang, corpus.target_lang, corpus.target_lang
    texts = corpus.sentences(output.scores.split, langs[0]), output.lines, output.scores.references(corpus)
    return [
        list(map(Tokenizer(lang, corpus.language(lang)).detokenize, lines))
        for lang, lines in zip(langs, texts, strict=True)
    ]


def references_in(corpus: Corpus, scores: RunScores) -> list[str] | None:
    """None for a run that was scored against other text, as a system with a corpus of its own may be."""
    try:
        return scores.references(corpus)
    except InputError:
        return None


def _outputs(runs: Runs, corpus: Corpus) -> list[_Decoded]:
    found: list[_Decoded] = []
    foreign: list[_Decoded] = []
    for run in runs:
        for decoding in runs.plan.test_sets:
            scores, lines = run.scores(decoding), run.hypotheses(decoding)
            # An output in the source's language, or of only some lines, is no translation of the split.
            if scores and lines is not None and scores.lang == runs.plan.target_lang and scores.lines is None:
                (found if references_in(corpus, scores) else foreign).append(_Decoded(run, decoding, scores, lines))
    if foreign and not found:
        foreign[0].scores.references(corpus)  # refuses, with the reason
    if not found:
        raise InputError(f"{runs.root} has no finished translation of a test set")
    if foreign:
        names = ", ".join(dict.fromkeys(output.run.system for output in foreign))
        logger.warning(f"{names}: skipped where scored against other text than {corpus.root} has")
    return found
