"""`emmt bench table`: whether the memory that `--table` takes grows with the table."""

import csv
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from fairseq_emmt.bench.serve import generated_captions
from fairseq_emmt.errors import InputError
from fairseq_emmt.training.processes import child, wait_for_peak_memory

_HEADER = ("Handle", "Title", "Price", "Notes")


@dataclass(frozen=True)
class TableRow:
    rows: int
    megabytes: float
    seconds: float
    peak_memory_mb: float


def bench_table(model: Path | str, *, rows: int = 100_000, kind: str = "csv") -> list[TableRow]:
    """Translate a tenth of `rows` and then all, each in a process of its own. Every row has another text."""
    if rows < 10:
        raise InputError("--rows must be at least 10")
    results = []
    with tempfile.TemporaryDirectory(prefix="emmt-bench-") as folder:
        for count in (rows // 10, rows):
            table, output = (Path(folder, f"{name}-{count}.{kind}") for name in ("shop", "translated"))
            _write_shop(table, _products(count))
            arguments = ["translate", model, "--table", table, "--column", "Title", "-o", output]
            start = time.perf_counter()
            with child("fairseq_emmt", arguments, stdout=2, stderr=None) as process:
                peak = wait_for_peak_memory(process) / 1e6
            if process.returncode:
                raise InputError(f"the table of {count:,} rows could not be translated")
            results.append(TableRow(count, table.stat().st_size / 1e6, time.perf_counter() - start, peak))
    return results


def _products(count: int) -> Iterator[tuple[str, ...]]:
    for number, caption in zip(range(count), itertools.cycle(generated_captions(count))):
        yield f"item-{number}", f"{caption[:-1]} ({number}).", "19.90", f"<p>{caption}</p>\n" * 10


def _write_shop(path: Path, products: Iterator[tuple[str, ...]]) -> None:
    if path.suffix == ".xlsx":
        import openpyxl

        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in itertools.chain([_HEADER], products):
            sheet.append(row)
        book.save(path)
        return
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".jsonl":
            file.writelines(json.dumps(dict(zip(_HEADER, row, strict=True))) + "\n" for row in products)
        else:
            csv.writer(file).writerows(itertools.chain([_HEADER], products))
