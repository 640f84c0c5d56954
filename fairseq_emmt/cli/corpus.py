"""`emmt prepare`. It imports its step when it runs, to keep `--help` quick."""

from argparse import Namespace
from typing import Any

from fairseq_emmt.cli.parsing import add_columns_option, add_command, given, named_values, refuse_options
from fairseq_emmt.formats.columns import check_files

_READING_OPTIONS = ("valid", "holdout", "untranslated", "pretokenized", "columns", "drop_bad_pairs")
_TEXT_OPTIONS = (*_READING_OPTIONS, "tokenizer", "lowercase", "pretrained")


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "prepare",
        _prepare,
        "turn captions into subwords and fairseq binaries",
        "prepare corpus -s en -t de --train data/train --valid data/valid --test data/test",
        "prepare corpus -s en -t de --train captions.tsv --holdout 500 --lowercase",
        "prepare corpus -s en -t de --multi30k multi30k-dataset",
        "prepare corpus -s en -t de --from-bin data-bin --image-list train=train.images",
    )
    add = parser.add_argument
    add("corpus", metavar="CORPUS", help="the folder to make")
    add("-s", "--source-lang", required=True, metavar="LANG")
    add("-t", "--target-lang", required=True, metavar="LANG")
    source = parser.add_mutually_exclusive_group(required=True).add_argument
    source(
        "--train",
        metavar="DATA",
        help="a table (CSV, TSV, .xlsx, JSON, Parquet, TMX or XLIFF), or the prefix of DATA.LANG and DATA.images",
    )
    source("--multi30k", metavar="DIR", help="a checkout of multi30k/dataset")
    source("--from-bin", metavar="DIR", help="the output of fairseq-preprocess, whose token ids are kept")
    add("--valid", metavar="DATA")
    add("--holdout", type=int, metavar="N", help="take N pairs of --train whose sources and images training lacks")
    add("--test", action="append", metavar="[NAME=]DATA", help="may be repeated")
    add("--untranslated", metavar="DATA", help="captions in the source language alone, for EMMT's second task")
    add("--other-captions", action="store_true", help="with --multi30k: each image's other captions, as untranslated")
    add("--pretokenized", action="store_true", help="the text is tokenised already")
    add(
        "--tokenizer",
        choices=["lossless", "moses", "none"],
        help="default: lossless; moses is for comparing with papers",
    )
    add("--lowercase", action="store_true")
    add_columns_option(parser)
    add("--subwords", metavar="KIND", help="bpe:N, unigram:N or none (default: bpe:10000)")
    add("--pretrained", metavar="NAME", help="take the subwords of this public model, a hub name or a folder")
    add("--drop-bad-pairs", action="store_true", help="drop empty and over-long training pairs")
    add("--image-list", action="append", metavar="SPLIT=FILE", help="with --from-bin; may be repeated")
    add("--overwrite", action="store_true", help="replace another corpus's text and binaries in this folder")


def _prepare(args: Namespace) -> None:
    from fairseq_emmt.prepare.adopt import adopt_binaries
    from fairseq_emmt.prepare.text import prepare, prepare_multi30k

    common = (args.corpus, args.source_lang, args.target_lang)
    if args.from_bin is not None:
        refuse_options(args, "--from-bin", *_READING_OPTIONS, "test", "subwords", "pretrained", "other_captions")
        lists = named_values(args.image_list, "--image-list")
        corpus = adopt_binaries(
            *common, args.from_bin, image_lists=lists, **given(args, "tokenizer", "lowercase", "overwrite")
        )
    elif args.multi30k is not None:
        refuse_options(args, "--multi30k", *_TEXT_OPTIONS, "test", "image_list")
        corpus = prepare_multi30k(*common, args.multi30k, **given(args, "subwords", "other_captions", "overwrite"))
    else:
        refuse_options(args, "--train, which reads DATA.images", "image_list", "other_captions")
        if args.pretrained:
            refuse_options(args, "--pretrained", "subwords")
        options = given(args, "train", *_TEXT_OPTIONS, "subwords", "overwrite")
        tests = named_values(args.test, "--test", "test")
        check_files(args.columns, [args.train, args.valid, args.untranslated, *tests.values()])
        corpus = prepare(*common, tests=tests, **options)
    for split, counts in corpus.manifest["splits"].items():
        unit = "pairs" if split in corpus.translated else "captions"
        print(f"{split}: {counts['captions']:,} {unit}, {counts['with_image']:,} name an image")
