import json
import re

import pytest
import sentencepiece
from fairseq.data import Dictionary
from fairseq.data.data_utils import load_indexed_dataset

from fairseq_emmt.prepare.text import prepare

from commands import refused, run
from toys import CASES, contents, lay_out_cases, lines, prepare_cases, real_data, stamps


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return prepare_cases(tmp_path_factory.mktemp("clean"))


SAME_TEXT = "bom joined_bom crlf no_final_newline nfd tab nbsp u2028 trailing_blank".split()
SAME_LISTS = "bom crlf trailing_blank coco_suffix".split()


@pytest.mark.parametrize(
    "form",
    [{"de": "clean.de.gz"}, *({"de": f"{n}.de"} for n in SAME_TEXT), *({"images": f"{n}.txt"} for n in SAME_LISTS)],
    ids=str,
)
def test_another_form_of_a_file_gives_the_same_corpus(tmp_path, clean, form):
    corpus = prepare_cases(tmp_path, **form)
    assert lines(corpus / "text/train.de") == lines(CASES / "text/clean.de")
    for part in ("text", "bin"):
        assert contents(corpus / part) == contents(clean / part)


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"de": "utf16.de"}, ["train.de, line 1", "not UTF-8", "save the file as UTF-8"]),
        ({"de": "cp1252.de"}, ["train.de, line 1", "not UTF-8"]),
        ({"en": "utf16_no_bom.en"}, ["train.en, line 1", "NUL"]),
        ({"de": "empty_line.de"}, ["train.de, line 2", "empty caption", "--drop-bad-pairs"]),
        ({"de": "short.de"}, ["train.en has 4 lines", "train.de has 3"]),
        ({"de": "long.de"}, ["train.de, line 2", "5000 words", "limit of 250", "--drop-bad-pairs"]),
        ({"de": "empty.de"}, ["train.de: no captions"]),
        ({"de": "lone_cr.de"}, ["train.de, line 2", "carriage return"]),
        ({"de": "reserved.de"}, ["train.de, line 2", "</s> is a reserved symbol"]),
        ({"images": "utf16.txt"}, ["train.images, line 1", "not UTF-8"]),
        ({"images": "empty_line.txt"}, ["train.images, line 2", "`-` marks a caption with no image"]),
        ({"images": "short.txt"}, ["train.en has 4 lines", "train.images has 3"]),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_a_bad_file_is_refused_and_leaves_nothing(tmp_path, form, expected):
    message = refused(lay_out_cases(tmp_path, **form))
    assert all(part in message for part in expected), message
    assert not (tmp_path / "corpus").exists()


def test_lowercasing_cannot_make_a_reserved_symbol(tmp_path):
    command = lay_out_cases(tmp_path)
    (tmp_path / "train.de").write_text("a\nb <PAD>\nc\nd\n")
    assert "train.de, line 2: <pad>" in refused(command, "--lowercase")


def test_a_missing_file_is_named_and_a_rerun_works(tmp_path):
    command = lay_out_cases(tmp_path)
    (tmp_path / "train.de").unlink()
    assert "train.de does not exist" in refused(command)
    assert "characters need" in refused(lay_out_cases(tmp_path), "--subwords", "bpe:10")
    assert not (tmp_path / "corpus").exists()
    assert "train: 4 pairs" in run(command).out


@pytest.mark.parametrize("form", ["empty_line.de", "long.de"])
def test_a_dropped_pair_takes_its_image_along(tmp_path, form):
    assert "at lines 2" in run(lay_out_cases(tmp_path, de=form), "--drop-bad-pairs").err
    assert lines(tmp_path / "corpus/text/train.images") == ["1.jpg", "3.jpg", "4.jpg"]
    assert lines(tmp_path / "corpus/text/train.en")[1].startswith("a girl")


