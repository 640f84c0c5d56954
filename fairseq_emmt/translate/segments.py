"""A text as the sentences to translate, and what lies between them, which is kept as it is."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import regex

from fairseq_emmt.formats.markup import TAG, Block, html_blocks, is_html
from fairseq_emmt.formats.text import squeeze
from fairseq_emmt.translate.protectors.spans import Protector, Span, find_spans
from fairseq_emmt.translate.sentences import split_sentences

_FIRST_MASK = 0xF0000
MASK = regex.compile("[\U000f0000-\U0010ffff]")

_LINE = r"[^\t\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+"
_LINES = regex.compile(_LINE)
_WRAPPED_LINES = regex.compile(rf"{_LINE}(?:\s++(?={TAG}*\p{{Ll}}){_LINE})*")  # HTML's source wraps inside sentences
_BULLET = regex.compile(r"\s*(?:[-–—*·>]+|#{1,6}|\d{1,2}[.)](?= \p{Lu})|\d{1,2}\))(?=\s)")
_WORDS = regex.compile(r"[^\s*\p{Cf}](?:.*[^\s*\p{Cf}])?")
_SPACE = re.compile(r"[^\S ]")  # as `str.isspace` has it
_MARK = regex.compile(r"[\p{P}--[\p{Pi}\p{Pf}'\"„‚]]", regex.V1)
_ENTITY = regex.compile(r"&\w+;|&#\w+;")


def mask(number: int) -> str:
    """The private character that stands for a sentence's span."""
    return chr(_FIRST_MASK + number)


def unmask(character: str) -> int:
    return ord(character) - _FIRST_MASK


class Mark(NamedTuple):
    """An inline tag, or a spelling of white space, that the model does not see. `closed_by` numbers its end tag."""

    offset: int
    raw: str
    closed_by: int | None = None
    space: bool = False


@dataclass
class Sentence:
    """In `text`, a mask stands for each of `spans`, whose own texts are `originals`.

    `parted` are the values and terms that a tag divides, as in "<b>30</b> feet". They can be checked but not masked.
    """

    text: str
    spans: list[Span] = field(default_factory=list)
    originals: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    entities: dict[int, str] = field(default_factory=dict)  # how the output spells some characters
    parted: list[Span] = field(default_factory=list)

    @property
    def plain(self) -> str:
        return MASK.sub(lambda match: self.originals[unmask(match[0])], self.text)


class Segmenter:
    """`language` is the source's. Without one, a line is one sentence."""

    def __init__(self, protectors: Sequence[Protector], language: str | None) -> None:
        self._protectors, self._language = protectors, language

    def split(self, text: str, format: str) -> list[str | Sentence]:
        if format == "text" or (format == "auto" and not is_html(text)):
            return list(self._split(Block(text, list(text)), None))
        entities = {ord("&"): "&amp;", ord("<"): "&lt;"}
        for entity in _ENTITY.findall(text):
            if len(meant := html.unescape(entity)) == 1 and not meant.isspace():
                entities[ord(meant)] = entity
        blocks = html_blocks(text)
        return [part for one in blocks for part in ([one] if isinstance(one, str) else self._split(one, entities))]

    def _split(self, block: Block, entities: dict[int, str] | None) -> Iterator[str | Sentence]:
        spans = {span.start: span for span in self._spans(block)} if block.text.strip() else {}
        position = 0
        for start, end in self._sentences(block, spans, _LINES if entities is None else _WRAPPED_LINES):
            yield "".join(block.raw[position:start])
            sentence = _sentence(block, spans, start, end, entities or {})
            if sentence.marks:
                plain, whole = sentence.plain, {squeeze(original) for original in sentence.originals}
                found = find_spans(self._protectors, plain)
                sentence.parted = [
                    one for one in found if one.accepts and squeeze(plain[one.start : one.end]) not in whole
                ]
            yield sentence
            position = end
        yield "".join(block.raw[position:])

    def _spans(self, block: Block) -> list[Span]:
        return find_spans([*self._protectors, _Entities(block)], block.text)

    def _sentences(self, block: Block, spans: dict[int, Span], lines: regex.Pattern) -> Iterator[tuple[int, int]]:
        """Where each starts and ends, with the tags that it opens and closes at its edges."""
        text = block.text
        if spans:  # so that no stop or line break inside one counts
            view = list(text)
            for span in spans.values():
                view[span.start : span.end] = ("*" if span.decorative else "X") * (span.end - span.start)
            text = "".join(view)
        for line in lines.finditer(text):
            places: Sequence[int] = range(*line.span())
            if TAG in line[0]:
                places = [place for place in places if text[place] != TAG]
            bullet = _BULLET.match("".join(map(block.text.__getitem__, places[:20])))
            skip = bullet.end() if bullet else 0
            places, words = places[skip:], _SPACE.sub(" ", line[0].replace(TAG, "")[skip:])
            for part in split_sentences(words, self._language) if self._language else [words]:
                own, places = places[: len(part)], places[len(part) :]
                if inner := _WORDS.search(part):
                    start, end = own[inner.start()], own[inner.end() - 1] + 1
                    yield _with_tags(block, start, end) if block.closes else (start, end)


class _Entities:
    """A mark that the source spelt as an entity. Letters and quotation marks belong to the words, and may change."""

    def __init__(self, block: Block) -> None:
        self._raw = block.raw

    def find(self, text: str) -> Iterator[Span]:
        for match in _MARK.finditer(text):
            if len(self._raw[match.start()]) > 1:
                yield Span(match.start(), match.end(), "exact")


def _with_tags(block: Block, start: int, end: int) -> tuple[int, int]:
    outer_start, outer_end = start, end
    while block.text.startswith(TAG, outer_end):
        outer_end += 1
    while start <= block.closes.get(outer_start - 1, -1) < outer_end:
        outer_start -= 1
    closings = (block.closes.get(place, -1) for place in range(outer_start, end))
    start, end = outer_start, max([end, *(place + 1 for place in closings if place < outer_end)])
    return start, end


def _sentence(block: Block, spans: dict[int, Span], start: int, end: int, entities: dict[int, str]) -> Sentence:
    text = block.text[start:end]
    if not (spans or entities):
        return Sentence(text)
    sentence, place, numbers = Sentence("", entities=entities), start, {}
    characters: list[str] = []
    while place < end:
        following = place + 1
        if span := spans.get(place):
            following, raw = span.end, "".join(block.raw[span.start : span.end])
            characters.append(mask(len(sentence.spans)))
            sentence.originals.append(block.text[place:following])
            sentence.spans.append(span if span.target else replace(span, target=raw))
            if span.target and (space := regex.search(r"&nbsp;|&#160;", raw)):
                sentence.spans[-1] = replace(span, space=space[0])
        elif block.text[place] == TAG:
            numbers[place] = len(sentence.marks)
            sentence.marks.append(Mark(len(characters), block.raw[place]))
        elif block.text[place].isspace():
            following = regex.match(r"\s+", block.text, pos=place, endpos=end).end()
            if entities and (raw := "".join(block.raw[place:following])).strip(" "):
                sentence.marks.append(Mark(len(characters), raw, space=True))
            characters.append(" ")
        else:
            characters.append(block.text[place])
        place = following
    for opening, number in numbers.items():
        sentence.marks[number] = sentence.marks[number]._replace(closed_by=numbers.get(block.closes.get(opening, -1)))
    sentence.text = "".join(characters)
    return sentence
