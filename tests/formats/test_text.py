import csv
import gzip
import io
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats import text
from fairseq_emmt.formats.tables import read_table

LINE = st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), min_size=1)
CELL = st.text("ab ü,;|\"'=", min_size=1).map(str.strip).filter(bool)


@given(st.lists(LINE, min_size=1), st.sampled_from(["\n", "\r\n"]), st.booleans(), st.booleans())
def test_lines_survive_any_line_end_and_a_bom(lines, end, bom, final):
    data = (end.join(lines) + end * final).encode("utf-8-sig" if bom else "utf-8")
    assert text.decode_lines(data, "f") == [unicodedata.normalize("NFC", line) for line in lines]


@pytest.mark.parametrize("bom", [b"", b"\xef\xbb\xbf"])
def test_a_bad_byte_is_reported_on_its_own_line(bom):
    with pytest.raises(InputError, match="f, line 3: not UTF-8"):
        text.decode_lines(bom + b"a\nb\n\xfc\n", "f")


def test_the_size_limit_holds_after_unpacking(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_TEXT_BYTES", 1000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 1001))
    with pytest.raises(InputError, match="limit of 1,000 bytes"):
        text.read_lines(tmp_path / "a.gz")


def test_a_truncated_gzip_file_is_refused(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n" * 100)[:-6])
    with pytest.raises(InputError, match="not a whole gzip file"):
        text.read_lines(tmp_path / "a.gz")


def table(folder, content, **options):
    (folder / "t.csv").write_bytes(content.encode())
    return [(row.line, *row.cells.values()) for row in read_table(folder / "t.csv", ["en", "de"], **options)]


@given(st.lists(st.tuples(CELL, CELL), min_size=1), st.sampled_from("\t,;|"), st.sampled_from([0, csv.QUOTE_ALL]))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, rows, separator, quoting):
    saved = io.StringIO()
    csv.writer(saved, delimiter=separator, quoting=quoting).writerows([("DE", "En"), *(row[::-1] for row in rows)])
    assert [row[1:] for row in table(tmp_path_factory.getbasetemp(), saved.getvalue())] == rows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("My captions;;\n\nEN;DE;note\n;;\na;b;c\n", [(5, "a", "b")]),
        ('en\tde\n"open\tx\n"a" or "b"\ty\n', [(2, '"open', "x"), (3, '"a" or "b"', "y")]),
        ('en,de\n"two\nlines",x\nnext,y\n', [(2, "two\nlines", "x"), (4, "next", "y")]),
        ("en,de\na,b\nen,de\nc,d,,\n", [(2, "a", "b"), (4, "c", "d")]),
        ("en,de\nEN,b\n", [(2, "EN", "b")]),
    ],
)
def test_tables_as_people_save_them(tmp_path, content, expected):
    assert table(tmp_path, content) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("en\tde\na\tb\nc\td\te\n", "line 3: 3 cells for 2 columns"),
        ("en,de\na dog, a cat,ein Hund\n", "line 2: 3 cells for 2 columns"),
        ("en,de\nalone\n", "line 2: 1 cells for 2 columns"),
        ('en,de\na,b\n"open,x\nc,d\n', "line 3: bad quoting"),
        ('en\tde\n"S\t36\nM"\tklein\n', "line 2: a quote opens here and closes on line 3"),
        ("en,de,de\n", "line 1: 2 columns are named 'de'"),
        ("My captions\n\nen,de,de\n", "line 3: 2 columns are named 'de'"),
        ("english,german\na,b\n", "no header names the columns en and de"),
    ],
)
def test_ambiguous_tables_are_refused_at_their_line(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, content)


def test_a_table_with_no_header_takes_its_names_from_the_caller(tmp_path):
    assert table(tmp_path, "7\tb, c\ta\n", columns=["id", "de", "en"]) == [(1, "a", "b, c")]
