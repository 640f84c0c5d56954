"""Tables in and out, and the checks on what people write."""

import csv
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.files import write_lines
from fairseq_emmt.formats.paraphrases import OPERATIONS, ParaphraseSet
from fairseq_emmt.formats.tables import read_table, unguard, write_table
from fairseq_emmt.paraphrase.checks import Checker
from fairseq_emmt.paraphrase.exchange import export_table, import_table
from fairseq_emmt.paraphrase.words import Words, bare_words
from fairseq_emmt.prepare.text import prepare

from commands import refused, run
from toys import CASES, ROOT, contents, lines, prepare_cases, stamps

TABLES = CASES / "paraphrases"
HEADER, *CLEAN = (line.split("\t") for line in lines(TABLES / "clean.tsv"))


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return prepare_cases(tmp_path_factory.mktemp("cases"))


@pytest.fixture
def corpus(prepared, tmp_path):
    return shutil.copytree(prepared, tmp_path / "corpus")


def cells(found):
    return [[e.image, e.original, *map(e.text, OPERATIONS)] for e in found.read("train")]


def table(folder, *rows, header=HEADER):
    write_lines(folder / "table.tsv", ("\t".join([*row, *[""] * (len(header) - len(row))]) for row in (header, *rows)))
    return folder / "table.tsv"


@pytest.mark.parametrize("name", ["clean.tsv", "bom_crlf.tsv", "commas.csv", "spreadsheet.csv", "shuffled.tsv"])
def test_a_table_as_people_save_it_reads_like_the_clean_one(corpus, name):
    assert cells(import_table(corpus, TABLES / name)) == CLEAN


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("utf16.tsv", "line 1: not UTF-8"),
        ("extra_tab.tsv", "line 3: 7 cells for 6 columns"),
        ("wrong_original.tsv", "line 3: .* is not a caption of 2.jpg"),
    ],
)
def test_a_bad_table_is_refused_with_nothing_written(corpus, name, message):
    before = contents(corpus)
    with pytest.raises(InputError, match=f"{name}, {message}"):
        import_table(corpus, TABLES / name)
    assert contents(corpus) == before


def test_an_unclosed_quote_is_a_character_and_gaps_fall_back_and_are_counted(corpus):
    assert cells(import_table(corpus, TABLES / "quote.tsv"))[1][4] == "&quot; over the meadow float two blue balls ."
    for name, missing in (("empty_cell", 1), ("subset", 8)):
        found = import_table(corpus, TABLES / f"{name}.tsv", name=name)
        assert sum(counts["missing"] for counts in found.counts("train").values()) == missing
        assert sum(row[2:].count(row[1]) for row in cells(found)) == missing


def test_the_commands_round_trip_and_change_nothing_when_rerun(corpus, tmp_path):
    assert (
        "deletion: 4 of 4 captions (100.0%): 4 by a person"
        in run(f"emmt paraphrase import {corpus} {TABLES}/clean.tsv").out
    )
    run(f"emmt paraphrase export {corpus} {tmp_path}/out.tsv")
    assert (tmp_path / "out.tsv").read_bytes() == (TABLES / "clean.tsv").read_bytes()
    before = stamps(tmp_path)
    import_table(corpus, tmp_path / "out.tsv")
    export_table(corpus, tmp_path / "out.tsv")
    assert stamps(tmp_path) == before
    write_lines(tmp_path / "out.tsv", ["someone's work"])
    assert "--overwrite" in refused(f"emmt paraphrase export {corpus} {tmp_path}/out.tsv --blank")
    assert export_table(corpus, tmp_path / "out.tsv", blank=True, overwrite=True) == 4


def test_raw_text_from_a_crowd_platform_is_joined_tokenised_and_checked(corpus, tmp_path, caplog):
    header = ["WorkerId", "Input.image", "Input.original", *(f"Answer.{op}" for op in OPERATIONS)]
    row = [
        "w1",
        "3.jpg",
        "A girl's kite doesn't fly.",
        "A kite doesn't fly.",
        "sdfg hjkl qwrt",
        "A girl's kite doesn't fly!",
        "a girl's kite",
    ]
    entry = import_table(corpus, table(tmp_path, row, header=header)).read("train")[2]
    assert {op: text for op, (text, _) in entry.paraphrases.items()} == {
        "deletion": "a kite doesn &apos;t fly .",
        "substitution": "a girl &apos;s kite",
    }
    assert "1 left out: line 2 (insertion)" in caplog.text and "1 kept, but worth a look: line 2 (subst" in caplog.text


