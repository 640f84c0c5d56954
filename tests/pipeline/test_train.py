"""`emmt train`, from a table to an export."""

import functools
import json
import os
import re
import shlex
import shutil
from types import SimpleNamespace

import psutil
import pytest
import torch
from sacrebleu.metrics import CHRF

from fairseq_emmt import Translator
from fairseq_emmt.compat.storage import load_checkpoint
from fairseq_emmt.core.device import best_device, uses_bf16

from commands import attempt, refused, run
from faults import kill_at_removal, kill_at_sync, kill_when_found
from toys import CASES, ROOT, contents, lines, stamps

SMALL = "--encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-layers 1 --decoder-layers 1 --dropout 0"
OPTIONS = f"{SMALL} --lr 0.02 --max-epoch 12 --save-interval 5"
TRAIN = "emmt train captions.csv -s en -t de -o model"
COMMAND = f"{TRAIN} --untranslated more.en --valid valid.csv --glossary terms.csv --options='{OPTIONS}'"


def trainers_in(folder):
    return [one for one in psutil.process_iter(["cmdline"]) if str(folder) in " ".join(one.info["cmdline"] or ())]


@pytest.fixture(scope="module")
def story(scenes, write_table, tmp_path_factory):
    """One model's way to its export, through three kills, three mistakes and a change of mind. Never change it."""
    folder, seen = tmp_path_factory.mktemp("story"), SimpleNamespace()
    write_table(folder / "captions.csv")
    write_table(folder / "swapped.csv", header="de,en,image")
    (folder / "terms.csv").write_text("en,de\nzebra,Streifenpferd\n")
    valid = write_table(folder / "valid.csv", "test")
    (folder / "more.en").write_text("\n".join(lines(scenes / "train.en")).replace("ball", "disc"), "utf-8")
    seen.killed = attempt(COMMAND, cwd=folder, before=functools.partial(kill_when_found, ".*/*/checkpoint_last.pt"))
    psutil.wait_procs(trainers_in(folder), timeout=60)
    (checkpoint,) = folder.glob(".model.training/*/checkpoint_last.pt")
    seen.epoch_at_kill = load_checkpoint(checkpoint)["extra_state"]["train_iterator"]["epoch"] - 1

    seen.work = contents(folder)
    mistakes = [("--max-epoch", "--max-epochs"), ("captions.csv", "swapped.csv"), ("-o model", "-o model --images .")]
    seen.refusals = [refused(COMMAND.replace(*mistake), cwd=folder) for mistake in mistakes]
    seen.work_after_refusals = contents(folder)

    attempt(COMMAND, cwd=folder, before=functools.partial(kill_at_sync, "export.json.tmp"))
    seen.log, seen.checkpoint = lines(checkpoint.with_name("train.log")), shutil.copy(checkpoint, folder / "trained.pt")
    valid.write_text(valid.read_text("utf-8").replace(",Ein", ",Kein", 1), "utf-8")
    seen.last = attempt(COMMAND, cwd=folder, before=functools.partial(kill_at_removal, ".model.training"))
    seen.folder, seen.outcome = folder, json.loads(run(COMMAND, "--json", cwd=folder).out)
    return seen


def test_the_trainer_ends_with_its_parent_and_goes_on_where_it_was(story):
    assert story.killed.status == -9 and story.epoch_at_kill < 12
    assert all(step in story.killed.err for step in ("$ emmt prepare", "$ emmt ground", "$ fairseq-train", "about"))
    begun = re.findall(r"begin training epoch (\d+)", "\n".join(story.log))
    assert begun.count("1") == 1 and begun[-1] == "12"


def test_a_mistake_is_refused_and_leaves_the_work_as_it_was(story):
    causes = ["does not take --max-epochs here; did you mean", "the languages are swapped", "lack their file"]
    assert all(cause in message for cause, message in zip(causes, story.refusals, strict=True)), story.refusals
    assert story.work_after_refusals == story.work


