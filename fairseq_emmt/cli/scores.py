"""The commands that score outputs and report on experiments."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from fairseq_emmt.cli.parsing import add_command, comma_list, given
from fairseq_emmt.errors import InputError

if TYPE_CHECKING:
    from fairseq_emmt.evaluate.compare import Comparison
    from fairseq_emmt.evaluate.outside import OutsideMetric
    from fairseq_emmt.evaluate.score import Scores

_METRICS = [("BLEU", "bleu", "signature")]
_METRICS += [(name, name.lower(), f"{name.lower()}_signature") for name in ("chrF", "TER", "METEOR")]
_COMET = "--command 'comet-score -s {source} -t {hypothesis} -r {reference}'"


def add_commands(commands: Any) -> None:
    _add_score(commands)
    _add_report(commands)


def add_meteor_options(parser: ArgumentParser) -> None:
    parser.add_argument("--meteor", metavar="DIR", help="the folder of meteor-1.5.jar, with its data/ folder")
    parser.add_argument("--lang", help="the language of REF (default: the ending of its name)")


def add_metric_analyses(analyses: Any) -> None:
    """`emmt analyze metric` and `emmt analyze ter`."""
    summary = "add an outside metric, such as COMET, to the finished runs of an experiment"
    files = "analyze metric runs/quick --metric judge --scores 'judged/{system}.{seed}.{split}.txt'"
    outside = add_command(
        analyses, "metric", _add, summary, f"analyze metric runs/quick --metric COMET {_COMET}", files
    )
    _add_outside_options(outside, "{system}, {seed} and {split}", required=True)
    summary = "add TER to runs that an earlier release scored"
    ter = add_command(analyses, "ter", _add, summary, "analyze ter results/emmt --corpus corpus")
    for parser in (outside, ter):
        parser.add_argument("runs", metavar="RUNS")
        parser.add_argument("--corpus", metavar="CORPUS", help="default: the one that it was run on")


def _add(args: Namespace) -> None:
    from fairseq_emmt.evaluate import additions
    from fairseq_emmt.formats.runs import Runs
    from fairseq_emmt.report.render import render

    runs, metric = Runs.open(args.runs), _outside(args) if "metric" in args else None
    if metric is None:
        additions.add_ter(runs, additions.corpus_of(runs, args.corpus))
    else:
        additions.add_outside_metric(runs, additions.corpus_of(runs, args.corpus), metric)
    print(render(runs, sets=runs.plan.test_sets, metrics=[metric.name if metric else "ter"]))


def _add_outside_options(parser: ArgumentParser, names: str, required: bool = False) -> None:
    add = parser.add_argument_group("an outside metric, with a score for each sentence").add_argument
    add("--metric", metavar="NAME", required=required, help="what to call it")
    add("--command", dest="program", metavar="COMMAND", help="prints them, given {hypothesis}, {source}, {reference}")
    add("--scores", metavar="FILE", help=f"or else the files that hold them, named with {names}")
    add("--lower-is-better", action="store_true")


def _outside(args: Namespace) -> "OutsideMetric | None":
    from fairseq_emmt.evaluate.outside import OutsideMetric

    if args.metric is not None:
        return OutsideMetric(args.metric, args.program, args.scores, args.lower_is_better)
    if given(args, "program", "scores", "lower_is_better", "source"):
        raise InputError("name the outside metric, as with --metric COMET")
    return None


def _add_score(commands: Any) -> None:
    parser = add_command(
        commands,
        "score",
        _score,
        "compute BLEU, chrF, TER and METEOR with their signatures, and test against a baseline",
        "score generate-test2016.txt --ref corpus/text/test2016.de",
        "score emmt1.txt emmt2.txt --ref corpus/text/test2016.de --baseline text1.txt text2.txt --meteor meteor-1.5",
        f"score new.de --baseline old.de --ref test.de --source test.en --metric COMET {_COMET}",
    )
    add = parser.add_argument
    add("hypotheses", nargs="+", metavar="HYP", help="one translation a line, or fairseq-generate's output; one a seed")
    add("--ref", required=True, action="append", metavar="REF", help="repeat it for several references")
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
    add("--source", metavar="FILE", help="the source sentences, for --command")
    _add_outside_options(parser, "{hypothesis} for each HYP")


def _score(args: Namespace) -> None:
    from fairseq_emmt.evaluate.compare import compare
    from fairseq_emmt.formats.outputs import check_output, write_output

    baseline, metric = args.baseline or [], _outside(args)
    inputs = [*args.hypotheses, *baseline, *args.ref, args.source]
    if args.save is not None:
        if len(args.hypotheses) > 1:
            raise InputError("--save takes one HYP")
        check_output(args.save, "translation", inputs)
    options = given(args, "tokenize", "subset", "meteor", "lang", "source")
    result = compare(args.hypotheses, baseline, *args.ref, metric=metric, **options)
    if args.save is not None:
        write_output(args.save, "".join(f"{line}\n" for line in result.translations), "translation", inputs)
    print(json.dumps(_as_json(result, metric), indent=2) if args.json else "\n".join(_as_lines(result, metric)))


def _as_json(result: "Comparison", outside: "OutsideMetric | None") -> dict[str, Any]:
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
    found: dict[str, Any] = side(result.runs) | (tested | {"p_values": result.p_values} if result.baseline else {})
    if outside is not None:
        ours, theirs = result.outside
        found["metric"] = {"name": outside.name, "signature": outside.signature, "baseline": theirs and theirs.mean}
        found["metric"] |= {"mean": ours and ours.mean, "deviation": ours and ours.deviation}
    return found


def _as_lines(result: "Comparison", outside: "OutsideMetric | None") -> list[str]:
    from fairseq_emmt.evaluate.compare import spread
    from fairseq_emmt.evaluate.significance import TRIALS
    from fairseq_emmt.report.results import SCORES

    lines, first = [], result.runs[0]
    falling = {metric.name for metric in (*SCORES.values(), outside) if metric and metric.lower_is_better}
    rows = [
        (name, spread(result.runs, metric), spread(result.baseline, metric), ".2f", getattr(first, signature))
        for name, metric, signature in _METRICS
    ]
    rows += [(outside.name, *result.outside, ".4f", outside.signature)] if outside else []
    for name, ours, theirs, form, signature in rows:
        if ours is not None:
            against = f"  baseline {theirs:{form}}  gain {ours.mean - theirs.mean:+{form}}" if theirs else ""
            against += " (lower is better)" * bool(theirs and name in falling)
            lines.append(f"{name} {ours:{form}}{against}  {signature}")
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
        tests = ", ".join(f"{p_value:.4f} for {name}" for name, p_value in result.p_values.items())
        lines.append(f"p = {tests} (approximate randomisation, {TRIALS:,} trials, {runs})")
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
    add("--metrics", type=comma_list, metavar="NAME,...", help="as bleu,ter; the first leads (default: all measured)")
    add("--wide", action="store_true", help="put the test sets side by side, as papers do")
    add("--corpus", metavar="CORPUS", help="for the page's sources and references, if the runs do not say")
    add("--entities", metavar="NAME", help="the entity set whose words the page marks")


def _report(args: Namespace) -> None:
    from fairseq_emmt.report.render import render

    print(render(args.runs, args.format, **given(args, *"output sets systems metrics wide corpus entities".split())))