def test_a_line_that_is_empty_in_every_file_is_skipped(tmp_path, clean):
    command = lay_out_cases(tmp_path)
    for path in tmp_path.glob("train.*"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\n \n", 1))
    run(command)
    assert contents(tmp_path / "corpus/text") == contents(clean / "text")


def test_a_rerun_changes_nothing_and_another_corpus_needs_consent(tmp_path):
    corpus = prepare_cases(tmp_path)
    before = stamps(corpus)
    command = lay_out_cases(tmp_path)
    run(command)
    assert "--overwrite" in refused(command, "--subwords", "none")
    assert stamps(corpus) == before
    run(command, "--subwords", "none", "--overwrite")
    assert not (corpus / "bin/spm.model").exists()


def test_a_table_of_raw_text_is_tokenised_as_multi30k_was(tmp_path):
    rows = ["Holiday captions", "Image;DE;EN", "1.jpg;Ein „roter“ Ball.;A girl's ball.", ";;", ";Zwei Bälle!;R&D, too"]
    (tmp_path / "t.csv").write_text("\r\n".join(rows), "utf-8-sig")
    data = "--train t.csv --valid t.csv --test t.csv --test b=t.csv"
    run(f"emmt prepare c -s en -t de {data} --lowercase --tokenizer moses", cwd=tmp_path)
    assert lines(tmp_path / "c/text/b.en") == ["a girl &apos;s ball .", "r &amp; d , too"]
    assert lines(tmp_path / "c/text/test.de") == ["ein &quot; roter &quot; ball .", "zwei bälle !"]
    assert lines(tmp_path / "c/text/train.images") == ["1.jpg", "-"]


def test_raw_text_is_kept_as_typed_and_stock_libraries_split_and_join_it(tmp_path):
    typed = [
        "Um 10:30 geht's mit 50 km/h (info@example.com).",
        "Хлопчик б'є м'яч.",
        "क्\u200dषेत्र में कुत्ता।",
        "犬が、ﾎﾞｰﾙで遊ぶ。",
    ]
    (tmp_path / "t.tsv").write_text("".join(f"A (ﬁne) dog's ball.\t{text}\n" for text in typed), "utf-8")
    corpus = prepare(
        tmp_path / "c", "en", "xx", train=tmp_path / "t.tsv", valid=tmp_path / "t.tsv", columns=["en", "xx"]
    )
    assert corpus.sentences("train", "xx") == typed and corpus.sentences("train", "en")[0] == "A (fine) dog's ball."
    assert set(corpus.token_words("train")) == {-1, *range(8)}
    model = sentencepiece.SentencePieceProcessor(str(corpus.root / "bin/spm.model"))
    dictionary = Dictionary.load(str(corpus.root / "bin/dict.xx.txt"))
    rows = load_indexed_dataset(str(corpus.root / "bin/train.en-xx.xx"))
    for number, text in enumerate(typed):
        assert dictionary.string(rows[number]).split() == model.encode(text, out_type=str)
        assert dictionary.string(rows[number], "sentencepiece") == text


def test_a_split_that_repeats_training_pairs_is_named(tmp_path):
    tables = {
        "train": [f"e{n},d{n},{n}.jpg" for n in range(40)],
        "copied": [f"E{n},D{n} .,{n}.jpg" for n in range(37, 57)],
        "bare": [f"e{n},d{n}," for n in range(38, 58)],
        "chance": [f"e{n},d{n},{n}.jpg" for n in range(39, 59)],
        "redrawn": [f"e{n},d{n},other{n}.jpg" for n in range(20)],
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(["en,de,image", *rows]))
    tests = " ".join(f"--test {name}={name}.csv" for name in ("bare", "chance", "redrawn"))
    said = run(f"emmt prepare c -s en -t de --train train.csv --valid copied.csv {tests}", cwd=tmp_path).err
    assert re.findall(r"(\w+): (\d+) of its 20 pairs are also training", said) == [
        ("valid", "3"),
        ("bare", "2"),
        ("redrawn", "20"),
    ]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--test valid1=x", "part of 'valid'"),
        ("--test ../up=x", "../up=x.en does not exist"),
        ("--test a --test b", "twice"),
        ("--holdout 2", "either --valid DATA or --holdout N"),
        ("--subwords bpe", "bpe:N"),
        ("-t pt-BR", "pt_BR"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, expected):
    assert expected in refused(f"{lay_out_cases(tmp_path)} {options}")


def test_the_binaries_are_those_of_stock_sentencepiece_and_fairseq_preprocess(toy, tmp_path):
    model = sentencepiece.SentencePieceProcessor(str(toy / "bin/spm.model"))
    for lang in ("en", "de"):
        pieces = [" ".join(model.encode(line, out_type=str)) + "\n" for line in lines(toy / f"text/train.{lang}")]
        (tmp_path / f"train.{lang}").write_text("".join(pieces), "utf-8")
    run(
        f"fairseq-preprocess -s en -t de --trainpref train --joined-dictionary --srcdict {toy}/bin/dict.en.txt",
        cwd=tmp_path,
    )
    stock, ours = contents(tmp_path / "data-bin"), contents(toy / "bin")
    del stock["preprocess.log"]
    assert len(stock) == 6 and stock == {name: ours[name] for name in stock}


def test_multi30k_keeps_its_official_text(tmp_path):
    checkout = real_data("multi30k")
    assert "also training" not in run(f"emmt prepare c -s en -t de --multi30k {checkout}", cwd=tmp_path).err
    sizes = {
        name: s["captions"] for name, s in json.loads((tmp_path / "c/manifest.json").read_text())["splits"].items()
    }
    assert sizes == {"train": 29000, "valid": 1014, "test2016": 1000, "test2017": 1000, "mscoco": 461, "test2018": 1071}
    reference = (tmp_path / "c/text/test2016.de").read_bytes()
    assert reference == (checkout / "data/task1/tok/test_2016_flickr.lc.norm.tok.de").read_bytes()
    assert len(reference.split()) == 12103
    assert len(lines(tmp_path / "c/bin/dict.de.txt")) + 4 == 10000


def test_raw_multi30k_becomes_the_official_tokenised_text(tmp_path):
    task = real_data("multi30k") / "data/task1"
    raw = task / "raw/test_2016_flickr"
    run(
        f"emmt prepare c -s en -t de --train {raw} --valid {raw} --tokenizer moses --lowercase --subwords none",
        cwd=tmp_path,
    )
    for lang in ("en", "de"):
        assert lines(tmp_path / f"c/text/train.{lang}") == lines(task / f"tok/test_2016_flickr.lc.norm.tok.{lang}")
