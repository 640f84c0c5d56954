"""`--table` on CSV, TSV and JSON Lines."""

import csv
import functools
import gzip
import io
import json
import os
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_emmt.catalogue.translate import Outcome, translate_table
from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.requests import FLAGS

from commands import attempt, refused, run
from faults import watch_table
from toys import contents, lines, stamps

UNSURE = FLAGS["uncertain"]
WORDS = st.sampled_from(["hat", "é", "007", "1E5", '13"', '"', ",", ";", "|", "\t", "\n", "a b", "<b>", "}", "\\"])
CELLS = st.lists(WORDS, max_size=4).map(lambda words: "x".join(words))


def translated(translator, name, data, columns=("Title",)):
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, name)).write_bytes(data if isinstance(data, bytes) else data.encode())
        translate_table(translator, table, columns, output := Path(folder, f"de-{name}"))
        return output.read_bytes() if isinstance(data, bytes) else output.read_bytes().decode()


@given(
    st.lists(st.tuples(CELLS, CELLS, CELLS), max_size=5),
    st.sampled_from(",;|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["", "\ufeff"]),
)
def test_csv_is_what_its_own_writer_would_have_made_of_the_longer_rows(shouter, rows, separator, quoting, end, mark):
    def written(rows):
        csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator=end).writerows(rows)
        return mark + text.getvalue()

    header = ["Title", "SKU", "Body (HTML)"]
    longer = [[*header, "Body (HTML)_de", "Body (HTML)_de_check", "Title_de", "Title_de_check"]]
    longer += [[*row, *(c for n in (2, 0) for c in (row[n].upper() * bool(row[n].strip()), ""))] for row in rows]
    assert translated(shouter(), "shop.csv", written([header, *rows]), ["body (html)", "Title"]) == written(longer)


# A cell with both a tab and a line break can look just like two rows with a stray quote each, and is refused.
@given(st.lists(st.tuples(*[CELLS.filter(lambda cell: not {"\t", "\n"} <= set(cell))] * 2), max_size=5))
def test_tsv_from_a_spreadsheet_reads_back_whole(shouter, rows):
    rows = [["Title", "SKU"], *([f"a{title}z", sku] for title, sku in rows)]
    csv.writer(text := io.StringIO(), "excel-tab").writerows(rows)
    found = list(csv.reader(io.StringIO(translated(shouter(), "shop.tsv", text.getvalue()), ""), "excel-tab"))
    assert found[1:] == [[*row, row[0].upper(), ""] for row in rows[1:]]


@given(st.lists(st.dictionaries(st.sampled_from(["Title", "SKU"]), CELLS), max_size=4), st.booleans(), st.booleans())
def test_json_lines_are_what_their_own_writer_would_have_made(shouter, records, escaped, compact):
    records = [{"Title": "=café", "Price": 19.0, "Tags": ["a"]}, *filter(None, records)]
    dumps = functools.partial(json.dumps, ensure_ascii=escaped, separators=(",", ":") if compact else None)
    longer = [
        {**one, "Title_de": (text := one.get("Title", "")).upper() * bool(text.strip()), "Title_de_check": ""}
        for one in records
    ]
    found = translated(shouter(), "shop.jsonl", "\n".join(map(dumps, records)))
    assert found == "\n".join(map(dumps, longer))


