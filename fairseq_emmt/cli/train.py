"""`emmt train`."""

import json
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_columns_option, add_command, add_device_option, given


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        "turn a table of captions into an exported translator",
        "train captions.csv -s en -t de -o model --pretrained google-t5/t5-small",
        "train captions.csv -s en -t de -o model --images photos --untranslated more.csv",
        "train new-pairs.csv -s en -t de -o better --pretrained model --int8",
    )
    add = parser.add_argument
    add("data", metavar="DATA", help="a table, or the prefix of DATA.LANG and DATA.images")
    add("-s", "--source-lang", required=True, metavar="LANG")
    add("-t", "--target-lang", required=True, metavar="LANG")
    add("-o", "--output", required=True, metavar="MODEL")
    add("--pretrained", metavar="NAME", help="start from this export, or public translator by hub name or folder")
    add("--images", metavar="DIR", help="the folder of the images that DATA names")
    add("--untranslated", metavar="DATA", help="further captions, in the source language alone")
    add("--valid", metavar="DATA", help="the pairs to score on")
    add("--holdout", type=int, metavar="N", help="or this many of DATA (default: a tenth, up to 1,000)")
    add_columns_option(parser)
    add("--drop-bad-pairs", action="store_true", help="drop empty and over-long training pairs")
    add("--allow-missing-images", action="store_true", help="go on without the images that DIR lacks")
    add("--options", metavar="TEXT", help="options of fairseq-train, laid over those that are chosen")
    add("--glossary", metavar="FILE", help="a table of terms, which the export then always uses")
    add("--int8", action="store_true", help="quantise the export's CTranslate2 weights, and score it so")
    add_device_option(parser)
    add("--overwrite", action="store_true", help="replace another export in MODEL")
    add("--json", action="store_true")


def _train(args: Namespace) -> None:
    from tabulate import tabulate

    from fairseq_emmt.pipeline.train import train

    data = given(args, "images", "untranslated", "valid", "holdout", "columns", "drop_bad_pairs")
    rest = given(args, "pretrained", "allow_missing_images", "options", "glossary", "int8", "overwrite")
    outcome = train(args.data, args.source_lang, args.target_lang, args.output, **data, **rest)
    if args.json:
        print(json.dumps(asdict(outcome), indent=2, ensure_ascii=False))
        return
    for example in outcome.examples:
        print(*(f"{name + ':':13}{text}" for name, text in example.items()), "", sep="\n")
    stages = {"before training": outcome.before, "after training": outcome.after}
    rows = [(stage, scores["bleu"], scores["chrf"]) for stage, scores in stages.items() if scores]
    print(tabulate(rows, [f"{outcome.held_out:,} held-out pairs", "BLEU", "chrF"], floatfmt=".1f"))
    if outcome.overlap:
        print(f"{outcome.overlap:,} of these pairs repeat a training pair, or nearly do, which raises the scores.")
    if outcome.kept == "before":
        print("Training did not help, so the export is the starting model as it was.")
    left_out = [f"; left out {count:,} as {reason}" for reason, count in outcome.left_out.items()]
    print(f"Trained on {outcome.pairs:,} pairs{''.join(left_out)}.")
    print(f"Translate with: emmt translate {args.output} < text.{args.source_lang}")
