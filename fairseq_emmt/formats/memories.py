"""Translators' files, TMX and XLIFF 1 and 2, as a table with a column for each language tag."""

import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.sheets import Grid, cell_text, library
from fairseq_emmt.formats.text import read_blocks, squeeze

_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# These hold the original document's codes, where any other inline element holds text.
_PAIRED_CODES = frozenset("bpt ept bx ex sc ec sm em it".split())
_LONE_CODES = frozenset("ph x ut cp".split())
_UNFINISHED = re.compile("new|initial|needs-.*")
# A lone code, such as a line break, parts two words. Chinese and Japanese put no space there.
_BETWEEN_WORDS = re.compile(r"(?<=[^\s\0(\u2e80-\uffff])\0+(?=[^\W\u2e80-\uffff])|(?<= )\0+ ")


def read_memory(path: Path) -> list[Grid]:
    etree, blocks = library("lxml.etree", path), read_blocks(path)
    columns: dict[str, int] = {}
    rows, lines = {}, [0]
    # The parser takes the encoding from the file, so the UTF-16 of many tools is read. It loads no other file.
    source = SimpleNamespace(read=lambda _: next(blocks, b""))
    units = etree.iterparse(source, tag=("{*}tu", "{*}trans-unit", "{*}segment"), resolve_entities="internal")
    try:
        for _, unit in units:
            texts = _tmx(unit) if _name(unit) == "tu" else _xliff(unit)
            rows[len(lines)] = {columns.setdefault(tag.lower(), len(columns)): text for tag, text in texts}
            lines.append(unit.sourceline)
            unit.clear()
    except etree.XMLSyntaxError as error:
        raise InputError.at(path, max(error.lineno, 1), f"not well-formed XML ({squeeze(error.msg)})") from None
    if _name(units.root) not in ("tmx", "xliff"):
        raise InputError(f"{path}: this XML is neither TMX nor XLIFF; save it as one of them, or as CSV")
    return [Grid({0: dict(enumerate(columns)), **rows}, sparse=True, lines=lines)]


def _tmx(unit: Any) -> Iterator[tuple[str, str]]:
    for variant in reversed(unit.findall("{*}tuv")):  # so that the first of a language's variants counts
        yield variant.get(_XML_LANG) or variant.get("lang", ""), _text(variant.find("{*}seg"))


def _xliff(unit: Any) -> Iterator[tuple[str, str]]:
    def inherited(*names: str) -> str | None:
        return next(filter(None, (one.get(name) for one in (unit, *unit.iterancestors()) for name in names)), None)

    source, target = unit.find("{*}source"), unit.find("{*}target")
    if source is None or inherited("translate") == "no" or unit.get("restype") == "x-gettext-domain-header":
        return
    yield source.get(_XML_LANG) or inherited("source-language", "srcLang") or "source", _text(source)
    own = {} if target is None else target.attrib
    unfinished = _UNFINISHED.fullmatch(own.get("state") or unit.get("state", ""))
    yield own.get(_XML_LANG) or inherited("target-language", "trgLang") or "target", "" if unfinished else _text(target)


def _name(element: Any) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def _text(element: Any) -> str:
    """A segment without its inline codes."""

    def parts(parent: Any) -> Iterator[str]:
        yield parent.text or ""
        for child in parent:
            if _name(child) in _LONE_CODES:
                yield "\0"
            elif _name(child) not in ("", *_PAIRED_CODES) and child.get("mtype") != "x-sdl-deleted":
                yield from parts(child)
            yield child.tail or ""

    text = "" if element is None else "".join(parts(element))
    return cell_text(_BETWEEN_WORDS.sub(lambda match: "" if match[0].endswith(" ") else " ", text))
