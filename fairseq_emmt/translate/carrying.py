"""Carrying numbers, codes, addresses, names and unknown characters from a source into its translation, unchanged.

The model reads a stand-in in their place, and copies that. Whatever it drops is put back where it stood in the source.
"""

from collections.abc import Container
from typing import NamedTuple

import regex

from fairseq_emmt.core.tokenizer import STAND_INS, Tokenizer
from fairseq_emmt.formats.corpus import base_language
from fairseq_emmt.formats.text import squeeze

_ADDRESS = r"(?:https?://|www\.)\S*[\w/=]|[\w.+-]{1,64}@[\w-]+(?:\.[\w-]+)+|(?<!\w)[#@]\w+"
_ORDINAL = r"\d+(?:st|nd|rd|th|s)\b"  # which is translated, like a word
_NUMBER = r"\p{Sc}?\d+(?:[.,:/-]\d+)*[%°\p{Sc}]?"
_CODE = r"(?:[A-Z]{1,8}-)?[A-Za-z]{0,16}\d[\dA-Za-z]*(?:[-_/.](?:[A-Za-z]{0,16}\d[\dA-Za-z]*|[A-Z]+\b))*"
_LITERAL = regex.compile(
    rf"{_ADDRESS}|(?<![A-Za-z\d])(?:{_ORDINAL}(*SKIP)(*FAIL)|{_NUMBER}(?![-_/.]?[A-Z\d]|[a-z])|{_CODE})"
)
_NAME = regex.compile(r"(?<=[\p{L},] )\p{Lu}\p{Ll}[\p{L}-]*(?: \p{Lu}\p{Ll}[\p{L}-]*)*")
_NOUNS_HAVE_CAPITALS = ("de", "lb")
_MARKS = str.maketrans(",", ".")  # a model may write the target's decimal mark


class Span(NamedTuple):
    start: int
    end: int
    stand_in: str  # or nothing, if the model reads the text itself


class Carrier:
    """`taught` is whether the model has learnt our own stand-ins. A public one copies most things by itself."""

    def __init__(self, tokenizer: Tokenizer, alphabet: Container[str], taught: bool) -> None:
        self._tokenizer, self._alphabet, self.taught = tokenizer, alphabet, taught

    def spans(self, text: str, hide_all: bool) -> list[Span]:
        """What has to be carried. Unless `hide_all`, only what the model cannot write gets a stand-in."""
        carried = [False] * len(text)
        for start, end in [*(match.span() for match in _LITERAL.finditer(text)), *self._names(text)]:
            carried[start:end] = [True] * (end - start)
        unknown = [not (character == " " or character in self._alphabet) for character in text]
        for start, end in self._tokenizer.word_spans(text):
            if any(unknown[start:end]):
                carried[start:end] = [True] * (end - start)
        marked = "".join(
            "x" if inside else " " if character == " " else "." for character, inside in zip(text, carried, strict=True)
        )
        free = iter(STAND_INS if self.taught else [mark for n in range(1, 10) if (mark := f"X{n}") not in text])
        return [
            Span(match.start(), match.end(), next(free, "") if hide_all or any(unknown[slice(*match.span())]) else "")
            for match in regex.finditer("x+(?: x+)*", marked)
        ]

    def _names(self, text: str) -> list[tuple[int, int]]:
        """Capitalised words inside a sentence that the model knows only in pieces, unless it is in title case."""
        if not self.taught or base_language(self._tokenizer.lang) in _NOUNS_HAVE_CAPITALS:
            return []
        found, others = list(_NAME.finditer(text)), text.split()[1:]
        if 3 * sum(word[0].isupper() for word in others) > 2 * len(others):
            return []
        return [m.span() for m in found if len(self._tokenizer.segment(m[0]).pieces) > 1 + m[0].count(" ")]


def hide(text: str, spans: list[Span]) -> str:
    for start, end, stand_in in reversed(spans):
        text = text[:start] + (stand_in or text[start:end]) + text[end:]
    return text


def restore(output: str, text: str, spans: list[Span]) -> tuple[str, bool]:
    """The translation with each span of `text` in it, and whether the model had kept them all."""
    originals, dropped = {span.stand_in: text[span.start : span.end] for span in spans if span.stand_in}, []
    for span in spans:
        wanted = (span.stand_in or text[span.start : span.end]).translate(_MARKS)
        if not regex.search(
            rf"(?<!\d){regex.escape(wanted)}(?!\d)" if wanted.isprintable() else wanted, output.translate(_MARKS)
        ):
            dropped.append(span)
    # Each is put back once. A stand-in that the model made up, and its word for an unknown character, are no text.
    marks = "|".join([*map(regex.escape, originals), f"[{STAND_INS}]", "<unk>"])
    filled = regex.sub(marks, lambda match: originals.pop(match[0], "\0"), output)
    words = regex.sub(r"(?: ?\0)+(?!\w)|\0", "", filled).split()
    stop = regex.search(r"[.!?]*$", words[-1] if words else "")[0] if dropped else ""
    words[-1:] = [last.removesuffix(stop) for last in words[-1:]]
    for span in dropped:
        before, after = len(text[: span.start].split()), len(regex.findall(r"\w+", text[span.end :]))
        words.insert(round(len(words) * before / max(before + after, 1)), text[span.start : span.end])
    return squeeze(" ".join(words)) + stop, not dropped
