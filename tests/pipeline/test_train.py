"""`emmt train`, from a table to an export."""

import functools
import json
import re
import shlex
import shutil

import pytest

from fairseq_emmt import Translator
from fairseq_emmt.pipeline import sizing
from fairseq_emmt.training.options import Options

from commands import attempt, refused, run
from faults import kill_at_sync
from toys import CASES, ROOT, lines, stamps

SMALL = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-layers 1 --decoder-layers 1 --dropout 0"


def write_table(scenes, path, count=160):
    rows = zip(*(lines(scenes / f"train.{suffix}")[:count] for suffix in ("en", "de", "images")), strict=True)
    path.write_text("\n".join(["en,de,image", *map(",".join, rows)]), "utf-8")


def test_from_scratch_it_survives_a_kill_carries_numbers_and_is_then_up_to_date(scenes, tmp_path):
    write_table(scenes, tmp_path / "captions.csv")
    more = [text.replace("ball", "disc") for text in lines(scenes / "train.en")]
    (tmp_path / "more.en").write_text("\n".join(more), "utf-8")
    command = f"emmt train captions.csv -s en -t de -o model --untranslated more.en --options='{SMALL} --max-epoch 12'"
    killed = attempt(command, cwd=tmp_path, before=functools.partial(kill_at_sync, "export.json.tmp"))
    assert killed.status < 0 and not (tmp_path / "model").exists()
    assert all(step in killed.err for step in ("$ emmt prepare", "$ emmt ground", "$ fairseq-train", "very roughly"))
    assert "--pretrained NAME, will probably do better" in killed.err
    (checkpoint,) = tmp_path.glob(".model.training/**/checkpoint_last.pt")
    (tmp_path / "trained.pt").write_bytes(checkpoint.read_bytes())

    outcome = json.loads(run(command, "--json", cwd=tmp_path).out)
    assert outcome["before"] is None and outcome["after"]["bleu"] > 10 and outcome["pairs"] + outcome["held_out"] == 160
    assert sorted(path.name for path in tmp_path.iterdir()) == ["captions.csv", "model", "more.en", "trained.pt"]
    sources = [example["source"] for example in outcome["examples"]]
    expected = [example["translation"] for example in outcome["examples"]]
    assert all(Translator.load(tmp_path / path).translate(sources) == expected for path in ("model", "trained.pt"))

    carried = run(
        "emmt translate model", cwd=tmp_path, stdin=(CASES / "field/translate/carried.en").read_text("utf-8")
    ).out
    wanted = [
        "24 €149.99",
        "37 9",
        "Marie Curie Édouard Manet 1873",
        "東京 🙂",
        "info@example.com https://example.com/a_b",
        "XK-4471",
    ]
    assert all(word in line for line, words in zip(carried.splitlines(), wanted, strict=True) for word in words.split())

    before = stamps(tmp_path)
    assert "after training" in run(command, cwd=tmp_path).out and stamps(tmp_path) == before
    assert "replace it with --overwrite" in refused(command, "--holdout", "5", cwd=tmp_path)


def test_the_readme_s_commands_work(public, tmp_path):
    """A tiny model under the name of the real one stands in for it."""
    block = next(
        b for b in re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S) if "emmt train" in b
    )
    train, translate = (shlex.split(line.removeprefix(".venv/bin/"), comments=True) for line in block.splitlines())
    shutil.copytree(public("t5"), tmp_path / train[train.index("--pretrained") + 1])
    pictured = [f"A red ball number {n}.,Ein roter Ball Nummer {n}.,{'1.jpg' * (n == 0)}" for n in range(12)]
    (tmp_path / "captions.csv").write_text("\n".join(["en,de,image", *pictured]))
    shutil.copytree(CASES / "images", tmp_path / "photos")
    result = run(*train, cwd=tmp_path)
    assert "$ emmt extract" in result.err and re.search(r"before training +\d.*\nafter training +\d", result.out)
    assert translate[3:] == ["<", "new.en", ">", "new.de"]
    assert "7" in run(*translate[:3], cwd=tmp_path, stdin="A ball number 7.\n").out


def test_a_model_that_got_worse_is_not_handed_back(scenes, public, tmp_path):
    write_table(scenes, tmp_path / "captions.csv")
    command = "emmt train captions.csv -s en -t de --json --holdout 4 --pretrained"
    run(f"{command} {public('t5')} -o good --options='--lr 0.02 --max-epoch 12 --dropout 0'", cwd=tmp_path)
    spoilt = json.loads(run(f"{command} good/transformers -o kept --options='--lr 0.5'", cwd=tmp_path).out)
    assert spoilt["kept"] == "before" and spoilt["before"]["chrf"] > spoilt["after"]["chrf"]
    good, kept = ((tmp_path / name / "ctranslate2/model.bin").read_bytes() for name in ("good", "kept"))
    assert good == kept


def test_bad_input_is_refused_before_any_slow_step_and_leaves_nothing(scenes, tmp_path):
    write_table(scenes, tmp_path / "captions.csv")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/notes.txt").write_text("mine")
    for options, expected in [("-o mine", "is not an export"), ("-o model --images mine", "lack their file")]:
        assert expected in refused(f"emmt train captions.csv -s en -t de {options}", cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["captions.csv", "mine", "notes.txt"]


@pytest.mark.parametrize("pairs", [500, 2000, 29_000, 500_000])
def test_every_size_gets_enough_updates_and_ends_long_after_its_warm_up(pairs):
    options = Options.parse(sizing.scratch_options(pairs, 15 * pairs))
    updates = options.number("--max-epoch") * 15 * pairs / options.number("--max-tokens")
    assert 800 < updates < 20_000 and updates > 6 * options.number("--warmup-updates")
    assert 1000 < int(sizing.subwords(pairs).partition(":")[2]) <= min(16_000, 3 * pairs)
