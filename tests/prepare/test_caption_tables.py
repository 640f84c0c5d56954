"""Tables of captions as people bring them. Each remedy that a refusal names is followed."""

import json
import re
import zipfile

import openpyxl
import pytest

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats import workbooks
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.prepare.captions import CaptionFiles, read_pairs
from fairseq_emmt.prepare.text import prepare

from toys import CASES

FIELD = CASES / "field"
ROWS = [
    ("A red kite flies.", "Ein roter Drachen fliegt.", "1.jpg"),
    ("A boat floats.", "Ein Boot treibt.", "2.jpg"),
    ("A goat eats.", "Eine Ziege frisst.", "3.jpg"),
]


def read(path, columns=None):
    pairs = read_pairs(CaptionFiles.find(path, ["en", "de"]), ["en", "de"], columns and columns.split(","))
    return [(pair.source, pair.target, pair.image) for pair in pairs]


def refusal(function, *args, **options):
    with pytest.raises(InputError) as caught:
        function(*args, **options)
    return str(caught.value)


def save(folder, header, rows=ROWS, name="t.csv"):
    (folder / name).write_text("".join(f"{line}\n" for line in [*header, *map(",".join, rows)]), "utf-8")
    return folder / name


def test_a_header_in_other_words_is_read_by_either_remedy():
    path = FIELD / "tables/language_names.csv"
    assert "--columns en=NAME,de=NAME" in refusal(read, path)
    assert read(path, "en=English,de=german") == read(path, "en,de,image") == ROWS
    assert "this line lacks deutsch" in refusal(read, path, "en=English,de=Deutsch")


@pytest.mark.parametrize(
    "header",
    [["English text,German text,photo"], ["Satz,Übersetzung,file_name"], ["My captions,,", "", "src,tgt,Bild"]],
)
def test_a_header_never_becomes_a_caption(tmp_path, header):
    assert read(save(tmp_path, header), "en,de,image") == ROWS


def test_the_field_case_of_a_header_under_named_columns():
    assert [len(read(FIELD / f"header-as-caption/{n}.csv", "image,en,de")) for n in ("captions", "valid")] == [4, 1]


def test_a_line_that_may_be_a_header_is_asked_about(tmp_path):
    path = save(tmp_path, ["Englisch,Deutsch,Bild"])
    remedy = re.search(r'line 1: .* give --columns "(.+)"', refusal(read, path, "en,de,image"))
    assert read(path, remedy[1]) == ROWS
    assert read(save(tmp_path, ["en,de,image", "Dog,Hund,"]), "en,de,image") == [("Dog", "Hund", None), *ROWS]


def test_columns_that_contradict_the_header_are_refused(tmp_path):
    assert "has de where this header has en" in refusal(read, save(tmp_path, ["en,de,image"]), "de,en,image")
    assert "has en where this header has photo" in refusal(read, save(tmp_path, ["photo,a,b"]), "en,de,image")


def test_named_columns_allow_a_trailing_separator_and_excels_first_line(tmp_path):
    assert read(save(tmp_path, ["sep=,", "en,de,image,"], [(*row, "") for row in ROWS]), "en,de,image") == ROWS


def test_a_header_in_line_aligned_files_is_refused(tmp_path):
    (tmp_path / "t.en").write_text("English\nA dog.\n")
    (tmp_path / "t.de").write_text("German\nEin Hund.\n")
    assert "t.en, line 1: 'English' looks like a column's name" in refusal(read, tmp_path / "t")


@pytest.mark.parametrize("name", ["file_name", "image_path", "img", "Photo", "Image ID", "Bilddatei"])
def test_an_image_column_is_found_under_any_name(tmp_path, name):
    assert read(save(tmp_path, [f"en,de,{name}"])) == ROWS


def test_of_two_image_columns_the_user_chooses(tmp_path):
    path = save(tmp_path, ["en,de,large,small"], [(*row, f"s{row[2]}") for row in ROWS])
    assert "--columns image=NAME" in refusal(read, path)
    assert read(path, "image=large") == ROWS


def test_a_comma_cannot_push_words_into_the_image_column(tmp_path):
    assert "line 2: 'der fliegt.' does not look like an image" in refusal(read, FIELD / "tables/shifted.csv")
    assert "line 2: 'rot'" in refusal(read, save(tmp_path, ["en,de,image", "A red kite,Ein Drachen,rot"]))
    named = [(*row[:2], name) for row, name in zip(ROWS, ("red kite", "boat", "goat"), strict=True)]
    assert read(save(tmp_path, ["en,de,image"], named)) == named


def test_a_failed_formula_is_an_empty_caption(tmp_path):
    data = {"train": FIELD / "tables/formula_errors.csv", "valid": FIELD / "tables/file_name.csv"}
    message = refusal(prepare, tmp_path / "c", "en", "de", **data)
    assert "line 2: empty caption: #N/A" in message and "--drop-bad-pairs" in message
    assert prepare(tmp_path / "c", "en", "de", **data, drop_bad_pairs=True).images("train") == ["2.jpg"]


def test_a_cell_of_two_lines_between_tabs(tmp_path):
    assert read(FIELD / "tables/two_line_cell.tsv") == ROWS[:2]
    (tmp_path / "t.tsv").write_text('en\tde\na\t"b\nc"\n')
    assert read(tmp_path / "t.tsv")[0][1].split() == ["b", "c"]


