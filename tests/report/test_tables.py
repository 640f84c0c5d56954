"""`emmt report` as text."""

import csv
import json
import re
import shutil
import statistics
import subprocess
from dataclasses import replace
from html import unescape

import pytest
from markdown_it import MarkdownIt

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.additions import add_entity_accuracy, add_meteor
from fairseq_emmt.evaluate.compare import Spread, compare
from fairseq_emmt.evaluate.entity_accuracy import entity_accuracy
from fairseq_emmt.evaluate.score import score
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.plans import System
from fairseq_emmt.formats.runs import Runs
from fairseq_emmt.report import results
from fairseq_emmt.report.render import render
from fairseq_emmt.report.verdicts import verdicts

from commands import refused, run
from meteor import lay_out_meteor
from toys import stamps


def outputs(root, system, split="test"):
    return sorted(root.glob(f"{system}/*/hyp/{split}.txt"))


def csv_rows(runs, metric="bleu", **options):
    rows = csv.DictReader(render(runs, "csv", **{"sets": ["test"], **options}).splitlines())
    return {row["system"]: row for row in rows if row["metric"] == metric}


def test_the_figures_are_those_of_emmt_score_with_holms_correction(finished, toy):
    rows = csv_rows(finished)
    for name in ("vo", "ro"):
        expected = compare(outputs(finished, name), outputs(finished, "text"), toy / "text/test.de")
        values = [scores.bleu for scores in expected.runs]
        found = [float(rows[name][key]) for key in ("mean", "deviation", "runs", "gain", "p_unadjusted")]
        assert found == [
            statistics.fmean(values),
            statistics.stdev(values),
            len(values),
            expected.gain,
            expected.p_value,
        ]
    smaller = min(rows["vo"], rows["ro"], key=lambda row: float(row["p_unadjusted"]))
    assert float(smaller["p_value"]) == 2 * float(smaller["p_unadjusted"])
    assert csv_rows(finished, systems=[smaller["system"]]) == {smaller["system"]: smaller}
    assert (rows["late"]["runs"], rows["late"]["mean"], rows["quoted"]["published"]) == ("0", "", "36.5")
    assert rows["ro"]["label"].startswith("'=[1]")


def test_the_terminal_shows_what_is_missing_and_what_was_published(finished):
    printed = run(f"emmt report {finished} --metrics BLEU").out
    assert re.search(r"^EMMT +3 +\d\d\.\d\d ± \d\.\d\d +\+\d+\.\d\d +<0\.001 +39\.7$", printed, re.M)
    assert re.search(r"^not yet run +0 of 3 +missing$", printed, re.M) and " 2 of 3 " in printed
    assert re.search(r"^from a paper +36\.5$", printed, re.M) and "Published: Huang et al. (2021)." in printed
    assert "On test, EMMT scores " in printed and "\nvalid\n" not in printed and "tok:none" in printed


def test_the_published_form_gives_the_same_tables(finished, tmp_path):
    publish(finished, tmp_path / "published")
    assert Runs.open(tmp_path / "published").corpus() is None
    assert render(tmp_path / "published", "csv") == render(finished, "csv")


@pytest.mark.parametrize("wide", [False, True])
def test_a_label_stays_text_in_markdown(finished, wide):
    page = MarkdownIt().enable(["table", "strikethrough"]).render(render(finished, "markdown", wide=wide))
    labels = re.findall(r"<tr>\n<td>([^<]*)</td>", page)
    assert list(map(unescape, labels[:5])) == [system.label for system in Runs.open(finished).plan.systems]
    assert page.count("<table>") == 2 - wide and (">train BLEU<" in page) == wide


