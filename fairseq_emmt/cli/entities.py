"""The commands that add entities and features to a corpus. Each imports its step when it runs."""

from argparse import Namespace
from typing import Any

from fairseq_emmt.cli.extract import IMAGE_OPTIONS, add_extract, add_image_options, chosen_splits
from fairseq_emmt.cli.parsing import add_command, comma_list, given, refuse_options
from fairseq_emmt.errors import InputError


def add_commands(commands: Any) -> None:
    _add_ground(commands)
    add_extract(commands)
    _add_show(commands)
    summary = "install a spaCy pipeline into this environment"
    parser = add_command(commands, "install-pipeline", _install, summary, "install-pipeline de_core_news_sm")
    parser.add_argument("name", nargs="?", help="default: en_core_web_sm")


def _install(args: Namespace) -> None:
    from fairseq_emmt.prepare.entities.pipelines import install_pipeline

    install_pipeline(**given(args, "name"))


def _add_ground(commands: Any) -> None:
    parser = add_command(
        commands,
        "ground",
        _ground,
        "find each caption's noun phrases and their boxes",
        "ground corpus --images photos",
        "ground corpus --flickr30k-entities flickr30k_entities",
        "ground corpus --boxes boxes.tsv --images photos",
        "ground corpus --no-boxes",
    )
    parser.add_argument("corpus", metavar="CORPUS")
    add = parser.add_argument
    add("--images", metavar="DIR", help="spaCy phrases with OWL-ViT boxes, as the set `detected`")
    source = parser.add_mutually_exclusive_group().add_argument
    summary = "spaCy phrases with your own boxes, as the set `imported`; --images then only gives the images' sizes"
    source("--boxes", action="append", metavar="TABLE", help=f"{summary}; may be repeated")
    source("--flickr30k-entities", metavar="DIR", help="gold phrases and boxes, as the set `gold`")
    source("--no-boxes", action="store_true", help="spaCy phrases only, as the set `phrases`")
    add(
        "--columns",
        type=comma_list,
        metavar="NAME,...",
        help="all the columns of --boxes in order, or pairs such as x=left",
    )
    add(
        "--drop-bad-boxes",
        action="store_true",
        help="leave out boxes that are incomplete, empty or outside their image",
    )
    add("--entity-rule", choices=["author", "paper"], help="default: author")
    add("--spacy-model", metavar="PIPELINE", help="default: the source language's small one")
    add_image_options(parser, "google/owlvit-base-patch32")


def _ground(args: Namespace) -> None:
    from fairseq_emmt.prepare.entities.sources import is_english
    from fairseq_emmt.prepare.ground import PUBLISHED_COVERAGE, ground

    if not given(args, "images", "boxes", "flickr30k_entities", "no_boxes"):
        raise InputError("give one of --images, --boxes, --flickr30k-entities and --no-boxes")
    if args.no_boxes:
        refuse_options(args, "--no-boxes", "images")
    if args.boxes:
        refuse_options(args, "--boxes, which runs no detector", "model", "precision", "device")
    options = given(args, "images", "flickr30k_entities", "entity_rule", "spacy_model", *IMAGE_OPTIONS)
    options |= given(args, "boxes", "columns", "drop_bad_boxes")
    entities = ground(args.corpus, splits=chosen_splits(args), **options)
    # The paper's figures are for English.
    english = is_english(entities.corpus)
    published = {kind: f" (published: {share}%)" * english for kind, share in PUBLISHED_COVERAGE.items()}
    for split, entry in entities.meta["splits"].items():
        counts = entry["counts"]
        phrase, word = (100 * counts[key] / max(counts["words"], 1) for key in ("phrase_words", "entity_words"))
        print(
            f"{split}: {counts['captions']:,} captions, {counts['phrases']:,} phrases, {counts['boxes']:,} boxes; "
            f"phrases cover {phrase:.1f}% of words{published['phrase']}, entity words {word:.1f}%{published['word']}"
        )
        if unused := entry.get("table_boxes", counts["boxes"]) - counts["boxes"]:
            print(
                f"{split}: {unused:,} boxes were left out: their caption has no noun phrase, or their words have a box"
            )


def _add_show(commands: Any) -> None:
    summary = "write a page of captions, boxes and degraded sources"
    parser = add_command(commands, "show", _show, summary, "show corpus --images photos -o page.html")
    add = parser.add_argument
    add("corpus", metavar="CORPUS")
    add("--images", required=True, metavar="DIR")
    add("-o", "--output", required=True, metavar="PAGE")
    add("--entities", metavar="NAME", help="needed if the corpus has several sets")
    add("--split", help="default: train")
    add("--start", type=int, metavar="LINE", help="the first line to consider (default: 1)")
    add("--limit", type=int, metavar="N", help="the most captions to show (default: 60)")


def _show(args: Namespace) -> None:
    from fairseq_emmt.prepare.show import show

    count = show(args.corpus, args.images, args.output, **given(args, "entities", "split", "start", "limit"))
    print(f"{args.output}: {count} captions")
