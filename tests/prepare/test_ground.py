import functools
import json
import re
import shutil

import pytest

from fairseq_emmt.evaluate.boxes import iou
from fairseq_emmt.formats.flickr import FlickrEntities

from commands import attempt
from faults import kill_at_sync
from toys import CASES, contents, lines, prepare_cases, real_data, stamps


def read(corpus, name, split="train"):
    return [json.loads(line) for line in lines(corpus / f"entities/{name}/{split}.jsonl")]


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare_cases(tmp_path_factory.mktemp("cases"))


@pytest.fixture
def corpus(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "corpus")


def ground_variant(corpus, variant=None):
    folder = shutil.copytree(CASES / "entities", corpus.parent / "entities")
    if variant is not None:
        place = "Annotations/1.xml" if variant.endswith(".xml") else "Sentences/1.txt"
        shutil.copy(folder / "variants" / variant, folder / place)
    return f"emmt ground {corpus} --flickr30k-entities {folder}"


@pytest.mark.parametrize("variant", [None, "bom_crlf.xml", "bom_crlf.txt"])
def test_gold_phrases_land_on_our_words(emmt, corpus, variant):
    assert "valid: skipped" in emmt(ground_variant(corpus, variant))
    captions = read(corpus, "gold")
    spans = [[phrase["span"] for phrase in caption["phrases"]] for caption in captions]
    assert spans == [[[0, 3], [6, 9]], [[0, 3], [5, 7]], [[0, 2], [3, 4]], [[0, 7]]]
    ball = {"span": [0, 3], "text": "a red ball", "words": [1, 2], "box": [4 / 64, 16 / 48, 24 / 64, 36 / 48]}
    assert captions[0]["image"] == "1.jpg" and captions[0]["phrases"][0] == {**ball, "score": None}
    assert [phrase["box"] for phrase in captions[1]["phrases"]] == [[6 / 64, 6 / 48, 22 / 64, 22 / 48], None]


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("utf16.xml", "1.xml, line 1: not UTF-8"),
        ("truncated.xml", "1.xml, line 5: truncated"),
        ("box_outside.xml", "1.xml, line 5: the box (60, 13, 140, 40) is outside the 64x48 image"),
        ("box_reversed.xml", "1.xml, line 5: the box (60, 13, 37, 40) is reversed"),
        ("unclosed.txt", "1.txt, line 2: a phrase is unclosed"),
    ],
)
def test_bad_annotations_are_refused(emmt, corpus, variant, expected):
    before = contents(corpus)
    assert expected in emmt(ground_variant(corpus, variant), 2)
    assert contents(corpus) == before


def test_a_caption_that_matches_none_is_counted_and_named(emmt, corpus):
    message = emmt(ground_variant(corpus, "other_caption.txt"))
    assert "1 of 4 captions match no annotated caption" in message and "line 1" in message
    assert [len(caption["phrases"]) for caption in read(corpus, "gold")] == [0, 2, 2, 1]


def test_a_missing_annotation_is_refused_or_counted(emmt, corpus):
    command = ground_variant(corpus)
    (corpus.parent / "entities/Annotations/3.xml").unlink()
    message = emmt(command, 2)
    assert "train.images, line 3" in message and "Annotations/3.xml" in message
    assert "missing for 1 of 4" in emmt(f"{command} --allow-missing-images")
    assert read(corpus, "gold")[2] == {"image": "3.jpg", "phrases": []}


def test_the_two_entity_rules(emmt, corpus):
    assert "(published: 45.1%)" in emmt(f"ground {corpus} --no-boxes --splits valid")
    assert "--name" in emmt(f"ground {corpus} --no-boxes --entity-rule paper", 2)
    emmt(f"ground {corpus} --no-boxes --entity-rule paper --name literal")
    found = [read(corpus, name, "valid")[0]["phrases"][0] for name in ("phrases", "literal")]
    assert [(p["text"], p["words"], p["box"]) for p in found] == [("red ball", [1, 2], None), ("a red ball", [2], None)]


def test_splits_add_up_and_a_rerun_changes_nothing(emmt, corpus):
    for split in ("valid", "train"):
        emmt(f"ground {corpus} --no-boxes --splits {split}")
    before = stamps(corpus)
    assert "up to date" in emmt(f"ground {corpus} --no-boxes")
    assert stamps(corpus) == before


