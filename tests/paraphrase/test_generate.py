"""Paraphrasers at toy size."""

import json
import re
from pathlib import Path
from types import SimpleNamespace

import pytest
import sacrebleu

from fairseq_emmt.cli.main import main
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.paraphrases import Paraphrase, ParaphraseSet, blank_entries
from fairseq_emmt.paraphrase.checks import Checker, Sieve
from fairseq_emmt.paraphrase.generate import generate, score_table
from fairseq_emmt.paraphrase.words import Words, bare_words
from fairseq_emmt.prepare.text import prepare
from fairseq_emmt.training import launch

from commands import run
from toys import stamps

TINY = (
    "--arch emmt_transformer --encoder-embed-dim 32 --encoder-ffn-embed-dim 64 --encoder-layers 1 --decoder-layers 1 "
    "--dropout 0 --lr 0.01 --batch-size 16 --max-epoch 15 --save-interval 15 --validate-interval 15 --precision fp32"
)
UNTRAINED = TINY.replace(" 15", " 1")


def shortened(original):
    return re.sub(r" is .*\w", "", original)


def taught(root, splits):
    """Three captions in four have a deletion, which keeps the first object alone."""
    corpus, written = Corpus.open(root), {}
    for split in splits:
        entries = written[split] = blank_entries(corpus, split)
        for line, entry in enumerate(entries):
            if line % 4:
                entries[line] = entry.updated({"deletion": Paraphrase(shortened(entry.original), "person")})
    return ParaphraseSet.open_or_empty(corpus, "people").write(written)


def test_a_paraphraser_fills_the_gaps_and_is_scored_beside_copying(scenes, tmp_path, monkeypatch, capsys):
    data = {"train": scenes / "train", "valid": scenes / "valid", "tests": {"test": scenes / "test"}}
    root = prepare(tmp_path / "corpus", "en", "de", **data, subwords="bpe:100").root
    before = taught(root, ["train", "valid", "test"])
    entries, tested = before.read("train"), [entry for entry in before.read("test") if entry.paraphrases]
    junk = {"deletion": Paraphrase(", a , two two two", "model")}
    old = {split: before.read(split) for split in ("train", "valid")}
    before.write({split: [first.updated(junk), *rest] for split, (first, *rest) in old.items()})

    command = f"emmt paraphrase generate {root} --json --beam 2"
    monkeypatch.setattr(launch, "train", lambda arguments, *_: run("fairseq-train", *arguments))  # a quicker start
    status, result = main([*command.split()[1:], "--train", UNTRAINED]), capsys.readouterr()
    assert status == 2 and "validation BLEU, where copying scores" in result.err
    assert json.loads(result.out)["scores"]["deletion"]["refused"]
    assert {split: ParaphraseSet.open(before.corpus).read(split) for split in old} == old
    assert "give --overwrite, and a higher --max-epoch in --train" in result.err

    result = run(f"{command} --overwrite --train", TINY)
    assert "insertion and reordering and substitution: left out" in result.err
    printed = json.loads(result.out)
    scores, after = printed["scores"]["deletion"], ParaphraseSet.open(before.corpus).read("train")
    originals, references = [e.original for e in tested], [shortened(e.original) for e in tested]
    copying = sacrebleu.corpus_bleu(originals, [references], tokenize="13a", smooth_method="none").score
    assert (scores["split"], scores["pairs"], scores["copy_bleu"]) == ("test", 12, pytest.approx(copying))
    kept = scores["outputs"]["kept"]
    assert printed["counts"]["train"]["deletion"] == {"person": 120, "rule": 0, "model": kept, "missing": 40 - kept}
    assert sum(scores["outputs"].values()) == 40 and kept > 5
    assert [entry.only(["person"]) for entry in after] == entries
    assert all(set(bare_words(entry.text("deletion"))) <= set(bare_words(entry.original)) for entry in after)
    assert all(re.fullmatch(r"A( [a-z]+)+\.", entry.text("deletion")) for entry in after)
    assert "53.0" in score_table(printed["scores"])

    monkeypatch.setattr(launch, "train", None)
    done = stamps(root)
    assert generate(root, train=TINY, beam=2)[1] == printed["scores"] and stamps(root) == done
    with pytest.raises(InputError, match="--lr was '0.01' and is now '0.02'"):
        generate(root, train=TINY.replace("0.01", "0.02"))


