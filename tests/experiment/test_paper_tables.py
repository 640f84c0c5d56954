"""The experiment files in examples/ are whole, fairseq takes their options, and they share their runs."""

import functools
import shutil

import pytest

from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.checks import check_cells
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.records import TRAINING_KEYS, Recorder
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import hash_value
from fairseq_emmt.formats.paraphrases import ParaphraseSet, blank_entries
from fairseq_emmt.formats.runs import Runs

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
    "multi30k_emmt": 24,
    "multi30k_lstm": 2,
    "multi30k_ingredients": 10,
    "multi30k_best": 5,
    "multi30k_paraphrases": 16,
}


@pytest.fixture(scope="module")
def example(scenes, tmp_path_factory):
    """Each file on a toy corpus with Multi30K's names for its splits and entity sets."""
    corpus = tmp_path_factory.mktemp("named") / "corpus"
    tests = " ".join(f"--test {name}={scenes}/test" for name in ("test2016", "test2017", "mscoco"))
    data = f"--train {scenes}/test --valid {scenes}/valid {tests}"
    run(f"emmt prepare {corpus} -s en -t de {data} --lowercase --subwords none")
    run(f"emmt ground {corpus} --flickr30k-entities {scenes}/entities --splits train test2016")
    shutil.copytree(corpus / "entities/gold", corpus / "entities/detected")
    for name in ("gold", "detected"):
        add_telling_features(corpus, ["train", "test2016"], name)
    opened = Corpus.open(corpus)
    ParaphraseSet.open_or_empty(opened, "mined").write({"train": blank_entries(opened, "train")})

    @functools.cache
    def example(name):
        train = "--entities gold" * (name == "emmt_quick")
        return read_experiment(ROOT / "examples" / f"{name}.toml", corpus=corpus, train=train)

    return example


@pytest.mark.parametrize("name", RUNS)
def test_a_table_has_its_runs_and_fairseq_takes_their_options(example, name):
    cells = cells_of(example(name))
    assert len(cells) == RUNS[name]
    check_cells(cells, example(name).path)
    assert set(example(name).reuse) <= {example(other).output for other in RUNS}


def test_a_model_that_several_tables_have_is_the_same_run_in_each(example):
    def trained(*names):
        records = (Recorder().record(cell) for name in names for cell in cells_of(example(name)))
        return {hash_value([record[key] for key in TRAINING_KEYS]) for record in records}

    assert trained("table1_rnn", "table5_reconstruction") == trained("table4_ablations") == trained("entity_accuracy")
    assert len(trained("table1_rnn", "table2_transformer") & trained("table3_gold")) == 36
    assert len(trained("multi30k_emmt", "multi30k_lstm") & trained("multi30k_paraphrases")) == 4
    assert len(trained("multi30k_ingredients") & trained("multi30k_best")) == 2


@pytest.mark.parametrize("name", ["emmt", "lstm", "ingredients", "best"])
def test_the_published_runs_had_the_options_that_their_file_gives(example, name):
    def options(record):
        decodings = {name: {k: v for k, v in d.items() if k.startswith("--")} for name, d in record["decode"].items()}
        return record["train"], record["checkpoint"], decodings

    asked = {str(cell): options(Recorder().record(cell)) for cell in cells_of(example(f"multi30k_{name}"))}
    published = {str(run): options(record) for run in Runs.open(ROOT / "results" / name) if (record := run.record())}
    assert published
    assert published == {run: asked[run] for run in published}
