"""`emmt paraphrase import` and `export`: tables for spreadsheets and crowd platforms."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.collection import with_answers
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import AUTHORS, OPERATIONS, Entry, Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.formats.tables import Row, read_table, unguard, write_table
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.paraphrase.checks import Checker
from fairseq_emmt.paraphrase.words import Words, bare_words
from fairseq_emmt.prepare.captions import caption_fault, image_name

logger = logging.getLogger(__name__)

_COLUMNS = ("image", "original", *OPERATIONS)
_AUTHOR_COLUMNS = tuple(f"{operation}_by" for operation in OPERATIONS)

Place = tuple[str, int]
"""A split, and a line of it from 0."""


def export_table(
    corpus: Path | str,
    table: Path | str,
    *,
    splits: Sequence[str] | None = None,
    name: str | None = None,
    blank: bool = False,
    readable: bool = False,
    overwrite: bool = False,
) -> int:
    """Write a row for each caption, and return how many. `blank` writes the captions alone, for people to fill in.

    The default `splits` are all that the set holds, or train for a blank table. `readable` undoes Moses's
    tokenisation. Columns that name the authors appear unless people wrote everything.
    """
    data = Corpus.open(corpus)
    if blank:
        entries = [entry for split in splits or ["train"] for entry in blank_entries(data, split)]
    else:
        found = ParaphraseSet.open(data, name, "--name")
        splits = splits or [split for split in dict.fromkeys([*data.splits, *found.splits]) if split in found.splits]
        entries = [entry for split in splits for entry in with_answers(found, split, found.rescue(split))]
    shown = Words(data).readable if readable else str
    authors = any(paraphrase.by != "person" for entry in entries for paraphrase in entry.paraphrases.values())
    rows = [[*_COLUMNS, *(_AUTHOR_COLUMNS if authors else ())]]
    for entry in entries:
        cells = [entry.paraphrases.get(operation, Paraphrase("", "")) for operation in OPERATIONS]
        texts = [shown(text) for text in (entry.original, *(cell.text for cell in cells))]
        rows.append([entry.image or "", *texts, *(cell.by for cell in cells if authors)])
    write_table(Path(table), rows, overwrite)
    return len(entries)


def import_table(
    corpus: Path | str,
    table: Path | str,
    *,
    splits: Sequence[str] | None = None,
    name: str = "imported",
    columns: Sequence[str] | None = None,
    by: str = "person",
    overwrite: bool = False,
) -> ParaphraseSet:
    """Add a table's paraphrases to a set. Rows find their captions by image and original, never by position.

    They are looked for in every split, unless `splits` names some.
    `by` wrote the cells whose author the table does not name. `overwrite` lets a cell replace a person's work.
    """
    data, path = Corpus.open(corpus), Path(table)
    data.check_splits(splits or ())
    if by not in AUTHORS:
        raise InputError(f"--by must be one of: {', '.join(AUTHORS)}")
    rows = read_table(path, _COLUMNS, _AUTHOR_COLUMNS, columns)
    rows = [Row(line, {column: unguard(cell) for column, cell in cells.items()}) for line, cells in rows]
    found = ParaphraseSet.open_or_empty(data, name)
    joined, words = _join(data, splits, rows, path), Words(data)
    named = {split for places in joined for split, _ in places}
    entries = {s: with_answers(found, s, found.read_or_blank(s)) for s in splits or data.splits if splits or s in named}
    reader, first_rows = _CellReader(words, path, by), dict[tuple[Place, str], int]()
    for row, places in zip(rows, joined, strict=True):
        for operation, new in reader.read(row, entries[places[0][0]][places[0][1]]).items():
            for split, line in places:
                entry, first = entries[split][line], first_rows.setdefault(((split, line), operation), row.line)
                old = entry.paraphrases.get(operation)
                if old is not None and not words.same(old.text, new.text):
                    if first != row.line:
                        cause = f"line {first} gives this caption another {operation}; keep one of the two"
                        raise InputError.at(path, row.line, cause)
                    if old.by == "person" and not overwrite:
                        cause = f"the set {name} has another {operation} by a person; replace it with --overwrite"
                        raise InputError.at(path, row.line, f"{cause}, or keep both with --name")
                elif old is not None and not overwrite:
                    continue
                entries[split][line] = entry.updated({operation: new})
    reader.report()
    if not first_rows:
        raise InputError(f"{path}: no paraphrases")
    return found.write(entries)


def _join(corpus: Corpus, splits: Sequence[str] | None, rows: Sequence[Row], path: Path) -> list[list[Place]]:
    """Each row's captions. The original may be as the corpus stores it, or as a person would write it."""
    exact: dict[tuple[str | None, str], list[Place]] = {}
    loose: dict[tuple[str | None, str], list[Place]] = {}
    for split in corpus.splits:
        for line, entry in enumerate(blank_entries(corpus, split)):
            exact.setdefault((entry.image, entry.original), []).append((split, line))
            loose.setdefault((entry.image, "".join(bare_words(entry.original))), []).append((split, line))
    joined = []
    for line, cells in rows:
        image, original = image_name(cells["image"]), squeeze(cells["original"])
        anywhere = exact.get((image, original)) or loose.get((image, "".join(bare_words(original))), [])
        joined.append(tuple(place for place in anywhere if place[0] in (splits or corpus.splits)))
        if anywhere and not joined[-1]:
            raise InputError.at(path, line, f"this caption is in the split {anywhere[0][0]}; name that in --splits")
        if not anywhere:
            known = any(image == other for other, _ in exact)
            cause = (
                f"{original!r} is not a caption of {image or 'no image'}"
                if known
                else f"no caption has the image {cells['image']!r}"
            )
            raise InputError.at(path, line, f"{cause} in {corpus.root}")
    # A corpus may repeat a caption. If the table repeats it as often, each row serves one copy.
    counts, seen = Counter(joined), Counter[tuple[Place, ...]]()
    shared = []
    for places in joined:
        copies = list(places)
        if not splits and counts[places] != len(places):
            # A caption that training shares with a held-out split is training's, so that no test is given away.
            copies = [place for place in places if place[0] == "train"] or copies
        shared.append([copies[seen[places]]] if counts[places] == len(copies) else copies)
        seen[places] += 1
    return shared


