"""What the commands' parsers have in common."""

import argparse
from collections.abc import Callable
from typing import Any

from fairseq_emmt.core.device import DEVICES
from fairseq_emmt.errors import InputError

Run = Callable[[argparse.Namespace], None]


def add_command(commands: Any, name: str, run: Run | None, summary: str, *examples: str) -> argparse.ArgumentParser:
    parser = commands.add_parser(
        name,
        help=summary,
        description=f"{summary[0].upper()}{summary[1:]}.",
        epilog="\n".join(["examples:", *(f"  emmt {example}" for example in examples)]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_device_option(parser: argparse.ArgumentParser, default: str = "auto") -> None:
    """`main` makes it the choice of the whole command, which `best_device()` then gives."""
    parser.add_argument("--device", choices=DEVICES, help=f"auto takes a GPU if it works (default: {default})")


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
