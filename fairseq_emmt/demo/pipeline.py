"""`emmt demo`: the real commands, from drawn scenes to a report."""

import logging
import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from fairseq_emmt import __version__
from fairseq_emmt.demo.scenes import write_descriptions, write_scenes
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.align import aligner_name
from fairseq_emmt.evaluate.score import Scores
from fairseq_emmt.evaluate.words import WordClass
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.exports import Export
from fairseq_emmt.formats.files import hash_value, move_folder, work_folder
from fairseq_emmt.formats.outputs import check_output, write_output
from fairseq_emmt.formats.runs import Run, Runs
from fairseq_emmt.formats.text import read_lines
from fairseq_emmt.pipeline.outcome import Outcome, stored_outcome
from fairseq_emmt.prepare.entities.pipelines import install_pipeline
from fairseq_emmt.training.processes import child

logger = logging.getLogger(__name__)

SPLITS = {"train": (240, 110), "valid": (24, 0), "test": (30, 30)}
DESCRIBED = 400  # further pictures, with captions that translate nothing
SYSTEMS = {"vo": "EMMT", "ro": "EMMT with random objects", "text": "text only"}

RUNS, REPORT = "runs", "report.html"

_EXPERIMENT = Path(__file__).with_name("experiment.toml")
_DATA_STEPS = (
    "emmt prepare corpus -s en -t de --train raw/train --valid raw/valid --test raw/test",
    "emmt ground corpus --flickr30k-entities raw/entities --splits train test",
    "emmt extract corpus --images raw/images --entities gold --splits train test",
)
_PIVOT = (
    "emmt train -s en -t de -o pivot --untranslated raw/en.csv --untranslated-target raw/de.csv --valid raw/test "
    "--rounds 1 --options '--encoder-layers 1 --decoder-layers 2 --encoder-embed-dim 64 --dropout 0 --max-epoch 5'"
)


@dataclass(frozen=True)
class SystemResult:
    """Of the first seed, but for `hidden_words_right`, a mean percentage. It and `rebuilt` are None for text only."""

    scores: Scores
    translations: list[str]
    rebuilt: list[str] | None
    hidden_words_right: float | None


@dataclass(frozen=True)
class DemoResult:
    folder: Path
    sources: list[str]
    degraded: list[str]
    systems: dict[str, SystemResult]
    pivot: Outcome


def run_demo(output: Path | str) -> DemoResult:
    """Run every step in `output`. A second call reuses what is finished."""
    folder = Path(output)
    _claim(folder)
    install_pipeline()
    logger.info(f"Drawing scenes in {folder / 'raw'}. Each command below runs in {folder}, and logs to logs/.")
    if not (folder / "raw").exists():
        with work_folder(folder / ".raw.partial", None) as work:
            write_scenes(work, SPLITS)
            write_descriptions(work, DESCRIBED)
            move_folder(work, folder / "raw")
    write_output(folder / _EXPERIMENT.name, _EXPERIMENT.read_bytes(), "experiment file")
    for command in (*_DATA_STEPS, f"emmt run {_EXPERIMENT.name} --jobs {min(os.cpu_count() or 1, 6)}"):
        _run(folder, command)
    try:
        aligner_name()
    except InputError as error:
        logger.warning(f"The report will lack entity accuracy, since there is {error}")
    else:
        _run(folder, f"emmt analyze entities {RUNS}")
    _run(folder, f"emmt report {RUNS} -o {REPORT}")
    _run(folder, _PIVOT)

    corpus, runs = Corpus.open(folder / "corpus"), Runs.open(folder / RUNS)
    sources = corpus.words("test", "en")
    hidden = [sorted(words) for words in WordClass.open(corpus, "entity", "gold").positions("test")]
    systems = {name: _result(corpus, runs.of(name), sources, hidden) for name in SYSTEMS}
    sentences = corpus.sentences("test", "en")
    degraded = [_hide(text, corpus.word_spans(text), words) for text, words in zip(sentences, hidden, strict=True)]
    pivot = stored_outcome(Export.open(folder / "pivot").meta["training"])
    return DemoResult(folder, sentences, degraded, systems, pivot)


def _hide(text: str, spans: list[tuple[int, int]], words: list[int]) -> str:
    for start, end in (spans[word] for word in reversed(words)):
        text = f"{text[:start]}___{text[end:]}"
    return text


def _claim(folder: Path) -> None:
    """The demo replaces files, so it works only in a folder of its own."""
    marker = folder / f".demo-{hash_value([__version__, SPLITS, _DATA_STEPS, _PIVOT, read_lines(_EXPERIMENT)])[:8]}"
    if folder.exists() and not marker.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} holds files that this version of the demo did not make; name another with -o")
    folder.mkdir(parents=True, exist_ok=True)
    marker.touch()
    (folder / "logs").mkdir(exist_ok=True)
    check_output(folder / _EXPERIMENT.name, "experiment file")
    check_output(folder / REPORT, "report")


def _run(folder: Path, command: str) -> None:
    logger.info(f"$ {command}")
    _, *arguments = shlex.split(command)
    with (
        (folder / "logs" / f"{arguments[0]}.log").open("ab") as log,
        child("fairseq_emmt", arguments, cwd=folder, stdout=log, stderr=None) as process,
    ):
        if status := process.wait():
            raise InputError(f"emmt {arguments[0]} failed with status {status}; see the messages above")


def _result(corpus: Corpus, runs: list[Run], sources: list[list[str]], hidden: list[list[int]]) -> SystemResult:
    scores, translations = runs[0].scores("test"), runs[0].hypotheses("test")
    assert scores is not None and translations is not None  # `emmt run` has succeeded
    rebuilt = [lines for run in runs if (lines := run.hypotheses("reconstruction"))]
    right = [
        corpus.split_words(output)[position : position + 1] == [source[position]]
        for lines in rebuilt
        for source, positions, output in zip(sources, hidden, lines, strict=True)
        for position in positions
    ]
    share = 100 * fmean(right) if right else None
    return SystemResult(Scores(**scores.values), translations, next(iter(rebuilt), None), share)