def test_the_latex_compiles_and_a_label_stays_text(runs, tmp_path):
    finished, (text, vo, *others) = runs.root, runs.plan.systems
    replace(runs.plan, systems=[text, replace(vo, latex=r"$\alpha$\textbf{MT}"), *others]).write(finished)
    if not (shutil.which("pdflatex") and shutil.which("pdftotext")):
        pytest.skip("needs pdflatex and pdftotext")
    run(f"emmt report {finished} -o {tmp_path}/long.tex")
    render(finished, output=tmp_path / "wide.tex", wide=True, metrics=["bleu"])
    preamble = r"\documentclass{article}\usepackage{booktabs}\pdfpagewidth=50cm"
    (tmp_path / "paper.tex").write_text(preamble + r"\begin{document}\input{long}\input{wide}\end{document}")
    result = subprocess.run(["pdflatex", "-halt-on-error", "paper"], cwd=tmp_path, capture_output=True, input=b"")
    labels = re.findall(r"newlabel\{(.*?)\}\{\{(\d)", (tmp_path / "paper.aux").read_text())
    assert labels == [("tab:toy:test", "1"), ("tab:toy:train", "2"), ("tab:toy:test:train", "3")]
    assert result.returncode == 0, result.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert (
        text.count("=[1] <img src=x onerror=alert(1)>") == text.count("& 5% | *c* $d$ #{e}") == text.count("αMT") == 3
    )
    assert f"{float(csv_rows(finished)['vo']['mean']):.2f} ± " in text and "Table 3: A <toy> & 100%" in text


def test_scores_with_other_signatures_are_neither_averaged_nor_compared(runs):
    for one in [runs.run("vo", 2), *runs.of("ro")[:2]]:
        scores = one.scores("test")
        one.write_scores("test", replace(scores, values={**scores.values, "signature": "tok:13a"}))
    rows, printed = csv_rows(runs), render(runs, sets=["test"])
    assert (rows["vo"]["runs"], rows["ro"]["runs"], rows["ro"]["gain"], rows["ro"]["p_value"]) == ("2", "2", "", "")
    assert "leaves out vo/seed2" in printed and "ro and its baseline were not scored alike" in printed


def test_a_gain_from_a_single_run_is_marked(runs):
    assert "†" not in render(runs, sets=["test"])
    shutil.rmtree(runs.root / "ro/seed2")
    printed = render(runs, sets=["train"])
    assert re.search(r" 1 of 3 .* <0\.001† ", printed) and printed.count("†") == 2
    assert render(runs, "latex", sets=["train"]).count(r"\dag{}") == 2


def test_a_corpus_with_other_references_is_refused(runs, tmp_path):
    for one in runs:
        if scores := one.scores("test"):
            one.write_scores("test", replace(scores, reference_sha256="other"))
    with pytest.raises(InputError, match="has another test.de"):
        render(runs, output=tmp_path / "page.html", sets=["test"])
    assert not (tmp_path / "page.html").exists()


@pytest.mark.parametrize(
    ("gain", "control", "sentence"),
    [
        (
            (2, 0.0001),
            (3, 0.01),
            "A scores 2.00 BLEU above B, a significant difference (p < 0.001), "
            "and real objects beat random ones (+3.00 BLEU, p = 0.010).",
        ),
        (
            (0.5, 0.02),
            (0.1, 0.6),
            "A scores 0.50 BLEU above B, a significant difference (p = 0.020, though their seeds overlap), "
            "but real objects do not significantly beat random ones (+0.10 BLEU, p = 0.600).",
        ),
        (
            (-0.5, 0.2),
            (-2, 0.01),
            "A scores 0.50 BLEU below B, not a significant difference (p = 0.200), "
            "and real objects lose to random ones (-2.00 BLEU, p = 0.010).",
        ),
        ((0, 1), None, "A ties with B, not a significant difference (p = 1.000)."),
        (None, (3, 0.01), "with A, real objects beat random ones (+3.00 BLEU, p = 0.010)."),
    ],
)
def test_the_verdict_is_one_plain_sentence(gain, control, sentence):
    def cell(name, mean, **more):
        figure = results.Figure(Spread((mean - 0.5, mean + 0.5)), [1, 2], "", "")
        return results.Cell(System(name, name, [1, 2], ["test"], **more), "test", {"bleu": figure})

    ours = cell("A", 30)
    ours.tests = {"bleu": results.Test(cell("B", 30 - gain[0]), *gain, 0)} if gain else {}
    other = cell("C", 30 - control[0] if control else 0, control="ro")
    ours.controls = {"bleu": [results.Test(other, *control, 0)]} if control else {}
    assert verdicts([ours, other]) == {"A": f"On test, {sentence}"}
    if control:  # one that the file names need have nothing to do with objects
        ours.controls = {"bleu": [results.Test(other := cell("C", 27), 3, 0.01, 0)]}
        assert "its runs beat those of C" in verdicts([ours, other])["A"]


