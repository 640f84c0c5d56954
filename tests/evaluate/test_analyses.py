"""Entity accuracy, and the probes of whether a model uses its images."""

import itertools
import json
import math
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.awareness import awareness_of_outputs, awareness_of_scores, awareness_test
from fairseq_emmt.evaluate.entity_accuracy import entity_accuracy
from fairseq_emmt.evaluate.masking import Masked, mask_corpus
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.features import Features, other_images
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.translate.contrastive import Contrastive, contrastive_of_model
from fairseq_emmt.translate.translator import Translator

from commands import refused, run
from toys import CASES, contents, generate_command, lines, real_data, stamps, train_command


def test_entity_accuracy_finds_the_words_that_were_spoilt(toy, tmp_path):
    pytest.importorskip("systran_align")
    reference = toy / "text/test.de"
    write_lines(tmp_path / "nouns", (re.sub("ball|stern|kiste|dreieck", "ding", line) for line in lines(reference)))
    command = f"emmt analyze entities {reference} --baseline {tmp_path}/nouns --corpus {toy} --split test"
    found = json.loads(run(f"{command} --json").out)
    captions = EntitySet.open(Corpus.open(toy)).read("test")
    assert found["entity_words"] == sum(len(phrase.words) for caption in captions for phrase in caption.phrases)
    assert found["accuracy"] == {"entity": 100, "other": 100, "all": 100} and "align" in found["aligner"]
    # The entity words are a colour and a noun for each object, and every noun is wrong.
    assert found["increment"]["entity"] == 50 and found["difference"] == found["increment"]["other"] - 50 < -40
    assert float(re.search(r"increment +(\S+)", run(f"{command} --words colour").out)[1]) < 5
    assert "has 12 sentences" in refused(command.replace("test.de", "valid.de"))


def test_the_awareness_test_gives_elliotts_figures():
    prefix = real_data("system_outputs") / "elliott2018_val/decinit/decinit.val.tok.de"
    wrong = [f"{prefix}.random{number}.scores" for number in range(5)]
    printed = run(f"emmt analyze awareness --congruent {prefix}.congruent.scores --incongruent", *wrong).out
    assert "0.0028 ± 0.0004: 0.5852 with the right images, 0.5824 " in printed and "χ² = 32.79, p = 0.0003" in printed


def test_outputs_that_ignore_the_image_have_no_awareness(tmp_path):
    text = CASES / "text"
    result = awareness_of_outputs(
        text / "empty_line.de", [text / "empty_line.de"] * 2, text / "clean.de", meteor=tmp_path
    )
    assert (result.congruent, result.awareness, result.chi_squared, result.p_value) == (0.75, 0, 0, 1)
    assert result.metric.startswith("chrF")
    assert math.isfinite(awareness_test(np.arange(1, 9000), [np.zeros(8999)], "").chi_squared)


@pytest.mark.parametrize(
    ("text", "message"),
    [("0.5\nein hund\n", "line 2.*--ref"), ("0,5\n1\n", "line 1"), ("nan\n1\n", "line 1"), ("1\n", "has 1 lines")],
)
def test_scores_that_are_not_numbers_in_step_are_refused(text, message, tmp_path):
    (tmp_path / "right").write_bytes(b"\xef\xbb\xbf 1e-1\r\n.5\r\n\r\n")
    (tmp_path / "wrong").write_text(text)
    assert awareness_of_scores(tmp_path / "right", [tmp_path / "right"]).congruent == pytest.approx(0.3)
    with pytest.raises(InputError, match=message):
        awareness_of_scores(tmp_path / "right", [tmp_path / "wrong"])


@given(st.lists(st.sampled_from("abcdef"), min_size=2).filter(lambda names: len(set(names)) > 1), st.integers(0, 9))
def test_no_caption_keeps_its_image_and_every_image_is_used(images, seed):
    given_images = [images[donor] for donor in other_images(images, np.random.default_rng(seed))]
    assert all(own != other for own, other in zip(images, given_images, strict=True))
    assert set(given_images) == set(images)


