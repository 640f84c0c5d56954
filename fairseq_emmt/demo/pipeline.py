"""`emmt demo`: the real commands, from drawn scenes to scores."""

import logging
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from fairseq_emmt import __version__
from fairseq_emmt.demo.scenes import write_scenes
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_hypotheses
from fairseq_emmt.evaluate.score import Scores, score
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.prepare.pipelines import install_pipeline

logger = logging.getLogger(__name__)

SPLITS = {"train": (360, 160), "valid": (40, 0), "test": (40, 40)}
SYSTEMS = {"vo": "EMMT, the right objects", "ro": "EMMT, random objects", "text": "text only"}

_MODULES = {"emmt": "fairseq_emmt", "fairseq-train": "fairseq_cli.train", "fairseq-generate": "fairseq_cli.generate"}
_DATA_STEPS = (
    "emmt prepare corpus -s en -t de --train raw/train --valid raw/valid --test raw/test --lowercase",
    "emmt ground corpus --flickr30k-entities raw/entities --splits train test",
    "emmt extract corpus --images raw/images --entities gold --splits train test",
)
_TRAIN = (
    "fairseq-train corpus/bin --user-dir fairseq_emmt --task emmt_multitask --arch emmt_transformer "
    "--encoder-embed-dim 64 --encoder-ffn-embed-dim 128 --encoder-layers 1 --decoder-layers 2 "
    "--encoder-normalize-before --decoder-normalize-before --dropout 0 --object-dropout 0.1 "
    "--criterion label_smoothed_cross_entropy --label-smoothing 0.1 --optimizer adam --batch-size 24 "
    "--lr 0.006 --lr-scheduler linear_epochs --warmup-updates 40 --max-epoch 18 "
    "--save-interval 9 --validate-interval 9 --no-epoch-checkpoints --num-workers 0 --log-format simple"
)
_GENERATE = (
    "fairseq-generate corpus/bin --user-dir fairseq_emmt --post-process sentencepiece --max-len-b 30 --num-workers 0"
)


@dataclass(frozen=True)
class SystemResult:
    """`rebuilt` and `hidden_words_right` (a percentage) are None for the text-only system."""

    scores: Scores
    translations: list[str]
    rebuilt: list[str] | None
    hidden_words_right: float | None


@dataclass(frozen=True)
class DemoResult:
    folder: Path
    sources: list[str]
    hidden: list[list[int]]
    systems: dict[str, SystemResult]


def run_demo(output: Path | str) -> DemoResult:
    """Run every step in `output`. A second call reuses what is finished."""
    folder = Path(output)
    _claim(folder)
    install_pipeline()
    logger.info(f"Drawing scenes in {folder / 'raw'}. Each command below runs in {folder}, and logs to logs/.")
    write_scenes(folder / "raw", SPLITS)
    for command in _DATA_STEPS:
        _run(folder, command.split()[1], command)
    # Models this small train fastest with one thread each.
    with ThreadPoolExecutor(len(SYSTEMS)) as pool:
        list(pool.map(lambda system: _train_and_decode(folder, system), SYSTEMS))

    corpus = Corpus.open(folder / "corpus")
    sources = corpus.sentences("test", "en")
    captions = EntitySet.open(corpus, "gold").read("test")
    hidden = [[word for phrase in caption.phrases for word in phrase.words] for caption in captions]
    systems = {}
    for system in SYSTEMS:
        log = folder / "logs" / f"{system}-translate.log"
        rebuilt, right = None, None
        if system != "text":
            found = read_hypotheses(folder / "logs" / f"{system}-rebuild.log")
            rebuilt = [found.get(number, "") for number in range(len(sources))]
            right = _hidden_words_right(sources, hidden, rebuilt)
        scores = score(log, folder / "corpus/text/test.de")
        systems[system] = SystemResult(scores, list(read_hypotheses(log).values()), rebuilt, right)
    return DemoResult(folder, sources, hidden, systems)


def _claim(folder: Path) -> None:
    """The demo replaces files, so it works only in a folder of its own."""
    marker = folder / f".demo-{hash_value([__version__, SPLITS, _DATA_STEPS, _TRAIN])[:8]}"
    if folder.exists() and not marker.exists() and any(folder.iterdir()):
        raise InputError(
            f"{folder} holds files that this version of the demo did not make; remove it, or name another with -o"
        )
    (folder / "logs").mkdir(parents=True, exist_ok=True)
    write_lines(marker, [])


def _train_and_decode(folder: Path, system: str) -> None:
    option = "--translation-ratio 1" if system == "text" else f"--translation-ratio 0.5 --filler {system}"
    decode = f"{_GENERATE} --path {system}/checkpoint_last.pt"
    _run(folder, f"{system}-train", f"{_TRAIN} {option} --save-dir {system}", threads=1)
    _run(folder, f"{system}-translate", decode, threads=1)
    if system != "text":
        _run(folder, f"{system}-rebuild", f"{decode} --task multimodal_reconstruction", threads=1)


def _run(folder: Path, name: str, command: str, threads: int | None = None) -> None:
    logger.info(f"$ {command}")
    program, *arguments = shlex.split(command)
    environment = {**os.environ, "PYTHONWARNINGS": "ignore", "PYTHONUTF8": "1"}
    if threads is not None:
        environment["OMP_NUM_THREADS"] = str(threads)
    log = folder / "logs" / f"{name}.log"
    with log.open("wb") as file:
        # By module, so that the commands need not be on the PATH.
        line = [sys.executable, "-m", _MODULES[program], *arguments]
        # Our progress bars are worth watching; fairseq's long logs are not.
        errors = None if program == "emmt" else file
        status = subprocess.run(line, cwd=folder, env=environment, stdout=file, stderr=errors).returncode
    if status:
        raise InputError(f"{program} failed with status {status}; see the messages above, or the end of {log}")


def _hidden_words_right(sources: list[str], hidden: list[list[int]], rebuilt: list[str]) -> float:
    right = [
        output.split()[position : position + 1] == [source.split()[position]]
        for source, positions, output in zip(sources, hidden, rebuilt, strict=True)
        for position in positions
    ]
    return 100 * sum(right) / len(right)
