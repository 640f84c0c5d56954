"""The web application behind the form. The page asks it for a caption, has fields checked, and sends the answer."""

import hmac
import io
import logging
import re
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import flask
from werkzeug.exceptions import HTTPException

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.collection import Collection
from fairseq_emmt.formats.paraphrases import OPERATIONS, Entry
from fairseq_emmt.formats.text import direction
from fairseq_emmt.paraphrase.checks import Checker
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.prepare.captions import MAX_CHARACTERS
from fairseq_emmt.prepare.images import ListedImage

logger = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 1 << 17

_FOLDER = Path(__file__).parent
_PICTURE = (1024, 1024)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Task(NamedTuple):
    split: str
    entry: Entry
    image: ListedImage


def create_app(collection: Collection, tasks: Mapping[str, Task], words: Words, token: str | None) -> flask.Flask:
    """With no `token`, only requests that name this machine are answered."""
    app = flask.Flask(__name__, static_folder=None, template_folder=str(_FOLDER))
    app.config["MAX_CONTENT_LENGTH"] = MAX_REQUEST_BYTES
    _add_guards(app, token)
    checker = Checker(words)
    checker.check("deletion", "", words.readable(words.tokenize("word")))  # load the word lists before anyone waits

    def task_of(caption: object) -> Task:
        if not isinstance(caption, str) or caption not in tasks:
            flask.abort(404, "This caption is not part of the collection. Reload the page.")
        return tasks[caption]

    def judge(body: dict[str, Any]) -> tuple[dict[str, str], dict[str, dict[str, str]]]:
        original = task_of(body.get("caption")).entry.original
        texts = {operation: words.tokenize(text) for operation, text in _typed(body).items()}
        return texts, {op: checker.check(op, original, text)._asdict() for op, text in texts.items()}

    def taken(writer: str, caption: str) -> dict[str, str]:
        """The paraphrases by other people that are used in place of this writer's."""
        (entry,) = collection.merged(tasks[caption].split, [tasks[caption].entry])
        own, used = collection.typed(writer, caption) or {}, entry.only(["person"]).paraphrases.items()
        return {
            op: words.readable(one.text)
            for op, one in used
            if not words.same(one.text, words.tokenize(own.get(op, "")))
        }

    def shown(writer: str, caption: str | None) -> dict[str, Any]:
        waiting, yours = collection.progress(writer)
        return {
            "caption": caption,
            "text": caption and words.readable(tasks[caption].entry.original),
            "saved": collection.typed(writer, caption),
            "taken": taken(writer, caption) if caption else {},
            "can_go_back": collection.last(writer) in tasks,
            "done": len(tasks) - waiting,
            "total": len(tasks),
            "yours": yours,
        }

    def next_caption(writer: str) -> dict[str, Any]:
        return shown(writer, collection.claim(writer))

    @app.get("/")
    def page() -> str:
        script = {"lang": words.lang.replace("_", "-"), "dir": direction(t.entry.original for t in tasks.values())}
        return flask.render_template("form.html", token=token, script=script, limit=MAX_CHARACTERS)

    @app.get("/form.<any(css, js):kind>")
    def asset(kind: str) -> flask.Response:
        return flask.send_file(_FOLDER / f"form.{kind}")

    @app.get("/image/<caption>")
    def image(caption: str) -> flask.Response:
        # Drawn anew, so that only pixels leave: no camera position, and nothing that a browser could run.
        picture = task_of(caption).image.load()
        picture.thumbnail(_PICTURE)
        picture.info.clear()
        picture.save(jpeg := io.BytesIO(), "JPEG", quality=88)
        return flask.Response(jpeg.getvalue(), mimetype="image/jpeg")

    @app.post("/next")
    def start() -> dict[str, Any]:
        return next_caption(_body()["writer"])

    @app.post("/resume")
    def resume() -> dict[str, Any]:
        """The caption in which the writer was typing before a reload or a skip, even if its claim has run out."""
        caption = (body := _body()).get("caption")
        if not isinstance(caption, str) or caption not in tasks:
            return next_caption(body["writer"])
        collection.unskip(body["writer"], caption)
        collection.renew(body["writer"], caption)
        return shown(body["writer"], caption)

    @app.post("/back")
    def back() -> dict[str, Any]:
        task_of(caption := collection.last(writer := _body()["writer"]))
        return shown(writer, caption)

    @app.post("/check")
    def check() -> dict[str, Any]:
        verdicts = judge(body := _body())[1]
        collection.renew(body["writer"], body["caption"])
        return {"verdicts": verdicts}

    @app.post("/skip")
    def skip() -> dict[str, Any]:
        task_of((body := _body()).get("caption"))
        collection.skip(body["writer"], body["caption"])
        return next_caption(body["writer"])

    @app.post("/answer")
    def answer() -> tuple[dict[str, Any], int]:
        texts, verdicts = judge(body := _body())
        if any(verdict["level"] == "reject" for verdict in verdicts.values()):
            return {"verdicts": verdicts, "error": "Not saved: please mend the marked fields."}, 422
        writer, caption, task = body["writer"], body["caption"], task_of(body["caption"])
        if not collection.add(writer, task.split, task.entry, _typed(body), texts, body.get("replaces")):
            error = "Not saved: you have saved another answer for this caption, perhaps in another tab."
            return {"saved": collection.typed(writer, caption), "error": error}, 409
        return next_caption(writer) | {"unused": list(taken(writer, caption))}, 200

    return app


def _add_guards(app: flask.Flask, token: str | None) -> None:
    @app.before_request
    def admit() -> None:
        request = flask.request
        if token is not None:
            if not hmac.compare_digest(request.args.get("token", "").encode(), token.encode()):
                flask.abort(403, "This form needs the whole link, with its token.")
        # Another site can point its own name at this machine, but its requests still carry that name.
        elif not re.fullmatch(r"localhost|::1|127(\.\d+){3}", urlsplit(request.host_url).hostname or ""):
            flask.abort(403, "To reach this form under another name, start it with --require-token.")

    @app.after_request
    def add_headers(response: flask.Response) -> flask.Response:
        response.headers.update(_HEADERS)
        return response

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> tuple[dict[str, Any], int]:
        return {"error": error.description}, error.code or 500

    @app.errorhandler(InputError)
    def fail(error: InputError) -> tuple[dict[str, str], int]:
        logger.error(error)
        return {
            "error": "The server could not read or write a file. Nothing was saved; please tell the organiser."
        }, 500


def _body() -> dict[str, Any]:
    """Only JSON is read, which a page of another site cannot send without this server's consent."""
    try:
        body = flask.request.get_json()
    except RecursionError:
        body = None
    if not isinstance(body, dict) or not isinstance(body.get("writer"), str):
        flask.abort(400, "The request names no writer.")
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", body["writer"]):
        flask.abort(400, "A writer's name is at most 64 letters, digits, '_' or '-'.")
    return body


def _typed(body: dict[str, Any]) -> dict[str, str]:
    typed = {operation: body.get(operation, "") for operation in OPERATIONS}
    for operation, text in typed.items():
        if not isinstance(text, str) or len(text) > MAX_CHARACTERS or re.search("[\0\ud800-\udfff]", text):
            flask.abort(400, f"The {operation} must be text of at most {MAX_CHARACTERS:,} characters.")
    return {operation: unicodedata.normalize("NFC", text.replace("\ufeff", "")) for operation, text in typed.items()}