def test_untokenised_source_words_keep_their_positions(emmt, tmp_path):
    (tmp_path / "t.tsv").write_text("en\tde\nLook, a dog's ball hits the window.\tx\n")
    emmt("prepare c -s en -t de --train t.tsv --valid t.tsv --tokenizer none")
    emmt("ground c --no-boxes")
    phrases = read(tmp_path / "c", "phrases")[0]["phrases"]
    assert [(p["text"], p["words"]) for p in phrases] == [("dog's ball", [2, 3]), ("the window.", [6])]


def test_a_missing_pipeline_gets_the_line_that_installs_it(emmt, corpus):
    assert "emmt install-pipeline xx_core_news_sm" in emmt(
        f"ground {corpus} --no-boxes --spacy-model xx_core_news_sm", 2
    )
    assert "install" not in emmt(f"ground {corpus} --no-boxes --spacy-model ./mine", 2).partition("package")[2]


def test_a_killed_run_continues(emmt, toy_copy):
    command = f"emmt ground {toy_copy} --no-boxes --splits train"
    assert attempt(command, before=functools.partial(kill_at_sync, "train.jsonl")).status == -9
    assert not (toy_copy / "entities/phrases").exists()
    progress = emmt(command)
    assert "159/160" in progress and " 0/160" not in progress
    emmt(f"{command} --name whole")
    assert contents(toy_copy / "entities/phrases") == contents(toy_copy / "entities/whole")


def test_the_detector_finds_drawn_objects_in_the_upright_image(emmt, corpus, tmp_path):
    (tmp_path / "images").mkdir()
    shutil.copy(CASES / "images/exif6.jpg", tmp_path / "images/1.jpg")
    assert "line 2" in emmt(f"ground {corpus} --images {tmp_path}/images", 2)
    progress = emmt(f"ground {corpus} --images {tmp_path}/images --allow-missing-images")
    assert set(re.findall(r"ground train.*? \d/(\d)", progress)) == {"1"}  # the other captions take no time
    made = json.loads((corpus / "entities/detected/meta.json").read_bytes())
    assert re.fullmatch("[0-9a-f]{40}", made["splits"]["train"]["revision"])
    first, *others = read(corpus, "detected")
    ball, box = first["phrases"]
    assert iou(ball["box"], (4 / 64, 16 / 48, 24 / 64, 36 / 48)) > 0.5 and 0 < ball["score"] < 1
    assert iou(box["box"], (36 / 64, 12 / 48, 60 / 64, 40 / 48)) > 0.5
    assert all(phrase["box"] is None for caption in others for phrase in caption["phrases"])
    report = emmt(f"analyze boxes {corpus} --flickr30k-entities {CASES}/entities --split train --json")
    assert json.loads(report) == {"images": 1, "boxes": 2, "compared": 2, "accuracy": 100, "whole_image": 0}


def test_every_multi30k_training_caption_matches_its_annotation():
    gold, task = FlickrEntities(real_data("flickr30k_entities")), real_data("multi30k") / "data/task1"
    rows = zip(lines(task / "image_splits/train.txt"), lines(task / "tok/train.lc.norm.tok.en"), strict=True)
    captions = [gold.phrases(image, sentence.split()) for image, sentence in rows]
    assert len(captions) == 29000 and None not in captions
    phrases = [phrase for caption in captions for phrase in caption]
    assert (len(phrases), sum(bool(phrase.boxes) for phrase in phrases)) == (99287, 80937)


def test_coverage_is_near_the_published_figures(emmt, tmp_path):
    text = real_data("multi30k") / "data/task1/tok/test_2016_flickr.lc.norm.tok"
    emmt(f"prepare c -s en -t de --train {text} --valid {text} --pretokenized --subwords none")
    emmt("ground c --no-boxes --splits train")
    counts = json.loads((tmp_path / "c/entities/phrases/meta.json").read_text())["splits"]["train"]["counts"]
    assert 100 * counts["phrase_words"] / counts["words"] == pytest.approx(45.1, abs=1)
    assert 100 * counts["entity_words"] / counts["words"] == pytest.approx(32.6, abs=2)
