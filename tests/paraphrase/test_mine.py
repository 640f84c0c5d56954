"""The mining rules on invented captions, and the command on toy and real data."""

import functools
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.flickr import FlickrEntities
from fairseq_emmt.formats.paraphrases import OPERATIONS, Paraphrase, ParaphraseSet
from fairseq_emmt.paraphrase import mine as mining
from fairseq_emmt.paraphrase.mining import english
from fairseq_emmt.paraphrase.mining.deletion import deletions
from fairseq_emmt.paraphrase.mining.insertion import insertions
from fairseq_emmt.paraphrase.mining.links import gold_links, head_links
from fairseq_emmt.paraphrase.mining.parse import Sentence, Word, parse
from fairseq_emmt.paraphrase.mining.reordering import reorderings
from fairseq_emmt.paraphrase.mining.rules import rewrite
from fairseq_emmt.paraphrase.mining.substitution import substitutions
from fairseq_emmt.paraphrase.words import Words
from fairseq_emmt.prepare.entities.pipelines import load_pipeline
from fairseq_emmt.prepare.text import prepare

from commands import refused, run
from toys import CASES, ROOT, lines, real_data, stamps

load = functools.cache(load_pipeline)


@pytest.fixture(autouse=True)
def one_pipeline(monkeypatch):
    monkeypatch.setattr(mining, "load_pipeline", load)


def parsed(*captions, style=None):
    style = style or Words(Corpus.open(ROOT / "tests/stored/version1/corpus"))
    return list(parse(load("en_core_web_sm", parse=True), captions, style))


def offers(rule, caption, *others, style=None):
    sentence, *company = parsed(caption, *others, style=style)
    found = rule(sentence, head_links(sentence, company)) if others else rule(sentence)
    return {sentence.render(pieces) for _, pieces in found}


@pytest.mark.parametrize(
    ("rule", "captions", "expected"),
    [
        (deletions, ["a boy in a blue coat feeds ducks at the pond ."], "a boy feeds ducks at the pond ."),
        (deletions, ["a boy in a blue coat feeds ducks at the pond ."], "a boy in a blue coat feeds ducks ."),
        (deletions, ["an old man holds a red umbrella ."], "a man holds an umbrella ."),
        (deletions, ["a girl sings while her brother plays a drum ."], "a girl sings ."),
        (deletions, ["a man puts a cup on the table ."], None),
        (deletions, ["a black dog chases a white dog ."], None),
        (deletions, ["a woman with long hair smiles ."], "a woman smiles ."),
        (deletions, ["a boy eats a hot dog ."], None),
        (deletions, ["a village with no paved roads ."], None),
        (reorderings, ["a boy feeds ducks at the pond ."], "at the pond , a boy feeds ducks ."),
        (reorderings, ["a woman is holding two cups ."], "two cups are being held by a woman ."),
        (reorderings, ["a man and a dog sitting on a bench ."], "sitting on a bench are a man and a dog ."),
        (reorderings, ["a man and a woman are smiling ."], "a woman and a man are smiling ."),
        (reorderings, ["a man is holding his son ."], None),
        (insertions, ["a man holds a cup .", "an elderly man drinks ."], "an elderly man holds a cup ."),
        (insertions, ["a small dog runs .", "a black and white dog ."], "a small black and white dog runs ."),
        (insertions, ["a boy is smiling .", "a boy in a red coat ."], "a boy in a red coat is smiling ."),
        (insertions, ["a dog sleeps .", "a brown dog .", "a gray dog ."], None),
        (insertions, ["two girls are smiling .", "two girls in a pink shirt ."], None),
        (insertions, ["a red car stops .", "a blue car ."], None),
        (insertions, ["a dog sleeps .", "a brown dog and a white dog ."], None),
        (substitutions, ["two men ride bicycles .", "two guys on bikes ."], "two guys ride bikes ."),
        (substitutions, ["a man plays a guitar .", "a man with an instrument ."], "a man plays an instrument ."),
        (substitutions, ["a dog swims in a lake .", "a dog in the water ."], "a dog swims in the water ."),
        (substitutions, ["a girl in a tank top .", "a girl in a shirt ."], None),
        (substitutions, ["a girl in a dress .", "a girl in a shirt ."], None),
        (substitutions, ["a man is smiling .", "two people are smiling ."], None),
    ],
)
def test_a_rule_offers_the_rewrite_or_nothing(rule, captions, expected):
    found = offers(rule, *captions)
    assert expected in found if expected else not found


@pytest.mark.parametrize(
    "word", "black white brown asian african indian muslim dark-skinned fat homeless blind".split()
)
def test_nothing_is_added_about_race_or_the_like(word):
    for noun in ("man", "girl", "vendor", "shopkeeper", "face"):
        others = (f"a {word} {noun} in a {word} neighborhood .", f"a young {word} {noun} .")
        for rule in (insertions, substitutions):
            assert not any(word in text for text in offers(rule, f"a {noun} is smiling .", *others))


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lossless")
    write_lines(table := folder / "captions.tsv", ["en\tde", "Two Asian men see a skier.\tx", "A man in a T-shirt.\ty"])
    return Words(prepare(folder / "corpus", "en", "de", train=table, valid=table, tokenizer="lossless"))


