"""A line as people type or paste it, to the plain sentences that a model was trained on, and back to one line."""

import re
import unicodedata
from collections.abc import Container, Iterable

from fairseq_emmt.formats.corpus import base_language

_PUNCTUATION = {"—": " - "} | {
    character: plain for plain, forms in {"'": "‘’‚ʼ", '"': "“”„«»", "-": "‐‑‒–−"}.items() for character in forms
}
_ORDINALS_END_IN_A_STOP = "bs cs da de et eu fi fo hr hu is lv nb nn no pl sk sl sr tr".split()
_UNSPACED_ENDS = tuple("。！？」』")


def respell(text: str, alphabet: Container[str]) -> str:
    """Drop the invisible characters that a model has not seen, and give other unseen ones a form that it has."""

    def known(character: str) -> str:
        if unicodedata.category(character) == "Cf" or "\ufe00" <= character <= "\ufe0f":  # variation selectors
            return ""
        if unicodedata.category(character) == "No":  # 10² is not 102
            return character
        other = _PUNCTUATION.get(character) or unicodedata.normalize("NFKC", character)
        return other if all(part in alphabet for part in other.strip()) else character

    return text.translate({ord(character): known(character) for character in set(text) if character not in alphabet})


def split_sentences(line: str, lang: str) -> list[str]:
    """The line's sentences. Half a sentence translates badly, so a doubtful break is not taken."""
    import sentencex

    lang, sentences = base_language(lang), [""]
    for part in sentencex.segment(lang, line):
        if _ends(sentences[-1], part, lang):
            sentences.append("")
        sentences[-1] += part
    return [sentence.strip() for sentence in sentences if sentence.strip()]


def _ends(sentence: str, following: str, lang: str) -> bool:
    first, next_first = (next(filter(str.isalpha, text), "") for text in (sentence, following))
    return not (
        not (first and next_first)  # "1. A dog", "A dog. :)"
        or (sentence[-1].isascii() and not sentence[-1].isspace())  # "example.Com"
        or (first.isupper() and following[0].islower())  # "A shirt that says FROG! is red"
        or (lang in _ORDINALS_END_IN_A_STOP and re.search(r"\b\d{1,3}\. $", sentence[-6:]))  # "Der 2. Mann"
    )


def join_sentences(sentences: Iterable[str]) -> str:
    return "".join(text if text.endswith(_UNSPACED_ENDS) else f"{text} " for text in sentences if text).rstrip(" ")