def test_shuffled_features_are_whole_groups_of_other_captions(toy):
    features = Features(Corpus.open(toy), "gold", "test")
    own, first, again, second = (
        [found.of_caption(caption).tolist() for caption in range(16)]
        for found in (features, features.shuffled(1), features.shuffled(1), features.shuffled(2))
    )
    assert sorted(first) == sorted(own) and list(map(len, first)) == list(map(len, own))
    assert first == again != second and all(a != b for a, b in zip(own, first, strict=True) if a)


def test_a_caption_keeps_its_number_of_vectors_when_groups_differ_in_size(toy):
    features = Features(Corpus.open(toy), "gold", "test")
    features.offsets, features.rows = np.array([0, 3, 5]), np.full(16, -1)
    features.rows[[4, 9]] = 0, 1
    shuffled = features.shuffled(1)
    assert (shuffled.of_caption(4) == features.take(np.array([3, 4, 3]))).all()
    assert (shuffled.of_caption(9) == features.take(np.array([0, 1]))).all()


def test_awareness_of_a_model_is_that_of_fairseq_generates_outputs(toy, tmp_path):
    settings = "--task multimodal_reconstruction --dropout 0 --max-epoch 20 --save-interval 20 --disable-validation"
    run(train_command(toy, options=f"{settings} --encoder-normalize-before --decoder-normalize-before"), cwd=tmp_path)
    checkpoint, options = tmp_path / "checkpoints/checkpoint_last.pt", "--beam 1 --max-len-b 40"
    for seed in (0, 1):
        command = generate_command(
            toy, checkpoint, f"--task multimodal_reconstruction --shuffle-images {seed} {options}"
        )
        (tmp_path / str(seed)).write_text(run(command).out, "utf-8")
    expected = awareness_of_outputs(tmp_path / "0", [tmp_path / "1"], toy / "text/test.en", subset=True)
    command = f"emmt analyze awareness --corpus {toy} --path {checkpoint} --split test --shuffles 1 --json"
    assert json.loads(run(command, "--generate", options).out) == vars(expected)
    assert expected.sentences == 12 and expected.awareness > 0.1 and expected.p_value < 0.01


def test_a_masked_corpus_has_the_same_ids_but_for_one_a_masked_word(toy, build, tmp_path):
    before = contents(toy)
    assert "test: 32 of " in run(f"emmt mask {toy} --words Color -o {tmp_path}/masked").out
    masked = Corpus.open(tmp_path / "masked")
    expected = [re.sub(r"red|green|blue|yellow|black", "<unk>", line) for line in lines(toy / "text/train.en")]
    assert masked.sentences("train", "en") == expected and masked.is_intact() and contents(toy) == before
    task = build(corpus=masked.root).task
    pairs, symbols = task.load_pairs("train"), task.src_dict
    decoded = ["".join(symbols[token] for token in pair["source"][:-1]) for pair in map(pairs.__getitem__, range(160))]
    assert [text.replace("<unk>", " <unk>").replace("▁", " ").strip() for text in decoded] == expected
    # The entities and features came along, and still point at the right words.
    rebuilt = task.parts[0].degrade("train", pairs)
    for caption in np.flatnonzero(rebuilt.usable):
        assert (rebuilt[caption]["slots"][pairs[caption]["source"] == symbols.unk()] >= 0).all()
    finished = stamps(masked.root)
    mask_corpus(toy, masked.root, "colour")
    assert stamps(masked.root) == finished
    assert "--overwrite" in refused(f"emmt mask {toy} --words entity -o {masked.root}")


def test_masking_by_prefix_and_by_entity(toy, tmp_path):
    sources, captions = Corpus.open(toy).words("test", "en"), EntitySet.open(Corpus.open(toy)).read("test")
    for words in ("prefix:3", "entity"):
        mask_corpus(toy, tmp_path / words[:6], words)
    kept, masked = (Corpus.open(tmp_path / name).words("test", "en") for name in ("prefix", "entity"))
    assert kept == [words[:3] + ["<unk>"] * (len(words) - 3) for words in sources]
    for words, caption in zip(masked, captions, strict=True):
        hidden = [number for number, word in enumerate(words) if word == "<unk>"]
        assert hidden == [number for phrase in caption.phrases for number in phrase.words]
    (tmp_path / "mine/features/gold").mkdir(parents=True)
    for output, words, message in [
        ("mine", "colour", "did not make it"),
        (toy, "colour", "itself"),
        ("x", "nouns", "prefix:K"),
        ("x", "character", "nothing"),
    ]:
        with pytest.raises(InputError, match=message):
            mask_corpus(toy, tmp_path / output, words)
    assert not (tmp_path / "x").exists()


