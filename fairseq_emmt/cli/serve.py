"""`emmt serve`."""

import os
from argparse import Namespace
from functools import partial
from typing import Any

from fairseq_emmt.cli.parsing import add_command, given
from fairseq_emmt.cli.translate import add_translator_options, load_translator


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "serve",
        _serve,
        "translate over HTTP, in LibreTranslate's protocol",
        "serve model",
        "serve en-de de-en --glossary glossary.csv --memory reviewed.csv --port 8080",
    )
    add = parser.add_argument
    add("models", nargs="+", metavar="MODEL", help="as for `emmt translate`; one for each pair of languages")
    add("--host", metavar="ADDRESS", help="default: 127.0.0.1; any but the loopback needs a key")
    add("--port", type=int, metavar="N", help="default: 5000; 0 takes a free one")
    add("--api-key", metavar="KEY", help="what clients must send (default: $EMMT_API_KEY, which `ps` does not show)")
    add_translator_options(parser)


def _serve(args: Namespace) -> None:
    from fairseq_emmt.serve.server import KEY_VARIABLE, serve

    serve(
        (load_translator(args, model) for model in args.models),
        api_key=args.api_key or os.environ.get(KEY_VARIABLE),
        announce=partial(print, flush=True),
        **given(args, "host", "port"),
    )
