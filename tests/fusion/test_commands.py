"""From drawn scenes to translations with the real commands, and with the manual's own method as a plugin."""

import io
import json
import re
import shutil
import sys
from dataclasses import replace
from functools import partial

import pytest
import torch

from fairseq_emmt.cli.main import main
from fairseq_emmt.compat.storage import save_checkpoint
from fairseq_emmt.demo.ambiguous import draw_scenes
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.export.stock import stock_checkpoint
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features
from fairseq_emmt.formats.fusion import fusion_of
from fairseq_emmt.fusion import registry
from fairseq_emmt.prepare.extract import extract
from fairseq_emmt.prepare.pictured import keep_pictured
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.translate.pictures import PictureReader
from fairseq_emmt.translate.trained import Trained
from fairseq_emmt.translate.translator import Translator

from commands import refused, run, set_variable
from toys import ROOT, lines, write_experiment

SYSTEMS = '''
[systems.film]
train = """--task multimodal_translation --plugin film.py --fusion film --fusion-options strength=2
--lr 0.01 --max-epoch 20 --dropout 0 --save-interval 20 --validate-interval 20"""
[decodings.shuffled]
split = "test"
decode = "--shuffle-images 1"
[decodings.greedy]  # since `emmt translate` mends a beam that stops early, and fairseq does not
split = "test"
decode = "--beam 1"
'''


@pytest.fixture(scope="module")
def work(tmp_path_factory, vit):
    folder = tmp_path_factory.mktemp("work")
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/fusion.md").read_text("utf-8"), re.DOTALL)
    assert example.count("\n") < 40
    (folder / "film.py").write_text(example)
    draw_scenes(raw := folder / "raw", {"train": 200, "valid": 5, "test": 40})
    data = {"train": raw / "train", "valid": raw / "valid", "tests": {"test": raw / "test"}}
    corpus = prepare(folder / "corpus", "en", "de", **data, pretokenized=True, subwords="none")
    extract(corpus.root, raw / "images", kind="global", model=str(vit), precision="fp32")
    write_experiment(folder / "film.toml", corpus.root, SYSTEMS, "seeds = [1]")
    run("emmt run film.toml", cwd=folder)
    return folder


@pytest.fixture
def emmt(work, monkeypatch, capfd):
    """The command in this process: its status, its output and its messages."""

    def emmt(command, stdin=""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(stdin.encode()))))
        return main(command.split()), *capfd.readouterr()

    monkeypatch.chdir(work)
    yield emmt
    registry._registered.clear()
    for name in [name for name in sys.modules if name.startswith("_emmt_plugin_")]:
        del sys.modules[name]


def test_only_the_right_picture_tells_the_colour(work, emmt):
    decodings, (system, *shares), _ = map(str.split, emmt("scenes score runs/film")[1].splitlines())
    right = dict(zip(decodings, map(float, shares), strict=True))
    assert system == "film" and right["test"] > 60 and right["shuffled"] < 40
    log = (work / "runs/film/film/seed1/train.log").read_text("utf-8")
    assert all(re.search(rf'"{split}_gate": "0\.\d+"', log) for split in ("train", "valid"))


def test_translating_makes_the_features_that_training_had(work, emmt, monkeypatch):
    monkeypatch.setattr("fairseq_emmt.core.device.gpu_fault", lambda: None)  # no network may go there unasked
    command = "translate runs/film/film/seed1 --pretokenized --beam 1 --images raw/test.images --image-dir raw/images"
    source, expected = (work / "raw/test.en").read_text(), lines(work / "runs/film/film/seed1/hyp/greedy.txt")
    status, _, message = emmt(command, source)
    assert status == 2 and "no fusion method 'film'" in message  # the checkpoint does not load the file
    assert emmt(f"{command} --plugin film.py", source + "\n")[1].splitlines() == [*expected, ""]
    for wrong, text, cause in [
        (command.partition(" --images")[0], source, "give --images LIST"),
        (command, source + source, "80"),
        (command.partition(" --image-dir")[0], source, "line 1: no image test0.png"),
        ("export runs/film/film/seed1 -o model", "", "cannot be exported: --fusion film reads an image"),
    ]:
        status, output, message = emmt(wrong, text)
        assert (status, output) == (2, "") and cause in message
    with pytest.raises(InputError, match="one for each sentence"):
        Translator.load("runs/film/film/seed1").translate(["a star is at the top ."])


