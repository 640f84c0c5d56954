"""The `emmt` entry point."""

import argparse
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from fairseq_emmt import __version__
from fairseq_emmt.cli import (
    bench,
    corpus,
    entities,
    experiments,
    export,
    fusion,
    paraphrase,
    results,
    serve,
    train,
    translate,
)
from fairseq_emmt.core.device import keep_to
from fairseq_emmt.errors import InputError


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="emmt",
        description="From captions and images to a scored translator. fairseq's own commands train and decode.",
        epilog="example: emmt demo",
    )
    parser.add_argument("--version", action="version", version=f"fairseq-emmt {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for group in (train, corpus, entities, paraphrase, experiments, fusion, results, export, translate, serve, bench):
        group.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if not sys.stderr.isatty():  # a log keeps every redrawing of a progress bar
        for name in ("TQDM_MININTERVAL", "TQDM_MAXINTERVAL"):
            os.environ.setdefault(name, "30")
    args = build_parser().parse_args(argv)
    if device := getattr(args, "device", None):
        keep_to(device)
    logger, handler = logging.getLogger("fairseq_emmt"), logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # importing fairseq adds a root handler, which would repeat each message
    for library in ("httpx", "httpx2", "timm"):  # and would show each request to the model hub, and each load
        logging.getLogger(library).setLevel(logging.WARNING)
    try:
        with warnings.catch_warnings():
            # Importing fairseq trips deprecations that a user can do nothing about.
            warnings.simplefilter("ignore", FutureWarning)
            args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"emmt: error: {error}", file=sys.stderr)
        return 2
    except ModuleNotFoundError as error:  # as in the install without torch
        print(f"emmt: error: {error}; this command needs fairseq-emmt with all its dependencies", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("emmt: interrupted; run the same command again to continue", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.propagate = True
    return 0
