"""The manual: its links lead somewhere, and its tables are those of `results/`."""

import re
import shlex

import pytest
import sacrebleu

from fairseq_emmt.cli.main import main
from fairseq_emmt.demo.ambiguous import draw_scenes, score_colours
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.prepare.text import prepare

from toys import ROOT, lines, real_data

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# A block that ends in `emmt report results/...`, and the table right after it.
TABLES = [
    found for text in PAGES.values() for found in re.findall(r"emmt (report results/.+)\n```\n\n((?:\|.*\n)+)", text)
]


def rows(text):
    return [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if re.match(r"\| *\w", line)]


def test_every_link_leads_to_a_page_and_its_heading():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name} links to {name}"
            headings = re.findall(r"^#+ (.+)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {name}#{anchor}"


def test_every_table_of_results_is_rebuilt_by_its_command(capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    for command, table in TABLES:
        assert main([*shlex.split(command), "--format", "markdown"]) == 0
        assert rows(table) == rows(capsys.readouterr().out), command
    shown = {command.split()[1] for command, _ in TABLES}
    assert shown == {f"results/{path.name}" for path in (ROOT / "results").iterdir()} - {"results/scenes"}


def test_the_table_of_drawn_scenes_is_that_of_the_published_translations(tmp_path):
    draw_scenes(tmp_path / "raw")
    data = {"train": tmp_path / "raw/train", "valid": tmp_path / "raw/valid", "tests": {"test": tmp_path / "raw/test"}}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, pretokenized=True, subwords="none")
    section = PAGES[ROOT / "docs/fusion.md"].partition("### Drawn scenes")[2].partition("###")[0]
    shown = {row[1]: {"test": float(row[3]), "shuffled": float(row[4])} for row in rows(section)[1:]}
    assert shown == {row.system: row.right for row in score_colours(ROOT / "results/scenes", corpus.root)}


@pytest.mark.parametrize(
    ("split", "name"), [("test2016", "2016_flickr"), ("test2017", "2017_flickr"), ("mscoco", "2017_mscoco")]
)
@pytest.mark.parametrize("folder", ["emmt", "lstm", "best"])
def test_the_published_translations_have_their_published_scores(folder, split, name):
    references = lines(real_data("multi30k") / f"data/task1/tok/test_{name}.lc.norm.tok.de")
    scored = [run for run in Runs.open(ROOT / "results" / folder) if run.scores(split)]
    assert scored
    for run in scored:
        bleu = sacrebleu.corpus_bleu(run.hypotheses(split), [references], tokenize="none", force=True).score
        assert bleu == pytest.approx(run.scores(split).values["bleu"])
