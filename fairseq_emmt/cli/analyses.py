"""The commands that look behind a score."""

import json
import shlex
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq_emmt.cli.fusion import add_plugin_option, load_given_plugin
from fairseq_emmt.cli.parsing import add_command, add_device_option, given, refuse_options
from fairseq_emmt.cli.scores import add_meteor_options, add_metric_analyses
from fairseq_emmt.cli.translate import RERANK_OPTIONS, add_model_options, add_rerank_options
from fairseq_emmt.errors import InputError

_EXAMPLES = {
    "entities": (
        "analyze entities runs/quick",
        "analyze entities emmt.txt --baseline text.txt --corpus corpus --split test2016",
    ),
    "meteor": ("analyze meteor runs/quick --meteor meteor-1.5",),
    "awareness": (
        "analyze awareness --corpus corpus --path checkpoint_best.pt",
        "analyze awareness --congruent right.txt --incongruent wrong1.txt wrong2.txt --ref corpus/text/valid.de",
        "analyze awareness --congruent right.scores --incongruent wrong1.scores wrong2.scores",
    ),
    "contrastive": (
        "analyze contrastive CoMMuTE/en-de --path checkpoint_best.pt",
        "analyze contrastive --perplexities correct.txt incorrect.txt",
    ),
    "boxes": ("analyze boxes corpus --entities detected --flickr30k-entities flickr30k_entities",),
}
_WORDS = "entity, colour, character, or prefix:K for all words after the first K"
_ENTITIES = "needed if the corpus has several sets"


def add_commands(commands: Any) -> None:
    parent = add_command(commands, "analyze", None, "look behind a score", *sum(_EXAMPLES.values(), ()))
    analyses = parent.add_subparsers(title="analyses", metavar="ANALYSIS", required=True)
    for add_analysis in (_add_entities, _add_meteor, add_metric_analyses, _add_awareness, _add_contrastive, _add_boxes):
        add_analysis(analyses)
    _add_mask(commands)


def _show(args: Namespace, result: Any, *lines: str) -> None:
    print(json.dumps(asdict(result), indent=2) if args.json else "\n".join(lines))


def _need(args: Namespace, mode: str, *names: str) -> None:
    if missing := [f"--{name}" for name in names if getattr(args, name) is None]:
        raise InputError(f"{mode} needs {' and '.join(missing)}")


def _add_entities(analyses: Any) -> None:
    summary = "measure how often entity words, and the others, are translated as in the reference"
    add = add_command(analyses, "entities", _entities, summary, *_EXAMPLES["entities"]).add_argument
    add("outputs", nargs="+", metavar="RUNS|HYP", help="an experiment's folder, or one file for each seed")
    add("--baseline", nargs="+", action="extend", metavar="HYP0")
    add("--corpus", metavar="CORPUS", help="default, for RUNS: the one that it was run on")
    add("--split", help="the split that HYP translates")
    add("--entities", metavar="NAME", help=_ENTITIES)
    add("--words", metavar="CLASS", help=f"for HYP: {_WORDS} (default: entity)")
    add("--json", action="store_true")


def _entities(args: Namespace) -> None:
    from fairseq_emmt.evaluate.entity_accuracy import entity_accuracy

    if len(args.outputs) == 1 and Path(args.outputs[0]).is_dir():
        refuse_options(args, "a folder of runs", "baseline", "split", "words", "json")
        _entities_of_runs(args)
        return
    _need(args, "a file of translations", "corpus", "split")
    result = entity_accuracy(args.corpus, args.outputs, **given(args, "baseline", "split", "words", "entities"))
    lines = [f"{'':<10}{result.words:>10}{'other':>10}{'all':>10}"]
    for name, sign in (("accuracy", ""), ("baseline", ""), ("increment", "+")):
        if row := getattr(result, name):
            lines.append(f"{name:<10}" + "".join(f"{value:>{sign}10.2f}" for value in asdict(row).values()))
    if result.difference is not None:
        lines.append(f"difference {result.difference:+.2f}; below zero, {result.words} words gained more")
    sizes = f"{result.entity_words:,} {result.words} words and {result.other_words:,} others"
    _show(args, result, *lines, f"{sizes}, aligned by {result.aligner}")


