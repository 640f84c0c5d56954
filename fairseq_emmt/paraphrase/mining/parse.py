"""A caption as the rules see it: words, spaCy's parse, and a letter a word over which patterns are matched.

    D determiner   C number        J adjective    N noun          p pronoun       ' possessive
    B is, are      V finite verb   G -ing form    E participle    R adverb        T particle
    P preposition  O of            S while, as    & and           , comma         . full stop     x anything else

spaCy's tags are far more reliable on captions than its attachments, since a third of them have no finite verb.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from fairseq_emmt.formats.text import unescape
from fairseq_emmt.paraphrase.mining import english
from fairseq_emmt.paraphrase.words import Words

NP = r"(?:D{0,2}C?(?:R?J(?:,|&|,&)?){0,6}N{1,4}(?:'J{0,3}N{1,3})?)"
"""A noun phrase up to its head. Repeats are bounded, so that matching a long caption stays quick."""
LONG_NP = rf"(?:{NP}(?:O{NP}){{0,2}})"

_STRAIGHT_QUOTES = str.maketrans("“”„‘’", '"""\'\'')
_COMMON_VERBS = english.INTRANSITIVE | english.NEEDS_PLACE | set(english.PARTICIPLES)
_BY_WORD = {"is": "B", "are": "B", "of": "O", "and": "&", ",": ",", ".": ".", "while": "S", "whilst": "S"}
_BY_TAG = {
    **dict.fromkeys(["DT", "PRP$", "PDT"], "D"),
    **dict.fromkeys(["JJ", "JJR", "JJS"], "J"),
    **dict.fromkeys(["NN", "NNS", "NNP", "NNPS"], "N"),
    "VBZ": "V",
    "VBP": "V",
    "VBG": "G",
    "VBN": "E",
    "VBD": "E",
    "CD": "C",
    "PRP": "p",
    "POS": "'",
    "IN": "P",
    "RB": "R",
    "RP": "T",
}


class Word(NamedTuple):
    """`text` is as the corpus spells it. `glued` marks a token with no space before it, in untokenised text."""

    text: str
    tag: str
    dep: str
    glued: bool = False


Addition = tuple[int, Sequence[str]]
"""The position before which new words go, and those words."""


class Rewrite(NamedTuple):
    """`pieces` are positions in the caption, and new words. `weight` sets its chance among the others."""

    weight: float
    pieces: Sequence[int | str]


