"""A model of the hub, served by a small one of our own."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from huggingface_hub import constants

from fairseq_emmt.prepare.text import prepare

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def commits(tmp_path, monkeypatch):
    """The folder of each commit of every model. The last one is `main`."""
    commits = {}

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, name = self.path.partition("/resolve/")[2].partition("/")
            commit = revision if revision in commits else [*commits][-1]
            found = (path := commits[commit] / name).is_file()
            content = path.read_bytes() if found else b""
            self.send_response(200 if found else 404)
            headers = {
                "X-Repo-Commit": commit,
                "ETag": hashlib.sha1(content).hexdigest(),
                "Content-Length": len(content),
            }
            for header in (headers | ({} if found else {"X-Error-Code": "EntryNotFound"})).items():
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", address)
        # transformers keeps its first client, with which later tests would wait for this server long after it has gone.
        monkeypatch.setattr("transformers.utils.hub._hf_api", None)
        yield commits
        server.shutdown()


def test_training_starts_from_the_prepared_revision_and_asks_for_no_conversion(
    commits, build, public, scenes, tmp_path, monkeypatch
):
    conversions = []
    monkeypatch.delenv("DISABLE_SAFETENSORS_CONVERSION", raising=False)
    monkeypatch.setattr("transformers.modeling_utils.auto_conversion", lambda *_, **given: conversions.append(given))
    commits[OLD] = public("marian")
    corpus = prepare(tmp_path / "c", "en", "de", train=scenes / "train", valid=scenes / "valid", pretrained="our/model")
    assert corpus.language("en")["pretrained"]["revision"] == OLD

    commits[NEW] = shutil.copytree(commits[OLD], tmp_path / "new")
    weights = torch.load(commits[OLD] / "pytorch_model.bin")
    torch.save({name: 2 * weight for name, weight in weights.items()}, commits[NEW] / "pytorch_model.bin")
    layer = build("pretrained", corpus=corpus.root, translation_ratio=1).model.encoder.stack.layers.layers[0]
    assert torch.equal(layer.fc1.weight, weights["model.encoder.layers.0.fc1.weight"]) and not conversions