class _CellReader:
    """Turns cells into paraphrases, and keeps count of those that fail the form's checks."""

    def __init__(self, words: Words, path: Path, by: str) -> None:
        self._path, self._by, self._words = path, by, words
        self._checker = Checker(self._words)
        self._flagged: dict[tuple[str, str], list[str]] = {}

    def read(self, row: Row, entry: Entry) -> dict[str, Paraphrase]:
        found = {}
        for operation in (operation for operation in OPERATIONS if row.cells[operation]):
            by, cell = row.cells.get(f"{operation}_by", "").lower() or self._by, squeeze(row.cells[operation])
            if by not in AUTHORS:
                raise InputError.at(self._path, row.line, f"{operation}_by must be {', '.join(AUTHORS)} or empty")
            text = cell if caption_fault(cell) else self._words.tokenize(cell)
            text = self._words.restyled(text, squeeze(row.cells["original"]), entry.original)
            if text and (fault := caption_fault(text)):
                raise InputError.at(self._path, row.line, f"{operation}: {fault}")
            old = entry.paraphrases.get(operation)
            if old is not None and old.by == by and not self._words.same(old.text, text):
                by = self._by  # the author's cell was exported with the set, and someone has since edited the text
            level, message = self._checker.check(operation, entry.original, text) if by == "person" else ("ok", "")
            if level != "ok":
                self._flagged.setdefault((level, message), []).append(f"line {row.line} ({operation})")
            if text and level != "reject":
                found[operation] = Paraphrase(text, by)
        return found

    def report(self) -> None:
        for (level, message), cells in self._flagged.items():
            shown = ", ".join(cells[:10]) + ", ..." * (len(cells) > 10)
            fate = "left out" if level == "reject" else "kept, but worth a look"
            logger.warning(f"{self._path}: {len(cells):,} {fate}: {shown}. {message}")
