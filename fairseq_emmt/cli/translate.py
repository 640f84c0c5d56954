"""`emmt translate`."""

import logging
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fairseq_emmt.cli.fusion import add_plugin_option, load_given_plugin
from fairseq_emmt.cli.parsing import add_command, add_device_option, given, refuse_options
from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.requests import FORMATS

if TYPE_CHECKING:
    from fairseq_emmt.translate.translator import Translator

logger = logging.getLogger(__name__)

RERANK_OPTIONS = ("rerank", "rerank_model", "rerank_weight")


def add_model_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--corpus", metavar="CORPUS", help="if it has moved, and the checkpoint does not carry its dictionaries")
    add("--subword-model", metavar="FILE", help="for a corpus made --from-bin: its SentencePiece model or BPE codes")


def add_languages(parser: ArgumentParser) -> None:
    parser.add_argument("-s", "--source-lang", metavar="LANG", help="for a public model")
    parser.add_argument("-t", "--target-lang", metavar="LANG")


def add_rerank_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--rerank", action="store_true", help="let each sentence's image choose among its translations")
    add("--rerank-model", metavar="NAME", help="an image-text model of transformers (default: SigLIP 2)")
    add("--rerank-weight", type=float, metavar="W", help="how much the image counts (default: 0.04)")


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "translate",
        _translate,
        "translate standard input line by line, or columns of a table",
        "translate model < captions.en > captions.de",
        "translate model --table products.csv --column Title -o products.de.csv --glossary glossary.csv",
        "translate google-t5/t5-small -s en -t de < captions.en",
        "translate checkpoints/checkpoint_best.pt --pretokenized < corpus/text/valid.en",
        "translate model --rerank --images captions.images --image-dir photos < captions.en",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="an export, a checkpoint, a run folder, a public model, or a.pt:b.pt")
    add_translator_options(parser)
    add("--format", choices=FORMATS, default="auto", help="auto reads a text as HTML if it has a known tag or entity")
    add("--json", action="store_true", help="print an object a line, with translation, confidence and flags")
    add("--pretokenized", action="store_true", help="read and write one sentence a line, as the corpus's text/ has")
    add("--images", type=Path, metavar="LIST", help="for --rerank or a fusion model: a file name or `-` for each line")
    add("--image-dir", type=Path, metavar="DIR", help="where those files are (default: beside the list)")
    add_rerank_options(parser)
    add("--shortlist", action="store_true", help="faster, but a line's translation depends on its neighbours")
    _add_table_options(parser)


def add_translator_options(parser: ArgumentParser) -> None:
    """Those of every command that loads a translator."""
    add = parser.add_argument
    add_languages(parser)
    add_model_options(parser)
    add_plugin_option(parser)
    add("--glossary", action="append", metavar="FILE", help="a table of terms; an empty translation keeps the term")
    add("--memory", action="append", metavar="DATA", help="approved translations, which are used as they are")
    add("--beam", type=int, metavar="N", help="default: the export's own, or else 5")
    add("--length-penalty", "--lenpen", type=float, metavar="X", help="above 1 favours longer output (default: 1)")
    add("--threads", type=int, metavar="N", help="default: all cores, or OMP_NUM_THREADS")
    add_device_option(parser, "cpu")


def load_translator(args: Namespace, model: str) -> "Translator":
    from fairseq_emmt.translate.translator import Translator

    load_given_plugin(args)
    names = "source_lang target_lang corpus subword_model pretokenized glossary memory"
    names += " beam length_penalty shortlist threads device"
    return Translator.load(model, **given(args, *(name for name in [*names.split(), *RERANK_OPTIONS] if name in args)))


def _translate(args: Namespace) -> None:
    from fairseq_emmt.translate.stream import translate_stream

    if given(args, "table", "column", "output"):
        refuse_options(args, "--table", "json", "images", "image_dir", *RERANK_OPTIONS)
        _translate_table(args)
        return
    if args.rerank and args.images is None:
        raise InputError("--rerank needs --images LIST, with an image or `-` for each line")
    translator = load_translator(args, args.model)
    if translator.needs_images and args.images is None:
        raise InputError(f"{args.model} translates with an image; give --images LIST, with one for each line")
    if args.images is not None and not translator.needs_images:
        logger.warning(f"{args.model} reads no image, so --images changes nothing without --rerank")
    source: Any = sys.stdin.buffer
    target: Any = getattr(sys.stdout.buffer, "raw", sys.stdout.buffer)  # a buffer would repeat a failed write at exit
    translate_stream(translator, source, target, "standard input", args.images, args.image_dir, args.format, args.json)


def _add_table_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a table in place of standard input").add_argument
    add("--table", type=Path, metavar="FILE", help="CSV, TSV, JSON Lines or .xlsx")
    add("--column", action="append", metavar="NAME", help="a column to translate; repeat it for more")
    add("-o", "--output", type=Path, metavar="FILE", help="the same table, with NAME_de and NAME_de_check added")


def _translate_table(args: Namespace) -> None:
    """For a command that has any of the three options."""
    from fairseq_emmt.catalogue.translate import check_paths, translate_table

    if not (args.table and args.column and args.output and all(map(str.strip, args.column))):
        raise InputError("--table FILE, --column NAME and -o FILE go together")
    check_paths(args.table, args.output)
    outcome = translate_table(
        load_translator(args, args.model), args.table, args.column, args.output, **given(args, "format")
    )
    if outcome is None:
        print(f"{args.output} is up to date")
        return
    print(f"{args.output}: {outcome.cells - outcome.failed:,} cells translated, of which {outcome.flagged:,} to check")
    if outcome.failed:
        logger.warning(f"{outcome.failed:,} cells have no translation; their check cells say why")
