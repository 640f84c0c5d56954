import functools
import json
import shutil
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.boxes import read_boxes
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.formats.text import spelling

from commands import attempt
from faults import kill_at_sync
from toys import CASES, contents, stamps

IMAGES = CASES / "images"  # each is 64x48
SIZED = "image,en,phrase,x,y,width,height,image_width,image_height"


def boxed(name="imported", split="train"):
    found = EntitySet.open(Corpus.open("c"), name).read(split)
    return [{phrase.text: phrase.box for phrase in caption.phrases if phrase.box} for caption in found]


def write(*lines, name="b.csv"):
    Path(name).write_text("\n".join(lines), "utf-8")


def test_one_headless_table_gives_each_head_phrase_its_box(emmt):
    heads = {
        "A man wearing a red shirt": "man",
        "There is a brown dog on the sofa.": "brown dog",
        "On the table is a cup": "cup",
        'this is the "girl\'s" kite': 'the " girl \'s " kite',
    }
    rows = [f"{n % 4 + 1}\t{8 * n}\t12\t16\t24\t{text}\tकुछ।" for n, text in enumerate(heads)]
    write(*rows, "exif6\t32\t0\t32\t12\tA ball\tगेंद।", name="t.txt")
    columns = "--columns image,x,y,width,height,en,hi"
    emmt(f"prepare c -s en -t hi --train t.txt {columns} --holdout 1 --tokenizer lossless")
    assert "t.txt, line 1: a box in pixels needs its image's size" in emmt("ground c --boxes t.txt", 2)
    emmt(f"ground c --boxes t.txt --images {IMAGES}")
    expected = [{head: (n / 8, 0.25, n / 8 + 0.25, 0.75)} for n, head in enumerate(heads.values())]
    # The last picture is stored on its side.
    assert sorted(boxed() + boxed(split="valid"), key=str) == sorted([*expected, {"ball": (0.5, 0, 1, 0.25)}], key=str)
    before = stamps("c")
    assert "up to date" in emmt(f"ground c --boxes t.txt --images {IMAGES}")
    assert stamps("c") == before


def test_rows_are_joined_by_image_and_text_in_any_order(emmt, captions):
    captions(("1.jpg", "A dog and a dog."), ("1.jpg", "A cat sleeps."), ("2.jpg", "A cat sleeps."), ("-", "A cow."))
    write(
        "Image ID,en,phrase,x_min,y_min,x_max,y_max",
        "2,a CAT sleeps,,.5,.5,1,1",
        "1,A dog and a dog.,dog,0,0,.1,.1",
        "9,A fox.,,0,0,1,1",
        "1,A cat sleeps.,sleeps,0,0,.3,.3",
        "1,A dog and a dog.,dog,0,0,.2,.2",
    )
    assert "1 of 5 boxes match no caption, or are a phrase's second box (b.csv, lines 4)" in emmt(
        "ground c --boxes b.csv"
    )
    dogs, verb, *_ = EntitySet.open(Corpus.open("c")).read("train")
    assert [(p.span, p.box[2]) for p in dogs.phrases] == [((1, 2), 0.1), ((4, 5), 0.2)]
    assert [(p.text, p.words, bool(p.box)) for p in verb.phrases] == [("cat", (1,), False), ("sleeps", (2,), True)]
    assert boxed()[2:] == [{"cat": (0.5, 0.5, 1, 1)}, {}]


def test_repeated_captions_take_their_rows_in_turn_even_after_a_kill(emmt, captions):
    captions(*[("1", "A window")] * 3)
    write(SIZED, *(f"1,A window,,{x},0,10,10,100,10" for x in (0, 10, 20)))
    assert attempt("emmt ground c --boxes b.csv", before=functools.partial(kill_at_sync, "train.jsonl")).status == -9
    emmt("ground c --boxes b.csv")
    assert [caption["window"][0] for caption in boxed()] == [0, 0.1, 0.2]


def test_named_phrases_need_no_pipeline(emmt, captions):
    captions(("1", "एक लाल गेंद, मेज़ पर।"), ("1", "लाल गेंदे का फूल"), lang="hi")
    assert "spaCy publishes no pipeline for the language 'hi'" in emmt("ground c --no-boxes", 2)
    write("image,phrase,left,top,right,bottom", "1,लाल गेंद,0,0,0.5,0.5", "Total,,0,0,0.5,0.5")
    emmt("ground c --boxes b.csv")
    assert boxed() == [{"लाल गेंद,": (0, 0, 0.5, 0.5)}, {}]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (
            ["1,A dog.,,50,0,40,10,64,48"],
            "line 2: the box from (50, 0) to (90, 10) lies mostly outside the 64x48 image",
        ),
        (["1,A dog.,,5,5,0,10,64,48"], "line 2: the box from (5, 5) to (5, 15) is empty or reversed"),
        (
            ["1,A dog.,,.1,.1,.5,.5,64,48", "Total,,,9,9,9,9,,"],
            "line 2: the box from (0.1, 0.1) to (0.6, 0.6) is smaller",
        ),
        (["1,A dog.,,5,,9,10,64,48"], "line 2: y is '', where a number is needed"),
        (["1,A dog.,,5,nan,9,10,64,48"], "line 2: y is 'nan'"),
        (['1,A dog.,,5,5,"1,024",10,2000,48'], "line 2: width is 1,024, which may be thousands or decimals"),
        (["1,A dog.,cat,5,5,9,10,64,48"], "line 2: the phrase 'cat' is not among the words of its caption"),
        (["1,,,5,5,9,10,64,48"], "line 2: the image 1 has several captions or boxes"),
        (["1,A dog.,,5,5,9,10,64,48", "1,A dog.,,6,6,9,10,64,48"], "line 3: line 2 gives this caption a box too"),
        (["7,A dog.,,5,5,9,10,64,48"], "no row of b.csv has a box together with the image and the text"),
    ],
)
def test_a_table_that_cannot_be_meant_is_refused(emmt, captions, rows, expected):
    captions(("1", "A dog."), ("1", "A cat."))
    write(SIZED, *rows)
    before = contents("c")
    assert expected in emmt("ground c --boxes b.csv", 2)
    assert contents("c") == before


