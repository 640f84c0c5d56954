"""A glossary: terms that are left as they are, or translated as given and inflected to fit."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

import regex

from fairseq_emmt.core.tokenizer import normalize
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.tables import read_table, unguard
from fairseq_emmt.formats.words import UNSPACED
from fairseq_emmt.translate.protectors.inflection import Inflection, fold
from fairseq_emmt.translate.protectors.spans import Span

MAX_TERM_WORDS = 50

# A hyphen parts words as a space does, so "rain-jacket" is "rain jacket".
_WORD = regex.compile(rf"{UNSPACED}|[[\w\xad]--{UNSPACED}]+|[^\s\-‐‑]", regex.V1)
_AFTER_A_LETTER = regex.compile(r"(?<=\b\p{L}-)")  # a t-shirt is no shirt
_BREAK = regex.compile(r"[\t\n\r]")
_AS_IT_IS, _PLURAL, _OTHER_FORM = range(3)

_Key = tuple[str, ...]
_Reading = tuple[_Key, int]  # and how far the text's words are from it


class Glossary:
    """Each entry is a term and its translation, which is empty for a term that stays."""

    def __init__(self, entries: Iterable[tuple[str, str]], langs: tuple[str, str]) -> None:
        self._source, self._target = map(Inflection, langs)
        self._is_english = self._source.language == "en"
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
        readings, found = [self._readings(word[0]) for word in words], []
        for first in range(len(words)):
            if _AFTER_A_LETTER.match(text, words[first].start()):
                continue
            begun: list[_Reading] = [((), _AS_IT_IS)]
            for last in range(first, len(words)):
                if not begun or (last > first and _BREAK.search(text, words[last - 1].end(), words[last].start())):
                    break
                keys = [((*key, word), max(so_far, how)) for key, so_far in begun for word, how in readings[last]]
                if entry := next(filter(self._is_entry, keys), None):
                    found.append((words[first].start(), words[last].end(), *entry))
                # In English, only a term's last word takes the plural.
                begun = [one for one in keys if one[0] in self._beginnings and not (one[1] and self._is_english)]
        taken, spans = bytearray(len(text)), []
        for start, end, key, how in sorted(found, key=lambda one: one[0] - one[1]):
            if not any(taken[start:end]):
                taken[start:end] = b"\1" * (end - start)
                spans.append(self._span(text, start, end, self._entries[key], inflected=how != _AS_IT_IS))
        return iter(sorted(spans, key=lambda span: span.start))

    def _readings(self, word: str) -> list[tuple[str, int]]:
        """What a word may be a form of, the surest first."""
        readings = {fold(word): _AS_IT_IS}
        for singular in self._source.singulars(word):
            readings.setdefault(singular, _PLURAL)
        # An English verb shares its lemma with a noun, and `dressed` is no `dress`.
        if not self._is_english and (lemma := self._source.lemma(word)):
            readings.setdefault(lemma, _OTHER_FORM)
        return list(readings.items())

    def _is_entry(self, reading: _Reading) -> bool:
        """A name, which has no translation, takes a plural and no other form."""
        key, how = reading
        return key in self._entries and (how != _OTHER_FORM or all(self._entries[key].values()))

    def _span(self, text: str, start: int, end: int, spellings: dict[str, str], inflected: bool) -> Span:
        # "Apple" and "apple" may both be terms.
        own = (translation for term, translation in spellings.items() if text.startswith(term, start))
        if not (translation := next(own, [*spellings.values()][-1])):
            return Span(start, end, "exact")
        plural = self._is_english or (self._source.language in ("es", "fr", "pt") and text[end - 1] in "sxSX")
        hint = translation + "s" * (inflected and plural)  # as of a borrowed word
        accepts = partial(self._target.pattern, translation)
        return Span(start, end, "term", translation, accepts, hint, wording=True, inflected=inflected)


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
    return tuple(map(fold, _WORD.findall(term)))
