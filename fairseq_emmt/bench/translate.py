"""`emmt bench translate`: the export against stock fairseq-generate, at the same beam and threads."""

import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fairseq_emmt.bench.copier import write_copier, write_copy_corpus
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.score import score
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.exports import CHECKPOINT
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.translate.search import LENGTH_FACTOR, LENGTH_MARGIN, Search
from fairseq_emmt.translate.trained import Trained
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

STOCK = "fairseq-generate"
STOCK_BATCH = 64


@dataclass(frozen=True)
class TranslateRow:
    """`ratio` and `bleu_change` are against stock. Loading is left out of every row's time."""

    name: str
    ratio: float
    sentences_per_second: float
    bleu: float
    bleu_change: float


def bench_translate(
    checkpoint: Path | str | None = None,
    *,
    corpus: Path | str | None = None,
    subword_model: Path | str | None = None,
    split: str | None = None,
    beam: int = 5,
    threads: int = 1,
    repeats: int = 1,
) -> list[TranslateRow]:
    """Export a Transformer's checkpoint or run, and time each decoder on a split: by default the first test set.

    The decoders take turns `repeats` times, and each keeps its best time. With no checkpoint, a model of the
    paper's size copies generated sentences, so the speeds mean something and BLEU does not.
    """
    search = Search(beam, threads=threads)
    if repeats < 1:
        raise InputError("--repeats must be at least 1")
    with tempfile.TemporaryDirectory(prefix="emmt-bench-") as name:
        folder = Path(name)
        if checkpoint is None:
            if corpus is not None or subword_model is not None:
                raise InputError("--corpus and --subword-model go with a checkpoint; name one")
            logger.info("no checkpoint was given, so a model that copies generated sentences is timed")
            checkpoint = write_copier(write_copy_corpus(folder), folder / "copier.pt")
        trained = Trained(checkpoint, corpus, subword_model)
        tests = [name for name in trained.corpus.translated if name not in ("train", "valid")]
        split = split or next(iter(tests), "valid")
        sentences = trained.corpus.sentences(split, trained.source_lang)

        export = partial(export_model, trained.path, corpus=trained.corpus.root, subword_model=subword_model)
        if (converted := export(folder / "float32", shortlist=True).meta["ctranslate2"]) is None:
            raise InputError(f"CTranslate2 cannot run {trained.path}, so there is nothing to compare")
        export(folder / "int8", int8=True)
        load = partial(Translator.load, pretokenized=True, beam=beam, threads=threads)
        decoders: dict[str, Callable[[Path], float]] = {
            STOCK: partial(_time_stock, trained, folder / "float32" / CHECKPOINT, split, search),
            "ctranslate2": partial(_time_ours, load(folder / "float32"), sentences),
            "ctranslate2-int8": partial(_time_ours, load(folder / "int8"), sentences),
        }
        if converted["shortlist"]:
            decoders["ctranslate2-shortlist"] = partial(_time_ours, load(folder / "float32", shortlist=True), sentences)
        speeds = dict.fromkeys(decoders, 0.0)
        for _ in range(repeats):
            for name, decode in decoders.items():
                speed = decode(folder / f"{name}.txt")
                speeds[name] = max(speeds[name], speed)
                logger.info(f"{name}: {speed:.1f} sentences a second on {split}")
        reference = trained.corpus.checked(f"text/{split}.{trained.target_lang}")
        bleu = {name: score(folder / f"{name}.txt", reference).bleu for name in decoders}
    return [
        TranslateRow(name, speeds[name] / speeds[STOCK], speeds[name], bleu[name], bleu[name] - bleu[STOCK])
        for name in decoders
    ]


def _time_ours(translator: Translator, sentences: list[str], output: Path) -> float:
    """Sentences a second, with subwords applied and removed."""
    start = time.perf_counter()
    translations = translator.translate(sentences)
    seconds = time.perf_counter() - start
    write_lines(output, translations)
    return len(sentences) / seconds


def _time_stock(trained: Trained, checkpoint: Path, split: str, search: Search, output: Path) -> float:
    """Sentences a second as fairseq reports them, which counts its search alone."""
    options = {
        "--path": checkpoint,
        "--gen-subset": split,
        "--source-lang": trained.source_lang,
        "--target-lang": trained.target_lang,
        "--post-process": trained.corpus.language(trained.target_lang)["subwords"],
        "--beam": search.beam,
        "--batch-size": STOCK_BATCH,
        "--max-len-a": LENGTH_FACTOR,
        "--max-len-b": LENGTH_MARGIN,
        "--num-workers": 0,
        # The plugin mends the post-norm encoder, which spares stock the cost of the export's own way round it.
        "--user-dir": Path(__file__).parent.parent,
        "--model-overrides": {"checkpoint_activations": False},
    }
    command = [sys.executable, "-m", "fairseq_cli.generate", str(trained.corpus.root / "bin"), "--cpu"]
    command += [str(part) for option in options.items() for part in option]
    environment = {**os.environ, "PYTHONUTF8": "1", "LOGLEVEL": "INFO"}
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(search.threads))
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8")
    speed = re.search(r"Translated .* \(([\d.]+) sentences/s", result.stderr + result.stdout)
    if result.returncode or speed is None:
        raise InputError(f"fairseq-generate failed:\n{result.stderr[-2000:]}")
    output.write_text(result.stdout, "utf-8")
    return float(speed[1])
