"""The benchmark commands."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.bench_serve import add_serving
from fairseq_emmt.cli.bench_train import add_train
from fairseq_emmt.cli.parsing import add_command, given
from fairseq_emmt.cli.translate import add_model_options


def add_commands(commands: Any) -> None:
    parent = add_command(commands, "bench", None, "measure our speed against stock fairseq's", "bench train")
    benchmarks = parent.add_subparsers(title="benchmarks", metavar="BENCHMARK", required=True)
    add_train(benchmarks)
    _add_translate(benchmarks)
    add_serving(benchmarks)


def _add_translate(benchmarks: Any) -> None:
    parser = add_command(
        benchmarks,
        "translate",
        _translate,
        "time an exported Transformer against fairseq-generate",
        "bench translate",
        "bench translate checkpoints/checkpoint_best.pt --split test2016 --repeats 3",
        "bench translate checkpoints/checkpoint_best.pt --models teacher student --sources test2016.en",
    )
    add = parser.add_argument
    add("checkpoint", nargs="?", metavar="CHECKPOINT_OR_RUN", help="default: a model that copies generated sentences")
    add_model_options(parser)
    add("--split", help="default: the corpus's first test set")
    add("--models", nargs="+", metavar="MODEL", help="also time these, as `emmt translate` runs them by default")
    add("--sources", metavar="FILE", help="for --models: the split's raw text (default: the corpus's, detokenised)")
    add("--beam", type=int, metavar="N", help="of the checkpoint's decoders (default: 5)")
    add("--threads", type=int, metavar="N", help="default: 1")
    add("--repeats", type=int, metavar="N", help="keep each decoder's best of N runs (default: 1)")
    add("--json", action="store_true")


def _translate(args: Namespace) -> None:
    from fairseq_emmt.bench.translate import bench_translate

    options = given(args, "corpus", "subword_model", "split", "models", "sources", "beam", "threads", "repeats")
    rows = bench_translate(args.checkpoint, **options)
    if args.json:
        print(json.dumps([asdict(row) for row in rows], indent=2))
        return
    width = max(25, *(len(row.name) for row in rows)) + 1
    print(f"{'decoder':<{width}}{'sentences/s':>12}{'ratio':>8}{'BLEU':>8}{'change':>8}{'MB':>8}")
    for row in rows:
        speed, size = f"{row.sentences_per_second:>12.1f}{row.ratio:>8.2f}", row.megabytes and f"{row.megabytes:>8.1f}"
        print(f"{row.name:<{width}}{speed}{row.bleu:>8.2f}{row.bleu_change:>+8.2f}{size or ''}")
