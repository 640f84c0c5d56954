"""`emmt bench serve`: what the server costs, against the same model called in this process."""

import itertools
import json
import random
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines
from fairseq_emmt.serve.batcher import MAX_WAITING_REQUESTS
from fairseq_emmt.serve.server import KEY_VARIABLE
from fairseq_emmt.training.processes import child
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.translator import Translator

_LONE_REQUESTS = 100
_PHRASES = (
    "A man|A young woman|An old man with a beard|A little girl|A boy with short hair|A worker|A tall woman",
    "in a red shirt|in a blue jacket|with a black hat|in white|wearing a green coat and jeans|with glasses",
    "is sitting|stands|is playing the guitar|is reading a book|walks a brown dog|is eating|talks to a friend",
    "on the beach|in a park|on a busy street|outside|in front of a large building|near the water|at a table",
    ".| at night.| in the rain.| on a sunny day.| while people watch.| as two children play in the background.",
)


@dataclass(frozen=True)
class ServeResult:
    """Speeds are in texts a second. `same` is the share of the server's translations that equal those made in bulk."""

    texts: int
    clients: int
    bulk_speed: float
    server_speed: float
    ratio: float
    lone_ms: float
    added_ms: float
    same: float


def generated_captions(count: int) -> list[str]:
    """Different English captions of about Multi30K's length, as far as the phrases allow."""
    choices = [phrases.split("|") for phrases in _PHRASES]
    captions = [" ".join(parts[:4]) + parts[4] for parts in itertools.product(*choices)]
    return random.Random(0).sample(captions, min(count, len(captions)))


def bench_serve(
    model: Path | str, *, source: Path | str | None = None, texts: int = 1000, clients: int = 32, repeats: int = 3
) -> ServeResult:
    """Time the first `texts` different lines of `source`, or generated captions. Each side keeps its best repeat.

    Each client sends one text at a time. They run in this process, so on the server's own machine.
    """
    if min(texts, clients, repeats) < 1 or clients > MAX_WAITING_REQUESTS:
        raise InputError(f"--texts, --clients and --repeats start at 1, and --clients ends at {MAX_WAITING_REQUESTS}")
    lines = generated_captions(texts) if source is None else read_lines(Path(source))
    if not (lines := list(dict.fromkeys(filter(str.strip, lines)))[:texts]):
        raise InputError(f"{source} has no text")
    translator = Translator.load(model)

    def direct(batch: list[str]) -> list[str]:
        return [result.translation for result in translator.run([Request(text, format="text") for text in batch])]

    with child("fairseq_emmt", ["serve", model, "--port", 0], variables={KEY_VARIABLE: ""}, stderr=None) as server:
        if not (url := server.stdout and server.stdout.readline()):
            raise InputError("the server did not start")
        ask = partial(_ask, urlsplit(url).netloc, translator.languages)
        lone = [(_timed(direct, [text])[0], _timed(ask, [text])[0]) for text in lines[:_LONE_REQUESTS]]
        bulk = served = float("inf")
        for _ in range(repeats):
            seconds, expected = _timed(direct, lines)
            bulk = min(bulk, seconds)
            with ThreadPoolExecutor(clients) as pool:
                shares = [lines[start::clients] for start in range(clients)]
                seconds, answers = _timed(lambda shares: list(pool.map(ask, shares)), shares)
            served = min(served, seconds)
    same = statistics.mean(answers[n % clients][n // clients] == text for n, text in enumerate(expected))
    alone, added = statistics.median(own for own, _ in lone), statistics.median(http - own for own, http in lone)
    count = len(lines)
    return ServeResult(count, clients, count / bulk, count / served, bulk / served, 1000 * alone, 1000 * added, same)


def _ask(address: str, languages: tuple[str, str], texts: list[str]) -> list[str]:
    """One client's translations. It opens a connection, and sends a request for each text."""
    translations = []
    with closing(HTTPConnection(address)) as connection:
        for text in texts:
            body = json.dumps({"q": text, "source": languages[0], "target": languages[1]}).encode()
            connection.request("POST", "/translate", body, {"Content-Type": "application/json"})
            if "error" in (answer := json.load(connection.getresponse())):
                raise InputError(f"the server refused a text: {answer['error']}")
            translations.append(answer["translatedText"])
    return translations


def _timed(work: Callable[[Any], Any], argument: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(argument)
    return time.perf_counter() - start, result
