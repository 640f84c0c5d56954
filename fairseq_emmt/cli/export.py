"""`emmt export`."""

from argparse import BooleanOptionalAction, Namespace
from typing import Any

from fairseq_emmt.cli.fusion import add_plugin_option, load_given_plugin
from fairseq_emmt.cli.parsing import add_command, given
from fairseq_emmt.cli.translate import add_languages, add_model_options


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands,
        "export",
        _export,
        "write a translator as a stock fairseq checkpoint and a CTranslate2 model",
        "export checkpoints/checkpoint_best.pt -o model",
        "export runs/experiment/emmt/seed1 -o model",
        "export model -o server --int8 --slim",
    )
    add = parser.add_argument
    add("checkpoint", metavar="CHECKPOINT_OR_RUN", help="or a public model, or an export")
    add("-o", "--output", required=True, metavar="MODEL")
    add_languages(parser)
    add_model_options(parser)
    add_plugin_option(parser)
    add("--glossary", metavar="FILE", help="a table of terms, which the export then always uses")
    add("--int8", action=BooleanOptionalAction, help="quantise the weights (default: if validation shows no loss)")
    add("--slim", action="store_true", help="write only what a server needs, which cannot be trained or exported again")
    add("--beam", type=int, metavar="N", help="the export's default when it translates")
    add("--shortlist", action="store_true", help="also choose a vocabulary for `translate --shortlist`")
    add("--overwrite", action="store_true", help="replace another export in MODEL")


def _export(args: Namespace) -> None:
    from fairseq_emmt.export.folder import export_model

    load_given_plugin(args)
    names = "source_lang target_lang corpus subword_model glossary slim beam shortlist overwrite"
    meta = (export := export_model(args.checkpoint, args.output, int8=args.int8, **given(args, *names.split()))).meta
    whole = "a folder of transformers" if export.is_public else f"fairseq's {meta['architecture']}"
    parts = [] if export.is_slim else [whole]
    if converted := meta["ctranslate2"]:
        parts.append(f"CTranslate2 in {converted['weights']}{' with a shortlist' if converted['shortlist'] else ''}")
    print(f"{args.output}: {meta['source_lang']} to {meta['target_lang']}, as {' and as '.join(parts)}")
