"""Each format of table gives the captions that its owner sees in it, or a refusal whose remedy works."""

import csv
import gzip
import json
import os
import re
import sys
import tracemalloc
import zipfile
from datetime import date, datetime, time, timedelta
from pathlib import Path

import openpyxl
import pyarrow
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.styles.numbers import BUILTIN_FORMATS
from pyarrow import parquet

from fairseq_emmt.cli.main import build_parser
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats import records
from fairseq_emmt.formats.boxes import read_boxes
from fairseq_emmt.formats.columns import check_files
from fairseq_emmt.formats.number_formats import shown
from fairseq_emmt.formats.tables import open_sheets
from fairseq_emmt.prepare.captions import CaptionFiles, read_pairs, read_raw_pairs

PAIRS = [("A kite flies.", "Ein Drachen fliegt."), ("A boat floats.", "Ein Boot treibt."), ("A goat.", "Eine Ziege.")]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pairs(path, columns=None, langs=("en", "de"), reader=read_pairs):
    found = reader(CaptionFiles.find(Path(path), langs), langs, columns and columns.split(","))
    return [(pair.source, pair.target) for pair in found]


def raw(path, columns=None):
    return pairs(path, columns, reader=read_raw_pairs)


def captions(path, lang, columns=None):
    found = read_pairs(CaptionFiles.find_untranslated(Path(path), lang), [lang] * 2, columns and columns.split(","))
    return [(pair.image, pair.source) for pair in found]


def refusal(function, *args, **options):
    with pytest.raises(InputError) as caught:
        function(*args, **options)
    return str(caught.value)


