"""A glossary: terms that are left as they are, or translated as given and inflected to fit."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import regex

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.tables import read_table, unguard
from fairseq_emmt.formats.words import UNSPACED
from fairseq_emmt.translate.locales import language_of
from fairseq_emmt.translate.protectors.spans import Span

MAX_TERM_WORDS = 50

# A hyphen parts words as a space does, so "rain-jacket" is "rain jacket".
_WORD = regex.compile(rf"{UNSPACED}|[[\w\xad]--{UNSPACED}]+|[^\s\-‐‑]", regex.V1)
_AFTER_A_LETTER = regex.compile(r"(?<=\b\p{L}-)")  # a t-shirt is no shirt
_BREAK = regex.compile(r"[\t\n\r]")
# What a plural ends in, and what its singular has instead.
_PLURALS = {
    "en": "s: ses:s xes:x zes:z ches:ch shes:sh oes:o ies:y ves:f ves:fe men:man children:child feet:foot teeth:tooth",
    "de": "e: n: en: er: ern: s: es: nen:",
    "fr": "s: x: aux:al",
    "it": "i:o i:e e:a",
    "nl": "s: en:",
}
_OTHER_PLURALS = "s: es: e: i: y: er: ar: or: y:a i:a ы: и: ы:а и:а"
_COMPOUNDING = "af da de et fi hu is nb nl nn no sv".split()
_WITHOUT_UMLAUTS = str.maketrans("äöü", "aou")
_UMLAUTS = {"a": "[aä]", "o": "[oö]", "u": "[uü]"}

_Key = tuple[str, ...]


class Glossary:
    """Each entry is a term and its translation, which is empty for a term that stays."""

    def __init__(self, entries: Iterable[tuple[str, str]], langs: tuple[str, str]) -> None:
        self._source, self._target = map(language_of, langs)
        self._plurals = [rule.split(":") for rule in _PLURALS.get(self._source, _OTHER_PLURALS).split()]
        self._entries: dict[_Key, dict[str, str]] = {}
        self.entries = list(entries)
        for term, translation in self.entries:
            self._entries.setdefault(_key(term), {})[term] = translation
        self._beginnings = {key[:length] for key in self._entries for length in range(1, len(key))}

    @classmethod
    def read(cls, paths: Iterable[Path], langs: tuple[str, str], own: Iterable[tuple[str, str]] = ()) -> "Glossary":
        """A later file overrules an earlier one, and each the model's `own` terms."""
        return cls([*own, *(entry for path in paths for entry in read_terms(path, langs))], langs)

    def find(self, text: str) -> Iterator[Span]:
        """The longest terms win, wherever they begin."""
        words = list(_WORD.finditer(text)) if self.entries else []
        keys, found = [_fold(word[0]) for word in words], []
        for first in range(len(words)):
            if _AFTER_A_LETTER.match(text, words[first].start()):
                continue
            before: _Key = ()
            for last in range(first, len(words)):
                if last > first and _BREAK.search(text, words[last - 1].end(), words[last].start()):
                    break
                if entry := self._entry(before, keys[last]):
                    found.append((words[first].start(), words[last].end(), *entry))
                if (before := (*before, keys[last])) not in self._beginnings:
                    break
        taken, spans = bytearray(len(text)), []
        for start, end, spellings, plural in sorted(found, key=lambda one: one[0] - one[1]):
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                spans.append(self._span(text, start, end, spellings, plural))
        return iter(sorted(spans, key=lambda span: span.start))

    def _entry(self, before: _Key, word: str) -> tuple[dict[str, str], bool] | None:
        """A term's translations by its spellings, and whether the text has it in the plural."""
        if spellings := self._entries.get((*before, word)):
            return spellings, False
        for plain in dict.fromkeys([word, word.translate(_WITHOUT_UMLAUTS)]) if len(word) > 2 else ():
            for ending, instead in self._plurals:
                spellings = self._entries.get((*before, singular := plain.removesuffix(ending) + instead))
                if spellings and plain.endswith(ending) and len(singular) > 2:
                    return spellings, True
        return None

    def _span(self, text: str, start: int, end: int, spellings: dict[str, str], plural: bool) -> Span:
        # "Apple" and "apple" may both be terms.
        own = (translation for term, translation in spellings.items() if text.startswith(term, start))
        if not (translation := next(own, [*spellings.values()][-1])):
            return Span(start, end, "exact")
        hint = translation + "s" * (plural and self._source in ("en", "es", "fr", "pt"))  # as of a borrowed word
        return Span(start, end, "term", translation, partial(self._inflected, translation), hint, wording=True)

    def _inflected(self, translation: str) -> str:
        """The pattern of a translation's forms: with other endings, and in a compound where the language has those."""
        if regex.search(UNSPACED, translation):
            return regex.escape(translation)
        forms = "[ -]".join(map(self._inflected_word, translation.split()))
        if self._target in _COMPOUNDING and len(translation) > 4:
            return rf"(?i:{forms}(?!\p{{L}})|{regex.escape(translation)})"
        return rf"(?i:(?<!\p{{L}}){forms}(?!\p{{L}}))"

    def _inflected_word(self, word: str) -> str:
        if self._target == "en":
            return f"(?:{regex.escape(word)}(?:e?s)?|{regex.escape(word.removesuffix('y'))}ies)"
        stem = regex.sub(r"(?<=\p{L}{3})[aeiouyаеиоыьяй]$", "", word)
        if self._target != "de":
            return regex.escape(stem) + r"\p{L}{0,3}"
        letters = "".join(_UMLAUTS.get(letter.lower(), regex.escape(letter)) for letter in stem)
        return f"{letters}(?:{regex.escape(word[len(stem) :])})?(?:e?[mnrs]?|e?ns|ern|nen|se[ns]?)"


def read_terms(path: Path, langs: tuple[str, str]) -> list[tuple[str, str]]:
    terms: dict[str, tuple[int, str]] = {}
    for line, cells in read_table(path, list(langs)):
        term, translation = (normalize(unguard(cells[lang])) for lang in langs)
        if not term and not translation:
            continue
        if not 0 < len(_key(term)) <= MAX_TERM_WORDS:
            raise InputError.at(path, line, f"the {langs[0]} cell must hold a term of up to {MAX_TERM_WORDS} words")
        if (earlier := terms.setdefault(term, (line, translation)))[1] != translation:
            raise InputError.at(path, line, f"line {earlier[0]} has another translation of {term!r}; keep one")
    return [(term, translation) for term, (_, translation) in terms.items()]


def _key(term: str) -> _Key:
    return tuple(map(_fold, _WORD.findall(term)))


def _fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).replace("\xad", "").replace("’", "'").casefold()