def _entities_of_runs(args: Namespace) -> None:
    from fairseq_emmt.evaluate.additions import add_entity_accuracy, corpus_of
    from fairseq_emmt.formats.runs import Runs
    from fairseq_emmt.report.render import render

    runs = Runs.open(args.outputs[0])
    add_entity_accuracy(runs, corpus_of(runs, args.corpus), args.entities)
    print(render(runs, metrics=["entities"]))


def _add_meteor(analyses: Any) -> None:
    summary = "add METEOR to the finished runs of an experiment"
    add = add_command(analyses, "meteor", _meteor, summary, *_EXAMPLES["meteor"]).add_argument
    add("runs", metavar="RUNS")
    add("--meteor", required=True, metavar="DIR", help="the folder of meteor-1.5.jar, with its data/ folder")
    add("--corpus", metavar="CORPUS", help="default: the one that it was run on")


def _meteor(args: Namespace) -> None:
    from fairseq_emmt.evaluate.additions import add_meteor, corpus_of
    from fairseq_emmt.formats.runs import Runs
    from fairseq_emmt.report.render import render

    runs = Runs.open(args.runs)
    add_meteor(runs, corpus_of(runs, args.corpus), args.meteor)
    print(render(runs, metrics=["meteor"]))


def _add_awareness(analyses: Any) -> None:
    summary = "test whether outputs get worse with shuffled images"
    parser = add_command(analyses, "awareness", _awareness, summary, *_EXAMPLES["awareness"])
    add = parser.add_argument_group("to decode with a model").add_argument
    add("--corpus", metavar="CORPUS")
    add("--path", metavar="CHECKPOINT")
    add("--split", help="default: valid")
    add("--entities", metavar="NAME", help="default: the checkpoint's")
    add("--shuffles", type=int, metavar="N", help="default: 5")
    add("--generate", type=shlex.split, metavar="OPTIONS", help="for fairseq-generate, as in --generate '--beam 1'")
    add = parser.add_argument_group("or from files: translations with --ref, and else one score a line").add_argument
    add("--congruent", metavar="FILE", help="with the right images")
    add("--incongruent", nargs="+", action="extend", metavar="FILE", help="one for each shuffle")
    add("--ref", metavar="REF")
    add("--subset", action="store_true", help="only some lines were decoded, as for reconstruction")
    add_meteor_options(parser)
    add_plugin_option(parser)
    parser.add_argument("--json", action="store_true")


def _awareness(args: Namespace) -> None:
    from fairseq_emmt.evaluate.awareness import awareness_of_outputs, awareness_of_scores
    from fairseq_emmt.evaluate.shuffled import awareness_of_model

    decoding, scoring = ("split", "entities", "shuffles", "generate"), ("subset", "meteor", "lang")
    if given(args, "corpus", "path"):
        _need(args, "decoding", "corpus", "path")
        refuse_options(args, "--path", "congruent", "incongruent", "ref", "subset", "lang")
        load_given_plugin(args)
        result = awareness_of_model(args.corpus, args.path, **given(args, *decoding, "meteor"))
    else:
        _need(args, "without --corpus and --path, the test", "congruent", "incongruent")
        refuse_options(args, "--congruent", "plugin", *decoding)
        if args.ref is None:
            refuse_options(args, "files of scores; for translations, give --ref", *scoring)
            result = awareness_of_scores(args.congruent, args.incongruent)
        else:
            result = awareness_of_outputs(args.congruent, args.incongruent, args.ref, **given(args, *scoring))
    _show(
        args,
        result,
        f"awareness {result.awareness:.4f} ± {result.deviation:.4f}: {result.congruent:.4f} with the right images, "
        f"{result.incongruent:.4f} with shuffled ones",
        f"χ² = {result.chi_squared:.2f}, p = {result.p_value:.2g} (Wilcoxon tests, joined by Fisher's method)",
        f"{result.sentences:,} sentences, {len(result.p_values)} shuffles, by {result.metric}",
    )