def save(name, text, encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


def table(name, *rows):
    with open(name, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)
    return name


def lines(name, objects):
    return save(name, "\n".join(map(json.dumps, objects)))


def workbook(change=lambda sheet: None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    change(book.worksheets[0])
    book.save("t.xlsx")
    return "t.xlsx"


def rewrite(path, *changes):
    """Change a workbook's XML into what another program would have saved."""
    with zipfile.ZipFile(path) as file:
        parts = {name: file.read(name) for name in file.namelist()}
    for old, new in changes:
        assert any(re.search(old, part) for part in parts.values())
        parts = {name: re.sub(old, new, part) for name, part in parts.items()}
    with zipfile.ZipFile(path, "w") as file:
        for name, part in parts.items():
            file.writestr(name, part)
    return path


_CELL = st.text('aß犬 ",;|\t\n<>', min_size=1, max_size=12).map(lambda text: f"x{text}y")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(rows=st.lists(st.tuples(_CELL, _CELL), min_size=1, max_size=4))
def test_any_text_comes_back_from_what_a_library_wrote(rows):
    objects = [{"en": en, "de": de} for en, de in rows]
    parquet.write_table(pyarrow.Table.from_pylist(objects), "t.parquet")
    names = [table("t.csv", ["en", "de"], *rows), lines("t.jsonl", objects), save("t.json", json.dumps(objects))]
    if not any("\t" in cell and "\n" in cell for row in rows for cell in row):  # which two rows may look like
        names.append(table("t.tsv", ["en", "de"], *rows))
    for name in [*names, "t.parquet"]:
        assert raw(name) == rows, name


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_shops_long_indented_description_is_one_cell(name):
    body = "<ul> \n" + "\t<li>Light</li>\n" * 10_000 + "</ul>"
    assert raw(table(name, ["en", "de"], [body, body], PAIRS[0])) == [(body, body), PAIRS[0]]


@pytest.mark.parametrize("name", ["t.csv", "t.tsv"])
def test_a_large_table_is_never_held_whole(name):
    (sheet,) = open_sheets(Path(table(name, *[['A "red" kite. ' * 50, "x"]] * 6000)))
    tracemalloc.start()
    count = sum(1 for _ in sheet.rows(0, "," if name == "t.csv" else "\t", 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 6000 and peak < Path(name).stat().st_size / 4


def test_a_pipe_is_read_once_and_a_late_fault_has_its_line():
    source, sink = os.pipe()
    os.write(sink, b"en,de\na,b\n")
    os.close(sink)
    (sheet,) = open_sheets(Path(f"/dev/fd/{source}"))
    os.close(source)
    assert list(sheet.top(1, ",")) == [(1, ["en", "de"])] and list(sheet.rows(1, ",", 2)) == [(2, ["a", "b"])]
    Path("t.csv").write_bytes(b"en,de\n" + b"A kite.,Ein Drachen.\n" * 9000 + b"A door.,T\xfcr\n")
    assert "line 9002: not UTF-8" in refusal(pairs, "t.csv")


def test_of_two_nested_objects_the_user_chooses():
    path = lines("t.jsonl", [{"translation": {"en": e, "de": d}, "note": {"en": "ok", "de": "gut"}} for e, d in PAIRS])
    assert "translation.en and note.en could each be the column en" in (message := refusal(pairs, path))
    assert pairs(path, message.partition("--columns ")[2]) == PAIRS


def test_other_keys_do_not_matter():
    more = {"annotations": [], "images": [], "meta": {"de": "x", "half": "\ud83d"}}
    assert pairs(lines("t.jsonl", [{"en": en, "de": de, **more} for en, de in PAIRS])) == PAIRS
    assert pairs(save("t.jsonl", json.dumps([{"en": en, "de": de} for en, de in PAIRS], indent=1))) == PAIRS
    assert pairs(lines("t.json", [{"text": {"EN": e, "German": d}} for e, d in PAIRS]), "de=German") == PAIRS


def test_coco_joins_captions_to_files_by_id():
    images = [{"id": 7, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}]
    notes = [{"id": 7, "image_id": 1, "caption": "A cat.\n"}, {"id": 1, "image_id": 7, "caption": "A kite."}]
    path = save("t.json", json.dumps({"info": {}, "images": images, "annotations": notes}, indent=1))
    expected = [("b.jpg", "A cat."), ("a.jpg", "A kite.")]
    assert captions(path, "en") == captions(path, "en", "en,de") == captions(path, "en", "en=English,de=x") == expected
    assert "none of id, caption, image is en or de" in refusal(pairs, path)
    assert captions(save("results.json", json.dumps(notes)), "en") == [("1", "A cat."), ("7", "A kite.")]


def test_karpathys_held_out_images_are_left_out():
    images = [
        {"filename": f"{split}.jpg", "split": split, "sentences": [{"raw": f"A {split}.", "tokens": ["a"]}]}
        for split in ("train", "val", "test", "restval")
    ]
    images[3]["filepath"] = "val2014"
    path = save("t.json", json.dumps({"images": images}))
    assert captions(path, "en") == [("train.jpg", "A train."), ("val2014/restval.jpg", "A restval.")]


def test_crossmodals_captions_are_no_translations():
    def own(*texts):
        return {"caption": texts, "caption/tokenized": ["x"] * len(texts)}

    first = {"image/key": "00ab", "image/locale": "ar", "en": own("A kite.", "A hill."), "de": own("Ein Kind.")}
    path = lines("t.jsonl", [first, {"image/key": "beef", "image/locale": "de", "en": own("A cat."), "de": own()}])
    assert captions(path, "en") == [("00ab", "A kite."), ("00ab", "A hill."), ("beef", "A cat.")]
    assert captions(path, "de") == [("00ab", "Ein Kind.")]
    assert "line 1: a list stands for a cell" in refusal(pairs, path)


@pytest.mark.parametrize("name", ["t.txt", "t.token", "t.de"])
def test_flickr8ks_numbered_captions(name):
    path = save(name, 'a.jpg#0\tEin Kind, das spielt .\na.jpg#1\tEin "Kind"\nb.jpg#0\tKatze\n')
    assert captions(path, "de") == [("a.jpg", "Ein Kind, das spielt ."), ("a.jpg", 'Ein "Kind"'), ("b.jpg", "Katze")]


def test_a_title_is_not_taken_for_the_header_of_one_column():
    assert captions(save("t.csv", "Captions\nimage,caption\na.jpg,A cat.\n"), "en") == [("a.jpg", "A cat.")]
    assert captions(save("t.csv", 'Caption\nA cat, asleep.\n"A dog, awake."\n'), "en") == [
        (None, "A cat, asleep."),
        (None, "A dog, awake."),
    ]


def test_parquet_as_hugging_face_writes_it(monkeypatch):
    image = {"bytes": os.urandom(5000), "path": "a.jpg"}
    rows = [{"image": image, "translation": {"en": en, "de": de}, "fr": ["Un.", "Deux."]} for en, de in PAIRS]
    parquet.write_table(pyarrow.Table.from_pylist(rows), "t.parquet", row_group_size=2)
    monkeypatch.setattr(records, "MAX_TEXT_BYTES", 4000)  # the images do not count
    assert pairs("t.parquet") == PAIRS
    assert captions("t.parquet", "fr") == [("a.jpg", "Un."), ("a.jpg", "Deux.")] * 3
    assert "row 1: a list" in refusal(pairs, "t.parquet", langs=("en", "fr"))
    monkeypatch.setattr(records, "MAX_PARQUET_ROWS", 2)
    assert "over the limit of 2 rows" in refusal(pairs, "t.parquet")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert refusal(pairs, "t.parquet").endswith("pip install pyarrow")


def tmx(*units, head="", encoding="utf-8"):
    variants = ("".join(f'<tuv xml:lang="{tag}"><seg>{text}</seg></tuv>' for tag, text in u.items()) for u in units)
    body = "".join(f"\n<tu><note>no</note>{one}</tu>" for one in variants)
    return save("t.tmx", f'<?xml version="1.0" encoding="{encoding}"?>{head}<tmx><body>{body}</body></tmx>', encoding)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tmx_gives_its_units_in_both_languages_without_codes(encoding):
    bold = '<bpt i="1">&lt;b title="<sub>no</sub>"&gt;</bpt>Grau<ept i="1">&lt;/b&gt;</ept>es <hi>Kätzchen</hi>.'
    path = tmx(
        {"de-DE": bold, "EN-US": "Grey<ph>&lt;br/&gt;</ph>kitten <ph>{1}</ph> &amp; co<!-- no --><ph/>."},
        {"en-US": "A door.", "fr-FR": "Une porte."},
        head='<!DOCTYPE tmx SYSTEM "tmx14.dtd">',
        encoding=encoding,
    )
    assert pairs(path) == [("Grey kitten & co.", "Graues Kätzchen.")]
    Path("t.tmx.gz").write_bytes(gzip.compress(Path(path).read_bytes()))
    assert pairs("t.tmx.gz", langs=("fr", "en")) == [("Une porte.", "A door.")]


def test_of_two_regions_none_is_taken_silently():
    path = tmx({"en": "A bus.", "pt-BR": "Um ônibus.", "pt-PT": "Um autocarro."}, {"en": "&lt;s&gt;", "pt-PT": "x"})
    assert "could each be the column pt" in refusal(pairs, path, langs=("en", "pt"))
    assert pairs(path, langs=("en", "pt_BR")) == pairs(path, "pt=pt-BR", ("en", "pt")) == [("A bus.", "Um ônibus.")]
    assert "line 3: <s> is a reserved symbol" in refusal(pairs, path, langs=("en", "pt_PT"))
    assert "is pt_ao" in refusal(pairs, path, langs=("en", "pt_AO"))
    assert pairs(table("t.csv", ["en-GB", "de_DE", "de_mt"], [*PAIRS[0], "x"])) == PAIRS[:1]


def test_xml_reads_no_other_file():
    head = f'<!DOCTYPE tmx [<!ENTITY other SYSTEM "{Path(save("other.txt", "private")).absolute().as_uri()}">]>'
    assert "not well-formed" in refusal(pairs, tmx({"en": "A &other;", "de": "x"}, head=head))


def test_xliff_1_gives_its_finished_units():
    def xliff(languages):
        return save(
            "t.xlf",
            f"""<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"><file {languages}><body>
            <trans-unit><source>A <g id="1">kite</g> flies.</source><target><mrk mtype="seg">Ein Drachen
              fliegt.</mrk></target><alt-trans><target>no</target></alt-trans></trans-unit>
            <trans-unit><source>No</source><alt-trans><source>no</source><target>no</target></alt-trans></trans-unit>
            <trans-unit><source>No</source><target state="needs-review-translation">no</target></trans-unit>
            <trans-unit><source>No</source><target state="new">No</target></trans-unit>
            <group translate="no"><trans-unit><source>No</source><target>No</target></trans-unit></group>
            <group><trans-unit><source>A goat.</source><target state="final">Eine<x id="1"/>Ziege.</target></trans-unit>
            </group></body></file></xliff>""",
        )

    assert pairs(xliff('source-language="en" target-language="de-CH"')) == PAIRS[::2]
    assert "none of en, fr is de" in refusal(pairs, xliff('source-language="en" target-language="fr"'))
    assert pairs(xliff('source-language="en"'), "de=target") == PAIRS[::2]


def test_xliff_2_gives_its_finished_segments():
    text = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de"><file><unit>
        <segment><source>A <pc id="1">kite</pc> flies.</source><target>Ein Drachen fliegt.</target></segment>
        <ignorable><source> </source></ignorable>
        <segment state="initial"><source>No</source><target>No</target></segment>
        <segment state="reviewed"><source>A goat.</source><target><sc id="1"/>Eine Ziege.</target></segment>
        </unit></file></xliff>"""
    assert pairs(save("t.xliff", text)) == PAIRS[::2]


def test_every_sheet_with_the_columns_is_read():
    first, second = [["en", "de"], *PAIRS[:2]], [["Winter"], ["DE", "EN"], PAIRS[2][::-1]]
    assert pairs(workbook(Notes=[["Read me"]], Summer=first, Winter=second)) == PAIRS
    assert pairs(workbook(Notes=[["Read me"]], A=PAIRS[:2], B=PAIRS[2:]), "en,de") == PAIRS
    assert "sheet 'B', row 4: <s>" in refusal(pairs, workbook(A=first, B=[*second, ["<s>", "x"]]))
    for rest in (PAIRS[2:], [["en", "Deutsch", "note"], PAIRS[2]]):
        assert "the sheet 'B' looks like more of 'A'" in refusal(pairs, workbook(A=first, B=rest))
    assert "the sheets 'train', 'test' seem to be different sets" in refusal(pairs, workbook(train=first, test=second))


@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (0.5, "0%", "50%"),
        (0.07125, "0.0 %", "7.1 %"),
        (7, "000", "007"),
        (89.9, "0.00", "89.90"),
        (2.675, "0.00", "2.68"),
        (0.1 + 0.2, "General", "0.3"),
        (-1234567890123, "General", "-1234567890123"),
        (1299, r"#,##0.00\ [$€-407]", "1,299.00 €"),
        (-1234.5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "($1,235)"),
        (54833.747, BUILTIN_FORMATS[44], "$54,833.75"),
        (0, '0;-0;"none"', "none"),
        (-0.001, "0.0", "0.0"),
        (0.25, '#.0## "kg"', ".25 kg"),
        (7210, r"000\-000", "007-210"),
        (1234567, '0.0,," m"', "1.2 m"),
        (99999, "0.00E+00", "1.00E+05"),
        (datetime(2024, 3, 5), "d-mmm", "5-Mar"),
        (datetime(2024, 3, 5), r"dd\.mm\.yyyy;@", "05.03.2024"),
        (date(2024, 3, 5), "[$-409]dddd, mmmm d, yy", "Tuesday, March 5, 24"),
        (datetime(2024, 3, 5), "mm-dd-yy", "2024-03-05"),
        (time(13, 5), "h:mm AM/PM", "1:05 PM"),
        (time(0, 2, 7), "mm:ss", "02:07"),
        (timedelta(hours=36, minutes=5), "[h]:mm", "36:05"),
        (0.5, "# ?/?", None),
        (5, "[<10]0;00", None),
        (datetime(2024, 3, 5), "[$-407]d. mmmm", None),
    ],
)
def test_a_number_is_what_the_sheet_shows(value, code, text):
    assert shown(value, code) == text


def test_a_caption_is_read_as_shown_and_a_box_as_stored():
    def formats(sheet):
        for cell, code in zip(sheet[2], ["0%", "d-mmm", "# ?/?", "#,##0", *["0.0"] * 4], strict=True):
            cell.number_format = code

    header = ["en", "de", "fr", "image", "x", "y", "w", "h"]
    path = workbook(formats, A=[header, [0.5, date(2024, 3, 5), 0.5, 1000092795, 0.25, 0.125, 0.5, 0.5]])
    assert pairs(path) == [("50%", "5-Mar")] and captions(path, "en") == [("1000092795", "50%")]
    assert "line 2: the number format # ?/? is not read" in refusal(captions, path, "fr")
    assert read_boxes(Path(path), "en")[0].corners == (0.25, 0.125, 0.75, 0.625)


def test_a_formula_needs_its_value():
    def saved(value, *changes):
        path = workbook(A=[["en", "de", "n"], ["a", "=A2", "=1+1"]])
        return rewrite(path, (rb'<c r="B2".*?</c>', b'<c r="B2"' + value + b"</c>"), *changes)

    for unsaved in (b"><f>A2</f><v/>", b"><f>A2</f><v>0</v>"):  # by openpyxl, and by XlsxWriter
        assert "line 2: a formula with no saved value" in refusal(raw, saved(unsaved))
    by_excel = (rb' fullCalcOnLoad="1"', b"")
    assert raw(saved(b"><f>A2</f><v>0</v>", by_excel)) == [("a", "0")]
    assert raw(saved(b' t="str"><f>A2</f><v>b</v>', by_excel)) == [("a", "b")]
    assert raw(saved(b' t="str"><f>A2</f><v/>', by_excel)) == [("a", "")]


def hide_row_3(sheet):
    sheet.row_dimensions[3].hidden = True


def test_a_hidden_row_is_asked_about():
    assert "line 3: this row is hidden" in refusal(pairs, workbook(hide_row_3, A=[["en", "de"], *PAIRS]))
    assert pairs(workbook(hide_row_3, A=[["en", "de"], PAIRS[0], [], *PAIRS[1:]])) == PAIRS


def shop(name, *locales):
    return table("t.csv", [name, "Default", "Translated"], *([a, *b] for a, b in zip(locales, PAIRS, strict=True)))


def test_a_shops_export_gives_the_target_languages_rows():
    columns = "en=Default,de=Translated"
    assert pairs(shop("Locale", "de", "fr", "DE"), columns) == PAIRS[::2]
    assert pairs(shop("Target language", "de_DE", "en", "de_DE"), columns) == PAIRS[::2]
    assert pairs(shop("Source language", "en", "de", "en"), columns) == PAIRS[::2]
    assert pairs(shop("Language", "en", "en", "en"), columns) == pairs(shop("Size", "xl", "xs", "xl"), columns) == PAIRS
    for unclear in ("", "de."):
        assert "not every row may be in de" in refusal(pairs, shop("Locale", "de", "fr", unclear), columns)
    assert "the column 'locale' has fr," in refusal(pairs, shop("Locale", "fr", "fr", "fr"), columns)
    assert pairs(table("t.csv", ["en", "de", "language"], [*PAIRS[0], "en"], [*PAIRS[1], "de"])) == PAIRS[:2]
    assert captions(table("t.csv", ["lang", "caption"], ["en", "Cat"], ["de", "Katze"]), "de") == [(None, "Katze")]


@pytest.mark.parametrize(
    ("name", "ours", "other"), [("Locale", "de-DE", "de-CH"), ("Language", "German", "French"), ("Sprache", "de", "fr")]
)
def test_locales_that_are_unclear_are_chosen_by_the_user(name, ours, other):
    path, columns = shop(name, ours, other, ours), "en=Default,de=Translated"
    assert f'--columns "{name.lower()}==' in refusal(pairs, path, columns)
    assert pairs(path, f"{columns},{name}=={ours}") == PAIRS[::2]
    assert pairs(path, f"{columns},{name}=={ours},{name}=={other}") == PAIRS
    assert pairs(path, f"{columns},Default=={PAIRS[0][0]},{name}=={ours}") == PAIRS[:1]  # by the file's own name
    assert "no row has xx" in refusal(pairs, path, f"{columns},{name}==xx")
    assert "this line lacks slip" in refusal(pairs, path, f"{columns},slip=={ours}")


def test_columns_may_differ_between_files():
    options = ["--columns", "b.csv:de,en", "--columns", "en=English,de=German,sub/c.csv:en=A", "--columns", "x==1"]
    columns = ",".join(build_parser().parse_args([*"prepare c -s en -t de --train t".split(), *options]).columns)
    Path("sub").mkdir()
    table("a.csv", ["German", "English", "x"], [*PAIRS[0][::-1], 1], ["no", "no", 2])
    table("b.csv", PAIRS[0][::-1])
    table("sub/c.csv", ["A", "de"], PAIRS[0])
    table("c.csv", ["en", "de", "image"], [*PAIRS[0], ""])
    assert [pairs(name, columns) for name in ("a.csv", "b.csv", "sub/c.csv", "c.csv")] == [PAIRS[:1]] * 4
    assert pairs("c.csv", "id,x,de,en") == PAIRS[:1]
    assert "names the file sub/c.csv" in refusal(check_files, columns.split(","), ["a.csv", "b.csv", "c.csv", None])
    # Here the name may be a slip, so the header's own is not taken.
    path = table("d.csv", ["en", "de", "corrected"], ["a", "b", "c"])
    assert "this line lacks corected" in refusal(pairs, path, "de=corected")
    assert pairs(path, "de=German,d.csv:") == [("a", "b")]


def test_a_file_given_twice_is_not_dropped(capsys):
    with pytest.raises(SystemExit, match="2"):
        build_parser().parse_args("prepare c -s en -t de --train a.csv --train b.csv".split())
    assert "--train is given twice, as a.csv and b.csv" in capsys.readouterr().err
    args = build_parser().parse_args("report r --sets a --sets b,c --format csv --format latex".split())
    assert (args.sets, args.format) == (["a", "b", "c"], "latex")


BODY = (
    "<p>A <b>light</b> jacket.</p>\n<p>Red &amp; blue</p>",
    "<p>Eine <b>leichte</b> Jacke.</p>\n<p>Rot &amp; blau</p>",
)
REVIEWED = [
    ["Title", "Body (HTML)", "Big", "Small", "Title_de", "Title_de_check", "Body (HTML)_de", "Body (HTML)_de_check"],
    ["Jacket", BODY[0], "a.jpg", "b.jpg", "Jacke", " Ok ", BODY[1], "OK."],
    ["Hat", "Straw", "c.jpg", "d.jpg", "Hut", "ok", "Strohhalm", "not ok"],
    ["Bag", "", "e.jpg", "f.jpg", "Sack", "", "", "ok"],
]  # fmt: skip


@pytest.mark.parametrize(
    "saved",
    [
        lambda: table("t.csv", *REVIEWED),
        lambda: table("t.tsv", *REVIEWED),
        lambda: lines("t.jsonl", [dict(zip(REVIEWED[0], row, strict=True)) for row in REVIEWED[1:]]),
        lambda: workbook(hide_row_3, A=REVIEWED),
    ],
)
def test_a_reviewed_table_gives_its_approved_cells(saved):
    assert raw(path := saved()) == [("Jacket", "Jacke"), BODY, ("Hat", "Hut")]
    assert pairs(path, "en=Title,de=Title_de") == [("Jacket", "Jacke"), ("Hat", "Hut")]


def test_a_reviewed_table_beside_a_reference_and_with_nothing_approved():
    header = ["en", "de", "en_de", "en_de_check"]
    assert raw(table("t.csv", header, ["-5 %", "no", "'-5 %", "ok"])) == [("-5 %", "-5 %")]
    assert raw(table("t.csv", ["=A b", "'=A B De", "'=A B De Check"], ["Hat", "Hut", "ＯＫ"])) == [("Hat", "Hut")]
    assert raw(path := table("t.csv", header, ["Hat", "Hut", "Mütze", "check the term"])) == []
    assert "no translation is approved" in refusal(pairs, path)
    assert pairs(path, "en=en,de=de") == [("Hat", "Hut")]


def test_for_training_a_description_becomes_its_blocks(caplog):
    blocks = [("A light jacket.", "Eine leichte Jacke."), ("Red & blue", "Rot & blau")]
    rows = [["Text", "Text_de", "Text_de_check"], [*BODY, "ok"], ["a\nb", "c", "ok"], ["a\n\nb", "c\r\nd", "ok"]]
    assert pairs(table("t.csv", *rows)) == [*blocks, ("a", "c"), ("b", "d")]
    assert "left out 1 pairs" in caplog.text and "at lines 5" in caplog.text
    typed = ("a <b> &amp;\nb", "c")
    assert pairs(table("t.csv", ["en", "de"], BODY, typed)) == [*blocks, ("a <b> &amp; b", "c")]
