import json
import re
import shlex
import shutil
import subprocess

import pytest

from fairseq_emmt.cli.main import build_parser
from fairseq_emmt.evaluate.score import score
from fairseq_emmt.prepare.text import prepare

from commands import refused, run
from toys import CASES, lines, real_data

REFERENCE = CASES / "text/clean.de"


@pytest.mark.parametrize("count", [1, 2])
def test_scores_and_signatures_are_those_of_the_sacrebleu_command(tmp_path, count):
    hyp, references, text = tmp_path / "hyp", [REFERENCE, tmp_path / "more"][:count], REFERENCE.read_text("utf-8")
    hyp.write_text(text.replace("roter", "blauer").replace("nicht .", ""), "utf-8")
    (tmp_path / "more").write_text(text.replace("roter", "sehr blauer").replace("nicht .", "nie"), "utf-8")
    command = ["sacrebleu", *references, "-i", hyp, *"-m bleu chrf ter -tok none -s none --force -w 4".split()]
    bleu, chrf, ter = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = json.loads(run(f"emmt score {hyp} --json", *(f"--ref={path}" for path in references)).out)
    assert (round(ours["bleu"], 4), round(ours["chrf"], 4)) == (bleu["score"], chrf["score"])
    assert (ours["signature"], ours["chrf_signature"]) == (bleu["signature"], chrf["signature"])
    assert (round(ours["ter"], 4), ours["ter_signature"]) == (ter["score"], ter["signature"])


@pytest.mark.parametrize("name", ["bom.de", "joined_bom.de", "crlf.de", "nfd.de", "u2028.de", "nbsp.de", "clean.de.gz"])
def test_the_form_of_a_file_does_not_change_its_score(name):
    assert score(CASES / "text" / name, REFERENCE).bleu == pytest.approx(100)


def test_empty_lines_after_the_last_sentence_are_ignored():
    padded = CASES / "text/trailing_blank.de"
    assert score(padded, REFERENCE) == score(REFERENCE, padded) == score(REFERENCE, REFERENCE)


def test_an_empty_line_is_a_line():
    assert 0 < score(CASES / "text/empty_line.de", REFERENCE).bleu < 100


@pytest.mark.parametrize("options", [[], ["--subset"]])
def test_unequal_files_are_refused(options):
    assert "short.de has 3 sentences" in refused(f"emmt score {CASES}/text/short.de --ref {REFERENCE}", *options)
    more = f"--ref {REFERENCE} --ref {CASES}/text/short.de"
    assert "short.de has 3 lines" in refused(f"emmt score {REFERENCE} {more}", *options)


def test_generate_output_is_put_in_corpus_order(tmp_path):
    references, log = lines(REFERENCE), tmp_path / "log"
    rows = [f"S-{n}\tx\nD-{n}\t-0.1\t{references[n]}\nD-{n}\t-0.9\tsecond best\n" for n in (2, 0, 3, 1)]
    log.write_text("".join(rows), "utf-8")
    assert "BLEU 100.00" in run(f"emmt score {log} --ref {REFERENCE} --save {tmp_path}/hyp").out
    assert lines(tmp_path / "hyp") == references
    log.write_text("".join(rows[:3]), "utf-8")
    assert "--subset" in refused(f"emmt score {log} --ref {REFERENCE}")
    assert score(log, REFERENCE, subset=True).bleu == pytest.approx(100)
    log.write_text("".join(rows * 2), "utf-8")
    assert "two runs" in refused(f"emmt score {log} --ref {REFERENCE}")


@pytest.mark.parametrize(
    "output",
    [
        "▁ein ▁ro ter ▁ball ▁für ▁5 ▁ <0xE2> <0x82> <0xAC> ▁.",
        "ein roter ball für 5 <0xE2><0x82><0xAC> .",
        "ein ro@@ ter b@@ all für 5 € .",
    ],
)
def test_subwords_are_merged_on_either_side(output, tmp_path):
    (tmp_path / "pieces").write_text(output, "utf-8")
    (tmp_path / "words").write_text("ein roter ball für 5 € .", "utf-8")
    expected = score(tmp_path / "words", tmp_path / "words")
    assert score(tmp_path / "pieces", tmp_path / "words") == score(tmp_path / "words", tmp_path / "pieces") == expected


def test_subwords_in_a_few_lines_are_refused(tmp_path):
    (tmp_path / "hyp").write_text("ein ball\n▁ein ▁b all\nein ball\nein ball\n", "utf-8")
    assert "sentence 2 has SentencePiece's mark" in refused(f"emmt score {tmp_path}/hyp --ref {REFERENCE}")


@pytest.mark.parametrize("name", ["ref.zh", "ref.txt"])
def test_a_chinese_reference_gets_the_chinese_tokeniser(name, tmp_path):
    shutil.copy(CASES / "score/ref.zh", tmp_path / name)
    printed = run(f"emmt score {CASES}/score/hyp.txt --ref {name} --baseline {name}", cwd=tmp_path).out
    assert "BLEU 77.85" in printed and "tok:zh" in printed


