"""Captions without a translation, from `emmt prepare` to the batches that rebuild them."""

import shutil

import pytest
import torch

from fairseq_emmt.cli.main import main
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.cells import cells_of
from fairseq_emmt.experiment.file import read_experiment
from fairseq_emmt.experiment.records import Recorder
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.text import read_lines
from fairseq_emmt.prepare.ground import ground
from fairseq_emmt.prepare.text import prepare, prepare_multi30k

from toys import add_telling_features, describe, lines, real_data, write_experiment

PAIRS = 60


def prepared(scenes, folder, pictured):
    """The first scenes as pairs, and all of them, with the held-out ones too, as untranslated captions."""
    for suffix in ("en", "de", "images"):
        (folder / f"few.{suffix}").write_text("\n".join(lines(scenes / f"train.{suffix}")[:PAIRS]), "utf-8")
    for suffix in ("en", "images")[: 1 + pictured]:
        found = [line for split in ("train", "valid", "test") for line in lines(scenes / f"{split}.{suffix}")]
        (folder / f"more.{suffix}").write_text("\n".join(found), "utf-8")
    data = f"--train {folder}/few --valid {scenes}/valid --test {scenes}/test --untranslated {folder}/more.en"
    assert main(f"prepare {folder}/corpus -s en -t de {data} --subwords bpe:100".split()) == 0
    if pictured:
        ground(folder / "corpus", flickr30k_entities=scenes / "entities")
    else:  # annotations know a caption only by its image
        pairs = zip(lines(folder / "few.images"), lines(folder / "few.en"), strict=True)
        rows = [f"{image},{' '.join(text.split()[:3])},1,1,9,9" for image, text in pairs if image != "-"]
        (folder / "boxes.csv").write_text("\n".join(["image,phrase,x,y,w,h", *rows]))
        ground(folder / "corpus", boxes=folder / "boxes.csv", images=scenes / "images", name="gold")
    add_telling_features(folder / "corpus", ["train", "untranslated"][: 1 + pictured])
    return Corpus.open(folder / "corpus")


@pytest.fixture(scope="module")
def pictured(scenes, tmp_path_factory):
    return prepared(scenes, tmp_path_factory.mktemp("pictured"), True)


def epoch(trainer):
    """For each part of the training data, its batches."""
    iterator = trainer.get_train_iterator(1)
    data, found = iterator.dataset, {}
    for indices in iterator.frozen_batches:
        samples = [data[index] for index in indices]
        assert len({sample["part"] for sample in samples}) == 1
        found.setdefault(samples[0]["part"], []).append(data.collater(samples))
    return found


def test_no_held_out_caption_or_image_gets_in(pictured):
    held = {split: (pictured.sentences(split, "en"), pictured.images(split)) for split in ("valid", "test")}
    texts, images = pictured.sentences("untranslated", "en"), pictured.images("untranslated")
    assert len(texts) > 40 and set(pictured.sentences("untranslated", "de")) == {""}
    for own_texts, own_images in held.values():
        assert not set(texts) & set(own_texts) and not set(filter(None, images)) & set(own_images)
    assert not set(filter(None, images)) & set(pictured.images("train"))
    assert pictured.translated == ["train", "valid", "test"]


def test_a_table_with_a_holdout_keeps_out_other_spellings_and_other_captions_of_its_images(tmp_path):
    pairs = [f"Dog number {n}.,Hund {n}.,{n}.jpg" for n in range(10)]
    (tmp_path / "pairs.csv").write_text("\n".join(["English,de,image", *pairs]))
    others = [row for n in range(10) for row in (f"Cat {n}.;{n}.jpg", f"DOG NUMBER {n};")]
    (tmp_path / "more.csv").write_text("\n".join(["English;photo", *others]))
    data = {"train": tmp_path / "pairs.csv", "untranslated": tmp_path / "more.csv", "columns": ["en=English"]}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, holdout=3, subwords="none")
    trained = [name[0] for name in corpus.images("train")]
    expected = [text for n in trained for text in (f"Cat {n}.", f"DOG NUMBER {n}")]
    assert corpus.sentences("untranslated", "en") == expected and len(trained) == 7
    rows, total = corpus.input_rows("untranslated")
    assert total == 20 and rows.tolist() == [2 * int(n) + k for n in trained for k in (0, 1)]


def test_each_is_rebuilt_once_from_its_own_objects_and_never_translated(build, pictured):
    trainer = build(corpus=pictured.root)
    found, words = epoch(trainer), trainer.task.src_dict
    assert sum(len(batch["id"]) for batch in found[0]) == PAIRS
    captions, texts = (
        list(EntitySet.open(pictured, "gold").read("untranslated")),
        pictured.sentences("untranslated", "en"),
    )
    assert sorted(int(n) for batch in found[2] for n in batch["id"]) == [n for n, c in enumerate(captions) if c.boxes]
    for batch in found[2]:
        inputs = batch["net_input"]
        for line, target, slots in zip(batch["id"], batch["target"], inputs["slots"], strict=True):
            assert words.string(target[target != words.pad()], "sentencepiece") == texts[line]
            objects = inputs["objects"][torch.unique_consecutive(slots[slots >= 0])].tolist()
            assert objects == [describe(phrase) for phrase in captions[line].phrases if phrase.box]
    assert trainer.train_step(found[2][:1])["reconstruction_loss"] > 0
    assert epoch(build(corpus=pictured.root, scheme="T")).keys() == {0, 1}


def test_without_images_they_take_borrowed_objects_or_a_mask(build, scenes, tmp_path):
    corpus = prepared(scenes, tmp_path, False)
    with pytest.raises(InputError, match="give --borrow-objects .* or --filler mlm"):
        build(corpus=corpus.root)
    for remedy in ({"borrow_objects": True}, {"filler": "mlm"}):
        trainer = build(corpus=corpus.root, **remedy)
        batches = epoch(trainer)[2]
        assert sum(len(batch["id"]) for batch in batches) > 0.8 * len(corpus.images("untranslated"))
        assert trainer.train_step(batches[:1])["reconstruction_loss"] > 0


def test_multi30k_gives_each_training_image_s_other_four_captions(tmp_path):
    checkout = tmp_path / "data"
    for name in ["task1/tok", "task1/image_splits", "task2/raw", "task2/image_splits"]:
        (checkout / name).mkdir(parents=True)
        for path in (real_data("multi30k") / "data" / name).glob("[tv]*"):
            (checkout / name / path.name.removesuffix(".gz")).write_text("\n".join(read_lines(path)[:50]), "utf-8")
    corpus = prepare_multi30k(tmp_path / "corpus", "en", "de", tmp_path, subwords="bpe:300", other_captions=True)
    assert sorted(corpus.images("untranslated")) == sorted(4 * corpus.images("train"))
    assert all(text == text.lower() for text in corpus.sentences("untranslated", "en"))


def test_a_run_is_out_of_date_once_the_untranslated_captions_objects_change(pictured, tmp_path):
    corpus = shutil.copytree(pictured.root, tmp_path / "corpus")
    (cell,) = cells_of(read_experiment(write_experiment(tmp_path / "e.toml", corpus, "[systems.a]", "seeds = [1]")))
    before = Recorder().record(cell)["data"]
    shutil.rmtree(corpus / "features/gold/untranslated")
    add_telling_features(corpus, ["untranslated"], scale=2)
    after = Recorder().record(cell)["data"]
    assert [name for name in before if before[name] != after[name]] == ["features/gold/untranslated"]
