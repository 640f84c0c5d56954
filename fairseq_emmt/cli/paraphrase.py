"""The commands that make and study paraphrases. Each imports its step when it runs, to keep `--help` quick."""

import json
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from fairseq_emmt.cli.parsing import (
    Run,
    add_columns_option,
    add_command,
    add_device_option,
    comma_list,
    given,
    refuse_options,
)

if TYPE_CHECKING:
    from fairseq_emmt.formats.paraphrases import ParaphraseSet

# Each step's default set, and its default splits.
_DEFAULTS = {
    "collect": ("collected", "train"),
    "import": ("imported", "wherever a row's caption is"),
    "export": ("the only one", "all that the set holds; with --blank, train"),
    "mine": ("mined", "train, and any that was mined before"),
    "generate": ("the only one", "train"),
    "analyze": ("the only one", "all that the set holds"),
}


def add_commands(commands: Any) -> None:
    summary = "collect, mine, generate and analyse paraphrases of the source captions"
    parser = add_command(commands, "paraphrase", None, summary, "paraphrase mine corpus")
    steps = parser.add_subparsers(title="steps", metavar="STEP", required=True)
    for add_step in (_add_collect, _add_import, _add_export, _add_mine, _add_generate, _add_analyze):
        add_step(steps)


def _add_step(steps: Any, name: str, run: Run, summary: str, *examples: str) -> ArgumentParser:
    parser = add_command(steps, name, run, summary, *(f"paraphrase {name} {example}" for example in examples))
    default_set, default_splits = _DEFAULTS[name]
    parser.add_argument("corpus", metavar="CORPUS")
    parser.add_argument("--splits", nargs="+", type=comma_list, metavar="SPLIT", help=f"default: {default_splits}")
    parser.add_argument("--name", help=f"the paraphrase set (default: {default_set})")
    return parser


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    splits = list(dict.fromkeys(split for group in args.splits or () for split in group if split))
    return given(args, "name", *names) | ({"splits": splits} if splits else {})


def _print_counts(found: "ParaphraseSet") -> None:
    for split in found.usable_splits:
        for operation, counts in found.counts(split).items():
            total, missing = sum(counts.values()), counts["missing"]
            authors = ", ".join(f"{count:,} by a {by}" for by, count in counts.items() if count and by != "missing")
            print(
                f"{found.name}, {split}, {operation}: {total - missing:,} of {total:,} captions "
                f"({1 - missing / total:.1%}){authors and ': '}{authors}; {missing:,} fall back to the original"
            )


def _add_collect(steps: Any) -> None:
    add = _add_step(
        steps,
        "collect",
        _collect,
        "serve a web form on which people rewrite captions while they see the image",
        "corpus --images photos",
        "corpus --images photos --splits train valid --limit 10000 --host 0.0.0.0",
    ).add_argument
    add("--images", required=True, metavar="DIR")
    add("--limit", type=int, metavar="N", help="hand out a sample of N training captions (default: all)")
    add("--seed", type=int, help="chooses that sample and its order (default: 1)")
    add("--host", help="the address to listen on (default: 127.0.0.1); any other than loopback requires a token")
    add("--port", type=int, help="default: 8000; 0 takes any free one")
    add("--require-token", action="store_true", help="on loopback too, as behind a proxy or on a shared machine")
    add("--allow-missing-images", action="store_true", help="leave out the captions whose image is missing")


def _collect(args: Namespace) -> None:
    from fairseq_emmt.paraphrase.collect import collect

    options = _options(args, "limit", "seed", "host", "port", "require_token", "allow_missing_images")
    found = collect(args.corpus, args.images, announce=lambda link: print(link, flush=True), **options)
    _print_counts(found)


def _add_import(steps: Any) -> None:
    summary = "add the paraphrases of a TSV or CSV table to a set"
    parser = _add_step(steps, "import", _import, summary, "corpus batch1.csv --splits train valid")
    add = parser.add_argument
    add("table", metavar="TABLE", help="its header names image, original and the four operations")
    add_columns_option(parser, "image=photo")
    add("--by", choices=["person", "rule", "model"], help="who wrote them, unless the table says (default: person)")
    add("--overwrite", action="store_true", help="let the table replace what a person wrote")


def _import(args: Namespace) -> None:
    from fairseq_emmt.paraphrase.exchange import import_table

    _print_counts(import_table(args.corpus, args.table, **_options(args, "columns", "by", "overwrite")))


def _add_export(steps: Any) -> None:
    examples = ("corpus mined.tsv --name mined", "corpus to-fill-in.csv --blank --readable")
    add = _add_step(steps, "export", _export, "write a set as a table", *examples).add_argument
    add("table", metavar="TABLE", help="a name that ends in .tsv or .csv")
    add("--blank", action="store_true", help="only the captions, for people to fill in")
    add("--readable", action="store_true", help="undo the tokenisation, if the corpus has any")
    add("--overwrite", action="store_true", help="replace an exported table that has been edited since")


