"""`emmt serve`, through its socket and with the clients that people use."""

import itertools
import json
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from types import SimpleNamespace
from urllib.error import HTTPError

import pytest
import requests
from deep_translator import LibreTranslator
from deep_translator.exceptions import AuthorizationException
from libretranslatepy import LibreTranslateAPI

from fairseq_emmt.serve.app import MAX_REQUEST_BYTES, MAX_TEXTS, create_app
from fairseq_emmt.serve.batcher import MAX_WAITING_REQUESTS, Batcher
from fairseq_emmt.serve.languages import Languages
from fairseq_emmt.serve.server import serve
from fairseq_emmt.translate.requests import FLAGS, Result
from fairseq_emmt.translate.translator import MAX_CHARACTERS

from browser import open_page
from commands import refused, run, started

PAIR = {"source": "en", "target": "de"}
GERMAN = "Der Mann steht mit seinem Hund auf einem Felsen."


@pytest.fixture(scope="module")
def url(echo, tmp_path_factory):
    """At the end, the server must have logged nothing of all that the tests sent."""
    folder = tmp_path_factory.mktemp("served")
    (folder / "memory.csv").write_text("en,de\nStraw hat,Sonnenhut aus Stroh\n")
    with started(echo, "--memory", folder / "memory.csv", log=folder / "log") as address:
        at_start = (folder / "log").read_text()
        yield address
    assert (folder / "log").read_text() == at_start and f"{MAX_CHARACTERS:,} characters" in at_start


def post(url, path="translate", **fields):
    return requests.post(url + path, json={**PAIR, **fields}, timeout=60)


def fake(source, target, translate=lambda text: Result(text.upper())):
    return SimpleNamespace(
        languages=(source, target), needs_images=False, run=lambda batch: [translate(one.text) for one in batch]
    )


def test_the_real_clients_work_and_their_keys_are_ignored(url):
    client = LibreTranslateAPI(url, api_key="any")
    assert client.translate("The dog jumps.", "en", "de") == client.translate("The dog jumps.", "auto", "de")
    assert client.translate("The dog jumps.", "en", "de") == "the dog jumps."
    assert client.languages() == [
        {"code": "en", "name": "English", "targets": ["de", "en"]},
        {"code": "de", "name": "German", "targets": ["de"]},
    ]
    (found,) = client.detect(GERMAN)
    assert found["language"] == "de" and 90 < found["confidence"] <= 100
    assert client.detect("Bonjour tout le monde, comment allez-vous ?")[0]["confidence"] < 10
    with pytest.raises(HTTPError, match="400"):
        client.translate("A dog.", "en", "fr")
    deep = LibreTranslator("en", "de", api_key="any", custom_url=url)
    assert deep.translate_batch(["Straw hat", "A red box."]) == ["Sonnenhut aus Stroh", "a red box."]


def test_one_text_or_a_list_comes_as_json_form_or_query(url):
    fields = {"q": "A dog.\n\n  The fox.", "source": "EN", "target": "de"}
    ways = [
        {"json": fields},
        {"data": fields},
        {"params": fields},
        {"files": {k: (None, v) for k, v in fields.items()}},
    ]
    answers = [requests.post(f"{url}translate", **way).json() for way in ways]
    assert answers == [answers[0]] * 4 and answers[0]["translatedText"] == "a dog.\n\n  the fox."
    assert set(answers[0]) == {"translatedText", "confidence", "flags"} and 0 < answers[0]["confidence"] <= 1

    texts = ["The dog sits on the box.", "", "Straw hat"]
    listed = post(url, q=texts, source="auto", alternatives=2, api_key=None).json()
    assert listed["translatedText"] == ["the dog sits on the box.", "", "Sonnenhut aus Stroh"]
    assert [found["language"] for found in listed["detectedLanguage"]] == ["en"] * 3
    assert listed["alternatives"] == [[]] * 3
    repeated = requests.post(f"{url}translate", data={**PAIR, "q": texts}).json()
    assert repeated["translatedText"] == listed["translatedText"]

    html = '<p class="The Dog">The dog.</p><p>A box.</p>'
    assert post(url, q=html, format="html").json()["translatedText"] == '<p class="The Dog">the dog.</p><p>a box.</p>'
    assert requests.get(f"{url}health").json() == {"status": "ok"}
    assert requests.get(f"{url}frontend/settings").json()["charLimit"] == MAX_CHARACTERS


