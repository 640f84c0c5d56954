"""`--table` on workbooks."""

import datetime
import re
import zipfile

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font, PatternFill
from openpyxl.utils.escape import unescape
from openpyxl.worksheet.table import Table

from fairseq_emmt.catalogue.translate import translate_table
from fairseq_emmt.errors import InputError

SHEET = "xl/worksheets/sheet1.xml"


def parts(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def save(book, path, edit=lambda xml: xml):
    """`edit` gives the first sheet what other programs write, and openpyxl does not."""
    book.save(path)
    saved = parts(path)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in saved.items():
            archive.writestr(name, edit(data.decode()) if name == SHEET else data)
    return path


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def values(sheet):
    return [[unescape(v) if isinstance(v, str) else v for v in row] for row in sheet.values]


def test_only_the_new_columns_differ(shouter, tmp_path):
    day = datetime.datetime(2024, 2, 1)
    rows = [
        ["SKU", "Title", "Price"],
        ["007", " a <b>hat</b> &\nbag_x0007_", "=2*3"],
        [1e5, "=a", day],
        [3, None, "a\rb"],
    ]
    book = workbook(["Our shop"], *rows, [4, 0.5], [5, '=LOWER("Cap")'])
    sheet = book.active
    sheet["B4"].data_type, sheet["B6"].number_format, sheet["B2"].font = "s", "0%", Font(bold=True)
    for empty in ("D3", "G3"):
        sheet[empty].fill = PatternFill("solid", "FFFF00")
    sheet.column_dimensions["A"].width = 33
    sheet.column_dimensions.group("D", "Z", hidden=True)
    sheet.auto_filter.ref = "A2:C7"
    (chart := BarChart()).add_data(Reference(sheet, 1, 4, 1, 6))
    sheet.add_chart(chart, "H1")
    book.create_sheet("Notes").append(["Nothing", "to translate"])

    def calculated(xml):
        xml = re.sub(r"(2\*3</f>)<v ?(/>|></v>)", r"\1<v>6</v>", xml)
        return re.sub(r'(<c r="B7")(><f>.*?</f>)<v ?(/>|></v>)', r'\1 t="str"\2<v>cap</v>', xml)

    table, output = save(book, tmp_path / "shop.xlsx", calculated), tmp_path / "de.xlsx"
    translate_table(shouter(), table, ["title"], output)
    assert parts(output) | {SHEET: b""} == parts(table) | {SHEET: b""} and "xl/charts/chart1.xml" in parts(output)
    for data_only in (True, False):
        before, after = (openpyxl.load_workbook(path, data_only=data_only).active for path in (table, output))
        assert [row[:3] for row in values(after)] == [row[:3] for row in values(before)]
        assert after["C3"].value == (6 if data_only else "=2*3")
    assert [row[3] for row in values(after)] == [None, "Title_de", " A <B>HAT</B> &\nBAG\a", "=A", None, "50%", "CAP"]
    assert after["E2"].value == "Title_de_check" and after["D4"].data_type == "s" and after["D2"].font.bold
    assert after["G3"].fill.fgColor.rgb == "00FFFF00" and after.auto_filter.ref == "A2:E7"
    assert after.column_dimensions["A"].width == 33 and not after.column_dimensions["D"].hidden
    assert re.findall(rb'<c r="([A-Z])3"', parts(output)[SHEET]) == [b"A", b"B", b"C", b"D", b"G"]


def test_each_visible_sheet_is_translated_and_a_formatted_table_takes_in_the_new_columns(shouter, tmp_path):
    book = workbook(["Title", "N"], ["hat", 1], ["ß" * 20_000, 2])
    book.active.add_table(Table(displayName="Hats", ref="A1:B3"))
    for name in ("Bags", "Hidden"):
        for row in (["N", "Title"], [1, "bag"]):
            (book[name] if name in book else book.create_sheet(name)).append(row)
    book["Bags"].merge_cells("B2:C2")
    book["Hidden"].sheet_state = "hidden"
    translate_table(shouter(), save(book, tmp_path / "shop.xlsx"), ["Title"], tmp_path / "de.xlsx")
    hats, bags, hidden = openpyxl.load_workbook(tmp_path / "de.xlsx")
    assert (hats["C2"].value, bags["D2"].value, hidden.max_column) == ("HAT", "BAG", 2)
    assert hats["C3"].value is None and "32,767" in hats["D3"].value
    table = hats.tables["Hats"]
    assert (table.ref, table.autoFilter.ref, table.column_names) == ("A1:D3", "A1:D3", values(hats)[0])


@pytest.mark.parametrize(
    "edit",
    [
        lambda xml: re.sub(r' r="\w+"', "", xml),
        lambda xml: re.sub(r"<(/?)(?=\w)", r"<\1x:", xml).replace("xmlns=", "xmlns:x="),
        lambda xml: re.sub(r'dimension ref=".*?"', 'dimension ref="A1"', xml).replace("><", ">\n<"),
    ],
    ids=["no addresses", "a prefix", "a wrong size"],
)
def test_a_sheet_as_other_programs_write_it(shouter, tmp_path, edit):
    table = save(workbook(["N", "Title"], [1, "hat"], [2, "bag"]), tmp_path / "shop.xlsx", edit)
    translate_table(shouter(), table, ["Title"], tmp_path / "de.xlsx")
    assert [row[2] for row in values(openpyxl.load_workbook(tmp_path / "de.xlsx").active)] == ["Title_de", "HAT", "BAG"]


def test_a_formula_with_no_saved_value_is_not_taken_for_an_empty_cell(shouter, tmp_path):
    table = save(workbook(["N", "Title"], ["=1", "hat"], [2, "=B2"]), tmp_path / "shop.xlsx")
    with pytest.raises(InputError, match="sheet 'Sheet', row 3: a formula with no saved value"):
        translate_table(shouter(), table, ["Title"], tmp_path / "de.xlsx")
