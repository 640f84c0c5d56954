import json

import numpy as np
import pytest

from fairseq_emmt.evaluate.awareness import awareness_of_outputs
from fairseq_emmt.evaluate.meteor import MeteorProgram
from fairseq_emmt.evaluate.score import score

from commands import run
from meteor import lay_out_meteor
from toys import CASES, lines, real_data

REFERENCE = CASES / "text/clean.de"


@pytest.fixture
def folder(tmp_path):
    return lay_out_meteor(tmp_path / "meteor 1.5")


def test_the_score_follows_the_german_formula_with_the_folders_table(folder, tmp_path):
    (tmp_path / "hyp").write_text("Wuffi läuft schnell\n", "utf-8")
    (tmp_path / "ref.de").write_text("hund läuft\n", "utf-8")
    precision, recall = 1.2 / 3, 1.2 / 2  # a paraphrase counts 0.2
    expected = 100 * precision * recall / (0.95 * precision + 0.05 * recall) * (1 - 0.55 * 1 / 2)
    found = json.loads(run("emmt score hyp --ref ref.de --json --meteor", folder, cwd=tmp_path).out)
    assert found["meteor"] == pytest.approx(expected)
    assert found["meteor_signature"].startswith("version:1.5|flags:-l de|norm:lc+13a|table:")
    result = awareness_of_outputs(tmp_path / "ref.de", [tmp_path / "hyp"], tmp_path / "ref.de", meteor=folder)
    assert result.awareness == pytest.approx(1 - expected / 100) and result.metric.startswith("METEOR")


def test_each_sentence_takes_its_best_reference(folder):
    outputs = ["a b", "c d"]
    assert MeteorProgram(folder, "tr").score(outputs, ["a b", "x"], ["y", "c d"]) == (pytest.approx(100), [1, 1])


@pytest.mark.parametrize(("stop", "norm"), [(".", "lc+13a"), (" .", "no")])
def test_only_raw_text_is_tokenised(folder, tmp_path, stop, norm):
    (tmp_path / "hyp").write_text("köpek koşuyor .\n", "utf-8")
    (tmp_path / "ref.tr").write_text(f"köpek koşuyor{stop}\n", "utf-8")
    found = score(tmp_path / "hyp", tmp_path / "ref.tr", meteor=folder)
    assert found.meteor == pytest.approx(100) and found.meteor_signature.endswith(f"|norm:{norm}")


def test_segments_that_need_no_paraphrase_get_their_published_scores(folder):
    output = real_data("system_outputs") / "elliott2018_val/decinit/decinit.val.tok.de.congruent"
    references = lines(real_data("multi30k") / "data/task1/tok/val.lc.norm.tok.de")
    _, segments = MeteorProgram(folder, "de").score(lines(output), references)
    assert np.isclose(segments, np.loadtxt(f"{output}.scores"), atol=1e-9).mean() > 0.6
    assert round(np.mean(segments), 4) == 0.5801


@pytest.mark.parametrize("lacking", ["meteor-1.5.jar", "paraphrase-de.gz", "`java`", "language 'xx'", "gave no score"])
def test_without_meteor_there_is_a_reason_and_bleu(lacking, tmp_path, monkeypatch, caplog):
    (tmp_path / "data").mkdir()
    for path in (tmp_path / "meteor-1.5.jar", tmp_path / "data/paraphrase-de.gz", tmp_path / "java"):
        if path.name not in lacking:
            path.write_text("#!/bin/sh\nexit 1\n")
            path.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    scores = score(REFERENCE, REFERENCE, meteor=tmp_path, lang="xx" if "xx" in lacking else None)
    assert (round(scores.bleu), scores.meteor, scores.meteor_signature) == (100, None, None)
    assert "no METEOR" in caplog.text and lacking in caplog.text