def test_batches_add_up_and_nothing_of_a_person_is_replaced_silently(corpus, tmp_path):
    import_table(corpus, TABLES / "subset.tsv")
    assert cells(import_table(corpus, TABLES / "clean.tsv")) == CLEAN
    other = [*CLEAN[0][:2], "a red ball lies ."]
    with pytest.raises(InputError, match="line 2: the set imported has another deletion by a person"):
        import_table(corpus, table(tmp_path, other))
    assert cells(import_table(corpus, table(tmp_path, other), overwrite=True))[0] == [*other, *CLEAN[0][3:]]
    with pytest.raises(InputError, match="line 3: line 2 gives this caption another deletion"):
        import_table(corpus, table(tmp_path, CLEAN[0], other), name="twice")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (["", *CLEAN[0][1:]], "line 2: this caption is in the split valid"),
        (["9.jpg", *CLEAN[0][1:]], "line 2: no caption has the image '9.jpg'"),
        ([*CLEAN[0][:2], "a </s> ball"], "line 2: deletion: </s> is a reserved symbol"),
        ([*CLEAN[0][:2], "ball " * 251], "line 2: deletion: 251 words"),
        (CLEAN[0][:2], "no paraphrases"),
    ],
)
def test_a_row_that_cannot_be_used_is_named(corpus, tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        import_table(corpus, table(tmp_path, row), splits=["train"])


def test_a_misspelt_column_is_named(corpus, tmp_path):
    with pytest.raises(InputError, match="this line lacks reordering"):
        import_table(corpus, table(tmp_path, CLEAN[0], header=[name.replace("reor", "or") for name in HEADER]))


def test_authors_survive_a_spreadsheet_and_an_edited_cell_becomes_a_persons(corpus, tmp_path):
    before = import_table(corpus, TABLES / "clean.tsv", by="rule").read("train")
    export_table(corpus, path := tmp_path / "out.csv")
    assert import_table(corpus, path, name="copy").read("train") == before
    path.write_text(path.read_text("utf-8").replace("two balls float .", "balls float ."), "utf-8")
    assert import_table(corpus, path).counts("train")["deletion"] == {"person": 1, "rule": 3, "model": 0, "missing": 0}


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({}, {"lowercase": True}, ["tom's ball.", "a red ball, in paris."]),
        ({}, {"tokenizer": "moses"}, ["Tom &apos;s ball .", "A red ball , in Paris ."]),
        ({"tokenizer": "moses", "lowercase": True}, {}, ["Tom's ball.", "A red ball, in Paris."]),
    ],
)
def test_people_s_work_is_rescued_when_the_corpus_changes(tmp_path, old, new, expected):
    caption = ["1.jpg", "Tom's red ball, in Paris."]
    rows = table(tmp_path, [*caption, "x"], [*caption, "y"], header=["image", "en", "de"])
    options = dict.fromkeys(["train", "valid"], shutil.move(rows, tmp_path / "captions.tsv")) | {
        "tokenizer": "lossless"
    }
    root = prepare(tmp_path / "corpus", "en", "de", **options | old).root
    import_table(root, table(tmp_path, [*caption, "Tom's ball."], [*caption, "A red ball, in Paris."]))
    stale = ParaphraseSet.open(prepare(root, "en", "de", overwrite=True, **options | new))
    assert "export` the set, and `import` that table under another --name" in stale.problem("train")
    export_table(root, tmp_path / "saved.csv")
    rescued = import_table(root, tmp_path / "saved.csv", name="rescued")
    assert [entry.text("deletion") for entry in rescued.read("train")] == expected and rescued.splits == ["train"]
    assert ParaphraseSet.names(Corpus.open(root)) == ["imported", "rescued"]


