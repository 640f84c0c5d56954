"""The form: its guards in this process, and the real server on loopback under load, a kill and a browser."""

import dataclasses
import io
import json
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPException

import pytest
from PIL import Image
from werkzeug.serving import make_server

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats import collection as store
from fairseq_emmt.formats.collection import Collection, with_answers
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.paraphrases import OPERATIONS, Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.formats.tables import read_table
from fairseq_emmt.paraphrase.collect import choose_tasks, collect, is_loopback
from fairseq_emmt.paraphrase.exchange import export_table
from fairseq_emmt.paraphrase.form import MAX_REQUEST_BYTES, create_app
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.prepare.images import ImageFolder
from fairseq_emmt.prepare.text import prepare

from browser import open_page, starts_at_the_right


def answer_to(reply, writer):
    text = reply["text"].removesuffix(".")
    first, *rest = text.split()
    texts = {"deletion": " ".join(rest), "insertion": f"{text} today", "substitution": " ".join(["one", *rest])}
    return {"writer": writer, "caption": reply["caption"], "reordering": " ".join([*rest, first]), **texts}


@pytest.fixture(scope="module")
def parts(toy, scenes):
    corpus = Corpus.open(toy)
    tasks = choose_tasks(ParaphraseSet.open_or_empty(corpus, "none"), ImageFolder(scenes / "images"), ["train"], 3, 1)
    return tasks, Words(corpus)


@pytest.fixture
def collection(parts, tmp_path):
    with closing(Collection(tmp_path / "answers.sqlite")) as collection:
        collection.offer(parts[0])
        yield collection


def test_a_caption_is_one_writers_until_it_is_skipped_or_left_too_long(collection, parts, monkeypatch):
    first, second, third = parts[0]
    assert [collection.claim(writer) for writer in "abacd"] == [first, second, first, third, None]
    collection.skip("a", first)
    assert (collection.claim("a"), collection.claim("d")) == (None, first)
    start = time.time()
    monkeypatch.setattr(time, "time", lambda: start + store.CLAIM_SECONDS - 10)
    collection.renew("b", second)
    monkeypatch.setattr(time, "time", lambda: start + store.CLAIM_SECONDS + 10)
    assert [collection.claim(writer) for writer in "efg"] == [first, third, None]


def test_an_answer_is_checked_and_stored_once_and_bad_requests_store_nothing(collection, parts):
    client = create_app(collection, *parts, None).test_client()
    good = answer_to(client.post("/next", json={"writer": "a"}).json, "a")
    reply = client.post("/answer", json=good | {"insertion": "...", "deletion": "ball " * 251})
    assert reply.status_code == 422
    assert [op for op, verdict in reply.json["verdicts"].items() if verdict["level"] == "reject"] == [
        "deletion",
        "insertion",
    ]
    faults = [{"writer": "a b"}, {"writer": 1}, {"deletion": ["x"]}, {"deletion": "\ud800"}, {"deletion": "x" * 4001}]
    assert {client.post("/answer", json=good | fault).status_code for fault in faults} == {400}
    for body in ("[]", "{", "[" * 50_000):
        assert client.post("/answer", data=body, content_type="application/json").status_code == 400
    assert client.post("/answer", json=good | {"caption": ["other"]}).status_code == 404
    assert client.post("/answer", json=good | {"padding": "x" * MAX_REQUEST_BYTES}).status_code == 413
    assert client.post("/answer", data=json.dumps(good), content_type="text/plain").status_code == 415
    assert collection.answers("train") == {}
    once, twice = (client.post("/answer", json=good).json for _ in range(2))
    assert once == twice and (once["done"], once["yours"], once["total"]) == (1, 1, 3)


def test_a_writer_is_told_which_fields_another_person_has_written(collection, parts):
    (caption, task), words = next(iter(parts[0].items())), parts[1]
    imported = {"deletion": Paraphrase("a ball .", "person"), "insertion": Paraphrase("by a rule", "rule")}
    tasks = parts[0] | {caption: task._replace(entry=task.entry.updated(imported))}
    client = create_app(collection, tasks, words, None).test_client()
    reply = client.post("/next", json={"writer": "a"}).json
    assert reply["taken"] == {"deletion": "a ball."}
    assert client.post("/answer", json=answer_to(reply, "a")).json["unused"] == ["deletion"]