def test_masking_and_accuracy_tell_a_raw_word_from_its_punctuation(tmp_path):
    pytest.importorskip("systran_align")
    colours = {"Red": "Rot", "blue": "blau", "green": "grün", "pink": "rosa"}
    things = {"hat": "Hut", "dog": "Hund", "ball": "Ball"}
    for side, (lang, verb) in enumerate({"en": "is", "de": "ist"}.items()):
        pairs = itertools.product(things.items(), colours.items())
        write_lines(tmp_path / f"t.{lang}", (f"{thing[side]} {verb} ({colour[side]})." for thing, colour in pairs))
    corpus = prepare(tmp_path / "c", "en", "de", train=tmp_path / "t", valid=tmp_path / "t", tokenizer="lossless")
    assert mask_corpus(corpus.root, tmp_path / "m", "colour")["valid"] == Masked(12, 72)
    assert lines(tmp_path / "m/text/valid.en")[0] == "hat is (<unk>)."
    assert Corpus.open(tmp_path / "m").token_words("valid")[:7].tolist() == [0, 1, 2, 3, 4, 5, -1]
    write_lines(tmp_path / "hyp", (line.replace(".", "!") for line in lines(tmp_path / "t.de")))
    found = entity_accuracy(corpus.root, [tmp_path / "hyp"], split="valid", words="colour")
    assert (found.entity_words, found.accuracy.entity, found.accuracy.other) == (12, 100, 80)


def test_perplexities_of_raw_text_are_those_of_fairseq_generate(scenes, toy, trained):
    checkpoint = trained / "checkpoint_last.pt"
    bits = run(generate_command(toy, checkpoint, "--score-reference")).scores()
    pairs = list(zip(lines(scenes / "test.en"), lines(scenes / "test.de"), strict=True))
    translator = Translator.load(checkpoint)
    found = [translator.score(source, [target])[0] for source, target in pairs]
    assert found == pytest.approx([bit * math.log(2) for bit in bits], abs=1e-4)


def test_a_text_only_model_gets_half_of_the_contrastive_pairs(scenes, toy, trained, tmp_path):
    sources, targets, folder = lines(scenes / "test.en"), lines(scenes / "test.de"), tmp_path / "en-de"
    folder.mkdir()
    write_lines(folder / "src.en", (sources[n // 2] for n in range(16)))
    write_lines(folder / "correct.de", targets)
    write_lines(folder / "incorrect.de", (targets[n ^ 1] for n in range(16)))
    command = f"emmt analyze contrastive {tmp_path} --corpus {toy} --path {trained}/checkpoint_last.pt"
    assert run(command).out == "50.0% of 16 items are right, with 0 ties\n"
    write_lines(folder / "incorrect.de", targets[1:])
    assert "incorrect.de has 15 lines" in refused(command)
    shutil.copy(folder / "correct.de", folder / "incorrect.de")
    assert contrastive_of_model(folder, trained / "checkpoint_last.pt") == Contrastive(0, 16, 0, 16)


def test_a_text_only_model_gets_half_of_commute(trained):
    assert contrastive_of_model(real_data("commute"), trained / "checkpoint_last.pt") == Contrastive(50, 300, 150, 0)


@pytest.mark.parametrize("path", ["modle", "runs/modle", "checkpionts/best.pt", "rnus/text/seed1"])
def test_a_misspelt_model_is_not_sought_on_the_hub(tmp_path, monkeypatch, path):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=f"^{path} does not exist"):
        contrastive_of_model(tmp_path, path)


def test_the_lower_perplexity_wins(tmp_path):
    write_lines(tmp_path / "correct", ["1.5", "2", "3", "4"])
    write_lines(tmp_path / "incorrect", ["2", "10", "3", "5"])
    found = json.loads(run("emmt analyze contrastive --perplexities correct incorrect --json", cwd=tmp_path).out)
    assert found == {"accuracy": 75, "items": 4, "right": 3, "ties": 1}
