"""Where a line's sentences begin."""

import regex

_ORDINALS_END_IN_A_STOP = "bs cs da de et eu fi fo hr hu is lv nb nn no pl sk sl sr tr".split()
# Those of shops' texts, which sentencex lacks. After a number "min." is a unit, and inside a sentence "Max" is a name.
_SHORT = "max|min|approx|ca|incl|excl|inkl|exkl|zzgl|avg|est|qty|ref|art|temp|wt|dia|diam|no|nr|vol"
ABBREVIATION = regex.compile(rf"(?:(?<!\d\s?)\b(?!art|no)(?:{_SHORT})|(?<![\p{{L}}\d]\s?)(?i:{_SHORT}))\.\s+")
_ENDS_SHORT = regex.compile(rf"{ABBREVIATION.pattern}$")
_INNER_STOP = regex.compile(r"[\p{Sentence_Terminal}…][^\p{Sentence_Terminal}…\p{L}\p{N}]*+[\p{L}\p{N}]")


def ordinal_mark(language: str) -> str:
    return "." if language in _ORDINALS_END_IN_A_STOP else ""


def split_sentences(line: str, language: str) -> list[str]:
    """Parts that join to the line. Half a sentence translates badly, so a doubtful break is not taken."""
    if not _INNER_STOP.search(line):
        return [line]
    import sentencex

    starts, position = [0], 0
    for part in filter(None, map(str.strip, sentencex.segment(language, line))):
        position = line.index(part, position)
        if _ends(line[starts[-1] : position], part, language):
            starts.append(position)
        position += len(part)
    return [line[start:end] for start, end in zip(starts, [*starts[1:], len(line)], strict=True)]


def _ends(sentence: str, following: str, language: str) -> bool:
    first, next_first = (next(filter(str.isalpha, text), "") for text in (sentence, following))
    return not (
        not (first and next_first)  # "1. A dog", "A dog. :)"
        or (sentence[-1].isascii() and not sentence[-1].isspace())  # "example.Com"
        or (first.isupper() and following[0].islower())  # "A shirt that says FROG! is red"
        or (ordinal_mark(language) and regex.search(r"\b\d{1,3}\. $", sentence[-6:]))  # "Der 2. Mann"
        or _ENDS_SHORT.search(sentence[-16:])
    )