def test_a_correction_replaces_the_answer_even_in_a_set_that_has_taken_it_in(toy_copy):
    found = ParaphraseSet.open_or_empty(Corpus.open(toy_copy), "collected")
    first, *rest = blank_entries(found.corpus, "train")
    taken = {"deletion": Paraphrase("a bal", "person"), "insertion": Paraphrase("imported since", "person")}
    found = found.write({"train": [first.updated(taken), *rest]})
    with closing(Collection(found.folder / store.FILE)) as collection:
        for writer, text in (("a", "a bal"), ("b", "a late answer"), ("a", "a ball"), ("b", "a late correction")):
            texts = {"deletion": text, "insertion": f"{text} too"}
            earlier = collection.typed(writer, store.caption_id("train", first))
            assert not earlier or not collection.add(writer, "train", first, texts, texts)
            assert collection.add(writer, "train", first, texts, texts, earlier)
    entry = with_answers(found, "train", found.read("train"))[0]
    assert (entry.text("deletion"), entry.text("insertion")) == ("a ball", "imported since")


def test_only_the_corpus_images_are_served_and_only_to_this_machine_or_with_the_token(collection, parts):
    assert [is_loopback(host) for host in ("127.0.0.1", "::1", "localhost", "0.0.0.0", "", "lab")] == [True] * 3 + [
        False
    ] * 3
    caption, task = next(iter(parts[0].items()))
    client = create_app(collection, *parts, None).test_client()
    assert Image.open(io.BytesIO(client.get(f"/image/{caption}").data)).size == task.image.load().size
    for path in (f"/image/{task.entry.image}", "/image/..%2Ftrain.en", "/form.py", "/form.html", "/static/form.py"):
        assert client.get(path).status_code == 404
    assert client.get("/", headers={"Host": "localhost.example"}).status_code == 403
    token = collection.token()
    client = create_app(collection, *parts, token).test_client()
    for query, status in (("", 403), ("?token=é", 403), (f"?token={token[:-1]}", 403), (f"?token={token}", 200)):
        assert {client.get(path + query).status_code for path in ("/", "/form.js", f"/image/{caption}")} == {status}
        assert client.post(f"/next{query}", json={"writer": "a"}).status_code == status