def test_json_lines(tmp_path):
    assert read(FIELD / "tables/captions.jsonl") == [ROWS[0], (*ROWS[1][:2], None)]
    records = [{"translation": {"en": en, "de": de}, "file_name": image, "tags": ["a"]} for en, de, image in ROWS]
    (tmp_path / "t.json").write_text("\n".join(map(json.dumps, records)))
    assert read(tmp_path / "t.json") == ROWS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.json", '{"images": [], "annotations": []}', "none of images, annotations is en or de"),
        ("t.json", '[\n{"en": "a"\n "de": "b"}]', "line 3: not JSON"),
        ("t.json", '[{"en": "a", "de": "b"}, 3]', "record 2: not one caption's JSON object"),
        ("t.json", "[" * 100_000, "nested too deeply"),
        ("t.json", '{"images": [{"id": 1}], "annotations": [{"image_id": 2}]}', "annotation 1: no entry of images"),
        ("t.jsonl", '{"en": "a", "de": "b", "de": "c"}', "line 1: the key 'de' occurs twice"),
        ("t.jsonl", '{"en": "a", "de": "b"}\n{"en": ', "line 2: not one caption's JSON object"),
        ("t.jsonl", '{"en": ["a", "b"], "de": "b"}', "line 1: a list"),
        ("t.jsonl", '{"en": "\\ud83d", "de": "b"}', "line 1: half of a character"),
        ("t.tmx", "<tmx>\n<body>\n<tu></body>", "line 3: not well-formed XML"),
        ("t.tmx", "", "not well-formed XML"),
        ("t.xml", "<resources/>", "neither TMX nor XLIFF"),
        ("t.parquet", "en,de", "cannot be read as Parquet"),
        ("t.ods", "", "an OpenDocument spreadsheet is not read"),
        ("t.xlsx", "en,de", "not a whole workbook"),
    ],
    ids=lambda value: value[:20],
)
def test_a_damaged_or_unknown_file_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    assert message in refusal(read, tmp_path / name)


def test_a_workbook_is_read_past_titles_merged_cells_and_hidden_sheets(tmp_path, monkeypatch):
    book = openpyxl.Workbook()
    for row in (["en", "de"], ["old", "alt"]):
        book.active.append(row)
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet()
    for row in [
        ["Captions"],
        [],
        ["EN", "DE", "image"],
        ["A_x000D_\nkite", "Dra\u0308che", 17.0],
        ["Two", 2],
        ["c", "d"],
    ]:
        sheet.append(row)
    sheet.merge_cells("C4:C5")
    sheet.cell(1_000_000, 16_000).number_format = "@"
    book.save(path := tmp_path / "t.xlsx")
    assert read(path) == [("A kite", "Dräche", "17"), ("Two", "2", "17"), ("c", "d", None)]
    monkeypatch.setattr(workbooks, "MAX_WORKBOOK_BYTES", sum(p.file_size for p in zipfile.ZipFile(path).infolist()) - 1)
    assert "over the limit" in refusal(read, path)


def test_subword_marks_are_refused_in_raw_text(tmp_path):
    message = refusal(prepare, tmp_path / "c", "en", "de", train=FIELD / "bpe-marks-in-input/train", holdout=1)
    assert "line 1: the text holds subword-nmt's marks" in message


def test_a_long_validation_pair_is_kept_and_an_empty_one_has_its_own_remedy(tmp_path):
    train, valid = FIELD / "long-valid-pair/train", FIELD / "long-valid-pair/valid"
    corpus = prepare(tmp_path / "c", "en", "de", train=train, valid=valid, drop_bad_pairs=True)
    assert len(corpus.words("valid", "en")[1]) == 260
    empty = save(tmp_path, ["en,de"], [("a", "\u200b")])
    message = refusal(prepare, tmp_path / "d", "en", "de", train=train, valid=empty, drop_bad_pairs=True)
    assert message.endswith("line 2: empty caption; mend it, or remove the pair")


def test_a_pair_of_too_many_subwords_can_be_dropped(tmp_path):
    data = {"train": save(tmp_path, ["en,de,image", f"a,{'犬' * 1100},"]), "valid": FIELD / "tables/file_name.csv"}
    message = refusal(prepare, tmp_path / "c", "en", "de", **data)
    assert "line 2: 1100 subwords" in message and "--drop-bad-pairs" in message
    corpus = prepare(tmp_path / "c", "en", "de", drop_bad_pairs=True, **data)
    rows, total = corpus.input_rows("train")
    assert (rows.tolist(), total, corpus.input_rows("valid")) == ([1, 2, 3], 4, None)


def test_one_command_reads_a_reviewed_table_and_two_other_shapes(emmt, tmp_path):
    header = "Title,Title_de,Title_de_check,Body,Body_de,Body_de_check"
    save(tmp_path, [header, "Hat,#N/A,ok,<p>Straw</p><p>Wide</p>,<p>Stroh</p><p>Breit</p>,ok", "Bag,Sack,,,,"], [])
    save(tmp_path, ["A,B"], [row[:2] for row in ROWS], "v.csv")
    (tmp_path / "u.json").write_text('{"annotations": [{"image_id": 7, "caption": "A cat."}]}')
    command = "emmt prepare c -s en -t de --train t.csv --valid v.csv --untranslated u.json --drop-bad-pairs"
    assert "names the file w.csv" in emmt(f"{command} --columns w.csv:en=A,de=B", status=2)
    assert "dropped 1 empty or over-long pairs, at lines 2" in emmt(f"{command} --columns v.csv:en=A,de=B")
    corpus = Corpus.open(tmp_path / "c")
    assert corpus.sentences("train", "de") == ["Stroh", "Breit"] and corpus.input_rows("train")[0].tolist() == [1, 1]
    assert corpus.sentences("valid", "de") == [row[1] for row in ROWS] and corpus.images("untranslated") == ["7"]
