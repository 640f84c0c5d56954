"""`emmt train`."""

import json
from argparse import BooleanOptionalAction, Namespace
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from fairseq_emmt.cli.parsing import add_columns_option, add_command, add_device_option, given

_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "bleu": ("BLEU", "{:.1f}".format),
    "chrf": ("chrF", "{:.1f}".format),
    "length_ratio": ("length", "{:.2f}".format),
    "speed": ("sentences a second", "{:,.1f}".format),
    "bytes": ("MB", lambda size: f"{size / 1e6:,.1f}"),
}


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "train",
        _train,
        "turn a table of captions into an exported translator",
        "train captions.csv -s en -t de -o model --pretrained google-t5/t5-small",
        "train captions.csv -s en -t de -o model --images photos --untranslated more.csv",
        "train -s en -t de -o model --untranslated english.csv --untranslated-target german.csv",
        "train new-pairs.csv -s en -t de -o better --pretrained model",
        "train captions.csv -s en -t de -o small --teacher model --untranslated more.en",
    )
    add = parser.add_argument
    add("data", nargs="?", metavar="DATA", help="the pairs: a table, or the prefix of DATA.LANG and DATA.images")
    add("-s", "--source-lang", required=True, metavar="LANG")
    add("-t", "--target-lang", required=True, metavar="LANG")
    add("-o", "--output", required=True, metavar="MODEL")
    add("--pretrained", metavar="NAME", help="start from this export, or public translator by hub name or folder")
    add("--images", metavar="DIR", help="the folder of the images that the captions name")
    add("--untranslated", metavar="DATA", help="further captions, in the source language alone")
    add("--untranslated-target", metavar="DATA", help="captions in the target language alone, to back-translate")
    add("--rounds", type=int, metavar="N", help="with captions in both languages: models a direction (default: 2)")
    add("--captions-per-model", type=int, metavar="N", help="for a quicker run, each model draws this many captions")
    add("--allow-weak-links", action="store_true", help="train even if the images do not seem to link the captions")
    add("--teacher", metavar="MODEL", help="train a small student on this model's translations of --untranslated")
    add("--teacher-beam", type=int, metavar="N", help="1 is much quicker (default: the teacher's own, or else 5)")
    add("--rerank", action="store_true", help="let each caption's image choose among the teacher's translations")
    add("--valid", metavar="DATA", help="the pairs to score on")
    add("--holdout", type=int, metavar="N", help="or this many of DATA (default: a tenth, up to 1,000)")
    add_columns_option(parser)
    add("--drop-bad-pairs", action="store_true", help="drop empty and over-long training pairs")
    add("--allow-missing-images", action="store_true", help="go on without the images that DIR lacks")
    add("--options", metavar="TEXT", help="options of fairseq-train, laid over those that are chosen")
    add("--reverse-options", metavar="TEXT", help="and those for the models that back-translate")
    add("--glossary", metavar="FILE", help="a table of terms, which the export then always uses")
    add("--int8", action=BooleanOptionalAction, help="quantise the export (default: if held-out pairs show no loss)")
    add_device_option(parser)
    add("--overwrite", action="store_true", help="replace another export in MODEL")
    add("--json", action="store_true")


def _train(args: Namespace) -> None:
    from fairseq_emmt.pipeline.outcome import StudentOutcome, SyntheticOutcome
    from fairseq_emmt.pipeline.train import beside, train

    data = given(args, "images", "untranslated", "valid", "holdout", "columns", "drop_bad_pairs")
    rest = given(args, "pretrained", "allow_missing_images", "options", "glossary", "overwrite") | {"int8": args.int8}
    synthetic = given(
        args, "untranslated_target", "rounds", "captions_per_model", "allow_weak_links", "reverse_options"
    )
    rest |= given(args, "teacher", "teacher_beam", "rerank")
    outcome = train(args.data, args.source_lang, args.target_lang, args.output, **data, **rest, **synthetic)
    if args.json:
        print(json.dumps(asdict(outcome), indent=2, ensure_ascii=False))
        return
    for example in outcome.examples:
        print(*(f"{name + ':':13}{text}" for name, text in example.items()), "", sep="\n")
    _print_scores(outcome)
    left_out = [f"; left out {count:,} as {reason}" for reason, count in outcome.left_out.items()]
    if isinstance(outcome, SyntheticOutcome):
        _print_evidence(outcome)
        print(f"Trained on {outcome.pairs:,} real pairs{''.join(left_out)}.")
        for name, path in zip(("reverse model", "lexicon, a draft for --glossary,"), beside(args.output), strict=True):
            if path.exists():
                print(f"The {name} is {path}.")
    else:
        taught = f", {outcome.taught:,} of them the teacher's" if isinstance(outcome, StudentOutcome) else ""
        print(f"Trained on {outcome.pairs:,} pairs{taught}{''.join(left_out)}.")
    print(f"Translate with: emmt translate {args.output} < text.{args.source_lang}")


def _print_scores(outcome: Any) -> None:
    from tabulate import tabulate

    if outcome.after is None:
        print("There is no score, since there are no reference translations; --valid DATA gives some.")
        return
    models = {"before training": "before", "after training": "after", "reverse model": "reverse"}
    if hasattr(outcome, "teacher"):
        models = {"teacher": "teacher", "student, before training": "before", "student": "after"}
    shown = {key: column for key, column in _COLUMNS.items() if key in outcome.after}
    rows = [
        [model, *("" if own[key] is None else form(own[key]) for key, (_, form) in shown.items())]
        for model, name in models.items()
        if (own := getattr(outcome, name, None))
    ]
    header = [f"{outcome.held_out:,} held-out pairs", *(title for title, _ in shown.values())]
    print(tabulate(rows, header, disable_numparse=True, colalign=["left"] + ["right"] * len(shown)))
    if not getattr(outcome, "references", True):
        print(
            "There are no references, so the scores say how close each comes to the teacher; --valid DATA gives some."
        )
    if outcome.overlap:
        print(f"{outcome.overlap:,} of these pairs repeat a training pair, or nearly do, which raises the scores.")
    if outcome.kept == "before":
        print("Training did not help, so the export is the starting model as it was.")


def _print_evidence(outcome: Any) -> None:
    from tabulate import tabulate

    if links := outcome.links:
        alike = f", {links['links_by_likeness']:,} of them by likeness ({links['copies']:,} are copies of one photo)"
        known = " and ".join(f"{share:.0%} of the {lang}" for lang, share in links["known_words"].items())
        print(f"\nImages give {links['links']:,} links{alike * bool(links['links_by_likeness'])}.")
        print(f"Linked captions match better than others {links['match_accuracy']:.0%} of the time; chance is 50%.")
        print(f"The lexicon knows {known} text, and has {links['terms']:,} clear terms.")
    kinds = list(dict.fromkeys(kind for model in outcome.models for kind in model["pairs"]))
    rows = [[" to ".join(model["languages"]), *map(model["pairs"].get, kinds)] for model in outcome.models]
    print("", tabulate(rows, ["each model's pairs", *kinds], intfmt=","), "", sep="\n")