def _add_contrastive(analyses: Any) -> None:
    summary = "count how often the correct translation of a contrastive pair is the likelier"
    parser = add_command(analyses, "contrastive", _contrastive, summary, *_EXAMPLES["contrastive"])
    add = parser.add_argument
    add("folder", nargs="?", metavar="DIR", help="holds src.LANG, correct.LANG and incorrect.LANG, as raw text")
    add("--path", metavar="MODEL", help="anything that `emmt translate` takes")
    add_model_options(parser)
    add("--images", metavar="DIR", help="holds the files that img.order names (default: DIR/images)")
    add_rerank_options(parser)
    add_plugin_option(parser)
    add_device_option(parser, "cpu")
    add("--perplexities", nargs=2, metavar=("CORRECT", "INCORRECT"), help="instead: any model's, one a line")
    add("--json", action="store_true")


def _contrastive(args: Namespace) -> None:
    from fairseq_emmt.translate.contrastive import contrastive_of_model, contrastive_of_perplexities

    if (args.folder is None) == (args.perplexities is None):
        raise InputError("give either DIR with --path, or --perplexities")
    options = ("corpus", "subword_model", "images", "device", *RERANK_OPTIONS)
    if args.folder is None:
        refuse_options(args, "--perplexities", "path", "plugin", *options)
        result = contrastive_of_perplexities(*args.perplexities)
    else:
        _need(args, "DIR", "path")

        load_given_plugin(args)
        result = contrastive_of_model(args.folder, args.path, **given(args, *options))
    _show(args, result, f"{result.accuracy:.1f}% of {result.items:,} items are right, with {result.ties:,} ties")


def _add_boxes(analyses: Any) -> None:
    summary = "compare detected boxes with gold ones at IoU 0.5"
    add = add_command(analyses, "boxes", _boxes, summary, *_EXAMPLES["boxes"]).add_argument
    add("corpus", metavar="CORPUS")
    add("--flickr30k-entities", required=True, metavar="DIR")
    add("--entities", metavar="NAME", help=_ENTITIES)
    add("--split", help="default: valid")
    add("--json", action="store_true")


def _boxes(args: Namespace) -> None:
    from fairseq_emmt.evaluate.boxes import box_accuracy

    result = box_accuracy(args.corpus, args.flickr30k_entities, **given(args, "entities", "split"))
    _show(
        args,
        result,
        f"{result.accuracy:.1f}% of {result.compared:,} boxes match the gold ones at IoU 0.5; the whole image "
        f"would match {result.whole_image:.1f}% ({result.images:,} images, {result.boxes:,} boxes in all)",
    )


def _add_mask(commands: Any) -> None:
    summary = "copy a corpus with some source words masked, to see whether images restore them"
    examples = ("mask corpus --words colour -o no-colours", "mask corpus --words prefix:4 -o four-words")
    add = add_command(commands, "mask", _mask, summary, *examples).add_argument
    add("corpus", metavar="CORPUS")
    add("--words", required=True, metavar="CLASS", help=_WORDS)
    add("--entities", metavar="NAME", help=_ENTITIES)
    add("-o", "--output", required=True, metavar="DIR")
    add("--overwrite", action="store_true")


def _mask(args: Namespace) -> None:
    from fairseq_emmt.evaluate.masking import mask_corpus

    counts = mask_corpus(args.corpus, args.output, args.words, **given(args, "entities", "overwrite"))
    for split, count in counts.items():
        print(f"{split}: {count.masked:,} of {count.words:,} source words masked ({count.masked / count.words:.1%})")
