"""ALL CAPS and Title Case, which a model reads as ordinary case, since that is what it has learnt from."""

from collections.abc import Callable

import regex

from fairseq_emmt.translate.sentences import ABBREVIATION

_WORD = regex.compile(r"\p{LC}[\p{LC}\p{M}]*(?:['’]\p{LC}+)?")
_AFTER_ABBREVIATION = regex.compile(rf"(?<={ABBREVIATION.pattern}){_WORD.pattern}")
_MINOR = frozenset("a an and as at but by for from in into of on or per the to up via vs with x".split())
NOUNS_HAVE_CAPITALS = ("de", "lb")


def case_of(text: str, language: str) -> str:
    """`upper`, `title` or `plain`. An English title may leave its minor words in lower case."""
    words = _WORD.findall(text)
    if text.replace("ß", "").isupper() and sum(map(len, words)) > 1:
        return "upper"
    capitals = sum(word[0].isupper() for word in words)
    small = [word for word in words if word[0].islower()]
    if language in NOUNS_HAVE_CAPITALS:
        return "title" if capitals > 2 and not small else "plain"
    return "title" if capitals > max(1, len(small)) and _MINOR.issuperset(small) else "plain"


def ordinary_case(text: str, case: str, language: str, pieces: Callable[[str], int]) -> str:
    """Each word in the case that takes the model fewest pieces, which is the one that it has seen most."""

    def usual(match: regex.Match) -> str:
        word = match[0]
        if word[0].islower() or (case != "upper" and not word.istitle() and "'" not in word):
            return word  # iPhone, USB
        if language == "en" and regex.match(r"I\b", word):
            return word.capitalize()
        lower = word.replace("I", "ı").replace("İ", "i").lower() if language in ("tr", "az") else word.lower()
        return min(lower, word[0] + lower[1:], word, key=pieces)

    if case == "plain":
        return _AFTER_ABBREVIATION.sub(usual, text) if ". " in text else text
    return capitalized(_WORD.sub(usual, text))


def known_start(text: str, pieces: Callable[[str], int]) -> str:
    """With its first word in lower case, if a small model knows only that form."""
    word = _WORD.match(text)
    known = word and word[0].istitle() and pieces(word[0].lower()) == 1 < pieces(word[0])
    return text[0].lower() + text[1:] if known else text


def capitalized(text: str) -> str:
    return text[:1].title() + text[1:] if text[:2].islower() else text


def upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if language in ("tr", "az") else text).upper()
