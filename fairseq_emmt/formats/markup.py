"""Text and HTML as blocks of running text, in which every character remembers how the source spelt it."""

import html
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from html.entities import html5
from html.parser import HTMLParser
from typing import NamedTuple

import regex

TAG = "\ufff9"  # in a block's text, an inline tag
OBJECT = "\ufffc"  # an inline element that is part of the sentence, and is left alone

_BLOCKS = frozenset(
    """address article aside base blockquote body br button caption center col colgroup dd details dialog div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 head header hgroup hr html iframe legend li link main menu
    meta nav noscript ol optgroup option p pre script section select style summary table tbody td template textarea
    tfoot th thead title tr ul""".split()
)
_VOID = frozenset("area base br col embed hr img input link meta source track wbr".split())
_LEFT_ALONE = frozenset("code kbd math pre samp script style sub sup svg tt var".split())
_INLINE = frozenset(
    """a abbr audio b bdi bdo big canvas cite data del dfn em font i ins label mark picture q rp rt ruby s small span
    strike strong time u video""".split()
)
_KNOWN = _BLOCKS | _VOID | _LEFT_ALONE | _INLINE
_ENDED_BY_A_SIBLING = frozenset("dd dt li option p td th tr".split())

_ATTRIBUTES = r"""(?:=\s*"[^"]{0,9999}+"|=\s*'[^']{0,9999}+'|[^<>])*+>"""
_A_TAG = regex.compile(rf"</?([A-Za-z][A-Za-z\d]*+)(?=[\s/>]){_ATTRIBUTES}|<!--|<!(?i:doctype)")
# A browser would swallow the words after such a `<`, but whoever typed it meant "less than".
_LESS_THAN = regex.compile(rf"<(?!!--|![A-Za-z]|\?[a-z]|/?[A-Za-z]{_ATTRIBUTES})")
_ENTITY = regex.compile(r"(&(?:#\d{1,7}|#[xX][\da-fA-F]{1,6}|[A-Za-z][A-Za-z\d]{1,31});)")


@dataclass
class Block:
    """`raw` has the source of each character of `text`, and `closes` the place of each paired tag's end tag."""

    text: str
    raw: list[str]
    closes: dict[int, int] = field(default_factory=dict)


class _Token(NamedTuple):
    kind: str  # start, end, void or other
    name: str
    start: int
    end: int
    left_alone: bool = False


def is_html(text: str) -> bool:
    """Whether it has a tag or an entity that HTML knows."""
    if "<" in text and any(tag[1] is None or tag[1].lower() in _KNOWN for tag in _A_TAG.finditer(text)):
        return True
    return "&" in text and any(entity[1] == "#" or entity[1:] in html5 for entity in _ENTITY.findall(text))


def html_blocks(source: str) -> Iterator[str | Block]:
    """The blocks, and between them the markup that parts them. Their sources, joined, are `source`."""
    text: list[str] = []
    block, opened = Block("", []), list[tuple[str, int]]()
    for token, raw in _pieces(source):
        if token is None:
            for character, spelling in _characters(raw):
                text.append(character)
                block.raw.append(spelling)
        elif token.name in _BLOCKS:
            yield Block("".join(text), block.raw, block.closes)
            yield raw
            text, block, opened = [], Block("", []), []
        else:
            if token.kind == "start" and not token.left_alone:
                opened.append((token.name, len(text)))
            elif token.kind == "end" and any(name == token.name for name, _ in opened):
                while (last := opened.pop())[0] != token.name:
                    pass
                block.closes[last[1]] = len(text)
            text.append(OBJECT if token.left_alone else TAG)
            block.raw.append(raw)
    yield Block("".join(text), block.raw, block.closes)


def plain_blocks(source: str) -> list[str]:
    """The words of each block or line, without markup."""
    lines = source.splitlines()
    if is_html(source):
        blocks = (block for block in html_blocks(source) if isinstance(block, Block))
        lines = [block.text.replace(TAG, "").replace(OBJECT, " ") for block in blocks]
    return [" ".join(words) for line in lines if (words := line.split())]


def _characters(raw: str) -> Iterator[tuple[str, str]]:
    """Each character with its spelling. An entity of several characters is spelt at its first."""
    for number, part in enumerate(_ENTITY.split(raw)):
        meant = html.unescape(part) if number % 2 and (part[1] == "#" or part[1:] in html5) else part
        yield from itertools.zip_longest(meant or OBJECT * bool(part), part if meant == part else [part], fillvalue="")


def _pieces(source: str) -> Iterator[tuple[_Token | None, str]]:
    """Markup and the text between it. An element that is left alone is one piece, with all that it holds."""
    tokens, position, number = _Tokenizer(source).tokens, 0, 0
    while number < len(tokens):
        token, end = tokens[number], tokens[number].end
        number += 1
        if token.left_alone:
            number, end = _element_end(tokens, number, token.name, len(source))
        yield None, source[position : token.start]
        yield token, source[token.start : end]
        position = end
    yield None, source[position:]


def _element_end(tokens: list[_Token], first: int, name: str, length: int) -> tuple[int, int]:
    """The first token after an element, and the place where it ends, even if it has no end tag."""
    inside: list[str] = []
    for number in range(first, len(tokens)):
        token = tokens[number]
        if token.kind == "start":
            if token.name == name and name in _ENDED_BY_A_SIBLING and _ENDED_BY_A_SIBLING.issuperset(inside):
                return number, token.start
            inside.append(token.name)
        elif token.kind == "end" and token.name in inside:
            while inside.pop() != token.name:
                pass
        elif token.kind == "end":
            return (number + 1, token.end) if token.name == name else (number, token.start)
    return len(tokens), length


class _Tokenizer(HTMLParser):
    """Finds where the markup stands. Everything else is text."""

    def __init__(self, source: str) -> None:
        super().__init__(convert_charrefs=False)
        self.tokens: list[_Token] = []
        # The parser reads a copy of the same length with one line, so that its column is the place in the source.
        self._source = _LESS_THAN.sub("_", source).replace("&", "_").replace("\n", " ")
        self.feed(self._source)

    def _add(self, kind: str, name: str, content: str) -> None:
        start = self.getpos()[1]
        after = self._source.index(content, start) + len(content)
        self.tokens.append(_Token(kind, name, start, self._source.index(">", after) + 1))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]], empty: bool = False) -> None:
        start, values = self.getpos()[1], {name: (value or "").lower() for name, value in attrs}
        kind = "void" if empty or tag in _VOID else "start"
        marked = values.get("translate") == "no" or "notranslate" in values.get("class", "").split()
        end = start + len(self.get_starttag_text() or "")
        self.tokens.append(_Token(kind, tag, start, end, kind == "start" and (marked or tag in _LEFT_ALONE)))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.handle_starttag(tag, attrs, empty=True)

    def handle_endtag(self, tag: str) -> None:
        self._add("end", tag, "")

    def handle_comment(self, data: str) -> None:
        self._add("other", "", data)

    handle_decl = handle_pi = handle_comment  # type: ignore[assignment]