def test_by_default_every_split_is_imported_and_exported(corpus, tmp_path):
    found = import_table(corpus, table(tmp_path, CLEAN[0], ["", *CLEAN[1][1:]]))
    assert [found.written_by("person", split) for split in ("train", "valid")] == [4, 4]
    assert export_table(corpus, tmp_path / "all.tsv") == 8
    again = import_table(corpus, tmp_path / "all.tsv", name="again")
    assert all(again.read(split) == found.read(split) for split in ("train", "valid"))


def test_lossless_text_is_stored_as_typed_and_a_mended_comma_counts(tmp_path):
    caption = ["1.jpg", "At 10:30, McDonald’s “Zorblax” van does 50 km/h."]
    rows = shutil.move(table(tmp_path, [*caption, "x"], header=["image", "en", "de"]), tmp_path / "captions.tsv")
    root = prepare(tmp_path / "corpus", "en", "de", train=rows, valid=rows, tokenizer="lossless").root
    typed = "At 10:30 McDonald’s van does 50 km/h."
    import_table(root, table(tmp_path, [*caption, typed]), by="rule")
    export_table(root, path := tmp_path / "out.tsv", readable=True)
    assert lines(path)[1].split("\t")[:3] == [*caption, typed]
    path.write_text(path.read_text("utf-8").replace("10:30 M", "10:30, M"), "utf-8")
    assert import_table(root, path).read("train")[0].paraphrases["deletion"] == (typed.replace("30", "30,"), "person")
    checker = Checker(Words(Corpus.open(root)))
    assert checker.check("deletion", "A van stops here.", "Zorblax!").level == "ok"


_CELLS = st.text("=+-@＝'\",; a1", max_size=6).map(str.strip)


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("tsv", "\t")])
@given(rows=st.lists(st.tuples(_CELLS, _CELLS, st.just("x")), max_size=4))
def test_no_cell_becomes_a_formula_and_each_comes_back(tmp_path_factory, suffix, separator, rows):
    path = tmp_path_factory.getbasetemp() / f"cells.{suffix}"
    write_table(path, [("p", "q", "r"), *rows], overwrite=True)
    with path.open(encoding="utf-8-sig", newline="") as file:
        assert not any(
            cell.startswith(tuple("=+-@＝")) for row in csv.reader(file, delimiter=separator) for cell in row
        )
    assert [tuple(map(unguard, row.cells.values())) for row in read_table(path, "pqr")] == rows


@pytest.mark.parametrize(
    ("operation", "text", "level"),
    [
        ("deletion", " ?! ", "reject"),
        ("deletion", "#N/A", "reject"),
        ("deletion", "A red ball lies next to a green box", "reject"),
        ("insertion", "asdf qwer zxcvb a ball", "reject"),
        ("substitution", "ein roter Ball liegt neben einer grünen Kiste", "reject"),
        ("deletion", "a red ball lies next to a green crate", "warn"),
        ("insertion", "a ball", "warn"),
        ("reordering", "a ball lies next to a green box", "warn"),
        ("substitution", "a green ball lies next to a red box", "warn"),
        ("deletion", "A ball lies.", "ok"),
        ("reordering", "a green ball lies next to a red box", "ok"),
        ("substitution", "the crimson sphere rests beside some emerald carton", "ok"),
    ],
)
def test_the_checks(checker, operation, text, level):
    assert checker.check(operation, CLEAN[0][1], text).level == level


@pytest.fixture(scope="module")
def checker(prepared):
    return Checker(Words(Corpus.open(prepared)))


def test_typed_text_gets_the_corpus_words_and_those_stay_as_they_are():
    words = Words(Corpus.open(ROOT / "tests/stored/version1/corpus"))
    expected = "a dog &apos;s &quot; toy &quot; in the park ."
    for text in ("A dog's “toy” in the park.", expected, "a dog's &quot; toy &quot; in the park."):
        assert words.tokenize(text) == expected
    assert words.readable(expected) == 'a dog\'s "toy" in the park.'


def test_words_that_differ_only_in_a_vowel_sign_are_different_words():
    assert bare_words("लड़का, लड़की।") == ["लड़का", "लड़की"]


def test_in_a_script_with_no_spaces_each_character_counts_as_a_word():
    assert bare_words("2只狗，在Paris跑。") == ["2", "只", "狗", "在", "paris", "跑"]
