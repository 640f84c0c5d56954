"""`emmt bench train`."""

import json
import shlex
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_command, add_device_option, comma_list, given


def add_train(benchmarks: Any) -> None:
    summary = "time stock fairseq-train and the tuned step on the same batches"
    examples = (
        "bench train",
        "bench train corpus --rows lstm --precision fp32",
        "bench train --options='--max-tokens 8000'",
    )
    parser = add_command(benchmarks, "train", _run, summary, *examples)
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


def _run(args: Namespace) -> None:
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