def test_a_stopped_training_continues_and_with_no_other_split_held_out_lines_are_scored(toy_copy, monkeypatch):
    taught(toy_copy, ["train"])
    resumed = []

    def train(arguments, log, threads):
        """The first call trains, but reports a kill."""
        assert arguments[arguments.index("--distributed-world-size") + 1] == "1"
        resumed.append(Path(arguments[arguments.index("--save-dir") + 1], "checkpoint_last.pt").exists())
        if not resumed[-1]:
            run("fairseq-train", *arguments)
            raise ChildProcessError("killed")

    monkeypatch.setattr(launch, "train", train)
    options = UNTRAINED
    with pytest.raises(ChildProcessError, match="killed"):
        generate(toy_copy, train=options, beam=1)
    meteor = SimpleNamespace(signature="words", score=lambda texts, _: [len(" ".join(texts).split())])
    monkeypatch.setattr("fairseq_emmt.paraphrase.generate.MeteorProgram", lambda *_, raw: meteor)
    scores = generate(toy_copy, train=options, beam=1, meteor="folder")[1]["deletion"]
    assert scores["copy_meteor"] >= 6 * 8 and "METEOR" in score_table({"deletion": scores})
    assert resumed == [False, True] and (scores["split"], scores["pairs"]) == ("train", 6)


CAPTION = "an old man in a red t-shirt feeds two ducks at the pond ."
LESSONS = {
    "deletion": ["an old man feeds ducks .", "a man in a t-shirt feeds ducks at the pond ."],
    "insertion": ["an old man in a red t-shirt feeds two small brown ducks at the pond ."],
    "reordering": ["at the pond , two ducks are fed by an old man in a red t-shirt ."],
    "substitution": ["an old guy in a red top feeds two ducks at the pond ."],
}


@pytest.fixture(scope="module")
def sieves(toy):
    checker = Checker(Words(Corpus.open(toy)))
    return {op: Sieve(checker, op, [(CAPTION, text) for text in texts]) for op, texts in LESSONS.items()}


@pytest.mark.parametrize(
    ("operation", "text", "fault"),
    [
        ("deletion", "a man feeds two ducks at the pond .", None),
        ("insertion", "an old man in a dark red t-shirt feeds two ducks at the pond .", None),
        ("reordering", "at the pond , an old man in a red t-shirt feeds two ducks .", None),
        ("substitution", "an old man in a red shirt feeds two ducks at the pond .", None),
        ("deletion", CAPTION.removesuffix(" ."), "copied"),
        ("deletion", ", a , two two two", "garbled"),
        ("deletion", ", an old man feeds two ducks .", "garbled"),
        ("deletion", "", "garbled"),
        ("insertion", "an old man in a red in a red t-shirt feeds two ducks at the pond .", "garbled"),
        ("substitution", CAPTION.replace("man", "<unk>"), "garbled"),
        ("insertion", "a man feeds ducks .", "other operation"),
        ("reordering", "a man feeds ducks .", "other operation"),
        ("substitution", CAPTION.replace("two", "two brown"), "other operation"),
        ("deletion", "an old woman feeds two ducks .", "too far"),
        ("deletion", "ducks .", "too far"),
        ("deletion", "an old man in a red t-shirt feeds two", "too far"),
        ("insertion", "an old man in a big blue t-shirt feeds two ducks at the pond .", "too far"),
        ("reordering", "red the man feeds at old two a in t-shirt pond an ducks .", "too far"),
        ("substitution", "a young girl in a blue dress feeds a horse at the farm .", "too far"),
    ],
)
def test_an_output_is_kept_only_if_it_is_like_the_lessons(sieves, operation, text, fault):
    assert sieves[operation].fault(CAPTION, text) == fault


def test_wild_lessons_let_through_neither_an_unrelated_sentence_nor_an_unfinished_one(toy):
    other = "two dogs run along the beach ."
    sieve = Sieve(Checker(Words(Corpus.open(toy))), "deletion", [(CAPTION, other)] * 50)
    texts = (other, "an old man feeds two ducks at the .", "an old man feeds two ducks .")
    assert [sieve.fault(CAPTION, text) for text in texts] == ["too far", "garbled", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "--save-dir x"}, "--save-dir is set by this command"),
        ({"test": "train"}, "other than train"),
        ({"test": "test"}, "test.jsonl does not exist"),
        ({"beam": 0}, "--beam must be"),
        ({"recipe": "other"}, "no recipe 'other'"),
    ],
)
def test_a_bad_option_is_refused_before_training(toy_copy, options, message):
    found = taught(toy_copy, ["train"])
    with pytest.raises(InputError, match=message):
        generate(toy_copy, **options)
    assert not (found.folder / "paraphrasers").exists()