@pytest.mark.parametrize(
    ("rule", "captions", "expected"),
    [
        (reorderings, ["A girl is reading a book in the park."], "In the park, a girl is reading a book."),
        (reorderings, ["A girl is reading a book in the park"], "In the park, a girl is reading a book"),
        (reorderings, ["A girl is reading a book in the park ."], "In the park , a girl is reading a book ."),
        (reorderings, ["Man is reading a book in the park."], "In the park, man is reading a book."),
        (reorderings, ["Asian women are reading books in the park."], "In the park, Asian women are reading books."),
        (reorderings, ["BMX riders are reading books in the park."], "In the park, BMX riders are reading books."),
        (reorderings, ["2 girls are reading books in the park."], "In the park, 2 girls are reading books."),
        (reorderings, ["A girl’s dog is chasing a ball."], "A ball is being chased by a girl’s dog."),
        (deletions, ["A man in a red T-shirt runs at 10:30."], "A man in a T-shirt runs at 10:30."),
        (deletions, ["An old man walks a dog (brown eyes) at 5 km/h."], "A man walks a dog (brown eyes) at 5 km/h."),
        (insertions, ["Man holds a cup.", "An elderly man drinks."], "Elderly man holds a cup."),
        (insertions, ["A boy is smiling.", "A boy in a red t-shirt."], "A boy in a red T-shirt is smiling."),
        (substitutions, ["Men ride bicycles.", "Two guys on bikes."], "Guys ride bikes."),
    ],
)
def test_a_rewrite_of_lossless_text_keeps_its_spacing_and_moves_its_capital(lossless, rule, captions, expected):
    assert expected in offers(rule, *captions, style=lossless)


def test_a_mark_stays_with_its_side_and_names_and_quotations_stay_whole(lossless):
    (sentence,) = parsed("A dog (big, brown) runs.", style=lossless)
    assert sentence.render([0, 1, 2, 5, "one", 6, 7, "fast", 8]) == "A dog (brown one) runs fast."
    assert not offers(deletions, "A man reads “a big red dog”.", style=lossless)
    assert offers(deletions, "Young Tom visits the White House .") <= {"Tom visits the White House ."}


_VOCABULARY = (
    "a an the and , . of in with wearing is while man men dog red young old shirt hat park sits holding next to"
)
_TAGS = "DT DT DT CC , . IN IN IN VBG VBZ IN NN NNS NN JJ JJ JJ NN NN NN VBZ VBG RB IN"
_WORDS = [Word(text, tag, "dep") for text, tag in zip(_VOCABULARY.split(), _TAGS.split(), strict=True)]


@given(st.lists(st.lists(st.sampled_from(_WORDS), min_size=1, max_size=14).map(Sentence), min_size=2, max_size=4))
def test_word_salad_breaks_no_rule(sentences):
    for operation, text in rewrite(sentences[0], head_links(sentences[0], sentences[1:]), 1).items():
        assert applies_only(operation, sentences[0].plain, text.split())


def applies_only(operation, old, new):
    old, new = (["a" if word == "an" else word for word in words] for words in (old, new))
    if operation in ("deletion", "insertion"):
        short, long = (new, old) if operation == "deletion" else (old, new)
        rest = iter(long)
        return len(short) < len(long) and all(word in rest for word in short)
    gained, lost = Counter(new) - Counter(old), Counter(old) - Counter(new)
    if operation == "reordering":
        grammar = {",", "is", "are", "being", "by", *english.PARTICIPLES, *english.PARTICIPLES.values()}
        return old != new and {*gained, *lost} <= grammar
    return bool(gained and lost)


def test_on_multi30k_each_result_is_one_operation_and_new_words_come_from_the_image():
    task = real_data("multi30k") / "data/task1"
    gold = FlickrEntities(real_data("flickr30k_entities"))
    captions, images = (lines(task / name)[:400] for name in ("tok/val.lc.norm.tok.en", "image_splits/val.txt"))
    covered = Counter()
    for caption, image, sentence in zip(captions, images, parsed(*captions), strict=True):
        own, others = gold.links(image, caption.split())
        said = {word for phrase in others for word in phrase.words} | {"a", "an", "the", "and", "with", "wearing", "of"}
        for operation, text in rewrite(sentence, gold_links(sentence, own, others), 1).items():
            covered[operation] += 1
            assert applies_only(operation, caption.split(), text.split()), (operation, text)
            assert operation != "insertion" or set(text.split()) <= said.union(caption.split()), text
            assert len(re.findall(r"\ba [aeio]|\ban [^aeiouh]", text)) <= len(
                re.findall(r"\ba [aeio]|\ban [^aeiouh]", caption)
            )
    assert all(covered[op] > 400 * share for op, share in zip(OPERATIONS, (0.7, 0.5, 0.35, 0.45), strict=True)), covered


TRAIN = [("1.jpg", "A man rides a bicycle."), ("2.jpg", "A red dog runs."), ("1.jpg", "An old man on a bike.")]
VALID = [("1.jpg", "A bearded man on a bicycle."), ("3.jpg", "A girl reads a book in the park.")]


