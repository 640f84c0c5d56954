"""LibreTranslate's protocol as a Flask application, and a page to try it."""

import hmac
import logging
import re
import traceback
from collections.abc import Mapping
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import HTTPException

from fairseq_emmt.errors import InputError
from fairseq_emmt.serve.batcher import MAX_WAITING_CHARACTERS, MAX_WAITING_REQUESTS, Batcher, Overloaded
from fairseq_emmt.serve.hosting import is_loopback
from fairseq_emmt.serve.languages import Languages
from fairseq_emmt.translate.requests import FLAGS, Request, Result
from fairseq_emmt.translate.translator import MAX_CHARACTERS

logger = logging.getLogger(__name__)

MAX_TEXTS = 1000
MAX_REQUEST_BYTES = 2 << 20  # room for MAX_CHARACTERS at the twelve bytes of an escaped emoji

_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; form-action 'self'; "
    "base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    # `_admit` has turned away the pages that may not read an answer.
    "Access-Control-Allow-Origin": "*",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Allow-Methods": "GET, POST",
}


def create_app(languages: Languages, batcher: Batcher, api_key: str | None) -> flask.Flask:
    """With no `api_key`, only this machine's programs and pages are answered, whatever key they send."""
    app = flask.Flask(__name__, static_folder=None, template_folder=str(Path(__file__).parent))
    app.config.update(MAX_CONTENT_LENGTH=MAX_REQUEST_BYTES, MAX_FORM_MEMORY_SIZE=MAX_REQUEST_BYTES)
    app.json.ensure_ascii = False  # type: ignore[attr-defined]
    if api_key is None:
        app.before_request(_admit)

    def translated(texts: list[str], source: str, target: str, text_format: str) -> list[Result]:
        if source == target:
            return [Result(text, 1.0, (), None) for text in texts]
        if (source, target) not in languages.pairs:
            start, end = (f"{languages.names[code]} ({code})" for code in (source, target))
            raise InputError(f"{end} is not available as a target language from {start}")
        requests = [Request(text, format=text_format) for text in texts]
        gone = flask.request.environ.get("waitress.client_disconnected", lambda: False)
        results = batcher.run(languages.pairs[source, target], requests, gone)
        for number, result in enumerate(results, 1):
            if result.error:
                raise InputError(f"Cannot translate text{f' {number}' * (len(texts) > 1)}: {result.error}")
        return results

    @app.post("/translate")
    def translate() -> dict[str, Any]:
        fields = _fields(api_key)
        texts, source, target = _texts(fields), _word(fields, "source"), languages.find(_word(fields, "target"))
        if (text_format := _word(fields, "format", "text")) not in ("text", "html"):
            raise InputError(f"{text_format[:40]} format is not supported")
        answer: dict[str, list[Any]] = {}
        if _wants_alternatives(fields):
            answer["alternatives"] = [[] for _ in texts]
        if source.lower() == "auto":
            source, probability = languages.detect(texts, target)
            answer["detectedLanguage"] = [_detected(source, probability)] * len(texts)
        results = translated(texts, languages.find(source), target, text_format)
        answer["translatedText"] = [result.translation for result in results]
        answer["confidence"] = [result.confidence for result in results]
        answer["flags"] = [result.flags for result in results]
        return answer if isinstance(fields["q"], list) else {name: values[0] for name, values in answer.items()}

    @app.post("/detect")
    def detect() -> list[dict[str, Any]]:
        return [_detected(*languages.detect(_texts(_fields(api_key))))]

    @app.get("/languages")
    def list_languages() -> list[dict[str, Any]]:
        return [{"code": c, "name": name, "targets": languages.targets(c)} for c, name in languages.names.items()]

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/frontend/settings")
    def settings() -> dict[str, Any]:
        """Clients read the size limit here, and what they may offer."""
        source, target = ({"code": code, "name": languages.names[code]} for code in next(iter(languages.pairs)))
        return {
            "charLimit": MAX_CHARACTERS,
            "frontendTimeout": 500,
            "apiKeys": api_key is not None,
            "keyRequired": api_key is not None,
            "suggestions": False,
            "filesTranslation": False,
            "supportedFilesFormat": [],
            "language": {"source": source, "target": target},
        }

    @app.post("/<any(translate_file, suggest):feature>")
    def disabled(feature: str) -> str:
        flask.abort(403, f"/{feature} is disabled on this server")

    @app.route("/", methods=["GET", "POST"])
    def page() -> tuple[str, int]:
        typed: Mapping[str, Any] = {}
        result, problem, status = None, None, 200
        try:
            if flask.request.method == "POST":
                typed = flask.request.form
                fields = _fields(api_key)
                source, _, target = _word(fields, "pair").partition(" ")
                result = translated(_texts(fields), languages.find(source), languages.find(target), "auto")[0]
        except Exception as error:
            problem, status = _explain(error)
        shown = {"typed": typed, "result": result, "problem": problem, "needs_key": api_key is not None}
        return flask.render_template("page.html", languages=languages, advice=FLAGS, **shown), status

    @app.errorhandler(Exception)
    def refuse(error: Exception) -> tuple[dict[str, str], int, dict[str, str]]:
        message, status = _explain(error)
        return {"error": message}, status, {"Retry-After": "1"} if status == 429 else {}

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _admit() -> None:
    """Any site that the user visits can call the loopback, but its requests name it, as their host or their origin."""
    scheme, _, site = (flask.request.origin or "").partition("://")
    sites = [flask.request.host, *[site] * (scheme in ("http", "https", "null"))]  # an extension has its own scheme
    try:
        local = all(is_loopback(urlsplit(f"//{site}").hostname) for site in sites)
    except ValueError:
        local = False
    if not local:
        flask.abort(403, "To reach this server under another name or from another site, start it with an API key")