def test_a_busy_port_a_damaged_file_and_a_later_version_are_refused(toy_copy, scenes, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(InputError, match="cannot listen"):
        collect(toy_copy, scenes / "images", port=busy.getsockname()[1])
    assert not (toy_copy / "paraphrases").exists()
    write_lines(tmp_path / "damaged", ["not a database"] * 20)
    with closing(sqlite3.connect(tmp_path / "later")) as db:
        db.execute("PRAGMA user_version = 99")
    for name, message in (("damaged", "not a database"), ("later", "version 99")):
        with pytest.raises(InputError, match=message):
            Collection(tmp_path / name)


@contextmanager
def in_a_thread(app):
    server = make_server("127.0.0.1", 0, app, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.port}/"
    finally:
        server.shutdown()


@contextmanager
def serving(corpus, images, *options):
    command = [sys.executable, "-m", "fairseq_emmt", "paraphrase", "collect", corpus, "--images", images, "--port", "0"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as server:
        try:
            link = server.stdout.readline().strip()
            assert link.startswith("http://127.0.0.1:")
            yield server, link
        finally:
            server.kill()


def post(link, step, body):
    request = urllib.request.Request(link + step, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as reply:
        return json.load(reply)


def test_twenty_writers_share_the_work_and_no_acknowledged_answer_is_lost_to_a_kill(toy_copy, scenes, tmp_path):
    acknowledged, enough = [], threading.Event()

    def write(link, writer):
        with suppress(OSError, HTTPException):  # the kill
            reply = post(link, "next", {"writer": writer})
            while reply["caption"]:
                answer = answer_to(reply, writer)
                post(link, "answer", answer)
                acknowledged.append(answer["insertion"])
                if len(acknowledged) >= 40:
                    enough.set()
                reply = post(link, "answer", answer)

    with serving(toy_copy, scenes / "images") as (server, link), ThreadPoolExecutor(20) as pool:
        writers = pool.map(write, [link] * 20, map(str, range(20)))
        assert enough.wait(60)
        os.kill(server.pid, signal.SIGKILL)
        list(writers)
    export_table(toy_copy, tmp_path / "saved.tsv")
    assert set(acknowledged) <= {row.cells["insertion"] for row in read_table(tmp_path / "saved.tsv", ["insertion"])}
    assert len(acknowledged) < 120

    with serving(toy_copy, scenes / "images") as (server, link), ThreadPoolExecutor(20) as pool:
        list(pool.map(write, [link] * 20, map(str, range(20))))
        server.terminate()
        assert "deletion: 120 of 160 captions (75.0%): 120 by a person" in server.stdout.read()
        assert server.wait() == 0
    with closing(sqlite3.connect(toy_copy / "paraphrases/collected/collection.sqlite")) as db:
        assert db.execute("SELECT count(*), count(DISTINCT caption) FROM answers").fetchone() == (120, 120)
    for entry in ParaphraseSet.open(Corpus.open(toy_copy)).read("train"):
        assert entry.text("insertion") == (f"{entry.original.rstrip(' .')} today" if entry.image else entry.original)


def test_the_form_works_by_keyboard_alone_and_shows_text_as_text(scenes, tmp_path):
    caption = "a <b>red</b> ball & <img src=x onerror=alert(1)> box"
    image = min(path.name for path in (scenes / "images").iterdir())
    write_lines(table := tmp_path / "captions.tsv", ["image\ten\tde", f"{image}\t{caption}\tx"])
    corpus = prepare(tmp_path / "corpus", "en", "de", train=table, valid=table, tokenizer="lossless")
    with serving(corpus.root, scenes / "images", "--require-token") as (server, link), open_page(link) as page:

        def type_over(text):
            page.keyboard.press("Control+A")
            page.keyboard.insert_text(text)

        page.wait_for_selector("#deletion:focus")
        page.wait_for_load_state("networkidle")
        assert page.inner_text("#caption") == caption and page.locator("#caption *").count() == 0
        assert page.locator("#picture").evaluate("picture => picture.naturalWidth") == 192
        type_over(f"{caption} too")
        page.get_by_text("A deletion is usually shorter").wait_for()
        for text in ("a ball", f"{caption} today", "box a ball"):
            type_over(text)
            page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        page.wait_for_selector("#substitution[aria-invalid=true]:focus")
        type_over("a <i>crimson</i> ball")
        page.context.set_offline(True)
        page.keyboard.press("Enter")
        page.get_by_text("Your text is still here").wait_for()
        page.context.set_offline(False)
        page.keyboard.press("Tab")
        page.keyboard.press("Space")
        page.get_by_text("Nothing is left for you").wait_for()
        assert page.inner_text("#progress") == "1 of 1 captions done, 1 by you"
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
    assert ParaphraseSet.open(corpus).read("train")[0].paraphrases["substitution"] == (
        "a <i>crimson</i> ball",
        "person",
    )


def test_a_right_to_left_caption_starts_at_the_right_whatever_its_first_word(collection, parts):
    texts = ["Nike Air חדשות.", "3 ילדים משחקים בחול.", "כלב רץ על הדשא."]
    tasks = {
        key: task._replace(entry=dataclasses.replace(task.entry, original=text))
        for (key, task), text in zip(parts[0].items(), texts, strict=True)
    }
    with in_a_thread(create_app(collection, tasks, parts[1], None)) as link, open_page(link) as page:
        page.wait_for_selector("#deletion:focus")
        assert page.inner_text("#caption") == texts[0] and starts_at_the_right(page.locator("#caption"))
        assert page.locator("textarea:dir(rtl)").count() == 4


def test_on_a_phone_no_reload_lost_reply_second_tab_or_double_click_loses_work(collection, toy, scenes):
    corpus = Corpus.open(toy)
    tasks = choose_tasks(ParaphraseSet.open_or_empty(corpus, "none"), ImageFolder(scenes / "images"), ["train"], 6, 1)
    collection.offer(tasks)
    captions = [task.entry.original.replace(" .", ".") for task in tasks.values()]

    def fill(page, number, **changes):
        texts = answer_to({"text": captions[number], "caption": None}, None) | changes
        for operation in OPERATIONS:
            page.fill(f"#{operation}", texts[operation])

    def shows(page, number):
        page.wait_for_selector(f'#picture[src="image/{list(tasks)[number]}"]')
        page.wait_for_selector("#deletion:not([readonly])")

    def stored(number):
        entry = list(tasks.values())[number].entry
        return collection.answers("train")[entry.image, entry.original]["deletion"]

    def slow_double_click(page, button):
        """The reply arrives between the two clicks."""
        page.wait_for_timeout(500)
        with page.expect_response(lambda response: "/image/" in response.url):
            page.click(button)
        page.dispatch_event(button, "click", {"detail": 2})
        page.wait_for_timeout(200)

    with ExitStack() as stack:
        link = stack.enter_context(in_a_thread(create_app(collection, tasks, Words(corpus), None)))
        browser = stack.enter_context(open_page("about:blank")).context.browser
        context = browser.new_context(viewport={"width": 390, "height": 720})
        errors = []
        context.on("weberror", lambda error: errors.append(error.error.message))
        page, tab = context.new_page(), context.new_page()
        for each in (tab, page):
            each.goto(link)
            shows(each, 0)

        for rejected in ("deletion", "insertion"):
            fill(page, 0, **{rejected: "n/a"})
            page.click("#save")
            page.wait_for_selector(f"#{rejected}[aria-invalid=true]:focus")
            picture, field, status = (page.locator(s).bounding_box() for s in ("figure", ".field.reject", "#status"))
            assert picture["y"] + picture["height"] <= field["y"] <= status["y"] - field["height"]
        page.reload()
        shows(page, 0)
        assert page.input_value("#insertion") == "n/a"

        fill(page, 0, deletion="a bal")
        page.route("**/answer", lambda route: (route.fetch(), route.abort()), times=1)
        page.click("#save")
        page.get_by_text("Your text is still here").wait_for()
        assert stored(0) == "a bal"
        page.fill("#deletion", "a ball")
        slow_double_click(page, "#save")
        shows(page, 1)
        assert (page.inner_text("#status"), stored(0)) == ("Saved.", "a ball")
        fill(tab, 0, deletion="a box")
        tab.click("#save")
        tab.wait_for_selector("#deletion-other:has-text('a ball')")
        assert "another tab" in tab.inner_text("#status") and not tab.is_visible("#insertion-other")
        assert (tab.input_value("#deletion"), stored(0)) == ("a box", "a ball")
        tab.get_by_text("Replace the saved answer").press("Enter")
        shows(tab, 1)
        assert stored(0) == "a box"

        page.fill("#deletion", "not lost")
        slow_double_click(page, "#skip")
        shows(page, 2)
        page.reload()
        shows(page, 2)
        page.press("#unskip", "Enter")
        shows(page, 1)
        assert page.input_value("#deletion") == "not lost" and not page.is_visible("#unskip")
        page.press("#skip", "Enter")
        shows(page, 2)
        page.fill("#deletion", "half done")
        page.click("#back")
        shows(page, 0)
        assert page.input_value("#deletion") == "a box" and page.is_visible("#mending")
        page.fill("#deletion", "a star")
        page.reload()
        shows(page, 0)
        page.click("#save")
        shows(page, 2)
        assert (stored(0), page.input_value("#deletion")) == ("a star", "half done")
        assert page.inner_text("#progress") == "1 of 6 captions done, 1 by you"

        # Someone else answers the caption that is open here, as can happen once a claim has run out.
        post(link, "answer", answer_to({"text": captions[2], "caption": list(tasks)[2]}, "other"))
        fill(page, 2, deletion="a late one", insertion="a later one", reordering="one late", substitution="a ball")
        page.press("#save", "Enter")
        shows(page, 3)
        assert page.inner_text("#status") == "Someone else answered first, so yours will not be used." and not errors