def test_other_held_out_pairs_need_no_new_training_and_the_export_is_the_last_epoch(story):
    assert "$ fairseq-train" not in story.last.err and "$ emmt ground" not in story.last.err
    assert story.last.status == -9 and not list(story.folder.glob(".*"))
    trained, exported = load_checkpoint(story.checkpoint), load_checkpoint(story.folder / "model/model.pt")["model"]
    assert trained["extra_state"]["train_iterator"]["epoch"] == 13
    assert all(torch.equal(value, trained["model"][name]) for name, value in exported.items())
    outcome = story.outcome
    assert outcome["before"] is None and outcome["after"]["bleu"] > 10
    assert (outcome["pairs"], outcome["held_out"], outcome["left_out"]) == (160, 16, {})
    assert outcome["precision"] == ("bf16" if uses_bf16("auto", best_device()) else "float32")
    assert 0 < outcome["overlap"] <= 16 and outcome["examples"][0]["reference"].startswith("Kein")
    sources, expected = ([example[key] for example in outcome["examples"]] for key in ("source", "translation"))
    assert Translator.load(story.folder / "model").translate(sources) == expected


def test_it_carries_numbers_and_names(story):
    text = (CASES / "field/translate/carried.en").read_text("utf-8")
    carried = run("emmt translate model", cwd=story.folder, stdin=text).out
    wanted = [
        "24 149,99 €",
        "37 9",
        "Marie Curie Édouard Manet 1873",
        "東京 🙂",
        "info@example.com https://example.com/a_b",
        "XK-4471",
    ]
    assert all(word in line for line, words in zip(carried.splitlines(), wanted, strict=True) for word in words.split())


def test_it_is_up_to_date_for_the_same_request_alone(story, tmp_path):
    folder = shutil.copytree(story.folder, tmp_path / "moved")
    before = stamps(folder)
    assert "after training" in run(COMMAND, cwd=folder).out
    assert "replace it with --overwrite" in refused(COMMAND, "--int8", cwd=folder)
    assert stamps(folder) == before


def test_an_export_trains_on_with_new_pairs_in_batches_that_fit_and_every_pair_is_counted(
    story, scenes, write_table, tmp_path
):
    table = write_table(tmp_path / "captions.csv", count=40).read_text("utf-8").replace("Ball", "Stern")
    table += "<p>A box.</p><p>A star.</p>,<p>Ein Kasten.</p>,\n"
    (tmp_path / "captions.csv").write_text(f"{table}A box.,,\n{'A red box. ' * 20},{'Ein Kasten. ' * 20},\n", "utf-8")
    (tmp_path / "small_gpu").mkdir()
    (tmp_path / "small_gpu/__init__.py").write_text("import faults\nfaults.fit_batches_of(4, 'seen')\n")
    options = "--user-dir small_gpu --dropout 0 --lr 0.01 --max-epoch 3 --batch-size 8 --max-source-positions 60"
    valid = write_table(tmp_path / "valid.csv", "test")
    valid.write_text(valid.read_text("utf-8").replace("Ball", "Stern"), "utf-8")
    command = f"{TRAIN} --valid valid.csv --drop-bad-pairs --no-int8 --json --pretrained {story.folder}/model"
    result = run(command, f"--options={options}", cwd=tmp_path)
    outcome = json.loads(result.out)
    assert "goes on with --max-tokens 125 --batch-size 4 --update-freq 2" in result.err
    assert (outcome["pairs"], list(outcome["left_out"].values())) == (40, [1, 1, 1])
    seen = (tmp_path / "seen").read_text().split()
    assert all(seen.count(str(line)) == 3 for line in range(40)) and "40" not in seen
    wanted = [line.replace("Ball", "Stern") for line in lines(scenes / "test.de")]
    before, after = (
        Translator.load(root / "model").translate(lines(scenes / "test.en")) for root in (story.folder, tmp_path)
    )
    assert outcome["before"]["chrf"] == pytest.approx(CHRF().corpus_score(before, [wanted]).score, abs=1)
    assert " ".join(after).count("Ball") < " ".join(before).count("Ball") / 2
    assert outcome["after"]["chrf"] > outcome["before"]["chrf"] > 60
    old, new = ((root / "model/ctranslate2/model.bin").stat().st_size for root in (story.folder, tmp_path))
    assert old < 0.8 * new  # by default it was int8
    assert "Streifenpferd" in Translator.load(tmp_path / "model").translate(["A red zebra."])[0]