def test_the_probes_see_that_the_image_is_read(work, emmt):
    run_folder, options = "runs/film/film/seed1", "--plugin film.py --json"
    command = f"analyze awareness --corpus corpus --path {run_folder}/checkpoints/checkpoint_best.pt --split test"
    found = json.loads(emmt(f"{command} --shuffles 1 --generate=--beam=1 {options}")[1])
    assert found["awareness"] > 0.05 and found["p_value"] < 0.05
    # Five scenes in a row differ only in their colour. Four of them make two pairs, of which text alone gets half.
    (folder := work / "pairs").mkdir()
    for name, origin in {"src.en": "test.en", "correct.de": "test.de", "img.order": "test.images"}.items():
        (folder / name).write_text("\n".join(x for n, x in enumerate(lines(work / "raw" / origin)) if n % 5), "utf-8")
    (folder / "incorrect.de").write_text("\n".join(lines(folder / "correct.de")[n ^ 1] for n in range(32)), "utf-8")
    command = f"analyze contrastive pairs --path {run_folder} {options}"
    assert json.loads(emmt(f"{command} --images raw/images")[1])["accuracy"] > 70
    assert "pairs/images" in emmt(command)[2]


def test_fairseq_s_own_task_refuses_a_model_that_needs_images(work):
    name_the_plugin = partial(set_variable, "EMMT_PLUGINS", "film.py")
    command = (
        "fairseq-generate corpus/bin --user-dir fairseq_emmt --path runs/film/film/seed1/checkpoints/checkpoint_best.pt"
    )
    assert "--task multimodal_translation" in refused(command, cwd=work, before=name_the_plugin)


def test_a_user_s_method_is_checked_and_listed(work, emmt):
    status, output, _ = emmt("check-fusion film --plugin film.py")
    assert status == 0 and [line[:2] for line in output.splitlines()] == ["ok"] * 12
    assert json.loads(emmt("list --json")[1])["fusions"] == [*registry.OURS, "film"]
    (work / "wrong.py").write_text("import torch\ntorch.nothing\n")
    assert "wrong.py, line 2: AttributeError" in emmt("check-fusion film --plugin wrong.py")[2]


def test_an_installed_package_adds_a_method_by_its_entry_point(tmp_path, monkeypatch):
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[fairseq_emmt.fusions]\nmine = fairseq_emmt.fusion.methods.gated:Gated\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert registry.fusion_class("mine") is registry.fusion_class("gated")


def checkpoint(build, corpus, fusion, path):
    trainer = build("transformer", "--task multimodal_translation", corpus, fusion=fusion)
    trainer.train_step([next(trainer.get_train_iterator(1).next_epoch_itr())])
    trainer.consolidate_optimizer()
    save_checkpoint(trainer.state_dict(), path)
    return trainer


def test_imagination_exports_as_a_stock_model_and_imported_features_cannot_be_remade(build, pictured, tmp_path):
    checkpoint(build, pictured, "imagination", path := tmp_path / "model.pt")
    assert {name.split(".")[0] for name in stock_checkpoint(Trained(path))["model"]} == {"encoder", "decoder"}
    checkpoint(build, pictured, "gated", path)
    with pytest.raises(InputError, match="trained on imported features"):
        Translator.load(path)


