"""What a model can read, and how a sentence is put to it."""

import itertools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache

from fairseq_emmt.core.tokenizer import PLACEHOLDERS, Tokenizer, normalize
from fairseq_emmt.translate.search import Pieces

_NO_TEXT = re.compile(r"<(0x..|/?s|pad|blank|unk)>")  # a byte of an unseen character, or a symbol
_PUNCTUATION = {"—": " - "} | {
    character: plain for plain, forms in {"'": "‘’‚ʼ", '"': "“”„«»", "-": "‐‑‒–−"}.items() for character in forms
}
# Normalising drops control characters, so placeholders pass through it as private ones.
_PRIVATE = "".join(chr(0xE000 + number) for number in range(len(PLACEHOLDERS)))
_TO_PRIVATE, _FROM_PRIVATE = str.maketrans(PLACEHOLDERS, _PRIVATE), str.maketrans(_PRIVATE, PLACEHOLDERS)


class Vocabulary:
    """`carrying` is how the model copies a placeholder: as it was `taught`, as a `public` model does, or not at all."""

    def __init__(self, tokenizer: Tokenizer, pieces: Iterable[str], carrying: str | None) -> None:
        self.tokenizer, self.carrying = tokenizer, carrying
        self.count = lru_cache(1 << 16)(self._count)
        self._known = {piece for piece in pieces if not _NO_TEXT.fullmatch(piece)}
        self.alphabet = set("".join(self._known)) | {" "} | set("'\"&" if tokenizer.tokenized else "")
        self.alphabet |= tokenizer.invisible_spaces()

    def placeholders(self, text: str) -> Iterator[str]:
        """As many as are wanted, for a sentence that holds `text`. One that comes again is told by its order."""
        if self.carrying == "public":
            return (mark for number in itertools.count(1) if (mark := f"X{number}") not in text)
        return itertools.cycle(PLACEHOLDERS if self.carrying else [""])

    def stored_form(self, text: str, pretokenized: bool = False) -> str:
        """As a corpus would have it."""
        plain = respell(normalize(text.translate(_TO_PRIVATE)), self.alphabet)
        return (plain if pretokenized else self.tokenizer.tokenize(plain)).translate(_FROM_PRIVATE)

    def can_read(self, text: str) -> bool:
        return self.alphabet.issuperset(text) or self.alphabet.issuperset(respell(normalize(text), self.alphabet))

    def knows_a_word(self, text: str, pieces: Pieces) -> bool:
        """If not, it would make something up. Both forms are looked at, since Moses spells some marks with letters."""
        return any(map(str.isalpha, text)) and any(map(str.isalpha, "".join(self._known.intersection(pieces))))

    def _count(self, word: str) -> int:
        """How many pieces a word takes. An unknown piece counts as many."""
        return sum(1 if piece in self._known else 9 for piece in self.tokenizer.pieces(word))


def respell(text: str, alphabet: Container[str]) -> str:
    """Drop the invisible characters that a model has not seen, and give other unseen ones a form that it has."""

    def known(character: str) -> str:
        if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":  # variation selectors
            return ""
        if unicodedata.category(character) == "No":  # 10² is not 102
            return character
        other = _PUNCTUATION.get(character) or unicodedata.normalize("NFKC", character)
        forms = (form for form in (other, other.lower()) if all(part in alphabet for part in form.strip()))
        return next(forms, character)

    return text.translate({ord(character): known(character) for character in set(text) if character not in alphabet})