@pytest.mark.parametrize(
    ("name", "table", "expected"),
    [
        (
            "above.csv",
            'sep=;\nOur shop\n\nSKU; title \n"007";hat?\n\n;\nSKU;Title\n1;bag',
            "sep=;\nOur shop\n\nSKU; title ;title_de;title_de_check\n"
            f'"007";hat?;HAT?;{UNSURE}\n\n;;;\nSKU;Title;title_de;title_de_check\n1;bag;BAG;',
        ),
        ("spare.csv", 'Title,N\nhat,1,\nbag,"2" \n', 'Title,N,,Title_de,Title_de_check\nhat,1,,HAT,\nbag,"2",,BAG,\n'),
        ("mac.csv", 'Title,N\r"a\rb",1\r', 'Title,N,Title_de,Title_de_check\r"a\rb",1,"A\rB",\r'),
        ("breaks.csv", 'Title,N\r\n"a\r\nb",1\r\n', 'Title,N,Title_de,Title_de_check\r\n"a\r\nb",1,"A\r\nB",\r\n'),
        ("nfd.csv", "Title,N\ne\u0301,e\u0301\n", "Title,N,Title_de,Title_de_check\ne\u0301,e\u0301,É,\n"),
        ("titled.csv", "Title\nN,Title\n1,hat", "Title\nN,Title,Title_de,Title_de_check\n1,hat,HAT,"),
        ("one.csv", 'Title\n"a, b"\n', 'Title,Title_de,Title_de_check\n"a, b","A, B",\n'),
        ("typed.csv", "Title\na, b\n", "Title;Title_de;Title_de_check\na, b;A, B;\n"),
        ("plain.tsv", 'Title\tN\na 13" b\t"1\n', 'Title\tN\tTitle_de\tTitle_de_check\na 13" b\t"1\tA 13" B\t\n'),
        (
            "formulas.csv",
            "Title,N\n=a,=1\n-b,2\n@c,3\n+d,4\n",
            "Title,N,Title_de,Title_de_check\n=a,=1,'=A,\n-b,2,'-B,\n@c,3,'@C,\n+d,4,'+D,\n",
        ),
        (
            "exact.jsonl",
            '\ufeff{"p": 89.90, "Title": "a\\r\\nb" } \r\n\r\n{}\n',
            '\ufeff{"p": 89.90, "Title": "a\\r\\nb" , "Title_de": "A\\r\\nB", "Title_de_check": ""} \r\n\r\n'
            '{"Title_de":"","Title_de_check":""}\n',
        ),
    ],
)
def test_every_other_byte_stays(shouter, name, table, expected):
    assert translated(shouter(), name, table) == expected


def test_a_gzipped_table_may_have_a_huge_cell(shouter):
    row = f"hat,{'x' * 200_000}"
    found = translated(shouter(), "shop.csv.gz", gzip.compress(f"Title,Image\n{row}\n".encode()))
    assert gzip.decompress(found).decode().splitlines()[1] == f"{row},HAT,"


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("a.csv", "Our shop\nName;Price\nhat;1", "has no column 'Title'; its columns seem to be 'Name', 'Price'"),
        ("a.csv", "", "it is empty"),
        ("a.csv", "Title,title\na,b", "line 1: 2 columns are named 'Title'"),
        ("a.csv", "Title,Title_de\na,mine", "line 1: there is already a column 'Title_de'"),
        ("a.csv", "Title,N\nhat,1\nhat, red,2", "line 3: 3 cells for 2 columns"),
        ("a.csv", 'Title,N\nhat,1\n"hat,2', "line 3: bad quoting"),
        ("a.csv", "Title,N\nhat,1\ncafé,2".encode("cp1252"), "line 3: not UTF-8"),
        ("a.jsonl", '{"Title": "a"}\n{"Title": ["b"]}', "line 2: a list"),
        ("a.json", '[\n{"Title": "a"}\n]', "--table takes JSON Lines"),
        ("a.ods", "", "--table takes CSV"),
        ("a.xlsx", "Title", "not a whole workbook"),
    ],
)
def test_a_bad_table_is_refused_before_anything_is_translated(shouter, tmp_path, name, table, message):
    (tmp_path / name).write_bytes(table if isinstance(table, bytes) else table.encode())
    with pytest.raises(InputError, match=message):
        translate_table(translator := shouter(), tmp_path / name, ["Title"], tmp_path / f"de-{name}")
    assert not translator.sent and os.listdir(tmp_path) == [name]


