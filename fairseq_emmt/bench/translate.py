"""`emmt bench translate`: a checkpoint's exports, and other models, against stock fairseq-generate."""

import logging
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import PIPE

from fairseq_emmt.bench.copier import write_copier, write_copy_corpus
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import read_outputs
from fairseq_emmt.evaluate.score import score
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.exports import CHECKPOINT
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.training.processes import child
from fairseq_emmt.translate.models import served_bytes
from fairseq_emmt.translate.search import LENGTH_FACTOR, LENGTH_MARGIN, Search
from fairseq_emmt.translate.trained import Trained
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

STOCK = "fairseq-generate"
STOCK_BATCH = 64


@dataclass(frozen=True)
class TranslateRow:
    """`ratio` and `bleu_change` are against stock. Loading is left out of every row's time.

    `megabytes` are those that a server needs, and unknown for a model on the hub.
    """

    name: str
    ratio: float
    sentences_per_second: float
    bleu: float
    bleu_change: float
    megabytes: float | None


def bench_translate(
    checkpoint: Path | str | None = None,
    *,
    corpus: Path | str | None = None,
    subword_model: Path | str | None = None,
    split: str | None = None,
    models: Sequence[Path | str] = (),
    sources: Path | str | None = None,
    beam: int = 5,
    threads: int = 1,
    repeats: int = 1,
) -> list[TranslateRow]:
    """Export a Transformer's checkpoint or run, and time each decoder on a split: by default the first test set.

    The decoders take turns `repeats` times, and each keeps its best time. With no checkpoint, a model of the
    paper's size copies generated sentences, so the speeds mean something and BLEU does not.

    Each of `models` runs as `emmt translate` runs it, with its own beam. It reads `sources`, which is the split's raw
    text, or else the corpus's detokenised source. Its output is then tokenised as the corpus is.
    """
    search = Search(beam, threads=threads)
    if repeats < 1:
        raise InputError("--repeats must be at least 1")
    if sources is not None and not models:
        raise InputError("--sources is the text for --models; name one")
    with tempfile.TemporaryDirectory(prefix="emmt-bench-") as name:
        folder = Path(name)
        if checkpoint is None:
            if corpus is not None or subword_model is not None or models:
                raise InputError("--corpus, --subword-model and --models go with a checkpoint; name one")
            logger.info("no checkpoint was given, so a model that copies generated sentences is timed")
            checkpoint = write_copier(write_copy_corpus(folder), folder / "copier.pt")
        trained = Trained(checkpoint, corpus, subword_model)
        tests = [name for name in trained.corpus.translated if name not in ("train", "valid")]
        split = split or next(iter(tests), "valid")
        sentences = trained.corpus.sentences(split, trained.source_lang)
        reference = trained.corpus.checked(f"text/{split}.{trained.target_lang}")
        source, target = trained.tokenizers
        raw = read_outputs([Path(sources)], reference)[0][0] if sources else [*map(source.detokenize, sentences)]
        load = partial(Translator.load, source_lang=source.lang, target_lang=target.lang, threads=threads)
        others = [(str(path), Path(path), partial(_time_ours, load(path), raw, target)) for path in models]

        plain, int8 = folder / "float32", folder / "int8"
        export = partial(export_model, trained.path, corpus=trained.corpus.root, subword_model=subword_model)
        if (converted := export(plain, int8=False, shortlist=True).meta["ctranslate2"]) is None:
            raise InputError(f"CTranslate2 cannot run {trained.path}, so there is nothing to compare")
        export(int8, int8=True)
        exports = {"ctranslate2": (plain, False), "ctranslate2-int8": (int8, False)}
        exports |= {"ctranslate2-shortlist": (plain, True)} if converted["shortlist"] else {}
        decoders: list[tuple[str, Path, Callable[[Path], float]]] = [
            (STOCK, plain / CHECKPOINT, partial(_time_stock, trained, plain / CHECKPOINT, split, search))
        ]
        for name, (path, shortlist) in exports.items():
            translator = load(path, pretokenized=True, beam=beam, shortlist=shortlist)
            decoders.append((name, path, partial(_time_ours, translator, sentences, None)))
        decoders += others

        speeds = [0.0] * len(decoders)
        for _ in range(repeats):
            for number, (name, _, decode) in enumerate(decoders):
                speed = decode(folder / f"{number}.txt")
                speeds[number] = max(speeds[number], speed)
                logger.info(f"{name}: {speed:.1f} sentences a second on {split}")
        bleus = [score(folder / f"{number}.txt", reference).bleu for number in range(len(decoders))]
        return [
            TranslateRow(
                name, speed / speeds[0], speed, bleu, bleu - bleus[0], (size := served_bytes(path)) and size / 1e6
            )
            for (name, path, _), speed, bleu in zip(decoders, speeds, bleus, strict=True)
        ]


def _time_ours(translator: Translator, sentences: list[str], target: Tokenizer | None, output: Path) -> float:
    """Sentences a second, with subwords applied and removed. `target` tokenises raw output, which is not timed."""
    translator.warm_up()
    start = time.perf_counter()
    translations = translator.translate(sentences)
    seconds = time.perf_counter() - start
    write_lines(output, map(target.tokenize, translations) if target else translations)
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
    arguments = [trained.corpus.root / "bin", "--cpu", *(part for option in options.items() for part in option)]
    with child("fairseq_cli.generate", arguments, search.threads, {"LOGLEVEL": "INFO"}, stderr=PIPE) as process:
        printed, errors = process.communicate()
    speed = re.search(r"Translated .* \(([\d.]+) sentences/s", errors + printed)
    if process.returncode or speed is None:
        raise InputError(f"fairseq-generate failed:\n{errors[-2000:]}")
    output.write_text(printed, "utf-8")
    return float(speed[1])
