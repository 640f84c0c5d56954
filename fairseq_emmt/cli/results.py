"""The commands that work on models and their output."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from fairseq_emmt.cli import analyses, scores
from fairseq_emmt.cli.parsing import add_command, add_device_option
from fairseq_emmt.errors import InputError


def add_commands(commands: Any) -> None:
    _add_average(commands)
    scores.add_commands(commands)
    analyses.add_commands(commands)
    _add_demo(commands)


def _add_average(commands: Any) -> None:
    parser = add_command(
        commands,
        "average",
        _average,
        "average checkpoints of one run",
        "average checkpoints --last 10 -o averaged.pt",
        "average checkpoints/checkpoint7.pt checkpoints/checkpoint9.pt -o averaged.pt",
    )
    parser.add_argument("checkpoints", nargs="+", type=Path, metavar="PATH", help="files, or one --save-dir")
    parser.add_argument("--last", type=int, metavar="N", help="with a folder: its last N epochs")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")


def _average(args: Namespace) -> None:
    from fairseq_emmt.training.average import average_checkpoints, last_epochs

    paths = args.checkpoints
    if (args.last is not None) != (len(paths) == 1 and paths[0].is_dir()):
        raise InputError("give one existing folder with --last N, or checkpoint files without it")
    if args.last is not None:
        paths = last_epochs(paths[0], args.last)
    average_checkpoints(paths, args.output)
    print(f"{args.output}: the mean of {', '.join(path.name for path in paths)}")


def _add_demo(commands: Any) -> None:
    summary = "draw a small corpus, then train EMMT on it and write a report"
    parser = add_command(commands, "demo", _demo, summary, "demo", "demo -o /tmp/emmt-demo")
    parser.add_argument("-o", "--output", default="emmt-demo", metavar="DIR", help="default: emmt-demo")
    add_device_option(parser)


def _demo(args: Namespace) -> None:
    from fairseq_emmt.demo.pipeline import run_demo
    from fairseq_emmt.demo.summary import summarize

    print(summarize(run_demo(args.output)))