def test_bad_boxes_and_missing_images_are_left_out_on_request(emmt, captions):
    captions(("1", "A dog."), ("2", "A cat."), ("3", "A cow."))
    Path("photos").mkdir()
    for name in ("1.jpg", "2.jpg"):
        shutil.copy(IMAGES / name, "photos")
    write("image,x,y,w,h", "1,32,24,40,24", "2,100,100,5,5", "3,0,0,5,5")
    command = "ground c --boxes b.csv --images photos"
    assert "train.images, line 3: no image 3" in emmt(command, 2)
    printed = emmt(f"{command} --allow-missing-images --drop-bad-boxes")
    assert "dropped 1 boxes" in printed and "cut 1 boxes" in printed
    assert boxed() == [{"dog": (0.5, 0.5, 1, 1)}, {}, {}]


def test_a_row_with_an_empty_cell_is_left_out_on_request(emmt):
    shutil.copytree(CASES / "field/box-empty-cell", ".", dirs_exist_ok=True)
    emmt("prepare c -s en -t de --train train.txt --columns image,x,y,width,height,en,de --holdout 1 --subwords none")
    command = "ground c --boxes train.txt --images photos"
    message = emmt(command, 2)
    assert "train.txt, line 3: width is ''" in message and "--drop-bad-boxes" in message
    assert "incomplete, empty or outside their image (train.txt, lines 3)" in emmt(f"{command} --drop-bad-boxes")
    phrases = [phrase for caption in boxed() + boxed(split="valid") for phrase in caption]
    assert sorted(phrases) == ["blue cup", "green kite", "wooden boat"]


@pytest.mark.parametrize("cells", ["5,NaN,9,9,64,48", "5,5,#N/A,9,64,48", "5,5,9,9,64,", "5,5,9,9,0,48"])
def test_any_row_that_lacks_a_number_is_left_out_on_request(emmt, captions, cells):
    captions(("1", "A dog and a dog."), lang="hi")
    write(SIZED, f"1,,dog,{cells}", "1,,dog,0,0,32,24,64,48")
    assert "line 2" in (message := emmt("ground c --boxes b.csv", 2)) and "--drop-bad-boxes" in message
    emmt("ground c --boxes b.csv --drop-bad-boxes")
    assert boxed() == [{"dog.": (0, 0, 0.5, 0.5)}]  # the second row keeps the second dog


@pytest.mark.parametrize(
    "cells", ["12.5;1024;1e1;+2", "12,5;1 024;10,000;2", "12,50;1.024,00;10;2,0", "12.5;1,024;１０;2"]
)
def test_numbers_as_spreadsheets_write_them(tmp_path, cells):
    write("IMAGE;X;Y;Width;Height", f"1;{cells}", name=tmp_path / "b.csv")
    assert read_boxes(tmp_path / "b.csv", "en")[0].corners == (12.5, 1024, 22.5, 1026)


def test_a_table_with_other_names_for_a_box_s_columns_is_read_once_they_are_given(tmp_path):
    write("Foto,links,oben,breit,hoch", "1,2,3,4,5", name=tmp_path / "b.csv")
    with pytest.raises(InputError, match="--columns x=NAME,y=NAME,width=NAME,height=NAME"):
        read_boxes(tmp_path / "b.csv", "en", ["image=Foto"])
    (row,) = read_boxes(tmp_path / "b.csv", "en", ["image=Foto", "x=links", "y=oben", "width=breit", "height=hoch"])
    assert (row.image, row.corners) == ("1", (2, 3, 6, 8))


def test_a_workbook_and_json_lines_give_the_same_boxes(tmp_path):
    record = {"file_name": "1.jpg", "phrase": "dog", "x": 12.345, "y": 3, "w": 4, "h": 5}
    (tmp_path / "b.jsonl").write_text(json.dumps(record))
    book = openpyxl.Workbook()
    for cells in (record, record.values()):
        book.active.append(list(cells))
    book.save(tmp_path / "b.xlsx")
    for name in ("b.jsonl", "b.xlsx"):
        (row,) = read_boxes(tmp_path / name, "en")
        assert (row.image, row.phrase, row.corners) == ("1.jpg", "dog", (12.345, 3, 16.345, 8))


def test_ids_and_line_ends_that_a_spreadsheet_rewrote(emmt):
    rows = ["image,en,de", "17.0,A.,B.", "1.001E+03,C.,D.", "1.23457E+11,E.,F.", "1.000,G.,H.", "17.jpg,I.,J."]
    Path("t.csv").write_bytes("\r".join(rows).encode())
    emmt("prepare c -s en -t de --train t.csv --valid t.csv --subwords none")
    # The third has lost digits, so `ground` will name it as missing.
    assert Corpus.open("c").images("train") == ["17", "1001", "1.23457E+11", "1.000", "17.jpg"]


@functools.cache
def _moses(lang, tokenizer, lowercase):
    return Tokenizer(lang, {"tokenizer": tokenizer, "lowercase": lowercase, "subwords": "none"}).tokenize


@given(st.text("aB ßİé1.,'’\"„…–<>[]|&;%-\xa0", max_size=20), st.sampled_from(["en", "de", "fr"]))
def test_tokenising_keeps_the_spelling_that_joins_a_row_to_its_caption(text, lang):
    assert spelling(_moses(lang, "moses", True)(text)) == spelling(text)
