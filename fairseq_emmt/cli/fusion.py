"""The commands for checking and comparing fusion methods."""

import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from fairseq_emmt.cli.parsing import add_command, given


def add_commands(commands: Any) -> None:
    summary = "check that a fusion method trains, decodes and reads images as it should"
    examples = ("check-fusion gated", "check-fusion film --plugin film.py")
    parser = add_command(commands, "check-fusion", _check, summary, *examples)
    parser.add_argument("name", metavar="NAME")
    add_plugin_option(parser)
    parser.add_argument("--fusion-options", default="", metavar="NAME=VALUE,...")

    summary = "make a corpus of just the pairs whose image is at hand"
    add = add_command(commands, "pictured", _pictured, summary, "pictured corpus --images photos -o small").add_argument
    add("corpus", metavar="CORPUS")
    add("--images", required=True, metavar="DIR")
    add("-o", "--output", required=True, metavar="DIR")
    add("--subwords", metavar="KIND", help="bpe:N, unigram:N or none (default: bpe:10000)")
    add("--overwrite", action="store_true", help="replace another corpus's text and binaries in that folder")

    summary = "draw and score scenes in which only the picture tells the right word"
    draw, score = "scenes draw work/scenes-raw", "scenes score runs/fusion_scenes"
    steps = add_command(commands, "scenes", None, summary, draw, score).add_subparsers(metavar="STEP", required=True)
    add_command(steps, "draw", _draw, "write captions, pictures and boxes", draw).add_argument("output", metavar="DIR")
    add = add_command(steps, "score", _score, "print how often each system names the colour", score).add_argument
    add("runs", metavar="RUNS")
    add("--corpus", metavar="CORPUS", help="if it has moved")


def add_plugin_option(parser: ArgumentParser) -> None:
    parser.add_argument("--plugin", metavar="FILE", help="a Python file that registers a fusion method of your own")


def load_given_plugin(args: Namespace) -> None:
    if args.plugin is not None:
        from fairseq_emmt.fusion.registry import load_plugin

        load_plugin(args.plugin)


def _check(args: Namespace) -> None:
    from fairseq_emmt import register
    from fairseq_emmt.fusion.checks import check_fusion

    register()
    load_given_plugin(args)
    results = list(check_fusion(args.name, args.fusion_options))
    for backbone, check, fault in results:
        print(f"{'FAILED' if fault else 'ok':<7}{backbone}: {check}" + f"\n       {fault}" * bool(fault))
    if any(fault for *_, fault in results):
        sys.exit(1)


def _pictured(args: Namespace) -> None:
    from fairseq_emmt.prepare.pictured import keep_pictured

    corpus = keep_pictured(args.corpus, args.images, args.output, **given(args, "subwords", "overwrite"))
    for split, counts in corpus.manifest["splits"].items():
        print(f"{split}: {counts['captions']:,} pairs")


def _draw(args: Namespace) -> None:
    from fairseq_emmt.demo.ambiguous import SPLITS, draw_scenes

    draw_scenes(args.output)
    print(f"{args.output}: " + ", ".join(f"{count} scenes in {split}" for split, count in SPLITS.items()))


def _score(args: Namespace) -> None:
    from fairseq_emmt.demo.ambiguous import CHANCE, score_colours

    rows = score_colours(args.runs, args.corpus)
    decodings = list(dict.fromkeys(name for row in rows for name in row.right))
    width = max(len(row.system) for row in rows)
    print(" " * width + "".join(f"{name:>10}" for name in decodings))
    for row in rows:
        cells = (f"{row.right[name]:.1f}" if name in row.right else "-" for name in decodings)
        print(f"{row.system:<{width}}" + "".join(f"{cell:>10}" for cell in cells))
    print(f"Percentages of sentences with the right colour; chance is {CHANCE:.0f}.")