def test_an_export_of_the_first_release_trains_on_with_its_own_tokeniser(write_table, tmp_path):
    write_table(tmp_path / "captions.csv", count=60)
    model = shutil.copytree(ROOT / "tests/stored/version1/export/model", tmp_path / "model")
    command = f"{TRAIN} --pretrained model --overwrite --no-int8 --json --options='--max-epoch 1 --lr 1e-9'"
    assert "so train it on with -s en -t de" in refused(command.replace("-s en -t de", "-s de -t en"), cwd=tmp_path)
    outcome = json.loads(run(command, cwd=tmp_path).out)
    assert outcome["after"] == outcome["before"] and outcome["kept"] == "after" and outcome["after"]["chrf"] > 20
    expected = json.loads((ROOT / "tests/stored/version1/export/expected.json").read_text("utf-8"))
    assert Translator.load(model).translate(expected) == list(expected.values())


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
    result = run(*train, cwd=tmp_path, before=functools.partial(os.umask, 0o027))
    assert "$ emmt extract" in result.err and re.search(r"before training +\d.*\nafter training +\d", result.out)
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "model").rglob("*")} == {0o640, 0o750}
    assert translate[3:] == ["<", "new.en", ">", "new.de"]
    assert "7" in run(*translate[:3], cwd=tmp_path, stdin="A ball number 7.\n").out


def test_a_model_that_got_worse_is_not_handed_back(write_table, public, tmp_path):
    write_table(tmp_path / "captions.csv")
    command = "emmt train captions.csv -s en -t de --json --no-int8 --holdout 4 --pretrained"
    run(f"{command} {public('t5')} -o good --options='--lr 0.02 --max-epoch 12 --dropout 0'", cwd=tmp_path)
    spoilt = json.loads(run(f"{command} good -o kept --options='--lr 0.5'", cwd=tmp_path).out)
    assert spoilt["kept"] == "before" and spoilt["before"]["chrf"] > spoilt["after"]["chrf"]
    good, kept = ((tmp_path / name / "ctranslate2/model.bin").read_bytes() for name in ("good", "kept"))
    assert good == kept


def test_a_student_learns_what_its_teacher_says_and_is_shown_beside_it(story, scenes, tmp_path):
    shutil.copy(scenes / "train.en", tmp_path / "more.en")
    command = f"emmt train -s en -t de -o small --teacher {story.folder}/model --untranslated more.en"
    result = run(command, f"--options={SMALL} --max-epoch 15 --lr 0.01", cwd=tmp_path)
    assert result.err.index("sentences to teach from") < result.err.index("$ fairseq-train")
    teacher, own = (re.search(rf"^{name} (.+)", result.out, re.M)[1].split() for name in ("teacher", "student"))
    assert float(teacher[0]) == 100 and float(own[0]) > 30 and "no references" in result.out
    small, sources = tmp_path / "small", lines(scenes / "test.en")
    run("emmt export small -o server --slim", cwd=tmp_path)
    size = sum(path.stat().st_size for path in (tmp_path / "server").rglob("*") if path.is_file())
    assert float(own[3]) == pytest.approx(size / 1e6, abs=0.06)
    greedy = Translator.load(small, beam=1)
    assert Translator.load(small).fingerprint == greedy.fingerprint != Translator.load(small, beam=5).fingerprint
    assert Translator.load(tmp_path / "server").translate(sources) == greedy.translate(sources)
    assert "Streifenpferd" in greedy.translate(["A red zebra."])[0]  # the teacher's glossary
    assert "--slim" in refused("emmt export server -o again", cwd=tmp_path)

    further = f"{command.replace('-o small', '-o further')} --pretrained small --valid {story.folder}/valid.csv --json"
    outcome = json.loads(run(further, "--options=--max-epoch 1 --lr 0.00001", cwd=tmp_path).out)
    assert outcome["after"]["chrf"] == pytest.approx(outcome["before"]["chrf"], abs=5) and outcome["after"]["chrf"] > 20
    assert (tmp_path / "further/spm.model").read_bytes() == (small / "spm.model").read_bytes()
    assert (
        Translator.load(tmp_path / "further").fingerprint == Translator.load(tmp_path / "further", beam=1).fingerprint
    )
