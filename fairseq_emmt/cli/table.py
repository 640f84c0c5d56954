"""`emmt translate --table`."""

import logging
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq_emmt.cli.parsing import given
from fairseq_emmt.errors import InputError

logger = logging.getLogger(__name__)


def add_table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a table in place of standard input").add_argument
    add("--table", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines or .xlsx")
    add("--column", action="append", metavar="NAME", help="a column to translate; repeat it for more")
    add("-o", "--output", type=Path, metavar="FILE", help="the same table, with NAME_de and NAME_de_check added")


def translate_table_command(args: Namespace, load: Callable[[], Any]) -> None:
    """For a command that has any of the three options. `load` gives its translator."""
    from fairseq_emmt.catalogue.translate import check_paths, translate_table

    if not (args.table and args.column and args.output and all(map(str.strip, args.column))):
        raise InputError("--table FILE, --column NAME and -o FILE go together")
    check_paths(args.table, args.output)
    outcome = translate_table(load(), args.table, args.column, args.output, **given(args, "format"))
    if outcome is None:
        print(f"{args.output} is up to date")
        return
    print(f"{args.output}: {outcome.cells - outcome.failed:,} cells translated, of which {outcome.flagged:,} to check")
    if outcome.failed:
        logger.warning(f"{outcome.failed:,} cells have no translation; their check cells say why")
