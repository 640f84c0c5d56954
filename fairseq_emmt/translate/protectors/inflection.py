"""Which words are forms of one another, by a dictionary of lemmas, and by endings for the words that it lacks."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache

import regex

from fairseq_emmt.formats.words import UNSPACED
from fairseq_emmt.translate.locales import language_of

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
_DICTIONARIES = {"no": "nb", "bs": "hbs", "hr": "hbs", "sr": "hbs", "fil": "tl"}  # where simplemma has another code
_WITHOUT_UMLAUTS = str.maketrans("äöü", "aou")
_UMLAUTS = {"a": "[aä]", "o": "[oö]", "u": "[uü]"}
_FEMININE = regex.compile(r".?|[hulnst]e")  # endings that make a noun too, as `blanche` and `basse` are
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")


class Inflection:
    def __init__(self, lang: str) -> None:
        self.language = language_of(lang)
        self._plurals = [rule.split(":") for rule in _PLURALS.get(self.language, _OTHER_PLURALS).split()]

    def singulars(self, word: str) -> Iterator[str]:
        """Each word that this one would be the regular plural of, folded."""
        word = fold(word)
        for plain in dict.fromkeys([word, word.translate(_WITHOUT_UMLAUTS)]) if len(word) > 2 else ():
            for ending, instead in self._plurals:
                if plain.endswith(ending) and len(singular := plain.removesuffix(ending) + instead) > 2:
                    yield singular

    def lemma(self, word: str) -> str | None:
        """Folded, and None for a word that the dictionary lacks."""
        return _lemma(word.capitalize() if word.isupper() else word, _DICTIONARIES.get(self.language, self.language))

    def pattern(self, term: str, text: str) -> str:
        """What finds a term's forms in this text, and in a compound where the language has those."""
        if regex.search(UNSPACED, term):
            return regex.escape(term)
        words = set(_LETTERS.findall(text))
        forms = "[ -]".join(self._forms(word, words) for word in term.split())
        if self.language in _COMPOUNDING and len(term) > 4:
            return rf"(?i:{forms}(?!\p{{L}})|{regex.escape(term)})"
        return rf"(?i:(?<!\p{{L}}){forms}(?!\p{{L}}))"

    def _forms(self, word: str, others: set[str]) -> str:
        """The pattern of those of the `others` that are forms of the word."""
        known = [regex.escape(other) for other in sorted(others) if self.lemma(other) == fold(word)]
        if self.language == "en":
            regular = f"{regex.escape(word)}(?:e?s)?|{regex.escape(word.removesuffix('y'))}ies"
        else:
            stem = regex.sub(r"(?<=\p{L}{3})[aeiouyаеиоыьяй]$", "", word)
            regular = _german(word, stem) if self.language == "de" else self._any_ending(word, stem, others)
        return "(?:" + "|".join([regular, *(rf"(?<!\p{{L}}){form}" for form in known)]) + ")"

    def _any_ending(self, word: str, stem: str, others: set[str]) -> str:
        """Of up to three letters, unless that makes another word: a French `litre` is no `lit`."""
        own, base, wrong = {fold(word), self.lemma(word)}, fold(stem), []
        for other in sorted(others):
            lemma = self.lemma(other) or ""
            # A lemma that does not begin the word may be a second reading, as `botar` is of `botas`.
            derived = (
                lemma.startswith(base) and fold(other).startswith(lemma) and not _FEMININE.fullmatch(lemma, len(base))
            )
            if derived and own.isdisjoint({fold(other), lemma, *self.singulars(other)}):
                wrong.append(rf"(?!{regex.escape(other)}(?!\p{{L}}))")
        return "".join(wrong) + regex.escape(stem) + r"\p{L}{0,3}"


def fold(word: str) -> str:
    return unicodedata.normalize("NFKC", word).replace("\xad", "").replace("’", "'").casefold()


def _german(word: str, stem: str) -> str:
    letters = "".join(_UMLAUTS.get(letter.lower(), regex.escape(letter)) for letter in stem)
    return f"{letters}(?:{regex.escape(word[len(stem) :])})?(?:e?[mnrs]?|e?ns|ern|nen|se[ns]?)"


@lru_cache(maxsize=1 << 16)
def _lemma(word: str, language: str) -> str | None:
    from simplemma.strategies import DictionaryLookupStrategy
    from simplemma.strategies.dictionaries import LOW_MEMORY_DICTIONARY_FACTORY
    from simplemma.strategies.dictionaries.dictionary_factory import SUPPORTED_LANGUAGES

    lookup = DictionaryLookupStrategy(LOW_MEMORY_DICTIONARY_FACTORY)
    return fold(lemma) if language in SUPPORTED_LANGUAGES and (lemma := lookup.get_lemma(word, language)) else None
