"""`emmt serve`."""

import logging
from collections.abc import Callable, Iterable

from fairseq_emmt.errors import InputError
from fairseq_emmt.serve.app import MAX_REQUEST_BYTES, MAX_TEXTS, create_app
from fairseq_emmt.serve.batcher import MAX_WAITING_CHARACTERS, MAX_WAITING_REQUESTS, Batcher
from fairseq_emmt.serve.hosting import is_loopback, listen, run_app
from fairseq_emmt.serve.languages import Languages
from fairseq_emmt.translate.translator import MAX_CHARACTERS, Translator

logger = logging.getLogger(__name__)

KEY_VARIABLE = "EMMT_API_KEY"
MAX_CONNECTIONS = 900  # below the usual limit of 1,024 open files

_WAITRESS = {
    # A waiting request holds a thread. The spare ones answer /health, and refuse what the queue cannot take.
    "threads": MAX_WAITING_REQUESTS + 16,
    "connection_limit": MAX_CONNECTIONS,
    "asyncore_use_poll": True,
    "channel_timeout": 30,  # for idle connections only
    "channel_request_lookahead": 1,  # so that it notices a client that has given up
    "max_request_header_size": MAX_REQUEST_BYTES,  # a text may come in the query
    "max_request_body_size": 4 * MAX_REQUEST_BYTES,  # up to here the refusal is the application's, in JSON
    "ident": "emmt",
}


def serve(
    translators: Iterable[Translator],
    *,
    host: str = "127.0.0.1",
    port: int = 5000,
    api_key: str | None = None,
    announce: Callable[[str], object] = print,
) -> None:
    """Serve until Ctrl-C or SIGTERM. `announce` is given the address once requests are taken.

    Any `host` but the loopback needs an `api_key`. Both are checked before `translators` is read, which may load them.
    """
    if not api_key and not is_loopback(host):
        raise InputError(f"other machines can reach --host {host}, so it needs a key; set {KEY_VARIABLE} or --api-key")
    with listen(host, port) as listener, Batcher() as batcher:
        languages = Languages(translators)
        for (source, target), translator in languages.pairs.items():
            if translator.needs_images:
                raise InputError(f"the model for {source} to {target} reads images, which the protocol cannot carry")
            logger.info(f"translating {source} to {target}")
        logger.info(
            f"a request may have {MAX_TEXTS:,} texts and {MAX_CHARACTERS:,} characters, and the queue "
            f"{MAX_WAITING_REQUESTS} requests and {MAX_WAITING_CHARACTERS:,} characters; stop with Ctrl-C"
        )
        run_app(create_app(languages, batcher, api_key or None), listener, announce, **_WAITRESS)