def _fields(api_key: str | None) -> dict[str, Any]:
    """The query's parameters and those of the form or the JSON body, once their key has been checked."""
    request = flask.request
    fields: dict[str, Any] = {name: v if len(v) > 1 else v[0] for name, v in request.values.lists()}
    if request.is_json and request.get_data():
        try:
            body = request.get_json(silent=True)
        except RecursionError:
            body = None
        if not isinstance(body, dict):
            raise InputError("Invalid JSON format")
        fields |= body
    if api_key is not None:
        if not fields.get("api_key"):
            raise InputError("Please contact the server operator to get an API key")
        if not hmac.compare_digest(_word(fields, "api_key").encode(), api_key.encode()):
            flask.abort(403, "Invalid API key")
    return fields


def _word(fields: Mapping[str, Any], name: str, default: str | None = None) -> str:
    return _checked(fields.get(name) or default, name)


def _checked(value: Any, name: str) -> str:
    if value is None:
        raise InputError(f"Invalid request: missing {name} parameter")
    if not isinstance(value, str) or re.search("[\ud800-\udfff]", value):  # JSON can hold half a character
        raise InputError(f"Invalid request: {name} parameter is not text")
    return value


def _texts(fields: Mapping[str, Any]) -> list[str]:
    q = fields.get("q") or None
    texts: list[Any] = q if isinstance(q, list) else [q]
    if len(texts) > MAX_TEXTS:
        raise InputError(f"Invalid request: request ({len(texts)} texts) exceeds text limit ({MAX_TEXTS})")
    if (size := sum(len(_checked(text, "q")) for text in texts)) > MAX_CHARACTERS:
        raise InputError(f"Invalid request: request ({size} characters) exceeds text limit ({MAX_CHARACTERS})")
    return texts


def _wants_alternatives(fields: Mapping[str, Any]) -> bool:
    try:
        return int(fields.get("alternatives") or 0) > 0
    except (TypeError, ValueError, OverflowError):
        raise InputError("Invalid request: alternatives parameter is not a number") from None


def _detected(code: str, probability: float) -> dict[str, Any]:
    return {"language": code, "confidence": round(100 * probability, 1)}


def _explain(error: Exception) -> tuple[str, int]:
    """What to tell the client, and the status."""
    if isinstance(error, InputError):
        return str(error), 400
    if isinstance(error, Overloaded):
        return f"Slowdown: the queue holds {MAX_WAITING_REQUESTS} requests or {MAX_WAITING_CHARACTERS} characters", 429
    if isinstance(error, CancelledError):
        return "The server is stopping", 503
    if isinstance(error, HTTPException):
        too_large = f"Invalid request: request exceeds size limit ({MAX_REQUEST_BYTES} bytes)"
        return too_large if error.code == 413 else str(error.description), error.code or 500
    # An exception's message may quote the text, so only its type and place are logged.
    logger.error(f"{type(error).__name__} in a request\n{''.join(traceback.format_tb(error.__traceback__))}")
    return "Cannot translate text: a fault in the server, whose log says where", 500