def test_new_images_are_grounded_as_the_corpus_was(build, toy_copy, scenes, vit, tmp_path, monkeypatch):
    options = {"model": str(vit), "splits": ["train"], "precision": "fp32", "overwrite": True}
    extract(toy_copy, scenes / "images", entities="gold", **options)
    trainer = checkpoint(build, toy_copy, "graph", tmp_path / "model.pt")
    trainer.task.load_dataset("train")
    corpus, dataset = Corpus.open(toy_copy), trainer.task.dataset("train")
    batch, captions = dataset.collater([dataset[line] for line in range(6)]), list(EntitySet.open(corpus).read("train"))
    chosen = [captions[line] for line in batch["id"]]
    boxes = (caption.boxes for caption in chosen if caption.image)

    class Oracle:
        def __init__(self, *settings):
            self.locate = lambda image, phrases: [(box, 1.0) for box in next(boxes)]

    monkeypatch.setattr("fairseq_emmt.prepare.entities.detector.Detector", Oracle)
    trained = Trained(tmp_path / "model.pt")
    settings = fusion_of(trained.args)
    # spaCy's phrases are the gold ones, article and all, under the paper's rule.
    settings.sources[0] = replace(
        settings.sources[0], grounding={**settings.sources[0].grounding, "entity_rule": "paper"}
    )
    words = [corpus.sentences("train", "en")[line] for line in batch["id"]]
    reader = PictureReader(trained.path, trained.tokenizers[0], settings)
    found = reader.read(words, [c.image and scenes / "images" / c.image for c in chosen])
    torch.testing.assert_close(found, {name: batch["net_input"][name] for name in found}, atol=0.01, rtol=0)
    assert len(found) == 3 and found["image_padding"].any()


def test_a_pictured_corpus_keeps_the_pairs_whose_image_is_there(toy, scenes, tmp_path):
    images, whole = shutil.copytree(scenes / "images", tmp_path / "images"), Corpus.open(toy)
    for path in [*images.glob("test*"), *images.glob("train1*")]:
        path.unlink()
    printed = run(f"emmt pictured {toy} --images images -o part --subwords none", cwd=tmp_path).out
    part = Corpus.open(tmp_path / "part")

    def rows(corpus):
        return list(
            zip(corpus.images("train"), *(corpus.sentences("train", lang) for lang in ("en", "de")), strict=True)
        )

    assert part.splits == ["train", "valid"] and printed.startswith(f"train: {len(rows(part))} pairs")
    assert rows(part) == [row for row in rows(whole) if row[0] and not row[0].startswith("train1")]
    assert part.language("en") == {**whole.language("en"), "subwords": "none"}


def test_a_pictured_corpus_has_each_caption_s_own_entities_and_features(pictured, scenes, tmp_path):
    images, whole = shutil.copytree(scenes / "images", tmp_path / "images"), Corpus.open(pictured)
    for path in images.glob("train1*"):
        path.unlink()
    part = keep_pictured(pictured, images, tmp_path / "part")
    lines = [line for line, name in enumerate(whole.images("train")) if name and not name.startswith("train1")]
    before, after = (list(EntitySet.open(corpus).read("train")) for corpus in (whole, part))
    assert after == [before[line] for line in lines]
    for name in ("gold", "global", "grid"):
        before, after = Features(whole, name, "train"), Features(part, name, "train")
        assert [after.of_caption(n).tolist() for n in range(len(lines))] == [
            before.of_caption(line).tolist() for line in lines
        ]
        assert len(after) < len(before)

    shutil.rmtree(part.root / "features")
    run(f"emmt ground {part.root} --no-boxes --name gold --overwrite")
    assert keep_pictured(pictured, images, part.root).names("features") == ["global", "grid"]


def test_the_example_experiments_cover_every_method(toy_copy):
    manifest = json.loads((toy_copy / "manifest.json").read_text("utf-8"))
    manifest["splits"]["test2016"] = manifest["splits"]["test"]
    (toy_copy / "manifest.json").write_text(json.dumps(manifest))
    every = list(registry.OURS)
    for name, methods in (("fusion_scenes", every), ("fusion_multi30k", every), ("multi30k_masked", every[11:])):
        systems = read_experiment(ROOT / "examples/fusion" / f"{name}.toml", corpus=toy_copy).systems.values()
        assert {system.train.get("--fusion") for system in systems} == {"", *methods}
        assert all(system.outputs[-1].options.get("--task") == "multimodal_translation" for system in systems)
