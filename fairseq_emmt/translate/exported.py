"""An export as torch runs it, to be exported again or to join an ensemble."""

from functools import cached_property
from pathlib import Path

from fairseq.data import Dictionary

from fairseq_emmt import register
from fairseq_emmt.core.checkpoint import Checkpoint, Side
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import Corpus
from fairseq_emmt.formats.exports import CHECKPOINT, TRANSFORMERS, Export
from fairseq_emmt.pretrained.public import PublicModel
from fairseq_emmt.translate.trained import Trained
from fairseq_emmt.translate.untouched import public_translator


class Exported(Trained):
    """`corpus` is only needed to choose a shortlist."""

    def __init__(self, export: Export, corpus: Path | str | None = None) -> None:
        register()
        self.path, (self.source_lang, self.target_lang) = export.root, export.languages
        self._export, self._given_corpus, self.terms = export, corpus, export.terms()
        self.tokenizers = [Tokenizer(**state) for state in export.tokenizer_states()]
        self.dictionaries = [Dictionary.load(str(path)) for path in export.dictionary_files()]
        if export.is_public:
            public = PublicModel(str(export.checked(TRANSFORMERS)))
            self.args, self.model = public_translator(public, self.tokenizers, self.dictionaries[0])
        else:
            checkpoint = Checkpoint(export.checked(CHECKPOINT))
            self.args, self.model = checkpoint.args, checkpoint.translator(self.dictionaries)

    @property
    def carrying(self) -> str | None:
        return self._export.meta.get("carrying")

    @cached_property
    def corpus(self) -> Corpus:
        if self._given_corpus is None:
            raise InputError(f"{self.path} is an export, which does not say what it was trained on; give --corpus")
        corpus = super().corpus
        for lang, own in zip(self._export.languages, self.dictionaries, strict=True):
            if Side.of(corpus, lang).dictionary().symbols != own.symbols:
                raise InputError(f"{self.path} has other dictionaries than {corpus.root}; give its own --corpus")
        return corpus