def test_only_a_text_that_is_plainly_in_the_target_language_stays_as_it_is(url):
    assert post(url, q=GERMAN, source="auto").json()["translatedText"] == GERMAN
    for doubtful in ("Winter hat", "42", "Le chat est assis sur la table de la cuisine."):
        assert post(url, q=doubtful, source="auto").json()["detectedLanguage"]["language"] == "en"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"q": ""}, "missing q parameter"),
        ({"q": []}, "missing q parameter"),
        ({"source": None}, "missing source parameter"),
        ({"q": ["A dog.", 7]}, "q parameter is not text"),
        ({"q": "\ud83d"}, "q parameter is not text"),
        ({"target": ["de"]}, "target parameter is not text"),
        ({"target": "fr"}, "fr is not supported"),
        ({"source": "de", "target": "en"}, "English (en) is not available as a target language from German (de)"),
        ({"format": "pdf"}, "pdf format is not supported"),
        ({"alternatives": "many"}, "not a number"),
        ({"q": ["A dog."] * (MAX_TEXTS + 1)}, f"exceeds text limit ({MAX_TEXTS})"),
        ({"q": ["🙂" * MAX_CHARACTERS, "a"]}, f"exceeds text limit ({MAX_CHARACTERS})"),
    ],
)
def test_a_bad_request_gets_400_and_the_reason(url, fields, message):
    answer = post(url, **{"q": "A dog.", **fields})
    assert answer.status_code == 400 and message in answer.json()["error"]


def test_every_other_refusal_is_json_too(url):
    json_type = {"Content-Type": "application/json"}
    for status, answer in [
        *((400, requests.post(f"{url}translate", body, headers=json_type)) for body in ("{", "[]", "[" * 100_000)),
        (400, requests.post(f"{url}translate", params={**PAIR, "q": "é" * (MAX_CHARACTERS + 1)})),
        (413, post(url, q="a" * MAX_REQUEST_BYTES)),
        (403, post(url, "translate_file")),
        (404, post(url, "nothing")),
        (405, requests.get(f"{url}translate")),
    ]:
        assert answer.status_code == status and answer.json()["error"]


def test_with_no_key_the_pages_of_other_sites_are_turned_away(url):
    for status, headers in [
        (403, {"Host": "shop.example"}),
        (403, {"Origin": "https://shop.example"}),
        (403, {"Origin": "null"}),
        (403, {"Origin": "http://[shop"}),
        (200, {"Origin": "http://localhost:3000"}),
        (200, {"Origin": "moz-extension://reader"}),
    ]:
        assert requests.post(f"{url}translate", json={**PAIR, "q": "A dog."}, headers=headers).status_code == status


def test_32_clients_each_get_their_own_text(url):
    def client(number):
        texts = [f"The dog {number} sits on box {turn}." for turn in range(3)] + ["The same dog."]
        return texts, [post(url, q=text).json()["translatedText"] for text in texts]

    with ThreadPoolExecutor(32) as pool:
        assert all(answers == [text.lower() for text in texts] for texts, answers in pool.map(client, range(32)))


def test_a_key_is_asked_for_by_the_clients_and_the_page(echo, tmp_path):
    with started(echo, log=tmp_path / "log", variables={"EMMT_API_KEY": "sésame"}) as url:
        assert LibreTranslateAPI(url, "sésame").translate("A dog.", "en", "de") == "a dog."
        assert LibreTranslator("en", "de", api_key="sésame", custom_url=url).translate("A dog.") == "a dog."
        with pytest.raises(AuthorizationException):
            LibreTranslator("en", "de", api_key="wrong", custom_url=url).translate("A dog.")
        assert [post(url, path, q="A dog.").status_code for path in ("translate", "detect")] == [400, 400]
        pages = [requests.post(url, {"pair": "en de", "q": "A dog.", "api_key": key}) for key in ("", "x", "sésame")]
        assert [(page.status_code, "a dog." in page.text) for page in pages] == [
            (400, False),
            (403, False),
            (200, True),
        ]
        # Weblate asks for the languages without its key, and under the server's own name.
        assert requests.get(f"{url}languages", headers={"Host": "shop.example"}).ok
        assert "sésame" not in requests.get(url).text + (tmp_path / "log").read_text()


