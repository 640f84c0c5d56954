"""What an experiment file means, and what is refused in one. Nothing here trains."""

import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.checks import parse
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.recipes import recipes
from fairseq_emmt.experiment.runner import dry_run, run_experiment
from fairseq_emmt.training.options import Options

GRID = """
baseline = "text"
seeds = [4, 5]
train = "--lr 0.1 --dropout 0.2"
without = "--eval-bleu --best-checkpoint-metric --maximize-best-checkpoint-metric"

[systems.text]
train = ["--translation-ratio", 1, "--dropout 0.3"]

[systems."{scheme}-{filler}"]
grid = { scheme = ["SR", "T"], filler = ["vo", "ro"] }
train = "--scheme {scheme} --filler={filler}"

[systems."tuned-{lr}"]
grid.lr = [0.5]
train = "--lr {lr} --finetune-from-model {checkpoint:SR-vo}"
baseline = "SR-vo"
tested = false

[systems.seeds]
ensemble = "text:all"

[systems.pair]
ensemble = ["text", "T-vo:4"]

[decodings.rebuilt]
split = "test"
decode = "--task multimodal_reconstruction"
systems = ["text", "*-vo"]

[published.bleu]
text = { test = 38 }
"""


@pytest.fixture
def write(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text, encoding="utf-8"):
        (tmp_path / "e.toml").write_bytes(f"corpus = '{toy}'\n{text}".encode(encoding))
        return tmp_path / "e.toml"

    return write


def test_a_grid_its_controls_and_its_decodings(write):
    experiment = read_experiment(write(GRID))
    rows = {row.name: row for row in experiment.plan.systems}
    assert list(rows) == ["text", "SR-vo", "SR-ro", "T-vo", "T-ro", "tuned-0_5", "seeds", "pair"]
    assert {name: (row.control, row.control_of) for name, row in rows.items() if row.control_of} == {
        "SR-ro": ("ro", "SR-vo"),
        "T-ro": ("ro", "T-vo"),
    }
    assert [rows[name].baseline for name in ("text", "T-ro", "tuned-0_5")] == [None, "text", "SR-vo"]
    assert (rows["seeds"].seeds, rows["pair"].seeds, rows["tuned-0_5"].decodings) == ([4], [4, 5], [])
    assert rows["text"].published == {"test": {"bleu": 38}} and rows["text"].decodings == ["valid", "test"]
    rebuilt = {name: o.lang for name, system in experiment.systems.items() for o in system.outputs if o.extra}
    assert rebuilt == {"SR-vo": "en", "T-vo": "de"}


def test_options_lie_in_layers_and_name_the_right_checkpoints(write, tmp_path):
    cells = {str(cell): cell for cell in cells_of(read_experiment(write(GRID), train="--max-epoch 2"))}
    text, tuned = (parse(cells[name].train_arguments(), training=True) for name in ("text/seed5", "tuned-0_5/seed5"))
    assert (text.lr, text.dropout, text.max_epoch, text.max_tokens, text.seed) == ([0.1], 0.3, 2, 2000, 5)
    assert (text.eval_bleu, text.best_checkpoint_metric, tuned.lr, tuned.dropout) == (False, "loss", [0.5], 0.2)

    def best(*runs):
        return ":".join(f"{tmp_path}/runs/e/{run}/checkpoints/checkpoint_best.pt" for run in runs)

    def decoded(name):
        return parse(cells[name].decode_arguments(cells[name].system.outputs[0], "cpu"), training=False).path

    assert tuned.finetune_from_model == best("SR-vo/seed5")
    assert decoded("seeds/seed4") == best("text/seed4", "text/seed5")
    assert decoded("pair/seed5") == best("text/seed5", "T-vo/seed4")
    order = list(cells.values())
    assert all(order.index(other) < order.index(cell) for cell in order for other in cell.needed)


def test_a_file_saved_on_windows_means_the_same(write):
    clean = read_experiment(write(GRID))
    assert read_experiment(write(GRID.replace("\n", "\r\n"), "utf-8-sig")) == clean
    assert read_experiment(write('recipe = "Quick"' + GRID.replace("0.1 --dropout ", "0.1\xa0--dropout\xa0"))) == clean
    with pytest.raises(InputError, match="line 1: not UTF-8"):
        read_experiment(write(GRID, "utf-16"))


