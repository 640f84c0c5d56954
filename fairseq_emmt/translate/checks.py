"""Signs, in the text alone, that a model has failed. Each compares a sentence with its translation."""

from collections.abc import Callable

import regex

from fairseq_emmt.translate.segments import MASK

_WIDE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}]")
_WORD = regex.compile(rf"[\p{{L}}\p{{M}}]+|{MASK.pattern}")
_COMMON_WORD = regex.compile(r"\b\p{Ll}{4,}\b")  # and so no name
_COPIED_SHARE = 0.8
_STRANGE_SHARE = 0.4


def words_of(text: str) -> list[str]:
    """In lower case. A mask is a word."""
    return _WORD.findall(text.casefold())


def is_copy(source: list[str], output: list[str]) -> bool:
    return sum(map(set(source).__contains__, output)) >= _COPIED_SHARE * len(output)


def faults(source: str, output: str, is_foreign: Callable[[str], bool]) -> list[str]:
    """The flags that an output earns. `is_foreign` tells a word that the target language does not have."""
    ours, theirs = words_of(source), words_of(output)
    letters = [[word for word in words if word[0].isalpha()] for words in (ours, theirs)]
    kept = {word for word in set(ours).intersection(theirs) if len(word) > 3}
    kept = kept and set(_COMMON_WORD.findall(source)) & set(_COMMON_WORD.findall(output))
    found = {
        "repetition": _repeats(theirs) and not _repeats(ours),
        "untranslated": (min(map(len, letters)) > 1 and is_copy(*letters)) or any(map(is_foreign, kept)),
        "length": (len(ours) > 1 and _length(theirs) < 0.45 * _length(ours))
        or not theirs
        or (len(theirs) > 2 * len(ours) and _length(theirs) > 2 * _length(ours) + 3),
    }
    return [flag for flag, earned in found.items() if earned]


def is_strange(source: str, pieces: Callable[[str], int]) -> bool:
    """Whether the model has to spell many of the words out of scraps, as it does those that it never learnt."""
    words = [word for word in _WORD.findall(source) if len(word) > 3]
    spelt = [word for word in words if pieces(word) > 2]
    scraps = sum(2.5 * min(pieces(word), pieces(word.lower())) > max(len(word), 5) for word in spelt)
    return scraps > _STRANGE_SHARE * len(words)


def _length(words: list[str]) -> int:
    """In letters, of which a Chinese character is worth three."""
    text = "".join(words)
    return len(text) if text.isascii() else len(text) + 2 * len(_WIDE.findall(text))


def _repeats(words: list[str]) -> bool:
    """Whether a phrase comes twice in a row, or three words come again. German may say "die die"."""
    if len(set(words)) == len(words):
        return False
    for size in (1, 2):
        for start in range(len(words) - 2 * size + 1):
            phrase = words[start : start + size]
            if phrase == words[start + size : start + 2 * size] and (size > 1 or len(phrase[0]) > 3):
                return True
    return len(set(zip(words, words[1:], words[2:], strict=False))) < len(words) - 2
