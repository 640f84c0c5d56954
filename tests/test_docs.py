"""The manual: its links lead somewhere, and its tables and the README's figures are those of `results/`."""

import io
import re
import shlex
from contextlib import redirect_stdout

import numpy as np
import pytest
import sacrebleu
from scipy import optimize, stats
from tabulate import tabulate

from fairseq_emmt.cli.main import main
from fairseq_emmt.demo.ambiguous import draw_scenes, score_colours
from fairseq_emmt.evaluate.significance import bleu
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.prepare.text import prepare

from toys import ROOT, lines, real_data

PAGES = {path: path.read_text("utf-8") for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
# A block that ends in `emmt report results/...`, and the table right after it.
TABLES = [
    found for text in PAGES.values() for found in re.findall(r"emmt (report results/.+)\n```\n\n((?:\|.*\n)+)", text)
]
# The README's scores, in its order: the folder of `results/`, the system, and whether it is ours or the paper's.
README_SCORES = [
    ("pivot", "linked", "ours"),
    ("pivot_reverse", "linked", "ours"),
    ("emmt", "word-SR", "ours"),
    ("emmt", "text", "ours"),
    ("emmt", "word-SR", "published"),
    ("emmt", "text", "published"),
    ("emmt", "word-SR-ro", "ours"),
    ("best", "single", "ours"),
    ("best", "mixture", "ours"),
    ("descriptions", "both", "ours"),
    ("public", "t5", "ours"),
    ("public", "t5-base", "ours"),
]


def rows(text):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines() if re.match(r"\| *\w", line)]


def test_every_link_leads_to_a_page_and_its_heading():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists() and not (name and target == page), f"{page.name} links to {name}"
            headings = re.findall(r"^#+ (.+)", PAGES.get(target, ""), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in ["", *anchors], f"{page.name} links to {name}#{anchor}"


def rebuilt(command, header):
    """The report's table, cut down to these columns, from left to right.

    Of a wide table's columns, `test2016` stands for `test2016 BLEU`, and `p` for the next that ends so.
    """
    with redirect_stdout(io.StringIO()) as printed:
        assert main([*shlex.split(command), "--format", "markdown"]) == 0
    columns = zip(*rows(printed.getvalue()), strict=True)
    chosen = [
        next(cells for title, *cells in columns if title in (name, f"{name} BLEU") or title.endswith(f" {name}"))
        for name in header
    ]
    sides = ["left" if name in ("System", "Baseline") else "right" for name in header]
    return tabulate(zip(*chosen, strict=True), header, "pipe", disable_numparse=True, colalign=sides) + "\n"


def test_every_table_of_results_is_rebuilt_by_its_command(monkeypatch):
    monkeypatch.chdir(ROOT)
    for command, table in TABLES:
        right = rebuilt(command, rows(table)[0])
        assert rows(table) == rows(right), f"emmt {command} gives:\n{right}"
    shown = {command.split()[1] for command, _ in TABLES}
    assert shown == {f"results/{path.name}" for path in (ROOT / "results").iterdir()} - {"results/scenes"}


def test_the_readme_s_scores_are_those_of_test2016():
    """A score is any number such as 39.2 in a paragraph or list item that speaks of BLEU."""
    passages = [passage for passage in re.split(r"\n\n|\n- ", PAGES[ROOT / "README.md"]) if "BLEU" in passage]
    shown = re.findall(r"(?<![\d.])\d\d\.\d(?!\d)", " ".join(passages))
    expected = []
    for folder, system, whose in README_SCORES:
        runs = Runs.open(ROOT / "results" / folder)
        ours = np.mean([run.scores("test2016").values["bleu"] for run in runs.of(system) if run.scores("test2016")])
        expected.append(f"{ours if whose == 'ours' else runs.plan.system(system).published['test2016']['bleu']:.1f}")
    assert shown == expected


def test_the_gains_that_three_seeds_can_detect_follow_from_the_published_runs():
    runs, rng = Runs.open(ROOT / "results/emmt"), np.random.RandomState(0)
    section = PAGES[ROOT / "docs/results.md"].partition("### What three seeds can detect")[2].partition("##")[0]
    paired = stats.norm.isf(0.025 / (len(runs.plan.systems) - 1)) + stats.norm.ppf(0.8)
    t_test = optimize.brentq(lambda size: stats.nct.sf(stats.t.isf(0.025, 4), 4, size * 1.5**0.5) - 0.8, 1, 5)
    assert f"{paired:.2f} deviations" in section and f"{t_test:.2f} deviations" in section and len(rows(section)) == 4
    for split, *shown in rows(section)[1:]:
        scores = {
            system.name: [*filter(None, (run.scores(split) for run in runs.of(system.name)))]
            for system in runs.plan.systems
        }
        counts = np.stack([run.statistics["bleu"] for run in scores["text"] + scores["word-SR"]])
        halves = np.array([counts[rng.rand(*counts.shape[:2]).argsort(0) < 3].sum(0) for _ in range(1000)])
        chance = np.std(bleu(halves) - bleu(counts.sum((0, 1)) - halves))
        seeds = [[run.values["bleu"] for run in system] for system in scores.values() if system]
        spread = np.sqrt(sum(len(s) * np.var(s) for s in seeds) / sum(len(s) - 1 for s in seeds))
        text, ours = (runs.plan.system(name).published[split]["bleu"] for name in ("text", "word-SR"))
        assert list(map(float, shown)) == pytest.approx([paired * chance, t_test * spread, ours - text], abs=0.07)


def test_the_table_of_drawn_scenes_is_that_of_the_published_translations(tmp_path):
    draw_scenes(tmp_path / "raw")
    data = {"train": tmp_path / "raw/train", "valid": tmp_path / "raw/valid", "tests": {"test": tmp_path / "raw/test"}}
    corpus = prepare(tmp_path / "corpus", "en", "de", **data, pretokenized=True, subwords="none")
    section = PAGES[ROOT / "docs/fusion.md"].partition("### Drawn scenes")[2].partition("###")[0]
    shown = {row[0]: {"test": float(row[2]), "shuffled": float(row[3])} for row in rows(section)[1:]}
    assert shown == {row.system: row.right for row in score_colours(ROOT / "results/scenes", corpus.root)}


TEST_FILES = {"test2016": "2016_flickr", "test2017": "2017_flickr", "mscoco": "2017_mscoco"}
ON_ALL = ("emmt", "lstm", "best", "descriptions", "paraphrases", "public", "students")
SCORED = [(folder, split) for folder in ON_ALL for split in TEST_FILES]


@pytest.mark.parametrize(("folder", "split"), [*SCORED, ("pivot", "test2016"), ("pivot_reverse", "test2016")])
def test_the_published_translations_have_their_published_scores(folder, split):
    runs = Runs.open(ROOT / "results" / folder)
    name = f"test_{TEST_FILES[split]}.lc.norm.tok.{runs.plan.target_lang}"
    references = lines(real_data("multi30k") / "data/task1/tok" / name)
    scored = [run for run in runs if run.scores(split)]
    assert scored
    bleu = sacrebleu.BLEU(tokenize="none", force=True, references=[references])
    for run in scored:
        assert bleu.corpus_score(run.hypotheses(split), None).score == pytest.approx(run.scores(split).values["bleu"])