def test_what_cannot_be_served_is_refused_at_the_start(echo):
    assert "needs a key" in refused("emmt serve no-model --host 0.0.0.0")
    assert "two models translate en to de" in refused("emmt serve --port 0", echo, echo)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "cannot listen" in refused("emmt serve", echo, "--port", taken.getsockname()[1])


def test_past_its_queue_it_answers_429_at_once_and_stays_healthy():
    gate, spare, flooding = threading.Event(), 20, []

    def flood(url):
        try:
            asked = [pool.submit(post, url, q=f"text {n}") for n in range(MAX_WAITING_REQUESTS + spare)]
            early = [one.result() for one in itertools.islice(as_completed(asked), spare)]
            healthy = requests.get(f"{url}health", timeout=60).ok
            gate.set()
            return early, healthy, [one.result().json().get("translatedText") for one in asked]
        finally:
            os.kill(os.getpid(), signal.SIGTERM)

    held = fake("en", "de", lambda text: gate.wait(60) and Result(text.upper()))
    with ThreadPoolExecutor(1 + MAX_WAITING_REQUESTS + spare) as pool:
        serve([held], port=0, announce=lambda url: flooding.append(pool.submit(flood, url)))
    early, healthy, answers = flooding[0].result()
    assert healthy and {(answer.status_code, answer.headers["Retry-After"]) for answer in early} == {(429, "1")}
    assert sum(answer == f"TEXT {n}" for n, answer in enumerate(answers)) == MAX_WAITING_REQUESTS


def test_each_pair_has_its_model_and_a_fault_logs_no_text(caplog):
    models = [
        fake("en", "pt_BR"),
        fake("de", "pt_BR", lambda text: Result(text.lower())),
        fake("en", "zh", lambda text: Result("", 0, (), "too long") if text == "long" else int(text)),
    ]
    with Batcher() as batcher:
        client = create_app(Languages(models), batcher, None).test_client()

        def ask(q, source, target):
            answer = client.post("/translate", json={"q": q, "source": source, "target": target})
            return answer.status_code, answer.json.get("translatedText", answer.json.get("error"))

        assert ask("The dog is there.", "auto", "pt-br") == (200, "THE DOG IS THERE.")
        assert ask(GERMAN, "auto", "pb") == (200, GERMAN.lower())
        assert ask("long", "en", "zh-Hans") == (400, "Cannot translate text: too long")
        secret = "private words".title()
        status, message = ask(secret, "en", "zh")
        assert status == 500 and "ValueError" in caplog.text and secret not in caplog.text + message
        assert {"code": "pt-BR", "name": "Portuguese (Brazil)", "targets": ["pt-BR"]} in client.get("/languages").json


def test_the_front_page_shows_a_translation_and_its_flags_as_text(url):
    hostile = "\n</textarea><script>throw Error('ran')</script> Ο σκύλος τρέχει."
    with open_page(url, viewport={"width": 360, "height": 640}) as page:

        def translate(text):
            page.get_by_label("Text").fill(text)
            with page.expect_navigation():
                page.get_by_role("button", name="Translate").click()
            assert page.get_by_label("Text").input_value() == text
            return page.inner_text("#translation")

        assert translate("Straw hat") == "Sonnenhut aus Stroh" and "Nothing is flagged" in page.inner_text("main")
        assert "<script>throw Error('ran')</script>" in translate(hostile)
        assert FLAGS["unknown"] in page.inner_text("#flags")
        assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_the_benchmark_times_the_same_translations(echo):
    result = json.loads(run(f"emmt bench serve {echo} --texts 6 --clients 4 --repeats 1 --json").out)
    assert (result["texts"], result["same"]) == (6, 1)
    assert result["ratio"] == pytest.approx(result["server_speed"] / result["bulk_speed"])