@pytest.fixture
def corpus(tmp_path):
    for split, rows in (("train", TRAIN), ("valid", VALID)):
        write_lines(tmp_path / f"{split}.tsv", ["image\ten\tde", *(f"{image}\t{text}\tx" for image, text in rows)])
    return prepare(
        tmp_path / "corpus",
        "en",
        "de",
        train=tmp_path / "train.tsv",
        valid=tmp_path / "valid.tsv",
        tokenizer="lossless",
    ).root


def annotate(folder, image, *sentences):
    for kind, suffix, content in (("Sentences", "txt", sentences), ("Annotations", "xml", ["<annotation/>"])):
        (folder / kind).mkdir(parents=True, exist_ok=True)
        write_lines(folder / kind / f"{image}.{suffix}", content)


def test_the_command_uses_the_corpus_own_captions_and_says_what_it_left_out(corpus):
    result = run(f"emmt paraphrase mine {corpus} --splits train valid")
    first, alone, _ = ParaphraseSet.open(Corpus.open(corpus)).read("train")
    assert first.paraphrases["insertion"] == ("An old man rides a bicycle.", "rule")
    assert first.text("substitution") == "A man rides a bike."
    assert dict(alone.paraphrases) == {"deletion": ("A dog runs.", "rule")}
    assert "train: 1 of 3 captions have no other caption" in result.err
    assert "mined, train, insertion: 1 of 3 captions (33.3%): 1 by a rule; 2 fall back" in result.out
    before = stamps(corpus)
    mining.mine(corpus)
    assert stamps(corpus) == before
    assert "seed was 1 and is now 2" in refused(f"emmt paraphrase mine {corpus} --seed 2")


def test_a_validation_caption_never_enters_training(corpus, tmp_path):
    phrases = ["[/EN#1/people A man] rides [/EN#2/vehicles a bicycle] .", "[/EN#1/people A bearded man] on a bicycle ."]
    annotate(tmp_path / "gold", "1", *phrases, "[/EN#1/people A tall guy] and [/EN#3/vehicles a red bicycle] .")
    write_lines(tmp_path / "more.csv", ["Image,en", "1.jpg,A bearded man on a bicycle.", "2.jpg,A small dog."])
    with pytest.raises(InputError, match="line 2: no annotation file"):
        mining.mine(corpus, flickr30k_entities=tmp_path / "gold")
    gold = mining.mine(corpus, flickr30k_entities=tmp_path / "gold", allow_missing_images=True).read("train")
    assert gold[0].text("insertion") == "A tall man rides a bicycle."
    table = mining.mine(corpus, captions=tmp_path / "more.csv", name="table").read("train")
    assert [entry.text("insertion") for entry in table[:2]] == [
        "An old man rides a bicycle.",
        "A small red dog runs.",
    ]


def test_an_interrupted_run_continues_and_a_person_is_never_overwritten(corpus, monkeypatch):
    whole = mining.mine(corpus, name="whole")
    written = whole.read("train")
    written[1] = written[1].updated({"deletion": Paraphrase("A red dog .", "person")})
    ParaphraseSet.open_or_empty(whole.corpus, "mined").write({"train": [entry.only(["person"]) for entry in written]})
    calls = []

    def stop_once(sentence, *rest):
        calls.append(sentence)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return rewrite(sentence, *rest)

    monkeypatch.setattr(mining, "rewrite", stop_once)
    with pytest.raises(KeyboardInterrupt):
        mining.mine(corpus)
    assert mining.mine(corpus).read("train") == written and len(calls) == 4


def test_a_table_of_captions_is_read_with_or_without_a_header(tmp_path):
    case = CASES / "field/mine-columns"
    root = prepare(tmp_path / "corpus", "en", "de", train=case / "train", holdout=1).root
    run(f"emmt paraphrase mine {root} --captions {case}/token.txt")
    found = mining.mine(root, captions=case / "captions.txt", columns=["image", "en"], name="headed").read("train")
    assert found == ParaphraseSet.open(Corpus.open(root), "mined").read("train")
    assert sum("insertion" in entry.paraphrases for entry in found) >= 2


def test_mining_again_mends_every_split_that_a_new_text_made_stale(corpus, tmp_path):
    mining.mine(corpus, splits=["train", "valid"])
    tables = {split: tmp_path / f"{split}.tsv" for split in ("train", "valid")}
    stale = ParaphraseSet.open(prepare(corpus, "en", "de", **tables, tokenizer="moses", overwrite=True))
    assert "run `emmt paraphrase mine` again" in stale.problem("valid")
    found = mining.mine(corpus)
    assert found.usable_splits == ["train", "valid"]
    assert found.read("train")[0].text("insertion") == "An old man rides a bicycle ."


def test_another_source_language_is_refused(corpus, tmp_path):
    prepare(tmp_path / "german", "de", "en", train=tmp_path / "train.tsv", valid=tmp_path / "valid.tsv")
    with pytest.raises(InputError, match="the rules are for English"):
        mining.mine(tmp_path / "german")
