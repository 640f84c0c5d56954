"""The manual's commands for a catalogue. All but training run with only what the export's requirements.txt names."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import openpyxl
import pytest

from commands import run, started
from toys import ROOT, lines, link_distribution

PAGE = (ROOT / "docs/translate.md").read_text("utf-8").partition("## Translating a catalogue")[2].partition("\n## ")[0]


def blocks(kind):
    return re.findall(rf"```{kind}\n(.*?)```", PAGE, re.DOTALL)


def read(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not on the PATH")
def test_from_the_shop_s_export_to_the_server(echo, tmp_path):
    draft, final, train, serve, curl = (shlex.split(block.replace("\\\n", "")) for block in blocks("sh"))
    shop, libraries = shutil.copytree(ROOT / "docs/shop", tmp_path / "shop"), tmp_path / "libraries"
    assert blocks("csv") == [(shop / "glossary.csv").read_text()]
    (shop / "model").symlink_to(echo)
    libraries.mkdir()
    (libraries / "fairseq_emmt").symlink_to(ROOT / "fairseq_emmt")
    for name in re.findall(r"^[\w-]+", (echo / "requirements.txt").read_text(), re.MULTILINE):
        link_distribution(name, libraries)
    python, variables = [sys.executable, "-S"], {"PYTHONPATH": str(libraries)}  # -S leaves out site-packages

    def without_torch(command):
        subprocess.run([*python, "-m", "fairseq_emmt", *command[1:]], cwd=shop, env=os.environ | variables, check=True)

    without_torch(draft)
    products, rows = read(shop / "products.csv"), read(shop / "draft.csv")
    assert [{name: row[name] for name in products[0]} for row in rows] == products
    assert rows[2]["Description_de"].lower() == products[2]["Description"].lower()  # this model copies
    assert re.findall("<.*?>", rows[0]["Description_de"]) == ["<p>", "<b>", "</b>", "</p>"]
    assert "Alder Creek" in rows[0]["Description_de"] and rows[3]["Title_de"] == "Stofftasche"

    # The reviewer's spreadsheet saves with semicolons, and spoils the SKUs.
    approved = dict(re.findall(r"^\| (.+) \| (.+) \| ok \|$", PAGE, re.MULTILINE))
    boots = "<p>Stiefel für Kinder.</p>\n<p>Die Füße bleiben trocken.</p>"
    for row in rows[1:]:
        row["SKU"] = int(row["SKU"])
        row["Title_de"], row["Title_de_check"] = (
            approved.get(row["Title"], "Vielleicht"),
            "OK" * (row["Title"] in approved),
        )
    rows[2] |= {"Description_de": boots, "Description_de_check": "ok "}
    with (shop / "reviewed.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([rows[0], *(row.values() for row in rows)])

    without_torch(final)
    rows = read(shop / "final.csv")
    assert [row["Title_de"] for row in rows] == [approved.get(row["Title"], "yellow rubber boots") for row in products]
    assert (rows[0]["SKU"], rows[2]["Description_de"], rows[4]["Title_de_check"]) == ("00417", boots, "")

    outcome = json.loads(run(*train, "--json", "--options=--max-epoch 1", cwd=shop).out)
    assert outcome["pairs"] + outcome["held_out"] == len(approved) + 2  # and the two paragraphs

    with started(*serve[2:], log=tmp_path / "log", python=python, variables=variables, cwd=shop) as url:
        command = [word.replace("http://127.0.0.1:5000/", url) for word in curl]
        assert url in command[2] and json.loads(subprocess.check_output(command)) == json.loads(*blocks("json"))
        assert b"stofftasche" in subprocess.check_output([*command[:-1], "q=A red tote bag."]).lower()
    assert not any("Wollpullover" in line for line in lines(tmp_path / "log"))

    # A workbook goes round in the same way.
    book = openpyxl.Workbook()
    for row in (["Title", "Description"], ["-A red hat", "A box."]):
        book.active.append(row)
    book.save(shop / "products.xlsx")
    without_torch([word if "glossary" in word else word.replace(".csv", ".xlsx") for word in draft])
    book = openpyxl.load_workbook(shop / "draft.xlsx")
    book.active["C2"], book.active["D2"] = "-Ein roter Hut", "ok"
    book.save(shop / "draft.xlsx")
    assert run("emmt translate model --memory draft.xlsx", cwd=shop, stdin="-A red hat\n").out == "-Ein roter Hut\n"
