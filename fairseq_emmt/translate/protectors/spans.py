"""What a protector finds, and how several of them share a text."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

TAKEN = "\ufffa"  # a protector sees this in place of each character that an earlier one took


@dataclass(frozen=True)
class Span:
    """Part of a source, and what it has to become."""

    start: int
    end: int
    kind: str  # exact, foreign (which is exact too), value or term
    target: str = ""  # how the product writes a value or a term. An exact span is written as the source spelt it
    accepts: Callable[[str], str] | None = None  # from an output to the pattern of the wordings that are right too
    hint: str = ""  # what a model reads on its second try, if not `target`
    readable: bool = True  # whether a model gains anything by reading it
    wording: bool = False  # whether even a small model should put it into words
    inflected: bool = False  # whether the source has a term in another form than the glossary's
    decorative: bool = False  # at the edge of a sentence, it is no part of that
    sequence: object = None  # spans of one sequence keep their order
    flag: str = ""
    space: str = ""  # the entity that stands between a number and its unit


class Protector(Protocol):
    def find(self, text: str) -> Iterator[Span]:
        """Spans from left to right, none of which holds `TAKEN`."""


def find_spans(protectors: Iterable[Protector], text: str) -> list[Span]:
    """All their spans, in order. An earlier protector has the first choice."""
    spans: list[Span] = []
    for protector in protectors:
        if found := list(protector.find(text)):
            characters = list(text)
            for span in found:
                characters[span.start : span.end] = TAKEN * (span.end - span.start)
            text, spans = "".join(characters), spans + found
    return sorted(spans, key=lambda span: span.start)
