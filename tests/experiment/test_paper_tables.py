"""The experiment files in examples/ are whole, fairseq takes their options, and they share their runs."""

import functools
import os
import shutil

import numpy as np
import pytest

from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.changes import change_of
from fairseq_emmt.experiment.checks import check_cells
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.records import MODEL_KEYS, Recorder
from fairseq_emmt.experiment.reuse import adopt_all
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.paraphrases import ParaphraseSet, blank_entries
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.prepare.features.arrays import import_array
from fairseq_emmt.prepare.text import prepare

from commands import run
from toys import ROOT, add_telling_features

RUNS = {
    "emmt_quick": 9,
    "table1_rnn": 21,
    "table2_transformer": 21,
    "table3_gold": 72,
    "table4_ablations": 75,
    "table5_reconstruction": 72,
    "entity_accuracy": 75,
    "multi30k_emmt": 33,
    "multi30k_lstm": 7,
    "multi30k_ingredients": 10,
    "multi30k_best": 7,
    "multi30k_paraphrases": 19,
}


TESTS = ("test2016", "test2017", "test2018", "mscoco")


def file_of(name):
    (path,) = (ROOT / "examples").rglob(f"{name}.toml")
    return path


@pytest.fixture(scope="module")
def corpus(scenes, tmp_path_factory):
    """A toy corpus with these test sets, and the examples' names for its entities, features and paraphrases."""

    @functools.cache
    def corpus(*tests):
        root, splits = tmp_path_factory.mktemp("named") / "corpus", ["train", tests[0]]
        data = {"train": scenes / "test", "valid": scenes / "valid", "tests": dict.fromkeys(tests, scenes / "test")}
        opened = prepare(root, "en", "de", **data, subwords="none")
        run(f"emmt ground {root} --flickr30k-entities {scenes}/entities --splits valid", *splits)
        for split in opened.splits:
            for shape in ((3,), (3, 2, 2)):
                np.save(root.parent / "a.npy", np.ones((len(opened.images(split)), *shape), "f4"))
                import_array(root, root.parent / "a.npy", split)
        add_telling_features(root, ["valid", *splits])
        ParaphraseSet.open_or_empty(opened, "mined").write({"train": blank_entries(opened, "train")})
        return root

    return corpus


@pytest.fixture(scope="module")
def detected(corpus, tmp_path_factory):
    root = shutil.copytree(corpus(*TESTS), tmp_path_factory.mktemp("detected") / "corpus")
    shutil.copytree(root / "entities/gold", root / "entities/detected")
    add_telling_features(root, ["train", "test2016"], "detected")
    return root


@pytest.fixture(scope="module")
def example(detected):
    @functools.cache
    def example(name):
        return read_experiment(file_of(name), corpus=detected, train="--entities gold" * (name == "emmt_quick"))

    return example


@pytest.mark.parametrize("name", RUNS)
def test_a_table_has_its_runs_and_fairseq_takes_their_options(example, name):
    cells = cells_of(example(name))
    assert len(cells) == RUNS[name]
    check_cells(cells, example(name).path)
    assert set(example(name).reuse) <= {example(other).output for other in RUNS}


def copy_examples(tmp_path, corpus):
    """A copy of examples/, beside the exports that its files name. `corpus` stands in for any system's own."""
    exports = [f"exports/{name}" for name in ("t5", "t5-tuned", "t5-base", "quick")]
    exports += [f"descriptions/{name}/export" for name in ("teacher", "both", "single")]
    for name in (*exports, "descriptions/mixture/checkpoints", "students/plain", "students/reranked"):
        (tmp_path / "work" / name).mkdir(parents=True)
    for name in ("few-t5", "corpus-t5", "taught-4000"):
        (tmp_path / "work" / name).symlink_to(corpus)
    return shutil.copytree(ROOT / "examples", tmp_path / "examples")


def test_every_file_fits_a_corpus_with_other_test_sets(corpus, tmp_path, caplog):
    for path in copy_examples(tmp_path, corpus("test")).rglob("*.toml"):
        plan = read_experiment(path, corpus=corpus("test")).plan
        assert {decoding.split for decoding in plan.decodings} <= {"valid", "test"}
        assert not any(name.startswith("test20") for row in plan.systems for name in row.published)
    plan = read_experiment(file_of("multi30k_emmt"), corpus=corpus("test")).plan
    assert plan.system("word-SR").decodings == ["valid", "test", "rebuilt"]
    assert "published figures for test2016, test2017, mscoco are left out" in caplog.text


