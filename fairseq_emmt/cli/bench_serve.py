"""`emmt bench serve` and `emmt bench table`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_command, given


def add_serving(benchmarks: Any) -> None:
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
