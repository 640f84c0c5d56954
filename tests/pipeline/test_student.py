"""The stages of `emmt train --teacher`. test_train.py has the whole command."""

import itertools
import shutil
from types import SimpleNamespace

import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.pipeline import student
from fairseq_emmt.pipeline.plan import make_plan
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.pipeline.train import train
from fairseq_emmt.translate.requests import Result

WORDS = {"red": "roter", "blue": "blauer", "old": "alter", "big": "großer", "dog": "Hund", "hat": "Hut", "fox": "Fuchs"}


def write_captions(path, count=1000):
    colours, things = list(WORDS)[:4], list(WORDS)[4:]
    parts = itertools.product(colours, things, ["sees", "likes", "is near"], colours, things)
    captions = [f"A {a} {b} {verb} a {c} {d}." for a, b, verb, c, d in itertools.islice(parts, count)]
    path.write_text("\n".join(captions), "utf-8")
    return captions


def scripted(monkeypatch, stop_after=None):
    """The teacher becomes one that translates word by word, and flags the foxes. Returns what it is asked."""
    asked = []

    def translate(requests, progress=None):
        if stop_after is not None and len(asked) >= stop_after:
            raise KeyboardInterrupt
        asked.extend(request.text for request in requests)
        texts = [" ".join(WORDS.get(word, word) for word in request.text[:-1].split()) for request in requests]
        return [Result(text, flags=("length",) * ("Fuchs" in text)) for text in texts]

    monkeypatch.setattr(student.Teach, "teacher", lambda _: SimpleNamespace(run=translate, needs_images=False))
    return asked


def taught(folder, teacher, data=None, **given):
    plan = make_plan(Request(data, ("en", "de"), untranslated=folder / "more.en", teacher=str(teacher), **given))
    (work := Work(folder)).run([*plan.first, *plan.teaching])
    return plan.teaching[1].corpus(work), work.result(plan.teaching[1])


def test_the_teacher_goes_on_where_it_was_stopped_and_what_it_flags_is_left_out(echo, tmp_path, monkeypatch):
    captions = write_captions(tmp_path / "more.en")
    monkeypatch.setattr(student, "_BLOCK", 100)
    first = scripted(monkeypatch, stop_after=200)
    with pytest.raises(KeyboardInterrupt):
        taught(tmp_path, echo)
    second = scripted(monkeypatch)
    corpus, result = taught(tmp_path, echo)
    assert first + second == captions and len(first) == 200
    trained, held_out = (corpus.sentences(split, "en") for split in ("train", "valid"))
    assert sorted(trained + held_out) == sorted(caption for caption in captions if "fox" not in caption)
    assert result["left_out"] == {"flagged by the teacher": sum("fox" in caption for caption in captions)}
    assert all(
        ("dog" in one) == ("Hund" in other) for one, other in zip(trained, corpus.sentences("train", "de"), strict=True)
    )


def test_real_pairs_are_taught_and_trained_on_but_the_held_out_ones_are_neither(echo, tmp_path, monkeypatch):
    captions = write_captions(tmp_path / "more.en")
    (tmp_path / "pairs.csv").write_text("en,de\nA green hat.,Ein grüner Hut.\n", "utf-8")
    (tmp_path / "valid.csv").write_text(f"en,de\n{captions[0]},Ein Hund sieht einen Hund.\n", "utf-8")
    asked = scripted(monkeypatch)
    corpus, result = taught(tmp_path, echo, tmp_path / "pairs.csv", valid=tmp_path / "valid.csv")
    pairs = list(zip(*(corpus.sentences("train", lang) for lang in ("en", "de")), strict=True))
    assert {("A green hat.", "Ein grüner Hut."), ("A green hat.", "A green Hut")} < set(pairs)
    assert captions[0] not in asked and result["references"]
    assert corpus.sentences("valid", "de") == ["Ein Hund sieht einen Hund."]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"untranslated": None}, "needs --untranslated"),
        ({"pretrained": "teacher"}, "--pretrained needs --valid"),
        ({"untranslated_target": "more.en"}, "does not go with"),
        ({"target_lang": "fr"}, "translates en to de"),
        ({"options": "--max-epochs 3"}, "--max-epochs"),
        ({"untranslated": "few.en"}, "only 9 sentences to teach from"),
        ({"images": "."}, "needs --rerank"),
        ({"output": "teacher", "overwrite": True}, "would replace its teacher"),
        ({"teacher": None, "data": "few.en", "rerank": True}, "need --teacher"),
    ],
)
def test_what_cannot_work_is_refused_before_the_teacher_starts(echo, tmp_path, monkeypatch, changes, message):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(echo, "teacher")
    for name, count in (("more.en", 100), ("few.en", 9)):
        write_captions(tmp_path / name, count)
    given = {"data": None, "source_lang": "en", "target_lang": "de", "output": "small", "untranslated": "more.en"}
    with pytest.raises(InputError, match=message):
        train(**given | {"teacher": "teacher"} | changes)
    assert {path.name for path in tmp_path.iterdir()} == {"teacher", "more.en", "few.en"}
