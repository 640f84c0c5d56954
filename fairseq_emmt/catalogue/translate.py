"""Translating a table's columns: check it, translate what is not yet stored, then write it.

Each pass reads the table anew and the translations are kept on disk, so memory does not grow with the rows.
"""

import gzip
import logging
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol

from tqdm import tqdm

from fairseq_emmt.catalogue.columns import NewCells
from fairseq_emmt.catalogue.text_tables import DelimitedTable, JsonLinesTable
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.files import hash_file, hash_value, work_area
from fairseq_emmt.formats.outputs import check_output, is_made_by, open_output
from fairseq_emmt.formats.sheets import library
from fairseq_emmt.formats.tables import kind_of
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

_KIND = "translated table"
_BATCH_CHARACTERS = 16_000  # about 250 captions, which is the most that a kill can lose


class Table(Protocol):
    def rows(self) -> Iterator[list[str]]:
        """Each row's texts in the chosen columns."""

    def write(self, file: IO[bytes], new_cells: NewCells) -> None: ...


@dataclass(frozen=True)
class Outcome:
    """Counts of cells: those with a text, and of these the ones that are flagged and that have no translation."""

    cells: int = 0
    flagged: int = 0
    failed: int = 0


def translate_table(
    translator: Translator, table: Path | str, columns: Sequence[str], output: Path | str, *, format: str = "auto"
) -> Outcome | None:
    """Write `table` to `output`, with `NAME_de` and `NAME_de_check` for each of `columns`. None if it is up to date.

    After a kill, the same call continues. An `output` that someone has edited is never replaced.
    """
    table, output = Path(table), Path(output)
    if isinstance(columns, str):
        raise TypeError("translate_table takes a list of columns; write [column]")
    if translator.needs_images:
        raise InputError("this model reads an image with each text, which --table cannot give it")
    check_paths(table, output)
    job = {"translator": translator.fingerprint, "format": format, "table": hash_file(table), "columns": [*columns]}
    if is_made_by(output, job):
        return None
    opened = _open(table, columns, translator.languages[1])
    total = sum(1 for _ in tqdm(opened.rows(), "checking", unit="row", delay=2))
    target = Path(os.path.realpath(output))
    with work_area(target.with_name(f".{target.name}.partial")) as area:
        # The stored translations do not depend on the table, so they outlast an edit to it.
        (folder := area / hash_value([job["translator"], format])[:16]).mkdir(exist_ok=True)
        try:
            with closing(sqlite3.connect(folder / "translations.sqlite")) as database:
                store = _Store(database, translator, format)
                store.fill(opened.rows(), total)
                if (now := hash_file(table)) != job["table"]:
                    opened, job["table"] = _open(table, columns, translator.languages[1]), now
                logger.info(f"writing {output}")
                with open_output(output, _KIND, [table], job=job) as file, _compressed(file, output) as stream:
                    opened.write(stream, store.new_cells)
        except sqlite3.Error as error:
            raise OSError(f"cannot keep the translations in {folder} ({error}); make room, or delete it") from None
    return Outcome(**store.counts)


def check_paths(table: Path, output: Path) -> None:
    """What can be refused before a model is loaded."""
    if not table.is_file():
        cause = "is read more than once, so it must be a file" if table.exists() else "does not exist"
        raise InputError(f"{table} {cause}")
    if kind_of(table) not in ("delimited", "JSON Lines", "JSON", "workbook"):
        raise InputError(f"{table}: --table takes CSV, TSV, JSON Lines or .xlsx; save it as one of these")
    suffix, other = (Path(path.name.lower().removesuffix(".gz")).suffix for path in (table, output))
    kinds = {kind_of(path).removesuffix(" Lines") for path in (table, output)}
    if len(kinds) > 1 or {suffix, other} in ({".csv", ".tsv"}, {".xlsx", ".xlsm"}):
        raise InputError(f"{output} would be in the format of {table}; name it {output.with_suffix(suffix)}")
    if output.exists() and not (output.is_file() or output.is_dir()):
        raise InputError(f"{output} is not a file, and the work so far is kept beside the output; name a file")
    check_output(output, _KIND, [table])


class _Store:
    """Each different text's translation and check cell."""

    def __init__(self, database: sqlite3.Connection, translator: Translator, format: str) -> None:
        self._database, self._translator, self._format = database, translator, format
        self.counts = Counter[str]()
        database.execute("CREATE TABLE IF NOT EXISTS done (text TEXT PRIMARY KEY, translation, advice, failed)")

    def fill(self, rows: Iterable[list[str]], total: int) -> None:
        batch, size = dict[str, None](), 0
        with tqdm(desc="translating", total=total, unit="row", smoothing=0.1, miniters=1) as bar:
            for done, texts in enumerate(rows, 1):
                for text in texts:
                    if text.strip() and text not in batch and self._find(text) is None:
                        batch[text], size = None, size + len(text)
                if size >= _BATCH_CHARACTERS:
                    self._translate(list(batch))
                    batch, size = {}, 0
                if not batch:
                    bar.update(done - bar.n)
            self._translate(list(batch))
            bar.update(total - bar.n)

    def new_cells(self, texts: Sequence[str]) -> list[str]:
        cells = []
        for text in texts:
            if text.strip() and self._find(text) is None:  # the table has been edited meanwhile
                self._translate([text])
            translation, advice, failed = self._find(text) or ("", "", False)
            self.counts.update(cells=bool(text.strip()), flagged=bool(advice and not failed), failed=failed)
            cells += [translation, advice]
        return cells

    def _find(self, text: str) -> Any:
        return self._database.execute("SELECT translation, advice, failed FROM done WHERE text = ?", [text]).fetchone()

    def _translate(self, texts: list[str]) -> None:
        results = self._translator.run([Request(text, format=self._format) for text in texts])
        rows = [(text, one.translation, one.advice, bool(one.error)) for text, one in zip(texts, results, strict=True)]
        with self._database:
            self._database.executemany("INSERT INTO done VALUES (?, ?, ?, ?)", rows)


def _open(path: Path, columns: Sequence[str], target_lang: str) -> Table:
    if kind_of(path) != "workbook":
        return (DelimitedTable if kind_of(path) == "delimited" else JsonLinesTable)(path, columns, target_lang)
    for module in ("openpyxl", "defusedxml"):
        library(module, path)
    from fairseq_emmt.catalogue.workbook import WorkbookTable

    return WorkbookTable(path, columns, target_lang)


def _compressed(file: IO[bytes], path: Path) -> Any:
    return gzip.GzipFile("", "wb", fileobj=file, mtime=0) if path.suffix.lower() == ".gz" else nullcontext(file)