def test_a_text_is_translated_once_and_a_finished_table_not_again(shouter, tmp_path):
    texts = [f"hat number {n} {'x' * 100}" for n in range(400)]
    rows = [f"{text},{texts[0]}" for text in [*texts, *texts, "fail", "why?"]]
    (table := tmp_path / "shop.csv").write_text("\n".join(["A,B", *rows]))
    again = functools.partial(translate_table, translator := shouter(), table, ["A", "B"], tmp_path / "de.csv")
    assert again() == Outcome(cells=1604, flagged=1, failed=1) and translator.sent == [*texts, "fail", "why?"]
    assert lines(tmp_path / "de.csv")[-2].split(",")[2:4] == ["", "not translated: it failed"]
    before = stamps(tmp_path)
    assert again() is None and stamps(tmp_path) == before
    translator.fingerprint = "with a glossary"
    assert again() and len(translator.sent) == 804


def test_a_table_that_is_edited_meanwhile_keeps_each_translation_in_its_row(shouter, tmp_path):
    (table := tmp_path / "shop.csv").write_text("Title,N\nhat,1\nbag,2\n")
    translator, run = shouter(), shouter().run
    translator.run = lambda requests: table.write_text("N,Title\n3,cap\n2,bag\n") and run(requests)
    translate_table(translator, table, ["Title"], tmp_path / "de.csv")
    assert lines(tmp_path / "de.csv")[1:] == ["3,cap,CAP,", "2,bag,BAG,"]


def test_after_a_kill_it_continues_but_not_with_another_memory(echo, tmp_path):
    texts = [f"The dog {n}. The fox." for n in range(20)]
    (tmp_path / "shop.csv").write_text("\n".join(["Title,N", *(f"{text},1" for text in texts)]))
    (tmp_path / "memory.csv").write_text("en,de\nThe fox.,Der Fuchs.")
    command = f"emmt translate {echo} --table shop.csv --column Title -o de.csv"
    killed = attempt(command, cwd=tmp_path, before=functools.partial(watch_table, "first", 3))
    assert killed.status == -signal.SIGKILL and not (tmp_path / "de.csv").exists()
    other = attempt(command, "--memory", "memory.csv", cwd=tmp_path, before=functools.partial(watch_table, "other", 1))
    assert other.status == -signal.SIGKILL and texts[0] in json.loads(lines(tmp_path / "other")[0])

    result = run(command, cwd=tmp_path, before=functools.partial(watch_table, "second"))
    assert "20 cells translated" in result.out and "20/20" in result.err
    batches = [*lines(tmp_path / "first")[:2], *lines(tmp_path / "second")]
    assert [text for batch in batches for text in json.loads(batch)] == texts
    assert [row.split(",")[2] for row in lines(tmp_path / "de.csv")[1:]] == [text.lower() for text in texts]
    assert not list(tmp_path.glob("*.partial")) and "up to date" in run(command, cwd=tmp_path).out


def test_neither_the_table_nor_a_reviewer_s_edits_are_ever_replaced(echo, tmp_path):
    (tmp_path / "shop.csv").write_text("Title,N\nA dog.,1\n")
    (tmp_path / "mine.csv").write_text("mine")
    command = f"emmt translate {echo} --table shop.csv --column Title"
    run(command, "-o", "de.csv", cwd=tmp_path)
    (tmp_path / "de.csv").write_text("Title,N,Title_de,Title_de_check\nA dog.,1,Ein Hund.,ok\n")
    before = contents(tmp_path)
    for options, message in [
        ("-o de.csv", "has changed since"),
        ("-o shop.csv", "which this command reads"),
        ("-o mine.csv", "is no translated table"),
        ("-o de.xlsx", "name it de.csv"),
        ("", "go together"),
    ]:
        assert message in refused(f"{command} {options}", cwd=tmp_path)
    assert contents(tmp_path) == before


def test_the_benchmark_measures_both_sizes(echo):
    rows = json.loads(run(f"emmt bench table {echo} --rows 10 --kind xlsx --json").out)
    assert [row["rows"] for row in rows] == [1, 10] and all(20 < row["peak_memory_mb"] < 5000 for row in rows)
