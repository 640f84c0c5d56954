"""`emmt train --untranslated-target`."""

import json
import random
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from fairseq_emmt import Translator
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.tables import read_table
from fairseq_emmt.pipeline import lexicon
from fairseq_emmt.pipeline.plan import make_plan
from fairseq_emmt.pipeline.request import Request
from fairseq_emmt.pipeline.run import Work
from fairseq_emmt.pipeline.synthetic import TAG, FitPairs, MakePairs
from fairseq_emmt.pipeline.train import train
from fairseq_emmt.pivot import likeness

from commands import refused, run
from faults import keep_the_work
from toys import contents

SMALL = "--encoder-embed-dim 48 --encoder-ffn-embed-dim 64 --encoder-layers 1 --decoder-layers 1 --dropout 0"
COMMAND = (
    "emmt train -s en -t zh -o model --untranslated en.csv --untranslated-target zh.csv --rounds 1 "
    f"--options='{SMALL} --max-epoch 7 --lr 0.01'"
)


@pytest.fixture(scope="module")
def made(world, tmp_path_factory):
    """The folder of a translator that saw no translation, and what the command printed. Never change it."""
    folder = tmp_path_factory.mktemp("pivot")
    for lang in ("en", "zh"):
        world.write(folder / f"{lang}.csv", f"{lang},image", world.captions(lang))
    return folder, run(COMMAND, cwd=folder).out


@pytest.fixture
def captions(world, tmp_path):
    for lang in ("en", "de"):
        world.write(tmp_path / f"{lang}.csv", f"{lang},image", world.captions(lang))
    return {"untranslated": tmp_path / "en.csv", "untranslated_target": tmp_path / "de.csv"}


def begun(request, folder):
    plan, work = make_plan(request), Work(folder)
    work.run(plan.first)
    return plan, work


@pytest.mark.parametrize(("name", "langs"), [("model", ("en", "zh")), ("model.reverse", ("zh", "en"))])
def test_captions_alone_give_both_translators(world, made, name, langs):
    sources, references = zip(*world.pairs(langs, 50), strict=True)
    found = Translator.load(made[0] / name).translate(sources)
    things = [word[langs[1]] for word in world.things]
    right = [
        all((word in one) == (word in other) for word in things) for one, other in zip(found, references, strict=True)
    ]
    assert sum(right) >= 35


def test_without_references_it_gives_its_evidence_and_no_score(made):
    folder, printed = made
    assert "There is no score" in printed and "BLEU" not in printed and "300 links" in printed
    outcome = json.loads(run(COMMAND, "--json", cwd=folder).out)
    assert outcome["after"] is None and outcome["pairs"] == 0 and outcome["links"]["match_accuracy"] > 0.9
    first, second = (model["pairs"] for model in outcome["models"])
    assert "back-translated" not in first and second["back-translated"] > 100
    example = outcome["examples"][0]
    assert Translator.load(folder / "model").translate([example["source"]]) == [example["translation"]]