@dataclass(frozen=True)
class Sentence:
    """`style` says how its corpus spaces and capitalises; without it, the caption is taken to be tokenised."""

    words: Sequence[Word]
    style: Words | None = None

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def plain(self) -> list[str]:
        return [_typed(word.text).lower() for word in self.words]

    @cached_property
    def shape(self) -> str:
        letters = ""
        for position in range(len(self)):
            letters += self._letter(position, letters)
        return letters

    @cached_property
    def end(self) -> int:
        """The number of words before the final full stop."""
        return len(self.shape.removesuffix("."))

    def at(self, position: int) -> str:
        return self.plain[position] if 0 <= position < len(self) else ""

    def _letter(self, position: int, before: str) -> str:
        word, plain, previous = self.words[position], self.plain[position], self.at(position - 1)
        letter = _BY_WORD.get(plain) or _BY_TAG.get(word.tag, "x")
        following = self.words[position + 1].tag if position + 1 < len(self) else ""
        if word.dep == "mark":
            return "S" if plain in ("as", "while", "whilst") else "x"
        if plain in ("next", "close") and self.at(position + 1) == "to":
            return "P"
        if plain == "to" and previous in ("next", "close"):
            return "P"
        if letter in "GE" and word.dep in ("amod", "compound") and before[-1:] in ("D", "J", "C"):
            return "J"
        if (plain in english.COLOURS or plain in english.SHADES) and letter in "NJ":
            # "a man in blue" has a noun, "a blue and white shirt" has none.
            modifies = following[:2] in ("NN", "JJ") or self.at(position + 2) in english.COLOURS
            return "J" if modifies else "N"
        if word.tag == "NNS" and before.endswith("N") and not english.is_plural(previous):
            # In "a child climbs", the verb is often taken for a plural noun.
            start = re.search(r"D?[JN]*$", before)
            singular = start is not None and self.at(start.start()) in ("a", "an")
            if (singular and following[:2] != "NN") or previous in english.PLAIN_PEOPLE:
                return "V"
        if letter == "N" and plain in _COMMON_VERBS and self._follows_subject(position, before):
            return "G" if plain.endswith("ing") else "V"
        return letter

    def _follows_subject(self, position: int, before: str) -> bool:
        """Whether the words so far, as in "a man in a red vest", still lack their verb, and none comes later."""
        later = {word.tag for word in self.words[position + 1 :]}
        ends_subject = self.at(position - 1) in english.BEINGS | english.WORN
        return ends_subject and not re.search("[BV]", before) and not later & {"VBZ", "VBP"}

    def find(self, pattern: str) -> Iterator[re.Match[str]]:
        """The match, if any, that starts at each word. `$` is the end of the caption, before its full stop."""
        compiled = re.compile(pattern)
        return filter(None, (compiled.match(self.shape, start, self.end) for start in range(self.end)))

    def without(self, dropped: Iterable[int]) -> list[int]:
        return sorted(set(range(len(self))).difference(dropped))

    def is_name(self, position: int) -> bool:
        """Whether a word of cased text is a name, or lies between quotes, and so has to stay as it is."""
        return (position > 0 and self.words[position].text[0].isupper()) or self.plain[:position].count('"') % 2 == 1

    def render(self, pieces: Sequence[int | str]) -> str:
        """The new caption, spaced as the old one, with `a` and `an` and the opening capital put right."""
        spellings, first = self.style.spellings if self.style else {}, self.words[0].text
        texts = [spellings.get(piece, piece) if isinstance(piece, str) else self.words[piece].text for piece in pieces]
        if 0 in pieces[1:] and first[0].isupper():
            texts[pieces.index(0)] = self._inside(first, spellings)
        for place, (piece, following) in enumerate(zip(pieces, pieces[1:], strict=False)):
            if texts[place].lower() in ("a", "an") and (isinstance(piece, str) or following != piece + 1):
                texts[place] = english.article(texts[place + 1].lower())
        if first[0].isupper() or (not first[0].isalpha() and self.style and self.style.capitalized):
            texts[0] = texts[0][0].upper() + texts[0][1:]
        spaces = ["" if self._touch(*pair) else " " for pair in zip(pieces, pieces[1:], strict=False)]
        text = "".join(space + text for space, text in zip(["", *spaces], texts, strict=True))
        return text.upper() if "".join(word.text for word in self.words).isupper() else text

    def _inside(self, word: str, spellings: Mapping[str, str]) -> str:
        """The opening word, for a place further on. spaCy takes many a first noun for a name, so the corpus decides."""
        plain = self.plain[0]
        name = plain == "i" or (self.words[0].tag.startswith("NNP") and plain not in english.BEINGS)
        return spellings.get(word.lower()) or (word if name or word[1:].isupper() else word[0].lower() + word[1:])

    def _touch(self, left: int | str, right: int | str) -> bool:
        """Whether no space parts two pieces. A mark keeps to its word's side, whichever word that now is."""
        if isinstance(left, int) and right == left + 1:
            return self.words[left + 1].glued
        if right == ",":
            spaced = any(word.text in ",." and not word.glued for word in self.words)
            return self.style is not None and not self.style.tokenized and not spaced
        if isinstance(right, int) and self.words[right].glued and not self.words[right].text[0].isalnum():
            return True
        opens = isinstance(left, int) and not self.words[left].text[-1].isalnum() and self.at(left + 1)[:1].isalnum()
        return opens and self.words[int(left) + 1].glued


def parse(nlp: Any, captions: Iterable[str], style: Words) -> Iterator[Sentence]:
    from spacy.tokens import Doc

    def document(caption: str) -> tuple[Any, list[tuple[str, bool]]]:
        words, end = [], 0
        for text in style.split(caption, nlp):
            start = caption.index(text, end)
            words.append((text, 0 < start == end))
            end = start + len(text)
        spaces = [not glued for _, glued in words[1:]] + [style.tokenized] * bool(words)
        return Doc(nlp.vocab, [_typed(text) for text, _ in words], spaces), words

    for doc, words in nlp.pipe(map(document, captions), as_tuples=True, batch_size=256):
        tagged = zip(words, doc, strict=True)
        yield Sentence([Word(text, token.tag_, token.dep_, glued) for (text, glued), token in tagged], style)


def _typed(word: str) -> str:
    """The word as the tagger and the rules know it."""
    return unescape(word).translate(_STRAIGHT_QUOTES)