def test_the_verdict_follows_the_metric_and_the_systems(finished):
    def verdict(**options):
        return re.findall("^On test, .*", render(finished, sets=["test"], **options), re.M)

    gain = float(csv_rows(finished, "chrf")["vo"]["gain"])
    (by_chrf,) = verdict(metrics=["chrf", "bleu"])
    assert f"EMMT scores {gain:.2f} chrF above text only (not tested)" in by_chrf and "BLEU" not in by_chrf
    assert "random ones" in verdict()[0] and "random ones" not in verdict(systems=["text", "vo"])[0]
    assert "EMMT" not in "".join(verdict(systems=["text", "ro"])) != ""


def test_entity_accuracy_is_added_once_and_does_not_depend_on_the_other_runs(runs, toy):
    pytest.importorskip("systran_align")
    assert "Entity accuracy on test" in run(f"emmt analyze entities {runs.root}").out
    expected = entity_accuracy(toy, outputs(runs.root, "vo"), outputs(runs.root, "text"), split="test")
    row = csv_rows(runs, "entity_accuracy")["vo"]
    assert (float(row["mean"]), float(row["gain"])) == (expected.accuracy.entity, expected.increment.entity)
    printed = render(runs, sets=["test"], metrics=["entities"])
    assert re.search(r"^EMMT .* (\S+)$", printed, re.M)[1] == f"{expected.difference:+.2f}"
    assert f"aligner:{expected.aligner}|entities:gold" in printed
    before, stored = stamps(runs.root), runs.root / "vo/seed2/scores/test.entities.json"
    assert add_entity_accuracy(runs, Corpus.open(toy)) == 0 and stamps(runs.root) == before
    content = stored.read_bytes()
    stored.unlink()
    assert add_entity_accuracy(runs, Corpus.open(toy)) == 1 and stored.read_bytes() == content


def test_meteor_is_added_to_finished_runs(runs, toy, tmp_path):
    folder, only = lay_out_meteor(tmp_path / "meteor"), replace(runs.plan.system("vo"), seeds=[1], decodings=["test"])
    replace(runs.plan, systems=[only], decodings=runs.plan.decodings[1:2]).write(runs.root)
    expected = score(outputs(runs.root, "vo")[0], toy / "text/test.de", meteor=folder)
    printed = run(f"emmt analyze meteor {runs.root} --meteor {folder}").out
    assert f" {expected.meteor:.2f}\n" in printed and expected.meteor_signature in printed
    assert add_meteor(Runs.open(runs.root), Corpus.open(toy), folder) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sets": ["tst"]}, "it has valid, test"),
        ({"systems": ["x"]}, "it has text, vo"),
        ({"metrics": ["comet"]}, "takes bleu"),
        ({"metrics": ["meteor"]}, "emmt analyze meteor"),
        ({"output": "report.pdf"}, "end the name in"),
        ({"output": "/nonexistent/report.md"}, "cannot write"),
    ],
)
def test_bad_options_are_refused(finished, options, message):
    with pytest.raises(InputError, match=message):
        render(finished, **{"sets": ["test"], **options})


def test_damaged_scores_and_other_folders_are_refused(runs):
    path = runs.root / "vo/seed1/scores/test.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"statistics": {}}))
    assert "vo/seed1/scores: the scores of test are damaged" in refused(f"emmt report {runs.root}")
    assert "experiment.json does not exist" in refused(f"emmt report {runs.root}/vo")
