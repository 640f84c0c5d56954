"""A public model made ready to translate as it is."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fairseq import models
from fairseq.data import Dictionary

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import model_args
from fairseq_emmt.core.model import Dictionaries
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.checkpoints import start_record
from fairseq_emmt.pretrained.public import PublicModel
from fairseq_emmt.pretrained.task import start_from
from fairseq_emmt.translate.trained import Trained


class Untouched(Trained):
    """A public model, as a checkpoint before its first update would give it."""

    def __init__(self, name: str, langs: Sequence[Any]) -> None:
        if not all(langs):
            raise InputError(f"{name} is a public model, so name its languages with -s and -t")
        register()
        public = PublicModel(name)
        self.path, (self.source_lang, self.target_lang) = Path(name), langs
        self.tokenizers, words = public.tokenizers(langs), public.dictionary()
        self.dictionaries = [words, words]
        self.args, self.model = public_translator(public, self.tokenizers, words)


def public_translator(public: PublicModel, tokenizers: Sequence[Tokenizer], words: Dictionary) -> tuple[Namespace, Any]:
    """Our model with its weights, and that model's settings."""
    args = model_args({"args": Namespace(arch="emmt_pretrained")}, public.name)
    start_record(args, Dictionaries(words, words))
    start_from(public, [tokenizer.settings["pretrained"] for tokenizer in tokenizers], words, args)
    return args, models.build_model(args, Dictionaries(words, words)).eval()
