"""`emmt train`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_command, add_device_option, comma_list, given


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        "turn a table of captions into an exported translator",
        "train captions.csv -s en -t de -o model --pretrained google-t5/t5-small",
        "train captions.csv -s en -t de -o model --images photos --untranslated more.csv",
    )
    add = parser.add_argument
    add("data", metavar="DATA", help="a table, or the prefix of DATA.LANG and DATA.images")
    add("-s", "--source-lang", required=True, metavar="LANG")
    add("-t", "--target-lang", required=True, metavar="LANG")
    add("-o", "--output", required=True, metavar="MODEL")
    add("--pretrained", metavar="NAME", help="start from this public translator, a hub name or a folder")
    add("--images", metavar="DIR", help="the folder of the images that DATA names")
    add("--untranslated", metavar="DATA", help="further captions, in the source language alone")
    add("--valid", metavar="DATA", help="the pairs to score on")
    add("--holdout", type=int, metavar="N", help="or this many of DATA (default: a tenth, up to 1,000)")
    add("--columns", type=comma_list, metavar="NAME,...", help="a table's columns in order, or en=English,...")
    add("--drop-bad-pairs", action="store_true", help="drop empty and over-long training pairs")
    add("--allow-missing-images", action="store_true", help="go on without the images that DIR lacks")
    add("--options", metavar="TEXT", help="options of fairseq-train, laid over those that are chosen")
    add_device_option(parser)
    add("--overwrite", action="store_true", help="replace another export in MODEL")
    add("--json", action="store_true")


def _train(args: Namespace) -> None:
    from tabulate import tabulate

    from fairseq_emmt.pipeline.train import train

    data = given(args, "images", "untranslated", "valid", "holdout", "columns", "drop_bad_pairs")
    rest = given(args, "pretrained", "allow_missing_images", "options", "overwrite")
    outcome = train(args.data, args.source_lang, args.target_lang, args.output, **data, **rest)
    if args.json:
        print(json.dumps(asdict(outcome), indent=2, ensure_ascii=False))
        return
    for example in outcome.examples:
        print(*(f"{name + ':':13}{text}" for name, text in example.items()), "", sep="\n")
    stages = {"before training": outcome.before, "after training": outcome.after}
    rows = [(stage, scores["bleu"], scores["chrf"]) for stage, scores in stages.items() if scores]
    print(tabulate(rows, [f"{outcome.held_out:,} held-out pairs", "BLEU", "chrF"], floatfmt=".1f"))
    if outcome.kept == "before":
        print("Training did not help, so the export is the public model as it was.")
    print(f"Translate with: emmt translate {args.output} < text.{args.source_lang}")
