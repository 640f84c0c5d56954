import functools

import pytest

from fairseq_emmt.cli.main import main
from fairseq_emmt.prepare.entities import phrases, pipelines
from fairseq_emmt.prepare.text import prepare

_load_once = functools.cache(pipelines.load_pipeline)


@pytest.fixture(autouse=True)
def _load_each_pipeline_once(monkeypatch):
    monkeypatch.setattr(phrases, "load_pipeline", _load_once)


@pytest.fixture
def emmt(tmp_path, monkeypatch, capsys):
    """Runs a command in this process and in `tmp_path`, and returns all that it printed."""
    monkeypatch.chdir(tmp_path)

    def emmt(command, status=0):
        found = main(command.removeprefix("emmt ").split())
        printed = "".join(capsys.readouterr())
        assert found == status, printed
        return printed

    return emmt


@pytest.fixture
def captions(tmp_path):
    """Makes the corpus `c` from pairs of an image and a source sentence, as Moses text unless `raw`."""

    def captions(*rows, lang="en", raw=False):
        for name, own in (("train", rows), ("valid", [("-", "Nothing")])):
            lines = [f"image\t{lang}\txx", *(f"{image}\t{text}\tx" for image, text in own)]
            (tmp_path / f"{name}.tsv").write_text("\n".join(lines), "utf-8")
        tables = {name: tmp_path / f"{name}.tsv" for name in ("train", "valid")}
        tokenizer = "lossless" if raw else "none" if lang == "hi" else "moses"
        options = {"tokenizer": tokenizer, "lowercase": lang == "en" and not raw, "subwords": "none"}
        return prepare(tmp_path / "c", lang, "xx", **tables, **options)

    return captions
