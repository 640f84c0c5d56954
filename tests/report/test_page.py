"""The report's page, in Chromium."""

import re
import shutil

import pytest
from sacrebleu.metrics import BLEU

from fairseq_emmt.evaluate.additions import add_entity_accuracy
from fairseq_emmt.experiment.publish import publish
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.entities import EntitySet
from fairseq_emmt.report.render import render

from browser import open_page
from commands import run
from toys import ROOT


def test_the_page_shows_the_runs_and_their_sentences(runs, toy, tmp_path):
    pytest.importorskip("systran_align")
    corpus = Corpus.open(toy)
    sources, references = (corpus.sentences("test", lang) for lang in ("en", "de"))
    add_entity_accuracy(runs, corpus)
    printed = run(f"emmt report {runs.root} -o {tmp_path}/report.html").out
    with open_page(tmp_path / "report.html") as page:
        assert page.title() == runs.plan.title and page.locator("img, link, [src]").count() == 0
        scores = page.locator(".scores:visible")
        assert scores.locator("tbody th").all_inner_texts() == [system.label for system in runs.plan.systems]
        assert scores.locator(".verdict:visible").inner_text() in printed and scores.locator(".missing").count() == 2

        def middle(node):
            return (box := node.bounding_box())["x"] + box["width"] / 2

        def assert_dots_fit_the_axis():
            ticks, dots = (scores.locator(selector).all() for selector in ("th text", ".seed"))
            (low, left), *_, (high, right) = ((float(tick.text_content()), middle(tick)) for tick in ticks)
            drawn = [low + (high - low) * (middle(dot) - left) / (right - left) for dot in dots]
            assert drawn == pytest.approx([s.values["bleu"] for one in runs if (s := one.scores("test"))], abs=0.3)

        assert_dots_fit_the_axis()
        assert page.locator(".entities:visible .seed").count() == 5
        assert (page.locator("polyline").count(), page.locator("polyline.faded").count()) == (16, 4)

        metric = BLEU(tokenize="none", smooth_method="add-k", effective_order=True)

        def mean(system, line):
            texts = [one.hypotheses("test")[line] for one in runs.of(system)]
            return sum(metric.sentence_score(text, [references[line]]).score for text in texts) / 3

        best = max(range(16), key=lambda line: mean("vo", line) - mean("text", line))
        first = page.locator("#gained article").first
        assert re.match(rf"line {best + 1}\b", first.inner_text()) and references[best] in first.inner_text()
        first.get_by_role("button").click()
        shown = page.locator("#sentence")
        assert shown.locator("dt").all_inner_texts()[2:] == [system.label for system in runs.plan.systems[:3]]
        assert all(one.hypotheses("test")[best] in shown.inner_text() for one in runs.of("text"))

        line, caption = next((n, c) for n, c in enumerate(EntitySet.open(corpus).read("test")) if c.image)
        page.fill("#find", caption.image.upper())
        marked = [sources[line].split()[word] for phrase in caption.phrases for word in phrase.words]
        assert shown.locator("mark").all_inner_texts() == marked != []
        # As typed, the full stop touches its word. The address then brings a reader to the same place.
        ending = " ".join(sources[9].split()[-4:-1])
        page.fill("#find", f"{ending.title()}.")
        assert page.inner_text("#matches") == f"1 of {sum(s.endswith(f'{ending} .') for s in sources)}"
        page.fill("#find", "")
        page.click("#next")
        page.click("#metrics button[value=chrf]")
        scores.locator("button[value=ro]").click()
        page.reload()
        assert shown.inner_text().startswith("line 2")
        assert re.search(r"<img .* scores [\d.]+ chrF above", scores.locator(".verdict:visible").inner_text())
        page.click("#systems button[value=vo]")
        page.fill("#find", "no such words")
        assert shown.inner_text() == ""

        page.click("#sets button[value=train]")
        assert scores.locator("h2").inner_text() == "Scores on train"
        page.click("#systems button[value=text]")
        assert "has no baseline" in page.inner_text("#against") and page.locator("#changed article").count() == 0
        page.click("#systems button[value=vo]")
        page.set_viewport_size({"width": 380, "height": 700})
        page.wait_for_selector(".scores.stacked:visible")
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
        edges = page.locator("td:visible").evaluate_all("all => all.map((td) => td.getBoundingClientRect().right)")
        assert len(edges) > 20 and max(edges) <= 380
        page.click("#sets button[value=test]")
        page.click("#metrics button[value=bleu]")
        assert_dots_fit_the_axis()
        page.set_viewport_size({"width": 1280, "height": 700})
        page.wait_for_selector(".scores:not(.stacked):visible")

        # The published form holds no sources or references, and gets them only from a corpus.
        publish(runs.root, tmp_path / "published")
        for given, rows in ((None, ["text only", "EMMT"]), (toy, ["source", "reference", "text only", "EMMT"])):
            render(tmp_path / "published", output=tmp_path / "report.html", sets=["test"], corpus=given)
            page.reload()
            assert first.locator("dt").all_inner_texts() == rows
            page.fill("#find", caption.image)
            assert page.inner_text("#matches").endswith("1 of 1" if given else "give emmt report its --corpus.")

        shutil.rmtree(runs.root / "text")
        render(runs, output=tmp_path / "report.html", sets=["test"])
        page.reload()
        assert page.inner_text("#against").startswith(f"EMMT against {runs.plan.system('ro').label}")

        for name in ("vo", "ro"):
            shutil.rmtree(runs.root / name)
        render(runs, output=tmp_path / "report.html")
        page.reload()
        assert scores.locator(".missing").count() == 4

        # The notes are those of the metric that is chosen.
        render(ROOT / "results/low_resource", output=tmp_path / "report.html", sets=["test2016"], systems=["t5-vo"])
        page.reload()
        for key, tested in (("bleu", ["BLEU"]), ("ter", ["TER"]), ("chrf", [])):
            page.click(f"#metrics button[value={key}]")
            assert re.findall(r"p is for (\w+)", page.inner_text("footer")) == tested

        # Reconstruction is explained, and has an axis for each language.
        render(ROOT / "results/emmt", output=tmp_path / "report.html", sets=["rebuilt"], metrics=["bleu"])
        page.reload()
        assert "not a test set" in scores.inner_text() and "Test set" not in page.inner_text("#sets")
        assert scores.locator("table").last.locator("tbody th").all_inner_texts() == ["word T", "phrase T"]
        assert scores.locator(".terms b").all_inner_texts() == ["SR", "SS", "T", "ro", "rw", "mlm"]
