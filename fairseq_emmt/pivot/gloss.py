"""Word-by-word translations. They read badly, but keep all content, so a model that learns from them does too."""

import random
import unicodedata

from fairseq_emmt.pivot.lexicon import Lexicon
from fairseq_emmt.pivot.words import is_word, split

_CHOICES = 4  # translations of a word
_NOISE = 0.06  # the chance that a word of grammar is dropped, and that one is put in after any word
_MOVE = 4  # a word moves by fewer places than this


class Glosser:
    """From the language `side` of a lexicon into its other one. A word without an entry is copied, never dropped."""

    def __init__(self, lexicon: Lexicon, side: int, seed: int = 0) -> None:
        self._from, self._into = lexicon.captions.sides[side], lexicon.captions.sides[1 - side]
        self._translations, self._random = lexicon.translations(side, _CHOICES), random.Random(seed)
        # Languages differ in their articles and auxiliaries, which no lexicon foresees.
        grammar = set(filter(self._into.is_grammar, self._into.counts)) - lexicon.sure(1 - side)
        self._grammar = sorted(filter(is_word, grammar))
        self._marks = {_plain(mark): mark for mark, _ in self._into.counts.most_common()[::-1] if not is_word(mark)}

    def __call__(self, caption: str) -> str:
        tokens, draw = split(caption), self._random
        stops = len(tokens) > 1 and tokens[-1] == self._from.stop
        end = [self._into.stop] if stops else []
        words = []
        for word in (word for token in tokens[: len(tokens) - stops] for word in self._translate(token)):
            if word.lower() not in self._grammar or draw.random() >= _NOISE:
                words.append(word)
            if self._grammar and draw.random() < _NOISE:
                words.append(self._into.form(draw.choice(self._grammar)))
        reach = draw.uniform(1, _MOVE)
        order = sorted(range(len(words)), key=lambda place: place + draw.uniform(0, reach))
        return self._into.write([*(words[place] for place in order), *end]) or caption

    def _translate(self, token: str) -> list[str]:
        if not is_word(token):
            return [self._marks.get(_plain(token), token)]
        parts = self._from.parts(token.lower())
        if not all(part in self._translations for part in parts) or any(map(str.isdigit, token)):
            return [token]
        options = (zip(*self._translations[part], strict=True) for part in parts)
        return [self._into.form(self._random.choices(words, weights)[0]) for words, weights in options]


def _plain(mark: str) -> str:
    """The same for a comma and its full-width form."""
    return unicodedata.normalize("NFKC", mark)
