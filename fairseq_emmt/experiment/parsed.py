"""What options mean, as fairseq's own parsers read them."""

import ast
import contextlib
import functools
import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import fairseq_emmt
from fairseq_emmt.core.quiet import silenced
from fairseq_emmt.errors import InputError
from fairseq_emmt.experiment.sections import suggestion
from fairseq_emmt.experiment.settings import MULTITASK, PLACEHOLDER, PLUGINS
from fairseq_emmt.training.launch import ONE_CARD
from fairseq_emmt.training.options import Options

_ANY_CASE = ("scheme", "filler", "replacement", "system")
_CHOICES = (*PLUGINS, "--arch", "--task", "--fusion", "--criterion", "--optimizer", "--lr-scheduler")


def parse(arguments: Sequence[str], training: bool) -> Namespace:
    """The arguments as fairseq-train, or else fairseq-generate, reads them."""
    args, unknown, known = _parse_known(arguments, training)
    if unknown:
        option = unknown[0].partition("=")[0]
        advice = suggestion(option, known) if option.startswith("-") else ""
        raise InputError(f"{'fairseq-train' if training else 'fairseq-generate'} does not take {option} here{advice}")
    return args


def not_taken(train: Options, folder: Path) -> set[str]:
    """The options that fairseq-train does not have for this model, task, optimiser and schedule."""
    known = _known_options(train.only(*_CHOICES), folder)
    return set(train.names) - known if known else set()


@functools.lru_cache(maxsize=64)
def _known_options(choices: Options, folder: Path) -> set[str]:
    """Empty if fairseq refuses the choices, which the check before training reports."""
    with silenced(logging.INFO, folder), contextlib.suppress(InputError):
        return set(_parse_known(["data", *(ONE_CARD | choices).words], True)[2])
    return set()


def _parse_known(arguments: Sequence[str], training: bool) -> tuple[Namespace, list[str], list[str]]:
    """Also the words that were left over, and the options that the parser has."""
    fairseq_emmt.register()
    from fairseq import options

    def refuse(message: str) -> NoReturn:
        raise InputError(
            message.partition(" (choose from")[0] + "; `emmt list` names ours" * ("choose from" in message)
        )

    parser = options.get_training_parser() if training else options.get_generation_parser()
    parser.error = refuse
    try:
        args, unknown = options.parse_args_and_arch(parser, list(arguments), parse_known=True)
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist") from None
    except (ImportError, ValueError, SyntaxError) as error:  # of a user's plugin, or of options that conflict
        raise InputError(str(error)) from None
    except RuntimeError:
        if any(word in ("--arch", "-a") for word in arguments):
            raise
        raise InputError("no model is named; give --arch, or a recipe that has one") from None
    return args, unknown, list(parser._option_string_actions)


@functools.lru_cache(maxsize=1024)
def reading(options: Options, training: bool, folder: Path, corpus: Path) -> Namespace | None:
    """What a system's options come to in `folder`, for any seed. Never change the result.

    None if fairseq refuses them, which the check before training reports with the system's name.
    """
    known = {"corpus": str(corpus), "seed": "1"}
    filled = options.map(lambda value: PLACEHOLDER.sub(lambda match: known.get(match[1], match[0]), value))
    with silenced(logging.INFO, folder), contextlib.suppress(InputError):
        return parse([str(corpus / "bin"), *(ONE_CARD | filled).words], training)
    return None


def values_of(args: Namespace) -> dict[str, Any]:
    """Equal for two spellings of one setting."""
    values = {name: _literal(value) for name, value in vars(args).items()}
    values |= {name: values[name].lower() for name in _ANY_CASE if isinstance(values.get(name), str)}
    return values | {"task": MULTITASK[0] if args.task in MULTITASK else args.task}


def _literal(value: Any) -> Any:
    """fairseq leaves some options as text, such as --adam-betas and --eval-bleu-args, and reads them later."""
    for read in (json.loads, ast.literal_eval) if isinstance(value, str) and value[:1] in "([{" else ():
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return _literal(read(value))
    return list(value) if isinstance(value, tuple) else value