def _export(args: Namespace) -> None:
    from fairseq_emmt.paraphrase.exchange import export_table

    if args.blank:
        refuse_options(args, "--blank", "name")
    count = export_table(args.corpus, args.table, **_options(args, "blank", "readable", "overwrite"))
    print(f"{args.table}: {count:,} captions")


def _add_mine(steps: Any) -> None:
    parser = _add_step(
        steps,
        "mine",
        _mine,
        "write paraphrases by rule, from the parse and the image's other captions",
        "corpus --flickr30k-entities flickr30k_entities --splits train valid",
        "corpus --captions more-captions.tsv",
    )
    add = parser.add_argument
    add("--flickr30k-entities", metavar="DIR", help="other captions, with gold links between their phrases")
    add("--captions", metavar="TABLE", help="other captions with their images, as for prepare --untranslated")
    add_columns_option(parser, "image=photo")
    add("--seed", type=int, help="chooses among the rewrites of a caption (default: 1)")
    add("--spacy-model", metavar="PIPELINE", help="default: en_core_web_sm")
    add("--allow-missing-images", action="store_true", help="go on if some images have no annotation file")
    add("--overwrite", action="store_true", help="replace paraphrases that were mined with other settings")


def _mine(args: Namespace) -> None:
    from fairseq_emmt.paraphrase.mine import mine

    names = ("flickr30k_entities", "captions", "columns", "seed", "spacy_model", "allow_missing_images", "overwrite")
    _print_counts(mine(args.corpus, **_options(args, *names)))


def _add_generate(steps: Any) -> None:
    summary = "train a paraphraser for each operation, score it, and let it write what the set lacks"
    examples = ("corpus --jobs 4", "corpus --name collected --recipe quick --train '--max-epoch 20'")
    parser = _add_step(steps, "generate", _generate, summary, *examples)
    add_device_option(parser)
    add = parser.add_argument
    add("--recipe", metavar="NAME", help="one that `emmt list` names (default: paraphrase, the paper's LSTM)")
    add("--train", metavar="'OPTIONS'", help="options of fairseq-train, laid over the recipe's")
    add("--test", metavar="SPLIT", help="the split to score on (default: a test set with paraphrases, else valid)")
    add("--beam", type=int, help="default: 5")
    add("--jobs", type=int, metavar="N", help="paraphrasers to train at once (default: 1)")
    add("--meteor", metavar="DIR", help="the folder of Meteor 1.5, to score with it too")
    add("--subword-model", metavar="FILE", help="for a corpus that was made with --from-bin")
    add("--overwrite", action="store_true", help="replace paraphrasers that were trained with other options")
    add("--json", action="store_true", help="print the scores and counts as JSON")


def _generate(args: Namespace) -> None:
    from fairseq_emmt.paraphrase.generate import generate, refuse_poor_paraphrasers, score_table

    names = ("recipe", "train", "test", "beam", "jobs", "meteor", "subword_model", "overwrite")
    found, scores = generate(args.corpus, **_options(args, *names))
    if args.json:
        counts = {split: found.counts(split) for split in found.usable_splits}
        print(json.dumps({"set": found.name, "scores": scores, "counts": counts}, indent=2))
    else:
        print(score_table(scores), end="\n\n")
        _print_counts(found)
    refuse_poor_paraphrasers(found, scores)


def _add_analyze(steps: Any) -> None:
    summary = "measure a set's lengths, edits, parts of speech and meaning, beside the published values"
    examples = ("corpus -o analysis.html", "corpus --name mined --by model --json")
    parser = _add_step(steps, "analyze", _analyze, summary, *examples)
    add_device_option(parser)
    add = parser.add_argument
    add("--by", type=comma_list, metavar="AUTHOR,...", help="whose paraphrases to measure (default: person,rule)")
    add("--sample", type=int, metavar="N", help="pairs an operation that BERT reads; 0 leaves it out (default: 1000)")
    add("--seed", type=int, help="chooses that sample (default: 1)")
    add("--model", help="a hub name or a folder (default for English: google-bert/bert-base-uncased)")
    add("--spacy-model", metavar="PIPELINE", help="default: the source language's small one")
    add("-o", "--output", metavar="PAGE", help="also write the charts as an HTML page")
    add("--json", action="store_true", help="print JSON instead of charts")


def _analyze(args: Namespace) -> None:
    from fairseq_emmt.formats.outputs import check_output
    from fairseq_emmt.paraphrase.analyze import analyze
    from fairseq_emmt.paraphrase.charts import PAGE, as_text, write_page

    if args.output is not None:
        check_output(args.output, PAGE)
    analysis = analyze(args.corpus, **_options(args, "by", "sample", "seed", "model", "spacy_model"))
    if args.output is not None:
        write_page(analysis, args.output)
    print(json.dumps(analysis, indent=2) if args.json else as_text(analysis))
