"""The benchmark commands."""

import json
import shlex
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_command, add_device_option, comma_list, given
from fairseq_emmt.cli.translate import add_model_options


def add_commands(commands: Any) -> None:
    parent = add_command(commands, "bench", None, "measure our speed against stock fairseq's", "bench train")
    benchmarks = parent.add_subparsers(title="benchmarks", metavar="BENCHMARK", required=True)
    _add_train(benchmarks)
    _add_translate(benchmarks)
    _add_serving(benchmarks)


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


def _add_train(benchmarks: Any) -> None:
    summary = "time stock fairseq-train and the tuned step on the same batches"
    examples = (
        "bench train",
        "bench train corpus --rows lstm --precision fp32",
        "bench train --options='--max-tokens 8000'",
    )
    parser = add_command(benchmarks, "train", _train, summary, *examples)
    add = parser.add_argument
    add("corpus", nargs="?", metavar="CORPUS", help="default: generated data of Multi30K's shape")
    add(
        "--rows",
        type=comma_list,
        metavar="NAME,...",
        help="default: transformer,lstm,emmt, or pretrained",
    )
    add("--updates", type=int, metavar="N", help="timed updates (default: 40 on a CPU, 300 on a GPU)")
    add("--warm-up", type=int, metavar="N", help="updates before those (default: 10 on a CPU, 620 on a GPU)")
    add("--threads", type=int, metavar="N", help="default: 1")
    add("--precision", choices=["auto", "fp32", "bf16"], help="ours; stock fairseq computes in float32")
    add_device_option(parser)
    add("--cpu", dest="device", action="store_const", const="cpu", help="short for --device cpu")
    add("--options", type=shlex.split, metavar="TEXT", help="further fairseq-train options for both sides")
    add("--our-options", type=shlex.split, metavar="TEXT", help="further options for our side")
    add("--json", action="store_true")


def _train(args: Namespace) -> None:
    from tabulate import tabulate

    from fairseq_emmt.bench.train import bench_train

    names = ("rows", "updates", "warm_up", "threads", "precision", "options", "our_options")
    results = bench_train(args.corpus, **given(args, *names))
    if args.json:
        print(json.dumps([asdict(result) for result in results], indent=2))
        return
    rows = [
        (result.name, side.step, round(side.tokens_per_second), ratio, side.warm_up_seconds, side.peak_memory_mb)
        for result in results
        for side, ratio in ((result.stock, 1.0), (result.ours, result.ratio))
    ]
    print(tabulate(rows, ["row", "step", "tokens/s", "ratio", "warm-up s", "peak MB"], intfmt=",", floatfmt=".2f"))
    print(f"{results[0].device}, {results[0].threads} thread(s). Warm-up runs from the start of the process.")


def _add_serving(benchmarks: Any) -> None:
    summary = "time `emmt serve` against the same model in bulk, and with a lone request"
    examples = ("bench serve model", "bench serve model --source captions.en --clients 8")
    add = add_command(benchmarks, "serve", _serve, summary, *examples).add_argument
    add("model", metavar="MODEL", help="an export")
    add("--source", metavar="FILE", help="a text on each line (default: generated English captions)")
    add("--texts", type=int, metavar="N", help="default: 1000")
    add("--clients", type=int, metavar="N", help="default: 32")
    add("--repeats", type=int, metavar="N", help="keep each side's best of N runs (default: 3)")
    add("--json", action="store_true")

    summary = "measure the peak memory of `emmt translate --table` on a generated table, and on a tenth of it"
    add = add_command(benchmarks, "table", _table, summary, "bench table model --kind xlsx").add_argument
    add("model", metavar="MODEL", help="an export")
    add("--rows", type=int, metavar="N", help="default: 100000")
    add("--kind", choices=["csv", "jsonl", "xlsx"], help="default: csv")
    add("--json", action="store_true")


def _serve(args: Namespace) -> None:
    from fairseq_emmt.bench.serve import bench_serve

    result = bench_serve(args.model, **given(args, "source", "texts", "clients", "repeats"))
    if args.json:
        print(json.dumps(asdict(result), indent=2))
        return
    print(f"in bulk: {result.bulk_speed:.1f} texts a second")
    print(f"{result.clients} clients: {result.server_speed:.1f} texts a second, {result.ratio:.0%} of that")
    print(f"a lone request: the server adds {result.added_ms:.1f} ms to the model's {result.lone_ms:.1f} ms (medians)")
    print(f"{result.same:.1%} of the {result.texts:,} translations are the same as in bulk")


def _table(args: Namespace) -> None:
    from fairseq_emmt.bench.table import bench_table

    results = bench_table(args.model, **given(args, "rows", "kind"))
    if args.json:
        print(json.dumps([asdict(result) for result in results], indent=2))
        return
    print(f"{'rows':>10}{'file MB':>10}{'seconds':>10}{'peak MB':>10}")
    for row in results:
        print(f"{row.rows:>10,}{row.megabytes:>10.1f}{row.seconds:>10.1f}{row.peak_memory_mb:>10.0f}")
