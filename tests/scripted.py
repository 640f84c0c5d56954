"""A translator whose model says what a test tells it to, so that everything round the model can be checked exactly."""

import string

import numpy as np

from fairseq_emmt import Translator
from fairseq_emmt.core.tokenizer import Tokenizer
from fairseq_emmt.translate.models import Model
from fairseq_emmt.translate.requests import Request
from fairseq_emmt.translate.search import Hypothesis

SETTINGS = {"tokenizer": "lossless", "lowercase": False, "subwords": "sentencepiece"}
ALPHABET = set(string.ascii_letters + string.digits + string.punctuation + "äöüÜßé€°−。") - set("<{}")


class EveryWord:
    """In place of the set of pieces that a model knows."""

    def __contains__(self, piece):
        return True

    def intersection(self, pieces):
        return pieces


class Engine:
    """`answer` is a function from a source to its output, or a dictionary whose other sources are copied.

    `lexicon` says from which source word a target word comes. `read` keeps the sources that were searched.
    """

    def __init__(self, answer, tokenizers, lexicon):
        self.answer = answer if callable(answer) else lambda text: answer.get(text, text)
        self.source, self.target = tokenizers
        self.lexicon, self.read = lexicon, []
        self.vocabulary = self.target_vocabulary = sorted(ALPHABET)

    def translate(self, sources, images=None, repeats=True):
        self.read += (texts := [self.source.merge(pieces) for pieces in sources])
        return [Hypothesis(True, 0.0, self.target.segment(self.answer(text)).pieces) for text in texts]

    def scores(self, sources, targets, images=None):
        def score(piece, source):
            word = self.lexicon.get(piece.strip("▁").lower(), piece.strip("▁"))
            return 0.0 if word.lower() in (one.strip("▁").lower() for one in source) else -5.0

        return [np.array([*(score(piece, s) for piece in t), 0.0]) for s, t in zip(sources, targets, strict=True)]


def scripted(answer=(), langs=("en", "de"), carrying="public", lexicon=(), **options):
    """A function from a text to its result, with the `translator` and its `engine`."""
    tokenizers = [Tokenizer(lang, SETTINGS) for lang in langs]
    engine = Engine(answer or {}, tokenizers, dict(lexicon))
    translator = Translator(Model(engine, tokenizers, (1024, 1024), carrying), **options)
    translator._decoder._setting.vocabulary._known = EveryWord()

    def translate(text, format="auto"):
        return translator.run([Request(text, format=format)])[0]

    translate.translator, translate.engine = translator, engine
    return translate