def test_raw_text_scores_the_same_inside_a_corpus_and_outside(scenes, tmp_path):
    data = {"train": scenes / "valid", "valid": scenes / "test"}
    inside = prepare(tmp_path / "c", "en", "de", tokenizer="lossless", **data).root / "text/valid.de"
    (tmp_path / "hyp").write_text(inside.read_text("utf-8").replace(".", "!"), "utf-8")
    found = score(tmp_path / "hyp", inside)
    assert found == score(tmp_path / "hyp", scenes / "test.de") and "tok:13a" in found.signature


def test_each_file_may_be_a_pipe(tmp_path):
    line = f"python -m fairseq_emmt score <(cat {REFERENCE}) --ref <(cat {REFERENCE}) --baseline {REFERENCE} --save out"
    result = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "BLEU 100.00" in result.stdout and lines(tmp_path / "out") == lines(REFERENCE)


def test_save_replaces_only_its_own_file(tmp_path):
    for name in ("hyp", "notes"):
        shutil.copy(REFERENCE, tmp_path / name)
        assert "choose another name" in refused(f"emmt score hyp --ref {REFERENCE} --save {name}", cwd=tmp_path)
    for _ in range(2):
        run(f"emmt score hyp --ref {REFERENCE} --save saved", cwd=tmp_path)
    assert lines(tmp_path / "saved") == lines(REFERENCE)


@pytest.mark.parametrize(
    ("output", "reference", "warning"),
    [
        ("Ein roter Ball .", "ein roter ball .", "casing"),
        ("ein roter ball .", "Ein roter Ball .", "casing"),
        ("ein roter ball.", "ein roter ball .", "it is not, and the reference is tokenised"),
        ("ein roter ball .", "ein roter ball.", "it is, and the reference is not tokenised"),
        ('ein " ball " .', "ein &quot; ball &quot; .", 'writes " where the reference writes &quot;'),
        ("ein t @-@ shirt .", "ein t-shirt .", "writes @-@ where the reference writes -"),
        ("ein ball", "ein &quot; t-shirt &quot; .", None),
    ],
)
def test_text_that_was_prepared_unlike_the_reference_draws_one_warning(output, reference, warning, tmp_path):
    (tmp_path / "hyp").write_text(output)
    (tmp_path / "ref").write_text(reference)
    found = score(tmp_path / "hyp", tmp_path / "ref").warnings
    assert [warning in text for text in found] == ([True] if warning else [])


def test_seeds_are_averaged_and_tested_against_the_baselines(tmp_path):
    for name, wrong in (("ref", 0), ("a", 3), ("b", 5), ("c", 20), ("d", 22)):
        (tmp_path / name).write_text(
            "ein roter ball fällt .\n" * wrong + "ein roter ball liegt .\n" * (30 - wrong), "utf-8"
        )
    a, b, c, d = (score(tmp_path / name, tmp_path / "ref").bleu for name in "abcd")
    found = json.loads(run("emmt score a b --ref ref --baseline c d --json", cwd=tmp_path).out)
    assert (found["bleu"], found["bleu_deviation"]) == pytest.approx(((a + b) / 2, (a - b) / 2**0.5))
    assert found["gain"] == pytest.approx((a + b - c - d) / 2) and found["p_value"] < 0.001
    assert found["signature"] == found["baseline"]["runs"][1]["signature"]
    printed = run("emmt score a --ref ref --baseline a", cwd=tmp_path).out
    assert "gain +0.00" in printed and "p = 1.0000" in printed and "single run" in printed
    assert [line.split()[0] for line in printed.splitlines() if "lower is better" in line] == ["TER"]


def test_logs_of_different_lines_are_not_compared(tmp_path):
    for number in (0, 1):
        (tmp_path / str(number)).write_text(f"D-{number}\t-0.1\tein ball\n")
    assert "same sentences" in refused(f"emmt score 0 --baseline 1 --ref {REFERENCE} --subset", cwd=tmp_path)


def test_wmt18_outputs_get_their_known_scores(monkeypatch):
    monkeypatch.setattr("fairseq_emmt.evaluate.score.MAX_TER_PAIRS", 0)  # TER is slow, and only their BLEU is known
    outputs = real_data("system_outputs") / "wmt18_test2018"
    reference = real_data("multi30k") / "data/task1/tok/test_2018_flickr.lc.norm.tok.de"
    known = dict(line.split("\t") for line in lines(outputs / "computed_bleu.tsv")[1:])
    assert len(known) == 9 and {name: f"{score(outputs / name, reference).bleu:.4f}" for name in known} == known


def test_every_example_in_the_help_parses():
    parser = build_parser()
    for name, command in parser._subparsers._group_actions[0].choices.items():
        examples = [shlex.split(re.split(" [<>|] ", line)[0])[1:] for line in command.epilog.splitlines()[1:]]
        assert examples and all(example[0] == name and parser.parse_args(example).run for example in examples)
