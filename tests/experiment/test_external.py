"""Systems that `emmt run` does not train: ready models, reranked ones, and files of outputs."""

import shutil

import pytest
from sacrebleu.metrics import BLEU

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.external import ExternalRun
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.experiment.runner import dry_run, run_experiment
from fairseq_emmt.export.folder import export_model
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.translate.translator import Translator

from commands import run
from toys import contents, lines, write_experiment

RERANKED = """
[systems.reranked]
model = "{checkpoint:text}"
rerank = true

[systems.shuffled]
model = "{checkpoint:text}"
rerank = true
shuffle_images = true
"""
SYSTEMS = """
[systems.text]
train = "--translation-ratio 1"

[systems.reranked]
model = "{checkpoint:text}"
test_sets = ["test"]
beam = 2
rerank = true
rerank_model = "siglip"
rerank_weight = 50
images = "photos"

[systems.llm]
outputs = "llm/{split}.txt"

[systems.tokenised]
outputs = "runs/{split}.tok"
"""


@pytest.fixture
def folder(scenes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(scenes / "images", tmp_path / "photos")
    return tmp_path


def test_ready_models_and_files_are_scored_published_and_kept_up_to_date(folder, toy, scenes, image_text):
    shutil.copytree(image_text("siglip"), folder / "siglip")
    raw = [f'"Neu", {line}' for line in lines(scenes / "test.de")]
    wanted = [f"&quot; neu &quot; , {line}" for line in lines(toy / "text/test.de")]
    path = write_experiment(folder / "e.toml", toy, SYSTEMS, 'seeds = [1]\nbaseline = "text"')
    assert dry_run(path, only=["text"]).startswith("# 1 of 4")  # before the others' files are made
    with pytest.raises(InputError, match="llm.*No such file"):
        dry_run(path, only=["llm"])
    for name, text, encoding in (("llm/test.txt", raw, "utf-8-sig"), ("runs/test.tok", wanted, "utf-8")):
        (folder / name).parent.mkdir()
        (folder / name).write_text("\r\n".join([*text, "", ""]), encoding)
    printed, runs = run("emmt run e.toml").out, Runs.open("runs/e")
    assert runs.run("llm", 1).hypotheses("test") == runs.run("tokenised", 1).hypotheses("test") == wanted
    expected = BLEU(tokenize="none", force=True).corpus_score(wanted, [lines(toy / "text/test.de")]).score
    assert 0 < expected < 100 and f"{expected:.2f}" in printed and "length limit than" not in printed
    images = [None if name == "-" else folder / "photos" / name for name in lines(toy / "text/test.images")]
    translator = Translator.load("runs/e/text/seed1", beam=2, rerank=True, rerank_model="siglip", rerank_weight=50)
    chosen, plain = (
        [line.replace(" ", "") for line in translator.translate(lines(scenes / "test.en"), images=given)]
        for given in (images, [None] * 16)
    )
    assert [line.replace(" ", "") for line in runs.run("reranked", 1).hypotheses("test")] == chosen != plain
    assert "reranked/seed1, test: 4 of 16 lines had no image" in printed
    assert dry_run(path).startswith("# 0 of 4")

    assert publish("runs/e", "published").runs == 4
    assert not any(str(folder).encode() in data for data in contents("published").values())
    assert not run_experiment(read_experiment(path, output="other", reuse=["published"])).failed
    assert not list(folder.glob("other/*/*/*.log"))

    (folder / "llm/test.txt").unlink()
    outcome = run_experiment(read_experiment(path, output="early", reuse=["published"]), only=["text"])
    assert [bool(outcome.runs.run(name, 1).scores("test")) for name in ("text", "tokenised", "llm")] == [1, 1, 0]

    (folder / "llm/test.txt").write_text("\n".join(reversed(raw)), "utf-8")
    with pytest.raises(InputError, match="llm/seed1 was run otherwise: in decoding test, outputs was"):
        dry_run(path)
    (folder / "llm/test.txt").write_text("\n".join(raw[1:]), "utf-8")
    with pytest.raises(InputError, match="test.txt has 15 sentences but"):
        dry_run(path)


def test_the_control_has_the_same_images_in_another_order(folder, toy):
    top = 'seeds = [1, 2]\ntest_sets = ["test"]\nimages = "photos"'
    path = write_experiment(folder / "e.toml", toy, f"[systems.text]\n{RERANKED}", top)

    def images(name):
        cell = {str(cell): cell for cell in cells_of(read_experiment(path))}[name]
        return [path and path.name for path in ExternalRun(cell, cell.system.external)._images("test")]

    listed = [None if name == "-" else name for name in lines(toy / "text/test.images")]
    shuffled = images("shuffled/seed1")
    assert images("reranked/seed1") == listed and set(shuffled) == set(listed) and shuffled != images("shuffled/seed2")
    assert all(ours != theirs if theirs else ours is None for ours, theirs in zip(shuffled, listed, strict=True))
    row = read_experiment(path).plan.system("shuffled")
    assert (row.control, row.control_of) == ("shuffled", "reranked")

    lost = next(filter(None, listed))
    (folder / "photos" / lost).unlink()
    with pytest.raises(InputError, match=f"test.images, line {listed.index(lost) + 1}: no image {lost}"):
        dry_run(path)
    path.write_text(f"allow_missing_images = true\n{path.read_text()}")
    assert images("reranked/seed1") == [None if name == lost else name for name in listed]


def test_a_wrong_reranker_is_refused_before_anything_trains(folder, toy, public):
    top = f"test_sets = ['test']\nimages = 'photos'\nrerank_model = '{public('t5')}'"
    path = write_experiment(folder / "e.toml", toy, f"[systems.text]\n{RERANKED}", top)
    with pytest.raises(InputError, match="system reranked: --rerank-model .* is a t5 model"):
        dry_run(path)


def test_a_model_reads_the_detokenised_source_or_the_files_that_are_named(folder, toy, scenes):
    systems = f"[systems.a]\nmodel = 'x'\n[systems.b]\nmodel = 'x'\nsources = '{scenes}/{{split}}.en'"
    cells = cells_of(read_experiment(write_experiment(folder / "e.toml", toy, systems)))
    own, named = (ExternalRun(cell, cell.system.external)._sources("test") for cell in cells)
    assert named == lines(scenes / "test.en") != own == [line.lower() for line in named]


def test_an_export_is_scored_with_its_own_beam_unless_the_file_names_one(folder, toy, echo):
    export_model(echo, folder / "student", beam=1)
    systems = "[systems.a]\nmodel = 'student'\n[systems.b]\nmodel = 'student'\nbeam = 3\n[systems.c]\nmodel = 'x'"
    cells = cells_of(read_experiment(write_experiment(folder / "e.toml", toy, systems, "seeds = [1]")))
    assert [cell.system.external.search["beam"] for cell in cells] == [1, 3, 5]


@pytest.mark.parametrize(
    ("system", "expected"),
    [
        ("model = 'x'\ntrain = '--lr 1'", "line 4: systems.a.train: does not go with `model`"),
        ("rerank = true", "goes only with `model`"),
        ("model = 'x'\nrerank = true", "needs images"),
        ("model = 'x'\nrerank_weight = 1", "needs `rerank = true`"),
        ("model = '../nowhere'", "does not exist"),
        ("model = '{checkpoint:a}'", "a is not trained"),
        ("outputs = 'one.txt'\ntest_sets = ['valid', 'test']", "needs {split}"),
        ("outputs = '{split}.txt'", "valid.txt: No such file"),
    ],
)
def test_a_mistake_is_refused(folder, toy, system, expected):
    (folder / "e.toml").write_text(f"corpus = '{toy}'\n[systems.a]\n{system}")
    with pytest.raises(InputError) as refusal:
        dry_run("e.toml")
    assert expected in str(refusal.value)