def test_a_size_goes_to_the_systems_that_have_one(corpus):
    def read(train):
        return read_experiment(file_of("multi30k_paraphrases"), corpus=corpus(*TESTS), train=train)

    small = read("--encoder-embed-dim 8 --encoder-attention-heads 2 --max-epoch 1")
    check_cells(cells_of(small), small.path)
    sizes = {name: list(small.systems[name].train.table().items())[-3:] for name in ("text", "lstm", "mixture")}
    assert [sum(key.startswith("--encoder") for key, _ in sizes[name]) for name in sizes] == [2, 1, 0]
    assert small.systems["mixture"].train.get("--max-epoch") == "1"
    assert "--encoder-embed-dimm" in read("--encoder-embed-dimm 8").systems["text"].train  # and so is refused


def test_a_model_that_several_tables_have_is_the_same_run_in_each(example):
    @functools.cache
    def records_of(name):
        return list(map(Recorder().record, cells_of(example(name))))

    def trained(*names):
        records = (record for name in names for record in records_of(name))
        return {hash_value([record[key] for key in MODEL_KEYS if key != "checkpoint"]) for record in records}

    assert trained("table1_rnn", "table5_reconstruction") == trained("table4_ablations") == trained("entity_accuracy")
    assert len(trained("table1_rnn", "table2_transformer") & trained("table3_gold")) == 36
    assert len(trained("multi30k_paraphrases") & trained("multi30k_best")) == 5


PUBLISHED = {name: f"multi30k_{name}" for name in os.listdir(ROOT / "results")}
PUBLISHED |= {"fusion": "fusion_multi30k", "scenes": "fusion_scenes"}


def test_the_published_reranking_has_the_systems_and_the_weight_of_its_file(corpus, tmp_path):
    """Its runs cannot be taken over here, since their records hold the hashes of real models and images."""
    experiment, published = planned_and_published("rerank", corpus(*TESTS), tmp_path)
    assert published.plan.systems == experiment.plan.systems
    for one in published:
        search = experiment.systems[one.system].external.search
        for split in ("test2016", "mscoco"):
            assert search.items() <= one.record()["decode"][split].items()


def planned_and_published(name, corpus, tmp_path):
    path = copy_examples(tmp_path, corpus) / file_of(PUBLISHED[name]).relative_to(ROOT / "examples")
    return read_experiment(path, corpus=corpus), Runs.open(ROOT / "results" / name)


EXTERNAL = ("pivot", "pivot_reverse", "descriptions", "students")


@pytest.mark.parametrize("name", EXTERNAL)
def test_published_external_systems_have_every_run_of_their_file(corpus, tmp_path, name):
    experiment, published = planned_and_published(name, corpus(*TESTS), tmp_path)
    assert published.plan.systems == experiment.plan.systems and all(one.scores("test2016") for one in published)


TWO_CORPORA = ("low_resource", "public", "shapes")


@pytest.mark.parametrize("name", TWO_CORPORA)
def test_runs_on_two_corpora_have_the_systems_and_the_options_of_their_file(corpus, tmp_path, name):
    """They cannot be taken over here, since one toy corpus stands in for both."""
    experiment, published = planned_and_published(name, corpus(*TESTS), tmp_path)
    assert published.plan.systems == experiment.plan.systems
    options = {str(cell): Recorder().record(cell)["train"] for cell in cells_of(experiment) if cell.trains}
    assert {str(one): one.record()["train"] for one in published if one.training()} == options != {}


@pytest.mark.parametrize("name", sorted(set(PUBLISHED) - {"rerank", *EXTERNAL, *TWO_CORPORA}))
def test_every_published_run_is_taken_over_by_its_file(corpus, detected, name, tmp_path, monkeypatch):
    """The toy corpus stands in for the real one: it gives the names of the data, and the records their hashes."""
    published = Runs.open(ROOT / "results" / name)
    hashes = {}
    for record in filter(None, (one.record() for one in published)):
        steps = [("train", record["data"]), *((step["split"], step) for step in record["decode"].values())]
        hashes |= {(split, key): value for split, step in steps for key, value in step.items()}

    def real_sets(self, cell, keys, split):
        return {key: hashes.get((split, key), "new") for key in keys if "/" in key}

    def real_text(_, split):
        return hashes.get(("train", split)) or hashes.get((split, "data"), "new")

    monkeypatch.setattr(Recorder, "_hashed", real_sets)
    monkeypatch.setattr("fairseq_emmt.experiment.records._text_hash", real_text)
    root = {"scenes": corpus("test"), "fusion": corpus(*TESTS), "masked": corpus(*TESTS)}.get(name, detected)
    experiment = read_experiment(file_of(PUBLISHED[name]), corpus=root, output=tmp_path, allow_other_features=True)
    cells = cells_of(experiment)
    finished = {str(one) for one in published if one.training() or one.scores("valid")}
    # An unfinished ensemble would want its members' checkpoints, which are not published.
    cells = [cell for cell in cells if str(cell.run) in finished or not cell.needed]
    adopt_all(cells, Recorder(), [published.root])
    assert {str(cell) for cell in cells if cell.is_done()} == finished != set()
    recorder = Recorder()
    assert not any(change_of(cell.run, recorder.record(cell)) for cell in cells)
