"""The commands that score outputs and report on experiments."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fairseq_emmt.cli.parsing import add_command, comma_list, given
from fairseq_emmt.errors import InputError

if TYPE_CHECKING:
    from fairseq_emmt.evaluate.compare import Comparison
    from fairseq_emmt.evaluate.score import Scores

_METRICS = (("BLEU", "bleu", "signature"), ("chrF", "chrf", "chrf_signature"), ("METEOR", "meteor", "meteor_signature"))


def add_commands(commands: Any) -> None:
    _add_score(commands)
    _add_report(commands)


def add_meteor_options(parser: ArgumentParser) -> None:
    parser.add_argument("--meteor", metavar="DIR", help="the folder of meteor-1.5.jar, with its data/ folder")
    parser.add_argument("--lang", help="the language of REF (default: the ending of its name)")


def _add_score(commands: Any) -> None:
    parser = add_command(
        commands,
        "score",
        _score,
        "compute BLEU, chrF and METEOR with their signatures, and test against a baseline",
        "score generate-test2016.txt --ref corpus/text/test2016.de",
        "score emmt1.txt emmt2.txt --ref corpus/text/test2016.de --baseline text1.txt text2.txt --meteor meteor-1.5",
    )
    add = parser.add_argument
    add("hypotheses", nargs="+", metavar="HYP", help="one translation a line, or fairseq-generate's output; one a seed")
    add("--ref", required=True, metavar="REF")
    add("--baseline", nargs="+", action="extend", metavar="HYP0", help="the baseline's outputs, one for each seed")
    add(
        "--tokenize",
        choices=["none", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab"],
        help="sacrebleu's tokeniser (default: the language's for a raw REF, and none for a tokenised one)",
    )
    add_meteor_options(parser)
    add("--subset", action="store_true", help="score only the lines that were decoded, as for reconstruction")
    add("--save", metavar="FILE", help="also write the translations, one a line in corpus order")
    add("--json", action="store_true")


def _score(args: Namespace) -> None:
    from fairseq_emmt.evaluate.compare import compare
    from fairseq_emmt.formats.outputs import check_output, write_output

    baseline = args.baseline or []
    inputs = [*args.hypotheses, *baseline, args.ref]
    if args.save is not None:
        if len(args.hypotheses) > 1:
            raise InputError("--save takes one HYP")
        check_output(args.save, "translation", inputs)
    result = compare(args.hypotheses, baseline, args.ref, **given(args, "tokenize", "subset", "meteor", "lang"))
    if args.save is not None:
        write_output(args.save, "".join(f"{line}\n" for line in result.translations), "translation", inputs)
    print(json.dumps(_as_json(result), indent=2) if args.json else "\n".join(_as_lines(result)))


def _as_json(result: "Comparison") -> dict[str, Any]:
    from fairseq_emmt.evaluate.compare import spread

    def side(runs: list["Scores"]) -> dict[str, Any]:
        if len(runs) == 1:
            return asdict(runs[0])
        record: dict[str, Any] = {}
        for _, metric, signature in _METRICS:
            found = spread(runs, metric)
            record |= {metric: found and found.mean, f"{metric}_deviation": found and found.deviation}
            record[signature] = found and getattr(runs[0], signature)
        return {**record, "runs": [asdict(run) for run in runs]}

    tested = {"baseline": side(result.baseline), "gain": result.gain, "p_value": result.p_value}
    return side(result.runs) | (tested if result.baseline else {})


def _as_lines(result: "Comparison") -> list[str]:
    from fairseq_emmt.evaluate.compare import spread
    from fairseq_emmt.evaluate.significance import TRIALS

    lines, first = [], result.runs[0]
    for name, metric, signature in _METRICS:
        ours, theirs = spread(result.runs, metric), spread(result.baseline, metric)
        if ours is not None:
            against = f"  baseline {theirs:.2f}  gain {ours.mean - theirs.mean:+.2f}" if theirs else ""
            lines.append(f"{name} {ours:.2f}{against}  {getattr(first, signature)}")
    if len(result.runs) == 1:
        precisions = "/".join(f"{precision:.1f}" for precision in first.precisions)
        lines.append(
            f"{first.sentences} sentences, precisions {precisions}, brevity penalty {first.brevity_penalty:.3f}, "
            f"output length {first.hyp_len}, reference length {first.ref_len}"
        )
    else:
        lines.append(f"{first.sentences} sentences, reference length {first.ref_len}, mean of {len(result.runs)} runs")
    if result.baseline:
        runs = f"{len(result.runs)} against {len(result.baseline)} runs"
        lines.append(f"p = {result.p_value:.4f} for BLEU (approximate randomisation, {TRIALS:,} trials, {runs})")
        if min(len(result.runs), len(result.baseline)) == 1:
            lines.append("A single run says nothing about the noise between seeds; give several of each.")
    return lines


def _add_report(commands: Any) -> None:
    parser = add_command(
        commands,
        "report",
        _report,
        "show an experiment's results as a table or a page",
        "report runs/quick -o report.html",
        "report results/quick --format latex --metrics bleu --wide",
    )
    add = parser.add_argument
    add("runs", metavar="RUNS", help="the folder of `emmt run` or of `emmt publish`")
    add("-o", "--output", metavar="FILE", help="the page, if it ends in .html; else the table, as .md, .tex or .csv")
    add("--format", type=str.lower, choices=["terminal", "markdown", "latex", "csv"], help="default: terminal")
    add("--sets", type=comma_list, metavar="NAME,...", help="default: all but valid")
    add("--systems", type=comma_list, metavar="NAME,...", help="the rows, in this order (default: all)")
    add("--metrics", type=comma_list, metavar="NAME,...", help="of bleu, chrf, meteor and entities (default: all)")
    add("--wide", action="store_true", help="put the test sets side by side, as papers do")
    add("--corpus", metavar="CORPUS", help="for the page's sources and references, if the runs do not say")
    add("--entities", metavar="NAME", help="the entity set whose words the page marks")


def _report(args: Namespace) -> None:
    from fairseq_emmt.report.render import render

    print(render(args.runs, args.format, **given(args, *"output sets systems metrics wide corpus entities".split())))
