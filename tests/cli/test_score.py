import json
import subprocess

import pytest

from fairseq_emmt.cli.main import build_parser
from fairseq_emmt.evaluate.score import score

from commands import refused, run
from toys import CASES, lines, real_data

REFERENCE = CASES / "text/clean.de"


def test_scores_and_signatures_are_those_of_the_sacrebleu_command(tmp_path):
    hyp = tmp_path / "hyp"
    hyp.write_text(REFERENCE.read_text("utf-8").replace("roter", "blauer").replace("nicht .", ""), "utf-8")
    command = ["sacrebleu", REFERENCE, "-i", hyp, *"-m bleu chrf -tok none -s none --force -w 4".split()]
    bleu, chrf = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    ours = json.loads(run(f"emmt score {hyp} --ref {REFERENCE} --json").out)
    assert (round(ours["bleu"], 4), round(ours["chrf"], 4)) == (bleu["score"], chrf["score"])
    assert (ours["signature"], ours["chrf_signature"]) == (bleu["signature"], chrf["signature"])


@pytest.mark.parametrize("name", ["bom.de", "joined_bom.de", "crlf.de", "nfd.de", "u2028.de", "nbsp.de", "clean.de.gz"])
def test_the_form_of_a_file_does_not_change_its_score(name):
    assert score(CASES / "text" / name, REFERENCE).bleu == pytest.approx(100)


def test_an_empty_line_is_a_line():
    assert 0 < score(CASES / "text/empty_line.de", REFERENCE).bleu < 100


@pytest.mark.parametrize("options", [[], ["--subset"]])
def test_unequal_files_are_refused(options):
    assert "short.de has 3 sentences" in refused(f"emmt score {CASES}/text/short.de --ref {REFERENCE}", *options)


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


def test_subword_marks_draw_a_warning(tmp_path):
    (tmp_path / "hyp").write_text("▁ein ▁ball\n" * 4, "utf-8")
    assert "subword marks" in run(f"emmt score {tmp_path}/hyp --ref {REFERENCE}").err


def test_wmt18_outputs_get_their_known_scores():
    outputs = real_data("system_outputs") / "wmt18_test2018"
    reference = real_data("multi30k") / "data/task1/tok/test_2018_flickr.lc.norm.tok.de"
    known = dict(line.split("\t") for line in lines(outputs / "computed_bleu.tsv")[1:])
    assert len(known) == 9 and {name: f"{score(outputs / name, reference).bleu:.4f}" for name in known} == known


def test_every_example_in_the_help_parses():
    parser = build_parser()
    for name, command in parser._subparsers._group_actions[0].choices.items():
        examples = [line.split()[1:] for line in command.epilog.splitlines()[1:]]
        assert examples and all(example[0] == name and parser.parse_args(example).run for example in examples)
