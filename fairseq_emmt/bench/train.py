"""`emmt bench train`: stock `fairseq-train` and the tuned step, one after the other on the same batches."""

import logging
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from fairseq_emmt.bench.synthetic import generate_corpus
from fairseq_emmt.core.device import best_device, check_precision
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.training.launch import TRAINER, train_arguments
from fairseq_emmt.training.logs import update_in
from fairseq_emmt.training.options import Options
from fairseq_emmt.training.processes import child, wait_for_peak_memory

logger = logging.getLogger(__name__)

ROWS = ("transformer", "lstm", "emmt", "pretrained")
_PLAIN_LOOP = "fairseq_emmt.bench.plain_loop"
_LOG_INTERVAL = 5
# Updates of warm-up, and timed ones. A GPU has recorded every shape of Multi30K's batches after two epochs.
_UPDATES = {"cpu": (10, 40), "cuda": (620, 300)}
_COMMON = (
    "--criterion label_smoothed_cross_entropy --optimizer adam --lr 0.0005 --no-save --disable-validation "
    f"--skip-invalid-size-inputs-valid-test --log-format json --log-interval {_LOG_INTERVAL}"
)
# The quick and the recurrent recipe, with every size spelt out, since the stock models have other defaults.
_MODELS = {
    "transformer": (
        "--encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-layers 4 --decoder-layers 4 "
        "--encoder-attention-heads 4 --decoder-attention-heads 4 --encoder-normalize-before --decoder-normalize-before "
        "--dropout 0.15 --attention-dropout 0 --activation-dropout 0 --label-smoothing 0.1 --max-tokens 2000"
    ),
    "lstm": (
        "--encoder-embed-dim 500 --encoder-hidden-size 250 --encoder-bidirectional --decoder-embed-dim 500 "
        "--decoder-hidden-size 500 --decoder-out-embed-dim 500 --dropout 0.3 --sentence-avg --clip-norm 5 "
        "--batch-size 40"
    ),
}


@dataclass(frozen=True)
class Timing:
    tokens: int  # target tokens in the timed updates
    tokens_per_second: float
    warm_up_seconds: float  # from the process's start to the first timed update
    peak_memory_mb: int  # resident on the host
    step: str


@dataclass(frozen=True)
class TrainingSpeed:
    name: str
    ratio: float
    stock: Timing
    ours: Timing
    device: str
    threads: int


def bench_train(
    corpus: Path | str | None = None,
    *,
    rows: Sequence[str] = (),
    updates: int | None = None,
    warm_up: int | None = None,
    threads: int = 1,
    precision: str = "auto",
    options: Sequence[str] = (),
    our_options: Sequence[str] = (),
) -> list[TrainingSpeed]:
    """Time each row on `corpus`, or on generated data. `options` go to both sides, `our_options` to ours alone."""
    device = best_device().type
    check_precision(precision)
    skipped = _UPDATES[device][0] if warm_up is None else warm_up
    timed = _UPDATES[device][1] if updates is None else updates
    if unknown := [row for row in rows if row not in ROWS]:
        raise InputError(f"there is no row {unknown[0]!r}; the rows are {', '.join(ROWS)}")
    if min(skipped, timed, threads) < 1 or skipped % _LOG_INTERVAL or timed % _LOG_INTERVAL:
        raise InputError(
            f"--warm-up and --updates must be positive multiples of {_LOG_INTERVAL}, and --threads positive"
        )
    results = []
    with tempfile.TemporaryDirectory(prefix="emmt-bench-") as scratch:
        data = generate_corpus(Path(scratch)) if corpus is None else Corpus.open(corpus)
        shared = ["--save-dir", scratch, "--max-update", str(skipped + timed), *_COMMON.split()]

        def timing(*words: str, module: str = TRAINER) -> Timing:
            arguments = train_arguments(data.root / "bin", Options.parse([*shared, *words]), device, plugin=False)
            return _time(arguments, skipped, threads, module)

        # A corpus in a public model's subwords is for that model, and any other for our own backbones.
        rows = rows or (ROWS[-1:] if "pretrained" in data.language(data.source_lang) else ROWS[:-1])
        for row in rows:
            if row == "emmt" and len(rows) > 1 and not data.names("entities"):
                logger.warning(f"{data.root} has no entities, so the row emmt is left out")
                continue
            baseline, tuned = _arguments(row, data)
            stock = timing(*baseline, *options, module=_PLAIN_LOOP if row == "pretrained" else TRAINER)
            ours = timing(*tuned, "--precision", precision, *options, *our_options)
            ratio = round(ours.tokens_per_second / stock.tokens_per_second, 2)
            results.append(TrainingSpeed(row, ratio, stock, ours, device, threads))
    return results


def _arguments(row: str, corpus: Corpus) -> tuple[list[str], list[str]]:
    """The baseline's and ours. Stock fairseq cannot rebuild sentences, so for EMMT its parts run under our task."""
    if row == "pretrained":
        if "pretrained" not in corpus.language(corpus.source_lang):
            raise InputError("the row pretrained needs a corpus from `emmt prepare ... --pretrained NAME`")
        ours = "--user-dir fairseq_emmt --task emmt_multitask --arch emmt_pretrained --translation-ratio 1".split()
        return [*ours, "--batch-size", "32"], [*ours, "--batch-size", "32"]
    backbone = "lstm" if row == "lstm" else "transformer"
    model = _MODELS[backbone].split()
    ours = [*model, "--user-dir", "fairseq_emmt", "--task", "emmt_multitask", "--arch", f"emmt_{backbone}"]
    if row == "emmt":
        sets = corpus.names("entities")
        with_objects = [name for name in sets if name in corpus.names("features")]
        ours += [f"--entities={name}" for name in (with_objects or sets)[:1]]
        ours += [] if with_objects else ["--filler", "mlm"]
        return [*ours, "--plain-step", "--precision", "fp32"], ours
    if backbone == "transformer":
        hashes = {corpus.manifest["files"][f"bin/dict.{lang}.txt"] for lang in corpus.manifest["languages"]}
        model = [*model, "--share-all-embeddings" if len(hashes) == 1 else "--share-decoder-input-output-embed"]
    return [*model, "--task", "translation", "--arch", backbone], [*ours, "--translation-ratio", "1"]


def _time(arguments: list[str], skipped: int, threads: int, module: str) -> Timing:
    """Run `fairseq-train`, and read the clock at each line that it logs."""
    logger.info(shlex.join(["fairseq-train", *arguments]))
    step = f"{'stock fairseq' if module == TRAINER else 'a transformers loop'} in float32"
    start, marks, tail = time.perf_counter(), [], deque[str](maxlen=1)
    with child(module, arguments, threads) as process:
        for line in process.stdout or ():
            tail.append(line.strip())
            if log := update_in(line):
                if int(log["num_updates"]) >= skipped:
                    marks.append((time.perf_counter(), round(float(log["wpb"]) * _LOG_INTERVAL)))
            elif "| fairseq_emmt.fast.step |" in line:
                step = line.rpartition("| ")[2].strip()
        memory = wait_for_peak_memory(process) >> 20
    if process.returncode or len(marks) < 2:
        raise InputError(f"fairseq-train did not finish its updates; its last line was: {''.join(tail)}")
    tokens, seconds = sum(count for _, count in marks[1:]), marks[-1][0] - marks[0][0]
    return Timing(tokens, round(tokens / seconds, 1), round(marks[0][0] - start, 1), memory, step)
