"""The commands that work on models and their output."""

import json
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_emmt.cli.parsing import add_command, given
from fairseq_emmt.errors import InputError


def add_commands(commands: Any) -> None:
    _add_average(commands)
    _add_score(commands)
    _add_analyze(commands)
    _add_demo(commands)


def _add_average(commands: Any) -> None:
    parser = add_command(
        commands,
        "average",
        _average,
        "average checkpoints of one run",
        "average checkpoints --last 10 -o averaged.pt",
        "average checkpoints/checkpoint7.pt checkpoints/checkpoint9.pt -o averaged.pt",
    )
    parser.add_argument("checkpoints", nargs="+", type=Path, metavar="PATH", help="files, or one --save-dir")
    parser.add_argument("--last", type=int, metavar="N", help="with a folder: its last N epochs")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")


def _average(args: Namespace) -> None:
    from fairseq_emmt.training.average import average_checkpoints, last_epochs

    paths = args.checkpoints
    if (args.last is not None) != (len(paths) == 1 and paths[0].is_dir()):
        raise InputError("give one existing folder with --last N, or checkpoint files without it")
    if args.last is not None:
        paths = last_epochs(paths[0], args.last)
    average_checkpoints(paths, args.output)
    print(f"{args.output}: the mean of {', '.join(path.name for path in paths)}")


def _add_score(commands: Any) -> None:
    parser = add_command(
        commands,
        "score",
        _score,
        "compute BLEU and chrF, with their signatures",
        "score generate-test2016.txt --ref corpus/text/test2016.de",
    )
    add = parser.add_argument
    add("hypotheses", metavar="HYP", help="one translation a line, or the output of fairseq-generate")
    add("--ref", required=True, metavar="REF")
    add(
        "--tokenize",
        choices=["none", "13a", "intl", "char", "zh", "ja-mecab", "ko-mecab"],
        help="sacrebleu's tokeniser, for raw text (default: none, unless REF is in a corpus of raw text)",
    )
    add("--subset", action="store_true", help="score only the lines that were decoded, as for reconstruction")
    add("--save", metavar="FILE", help="also write the translations, one a line in corpus order")
    add("--json", action="store_true")


def _score(args: Namespace) -> None:
    from fairseq_emmt.evaluate.hypotheses import read_hypotheses
    from fairseq_emmt.evaluate.score import score
    from fairseq_emmt.formats.files import write_lines

    scores = score(args.hypotheses, args.ref, **given(args, "tokenize", "subset"))
    if args.save is not None:
        if Path(args.save).resolve() == Path(args.ref).resolve():
            raise InputError(f"--save {args.save} would replace the reference")
        write_lines(Path(args.save), read_hypotheses(args.hypotheses).values())
    if args.json:
        print(json.dumps(asdict(scores), indent=2))
        return
    precisions = "/".join(f"{precision:.1f}" for precision in scores.precisions)
    print(f"BLEU {scores.bleu:.2f}  {scores.signature}")
    print(f"chrF {scores.chrf:.2f}  {scores.chrf_signature}")
    print(
        f"{scores.sentences} sentences, precisions {precisions}, brevity penalty {scores.brevity_penalty:.3f}, "
        f"output length {scores.hyp_len}, reference length {scores.ref_len}"
    )


def _add_analyze(commands: Any) -> None:
    example = "analyze boxes corpus --entities detected --flickr30k-entities flickr30k_entities"
    parent = add_command(commands, "analyze", None, "look behind a score", example)
    analyses = parent.add_subparsers(title="analyses", metavar="ANALYSIS", required=True)
    parser = add_command(analyses, "boxes", _boxes, "compare detected boxes with gold ones at IoU 0.5", example)
    add = parser.add_argument
    add("corpus", metavar="CORPUS")
    add("--flickr30k-entities", required=True, metavar="DIR")
    add("--entities", metavar="NAME", help="needed if the corpus has several sets")
    add("--split", help="default: valid")
    add("--json", action="store_true")


def _boxes(args: Namespace) -> None:
    from fairseq_emmt.evaluate.boxes import box_accuracy

    result = box_accuracy(args.corpus, args.flickr30k_entities, **given(args, "entities", "split"))
    text = (
        f"{result.accuracy:.1f}% of {result.compared:,} boxes match the gold ones at IoU 0.5; the whole image "
        f"would match {result.whole_image:.1f}% ({result.images:,} images, {result.boxes:,} boxes in all)"
    )
    print(json.dumps(asdict(result), indent=2) if args.json else text)


def _add_demo(commands: Any) -> None:
    summary = "draw a small corpus, then train and score EMMT on it"
    parser = add_command(commands, "demo", _demo, summary, "demo", "demo -o /tmp/emmt-demo")
    parser.add_argument("-o", "--output", default="emmt-demo", metavar="DIR", help="default: emmt-demo")


def _demo(args: Namespace) -> None:
    from fairseq_emmt.demo.pipeline import run_demo
    from fairseq_emmt.demo.summary import summarize

    print(summarize(run_demo(args.output)))
