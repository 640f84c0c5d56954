"""A language's words as the lexicon counts them, and the way from such words back to text."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import regex
from scipy import sparse

from fairseq_emmt.formats.words import split_words

RARE = 6  # a word in fewer captions is read as the commoner words that it is made of, if there are any
_GRAMMAR = 0.1  # of the captions
_STEM, _ENDING, _LONGEST = 4, 2, 40  # letters

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}ー\u3000-\u303f\uff00-\uff65]"
_NO_SPACE = regex.compile(
    rf" (?=[\p{{Pe}}\p{{Term}}]|['’]\p{{L}})|(?<=[\p{{Ps}}¿¡]) |(?<={_UNSPACED}\p{{M}}*) (?={_UNSPACED})"
)
_CLUSTER = regex.compile(r"(?=\p{Line_Break=SA})\X|\P{Line_Break=SA}+")  # Thai, Lao, Khmer and Burmese
_HYPHEN = regex.compile(r"(?<=\p{L}{3})-(?=\p{L}{3})")
_STOP = regex.compile(r"\p{Sentence_Terminal}$")


def split(caption: str) -> list[str]:
    """Words and punctuation. Each Chinese character is a word, as is each run of one kind of kana."""
    words = split_words(_HYPHEN.sub(" ", caption), "lossless")
    return words if caption.isascii() else [part for word in words for part in _CLUSTER.findall(word)]


def is_word(token: str) -> bool:
    return any(map(str.isalnum, token))


class Words:
    """What the captions of one language show of its words, each of which is known in lower case."""

    def __init__(self, captions: Sequence[str]) -> None:
        self.counts, inner = Counter[str](), Counter[str]()  # of captions with a word; of forms after a first word
        for tokens in map(split, captions):
            self.counts.update(dict.fromkeys(map(str.lower, tokens), 1))
            inner.update(tokens[1:])
        self.captions = captions
        self._forms = {form.lower(): form for form, _ in reversed(inner.most_common())}
        self._capitals = 2 * sum(caption[:1].isupper() for caption in captions) > len(captions)
        stops = Counter(caption[-1] for caption in captions if _STOP.match(caption[-1:]))
        self.stop = max(stops, key=stops.__getitem__, default="")
        self._parts: dict[str, tuple[str, ...]] = {}

    def read(self, caption: str) -> list[str]:
        return [part for token in split(caption) if is_word(token) for part in self.parts(token.lower())]

    def parts(self, word: str) -> tuple[str, ...]:
        """A rare word without its ending, or the two halves of a rare compound (Koehn and Knight 2003)."""
        if word not in self._parts:
            self._parts[word] = (word,)
            if self.counts[word] < RARE and len(word) <= _LONGEST and word.isalpha():
                halves = ((self._stem(word[:cut]), self._stem(word[cut:])) for cut in range(_STEM, len(word)))
                both = max(halves, key=lambda own: self.counts[own[0]] * self.counts[own[1]], default=("", ""))
                self._parts[word] = (stem,) if (stem := self._stem(word)) else both if all(both) else (word,)
        return self._parts[word]

    def _stem(self, word: str) -> str:
        stems = (word[: len(word) - cut] for cut in range(_ENDING + 1))
        return next((stem for stem in stems if len(stem) >= _STEM and self.counts[stem] >= RARE), "")

    def is_grammar(self, word: str) -> bool:
        """A guess: it is short, and stands in many captions."""
        return len(word) <= 3 and self.counts[word] > _GRAMMAR * len(self.captions)

    def form(self, word: str) -> str:
        """In the letter case that it mostly has inside a sentence."""
        return self._forms.get(word, word)

    def write(self, tokens: Iterable[str]) -> str:
        text = _NO_SPACE.sub("", " ".join(tokens))
        return text[:1].upper() + text[1:] if self._capitals else text


def bags(texts: Iterable[Iterable[str]], index: dict[str, int]) -> sparse.csr_array:
    """(texts, words): 1 where a text has a word. Those that `index` lacks share its last column."""
    columns, ends = [], [0]
    for text in texts:
        columns.append(sorted({index.get(word, len(index)) for word in text}))
        ends.append(ends[-1] + len(columns[-1]))
    flat = np.fromiter(itertools.chain.from_iterable(columns), np.int32)
    return sparse.csr_array((np.ones(len(flat), np.float32), flat, ends), shape=(len(columns), len(index) + 1))
