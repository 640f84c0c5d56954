"""What the commands' parsers have in common."""

import argparse
from collections.abc import Callable
from typing import Any

from fairseq_emmt.core.device import DEVICES
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.columns import FILE_PREFIX

Run = Callable[[argparse.Namespace], None]

_PATHS = ("DATA", "FILE", "TABLE", "DIR", "REF", "CORPUS", "MODEL")


class _Once(argparse.Action):
    """argparse keeps the last of a repeated option. That suits a setting, but would drop a file or a list unsaid."""

    def __call__(self, parser: Any, args: argparse.Namespace, value: Any, option: str | None = None) -> None:
        earlier = getattr(args, self.dest)
        if earlier is not self.default and earlier != value:
            if isinstance(value, list) and not isinstance(self.nargs, int):
                value = earlier + value
            elif isinstance(value, list) or (self.metavar in _PATHS and self.dest != "output"):
                parser.error(f"{option} is given twice, as {earlier} and {value}; it takes one")
        setattr(args, self.dest, value)


class _Columns(argparse.Action):
    """A `FILE:` holds to the end of its own `--columns`, so the items for all files go first."""

    def __call__(self, parser: Any, args: argparse.Namespace, items: Any, option: str | None = None) -> None:
        earlier = args.columns or []
        first = next((n for n, item in enumerate(earlier) if FILE_PREFIX.fullmatch(item)), len(earlier))
        shared = next((n for n, item in enumerate(items) if FILE_PREFIX.fullmatch(item)), len(items))
        args.columns = earlier[:first] + items[:shared] + earlier[first:] + items[shared:]


def add_command(commands: Any, name: str, run: Run | None, summary: str, *examples: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="\n".join(["examples:", *(f"  emmt {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.register("action", None, _Once)
    parser.set_defaults(run=run)
    return parser


def add_device_option(parser: argparse.ArgumentParser, default: str = "auto") -> None:
    """`main` makes it the choice of the whole command, which `best_device()` then gives."""
    parser.add_argument("--device", choices=DEVICES, help=f"auto takes a GPU if it works (default: {default})")


def add_columns_option(parser: argparse.ArgumentParser, example: str = "en=English") -> None:
    parser.add_argument(
        "--columns",
        type=comma_list,
        action=_Columns,
        metavar="[FILE:]NAME,...",
        help=f"all of a table's columns in order, or what its header calls some, as in {example}; NAME==VALUE "
        "chooses rows; may be repeated for each FILE",
    )


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """The options that the user set, so that each default stands once, in the function that is called."""
    return {name: value for name in names if (value := getattr(args, name)) is not None and value is not False}


def refuse_options(args: argparse.Namespace, mode: str, *names: str) -> None:
    for name in given(args, *names):
        raise InputError(f"--{name.replace('_', '-')} does not go with {mode}")


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",")]


def named_values(values: list[str] | None, option: str, default_name: str | None = None) -> dict[str, str]:
    """Repeated `NAME=VALUE` options as a dict."""
    named: dict[str, str] = {}
    for text in values or ():
        name, separator, value = text.partition("=")
        if not separator or "/" in name:
            if default_name is None:
                raise InputError(f"{option} takes SPLIT=FILE, not {text!r}")
            name, value = default_name, text
        if name in named:
            raise InputError(f"{option} names {name!r} twice; give each its own name, as NAME={value}")
        named[name] = value
    return named