def test_the_lexicon_is_a_glossary_and_its_corrections_are_never_replaced(made, tmp_path):
    folder = shutil.copytree(made[0], tmp_path / "copy")
    table = folder / "model.lexicon.csv"
    assert {"en": "dog", "zh": "狗"} in [row.cells for row in read_table(table, ["en", "zh"])]
    table.write_text(table.read_text("utf-8").replace("狗", "犬"), "utf-8")
    translator = Translator.load(folder / "model", glossary=table)
    assert "犬" in translator.translate(["There is a blue dog and a green tree."])[0]
    before = contents(folder)
    assert "model.lexicon.csv has changed" in refused(COMMAND, "--int8", "--overwrite", cwd=folder)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        (lambda line: f"{(line // 2 + 1) % 300}.png", "carry no signal"),
        (lambda line: f"{line // 2 + 250}.png", "only 50 images link"),
        (lambda line: "", "de.csv names no images"),
    ],
)
def test_useless_links_are_refused_before_any_training(world, captions, tmp_path, rename, message):
    rows = [(caption, rename(line)) for line, (caption, _) in enumerate(world.captions("de"))]
    world.write(tmp_path / "de.csv", "de,image", rows)
    with pytest.raises(InputError, match=message):
        train(None, "en", "de", tmp_path / "model", **captions)
    assert {path.name for path in tmp_path.iterdir()} == {"en.csv", "de.csv"}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"untranslated": None}, "give DATA"),
        ({"holdout": 5}, "give --valid"),
        ({"pretrained": "t5"}, "needs --valid"),
        ({"rounds": 0}, "between 1 and"),
        ({"options": "--max-epochs 3"}, "--max-epochs"),
    ],
)
def test_a_request_that_cannot_work_is_refused(captions, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        train(None, "en", "de", tmp_path / "model", **captions | changes)


def test_held_out_text_and_images_reach_no_model_and_each_model_trains_on_from_its_own_direction(
    world, captions, tmp_path
):
    german = [caption for caption, _ in world.captions("de")]
    world.write(tmp_path / "valid.csv", "en,de,image", [("A cat.", german[0].upper(), "-"), ("A cow.", "Kuh", "7.jpg")])
    plan, work = begun(request := Request(None, ("en", "de"), valid=tmp_path / "valid.csv", **captions), tmp_path)
    work.run([first := next(stage for stage in plan.stages if isinstance(stage, MakePairs))])
    texts = plan.read.texts(work)
    assert set(german) - set(texts.captions["de"]) == {german[0], german[14], german[15]}
    assert "7.png" not in texts.images["en"] and set(first.corpus(work).sentences("train", "en")) == {
        *texts.captions["en"]
    }
    fits = [stage for stage in plan.stages if isinstance(stage, FitPairs)]
    assert [fit.request.langs[0] for fit in fits] == ["de", "en", "de", "en"]
    assert [fit.recipe(work).options.get("--finetune-from-model") for fit in fits[2:]] == [
        str(fit.checkpoint(work)) for fit in fits[:2]
    ]
    quantised, other_work = begun(replace(request, int8=True), tmp_path)
    assert other_work.key(quantised.fit) == work.key(plan.fit)


def test_each_model_draws_its_own_share_of_the_captions_for_as_many_epochs_as_all_would_get(captions, tmp_path):
    found = []
    for drawn in (None, 150):
        plan, work = begun(Request(None, ("en", "de"), captions_per_model=drawn, **captions), tmp_path)
        work.run([(fit := next(stage for stage in plan.stages if isinstance(stage, FitPairs))).read])
        found.append((work.result(fit.read), fit.recipe(work).args.max_epoch))
    (whole, epochs), (part, part_epochs) = found
    assert all(0.15 < part[kind] / whole[kind] < 0.35 for kind in ("glossed", "mined"))
    assert part_epochs == pytest.approx(epochs, abs=2)


def test_copies_of_a_photo_under_other_names_are_found(world, captions, tmp_path, monkeypatch):
    from transformers import Dinov2Config, Dinov2Model

    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    Dinov2Model(Dinov2Config(**sizes, initializer_range=0.2)).save_pretrained(tmp_path / "network")
    (tmp_path / "network/preprocessor_config.json").write_text(
        json.dumps({"size": 28, "resample": 3, "image_mean": [0.5] * 3, "image_std": [0.5] * 3})
    )
    monkeypatch.setattr(likeness, "NETWORK", str(tmp_path / "network"))
    monkeypatch.setattr(lexicon, "MIN_LINKS", 60)
    world.write(tmp_path / "en.csv", "en,image", world.captions("en", 60))
    world.write(tmp_path / "de.csv", "de,image", [(text, f"de{name}") for text, name in world.captions("de", 60)])
    request = Request(None, ("en", "de"), images=tmp_path, allow_weak_links=True, **captions)
    for number in range(60):
        photo = Image.frombytes("RGB", (2, 2), random.Random(number).randbytes(12)).resize((28, 28))
        photo.save(tmp_path / f"{number}.png")
        photo.resize((40, 40)).save(tmp_path / f"de{number}.png")
    plan, work = begun(request, tmp_path)
    work.run(plan.stages[:2])
    assert work.result(plan.links.photos) == [[str(number), f"de{number}", True] for number in range(60)]
    assert work.result(plan.links)["evidence"]["copies"] == 60
    (tmp_path / "de7.png").unlink()
    with pytest.raises(InputError, match=r"no image de7\.png.*--allow-missing-images"):
        train(None, "en", "de", tmp_path / "model", images=tmp_path, **captions)


def test_a_public_model_learns_from_marked_back_translations_and_ends_on_the_real_pairs(world, public, tmp_path):
    world.write(tmp_path / "pairs.csv", "en,de", pairs := world.pairs(["en", "de"], 44))
    german = {caption for caption, _ in world.captions("de", 20)}
    (tmp_path / "more.de").write_text("\n".join(german), "utf-8")
    options = f"--pretrained {public('t5')} --reverse-options='{SMALL} --max-epoch 8 --lr 0.02' --holdout 4"
    command = f"emmt train -s en -t de -o model pairs.csv --untranslated-target more.de {options} --json"
    outcome = json.loads(run(command, cwd=tmp_path, before=keep_the_work).out)
    corpora = [
        list(zip(*((path / f"train.{lang}").read_text("utf-8").splitlines() for lang in ("en", "de")), strict=True))
        for path in tmp_path.glob(".model.training/pairs-*/text")
    ]
    (mixed,) = (corpus for corpus in corpora if len(corpus) > 44)
    assert all(target in german if source.startswith(TAG) else (source, target) in pairs for source, target in mixed)
    assert [list(model["pairs"]) for model in outcome["models"]] == [["real"], ["back-translated", "real"], ["real"]]
    logs = "".join(path.read_text("utf-8") for path in tmp_path.glob(".model.training/fit-*/train.log"))
    assert logs.count("loading pretrained model from") == 1
    assert outcome["pairs"] + outcome["held_out"] == 44 and outcome["before"] != outcome["after"]
    assert Translator.load(tmp_path / "model.reverse").languages == ("de", "en")
