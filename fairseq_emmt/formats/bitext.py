"""The texts of one or two languages in a table: pairs, captions alone, a shop's export, or a reviewed translation."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import Columns, fold
from fairseq_emmt.formats.headers import LANGUAGE_TAG, image_columns, language_matches
from fairseq_emmt.formats.sheets import Delimited
from fairseq_emmt.formats.tables import Row, Table, open_tables, unguard
from fairseq_emmt.formats.text import squeeze

logger = logging.getLogger(__name__)

_CAPTIONS = ("caption", "captions")
_SPACING = re.compile("[ _-]+")
_APPROVED = re.compile(r"\s*o\.?\s?k\s*[.!]?\s*", re.IGNORECASE)
_LOCALE = re.compile(r"(?:(source|src|from)|target|tgt|trg|to)?[ _.-]?(?:locale|lang|language)[ _.-]?(?:code|tag|id)?")


class Bitext(NamedTuple):
    rows: list[Row]  # with a cell for each language, and `image` if the table has images
    reviewed: bool


def read_bitext(path: Path, langs: Sequence[str], columns: Sequence[str] | None = None, images: bool = True) -> Bitext:
    """`langs` are the source and the target, or one language for captions without translations."""
    said, names, optional = Columns.of(path, columns), list(map(fold, langs)), ["image"] * images
    if len(langs) == 1 and said.shared and any(_is_language(name) for name in {*said.order} - {*names}):
        said = dataclasses.replace(said, order=())  # it describes the table of pairs

    def aliases(header: list[str]) -> dict[str, str]:
        if len(names) == 2:
            return dict(zip(names, next(_reviewed(header, names[1]), ()), strict=False))
        captions = [name for name in _CAPTIONS if name in header and not language_matches(names[0], header)]
        return dict(zip(names, captions, strict=False))

    rows, reviewed = list[Row](), False
    for table in open_tables(path, langs, optional, said, aliases):
        # The header's own names for the two columns, which --columns may have chosen.
        theirs = dict(zip(table.names, table.layout.header, strict=False))
        source, target = theirs.get(names[0], ""), theirs.get(names[-1], "")
        if len(langs) == 2 and _appended(table.layout.header, target, "check"):
            chosen = [] if names[1] in said.renamed else list(_reviewed(table.layout.header, names[1]))
            rows += _approved(table, langs, chosen or [(source, target)], images)
            reviewed = True
        else:
            _keep_locale(table, langs, (source, target), said)
            rows += table.select(langs, optional, lists=len(langs) == 1)
    return Bitext(rows, reviewed)


def _is_language(name: str) -> bool:
    return bool(re.fullmatch(r"(?!id$)[a-z]{2}(_[a-z]+)?", name))


def _appended(header: list[str], name: str, ending: str) -> str | None:
    """The header's column `name_ending`, with any spaces for underscores, or an apostrophe against being a formula."""
    wanted = _SPACING.sub("_", f"{name}_{ending}").lstrip("'")
    return next((other for other in header if _SPACING.sub("_", other).lstrip("'") == wanted), None)


def _reviewed(header: list[str], lang: str) -> Iterator[tuple[str, str]]:
    """Each column that `emmt translate --table` has translated, with the column of its translations."""
    for name in header if any(name.endswith("check") for name in header) else ():
        if (translation := _appended(header, name, lang)) and _appended(header, translation, "check"):
            yield name, translation


def _approved(table: Table, langs: Sequence[str], chosen: list[tuple[str, str]], images: bool) -> list[Row]:
    header, rows = table.layout.header, list(table.rows)
    # A shop's own columns of image addresses are no reason to refuse its table.
    named = [header[table.names.index(name)] for name in image_columns(table.names)[:1] if images]
    approved, translated = [], 0
    for source, target in chosen:
        ours = {source: fold(langs[0]), target: fold(langs[1]), **dict.fromkeys(named, "image")}
        translated += sum(bool(cells[header.index(target)].strip()) for _, cells in rows)
        check = header.index(str(_appended(header, target, "check")))
        kept = [row for row in rows if _APPROVED.fullmatch(unicodedata.normalize("NFKC", row[1][check]))]
        own = dataclasses.replace(table, names=[ours.get(name, "") for name in header], rows=kept)
        # Reviewers filter the rows as they work, and `ok` says what they mean.
        for row in own.select(langs, ["image"] * len(named), hidden=True):
            if isinstance(table.sheet, Delimited):
                row.cells[langs[1]] = unguard(row.cells[langs[1]])
            if row.cells[langs[0]] and row.cells[langs[1]]:  # `ok` is often filled down a whole column
                approved.append(row)
    logger.info(f"{table.path}: {len(approved):,} of {translated:,} translations are marked ok")
    return sorted(approved, key=lambda row: row.line)


def _keep_locale(table: Table, langs: Sequence[str], theirs: tuple[str, str], said: Columns) -> None:
    """Where one column of texts serves several languages, another says which each row has. Keep ours."""
    words = [word for name in theirs for word in re.split("[. ]", name)]
    if not table.layout.header or all(language_matches(lang, words) for lang in langs):
        return
    table.rows = rows = list(table.rows)
    for column, name in enumerate(table.names):
        if name in said.only or name in (*map(fold, langs), "image"):
            continue
        values = list(dict.fromkeys(filter(None, (squeeze(cells[column]).casefold() for _, cells in rows))))
        named = _LOCALE.fullmatch(name)
        lang = langs[0] if named and named[1] else langs[-1]
        ours = language_matches(lang, values)
        # Under another name, DE and FR are rather countries.
        tags = all(map(LANGUAGE_TAG.fullmatch, values)) and (named or any(row[1][column][:2].islower() for row in rows))
        if named and tags and len(ours) == 1 and (len(values) == 1 or all(row[1][column].strip() for row in rows)):
            table.keep(column, [*ours, *[""] * (len(values) == 1)])
            if len(values) > 1:
                logger.info(f"{table.path}: read the {len(table.rows):,} of {len(rows):,} rows with {name} {ours[0]}")
            continue
        foreign = tags and not any(language_matches(one.partition("_")[0], values) for one in langs)
        if (len(values) > 1 and (named or (tags and ours))) or (named and values and foreign):
            cause = f"the column {name!r} has {', '.join(values[:8])}, so not every row may be in {lang}"
            advice = f'choose the rows with --columns "{name}=={(ours or ["VALUE"])[0]}", repeated for more values'
            raise InputError(f"{table.path}: {cause}; {advice}")