@given(
    st.dictionaries(st.sampled_from(["--a", "--b-c", "-d"]), st.lists(st.sampled_from(" '\"$\\\n{}a1=")).map("".join))
)
def test_options_come_back_from_their_shell_form(values):
    options = Options.parse([f"{name}={value}" for name, value in values.items()])
    assert Options.parse(shlex.split(str(options))) == options
    assert {name: options.get(name) for name in values} == values


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "has no systems"),
        ("seed = 1\n[systems.a]", "line 2: seed: unknown key; did you mean seeds?"),
        ("[systems.a]\n\n[systems.b]\nTrain = ''", "line 5: systems.b.Train: unknown key; did you mean train?"),
        ("[systems.a]\ntrain = “--lr 1”", "line 3: not valid TOML"),
        ("seeds = 3\n[systems.a]", "line 2: seeds: must be a list"),
        ("seeds = [1, 1]\n[systems.a]", "repeats"),
        ("seeds = [-1]\n[systems.a]", "from 0 to"),
        ("recipe = 'fast'\n[systems.a]", "line 2: recipe: there is no recipe 'fast'"),
        ("test_sets = ['test2016']\n[systems.a]", "has no split 'test2016'"),
        ("baseline = 'txt'\n[systems.text]", "did you mean text?"),
        ("without = '--eval-blue'\n[systems.a]", "did you mean --eval-bleu?"),
        ("checkpoint = 'average'\n[systems.a]", '"average:10"'),
        ("entity_accuracy = 'silver'\n[systems.a]", "line 2: entity_accuracy"),
        ("[systems.'../a']", "letters, digits"),
        ("[systems.a]\n[systems.A]", "a second system"),
        ("[systems.'a{x}']\ngrid.x = [1, 2]", "both in the system's name and in its settings"),
        (
            f"[systems.'a{{x}}{{y}}']\ngrid = {{x = {[*range(101)]}, y = {[*range(100)]}}}\ntrain = '{{x}}{{y}}'",
            "limit",
        ),
        ("[systems.a]\ntrain = '--filler {filer}'", "unknown placeholder {filer}"),
        ("[systems.a]\ntrain = '--seed 3'", "line 3: systems.a.train: --seed cannot be given here"),
        ("[systems.a]\ntrain = '–lr 3'", "two hyphens"),
        ("[systems.a]\ntrain = '--lr \"3'", "No closing quotation"),
        ("[systems.a]\ntrain = '--x {checkpoint:a}'", "need each other's checkpoints"),
        ("[systems.a]\nseeds = [1]\n[systems.b]\nensemble = ['a']", "a has no seed 2"),
        ("[systems.a]\n[systems.b]\nensemble = ['a']\n[systems.c]\nensemble = ['b']", "b is not trained"),
        ("[systems.a]\n[decodings.test]\nsplit = 'test'", "a split has this name"),
        ("[systems.a]\n[decodings.x]\nsplit = 'test'\nsystems = 'b*'", "no system matches"),
        ("[systems.a]\n[published.bleu]\nb = { test = 1 }", "line 4: published.bleu.b: unknown key"),
        ('[systems.a]\nlatex = "\\textbf{a}"', "single quotes"),
        ("[systems.a]\nlatex = '100%'", "would break the table"),
        ("[systems.a]\n[systems.b]\ntrain = '--dropuot 0'", "system b: fairseq-train does not take --dropuot here; "),
        ("[systems.a]\ndecode = '--baem 2'", "did you mean --beam?"),
        ("[systems.a]\ntrain = '--max-epoch ten'", "invalid int value: 'ten'"),
        ("[systems.a]\ntrain = '--arch emmt_trasformer'", "invalid choice: 'emmt_trasformer'"),
        ("[systems.a]\ntrain = '--filler vp'", "one of vo, ro, rw, mlm"),
        ("[systems.a]\ntrain = '--entities silver'", "one of: gold"),
        ("[systems.a]\ntrain = '--user-dir nowhere'", "nowhere does not exist"),
        ("[systems.a]\ntrain = '--finetune-from-model nowhere.pt'", "nowhere.pt does not exist"),
        ("[systems.a]\nwithout = '--max-epoch --lr-scheduler'", "would never end"),
        ("[systems.a]\ntrain = '--disable-validation'", 'there is no "best"'),
        ("[systems.a]\ntrain = '--no-epoch-checkpoints'\ncheckpoint = 'average:2'", "an average needs"),
        ("[systems.a]\n[systems.b]\nensemble = ['a']\ntrain = '--lr 1'", "line 5: systems.b.train: an ensemble is not"),
        ("[systems.a]\n[systems.b]\nensemble = ['aa']", "there is no system 'aa'"),
        ("[systems.a]\n[decodings.x]\nsplit = 'test'\nreference = 'de'", 'must be "source" or "target"'),
        ("[systems.a]\n[published.bleu]\na = { test = '38' }", "must be a number"),
        ("[systems.a]\nrecipe = 'base'", "give --arch"),
        ("[systems.a]\ntrain = '--distributed-world-size 999'", "asks for 999 GPUs"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_refused_before_anything_is_written(write, tmp_path, text, expected):
    with pytest.raises(InputError) as refusal:
        run_experiment(write(text))
    assert expected in str(refusal.value) and not (tmp_path / "runs").exists()


def test_fairseq_accepts_every_recipe(write):
    complete = [name for name, recipe in recipes().items() if "--arch" in recipe.train]
    for name in ("paraphrase", "paraphrase_gate"):  # these still need their --system or --experts
        complete.remove(name)
        assert parse(["data", *recipes()[name].train.words], training=True).task == "multi_source_paraphrase"
    script = dry_run(write(f"seeds = [1]\n[systems.'{{r}}']\ngrid.r = {complete}\nrecipe = '{{r}}'"))
    assert script.count("\nfairseq-train ") == len(complete) >= 4 and "emmt average" in script
