"""Translations from a plain file, or from what fairseq-generate prints."""

import re
from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt.core.tokenizer import SPACE, Tokenizer
from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines, squeeze

_DECODED = re.compile(r"D-(\d{1,9})\t[^\t]*(?:\t(.*))?")
_GENERATE_LOG = re.compile(r"[STHDP]-\d+\t|.* \| INFO \| fairseq")
_BPE_MARK = re.compile(r"(?<=\S)@@(?: |$)")
_BYTE = re.compile("<0x[0-9A-F]{2}>")
_BYTES = re.compile(f"(?:{_BYTE.pattern})+")
_NUMBER = re.compile(r"[-+]?(\d{1,200}(\.\d*)?|\.\d+)([eE](-\d+|\+?\d{1,2}))?")

_merge = Tokenizer("", {"tokenizer": "none", "subwords": "sentencepiece"}).merge


def read_outputs(
    paths: Sequence[Path | str], reference: Path | str, subset: bool = False
) -> tuple[list[list[str]], list[str]]:
    """Each file's translations and their references, all in step. `subset` allows logs of only some lines.

    Each file is read once, so it may be a pipe.
    """
    return read_numbered(paths, reference, subset)[:2]


def read_numbered(
    paths: Sequence[Path | str], reference: Path | str, subset: bool
) -> tuple[list[list[str]], list[str], list[int]]:
    """What `read_outputs` gives, and the line of the reference, from 0, that each sentence has."""
    references = read_references(reference)
    outputs: list[dict[int, str]] = []
    for path in paths:
        lines = read_lines(Path(path))
        numbered = any(map(_GENERATE_LOG.match, lines))
        found = _whole_words(_decoded(lines, path) if numbered else dict(enumerate(lines)), path)
        # An empty line is a sentence, unless it comes after the other file's last.
        while len(references) > max(found, default=0) + 1 and not references[-1]:
            references.pop()
        while not numbered and len(found) > len(references) and not found[len(found) - 1]:
            found.popitem()
        # Only fairseq's numbered output says which lines are there.
        part = numbered and max(found) < len(references)
        if list(found) != list(range(len(references))) and not (part and subset):
            advice = "; if only some were decoded on purpose, add --subset" if part else ""
            raise InputError(f"{path} has {len(found)} sentences but {reference} has {len(references)}{advice}")
        outputs.append(found)
    numbers = [number for number in outputs[0] if number < len(references)]
    for path, found in zip(paths, outputs, strict=True):
        if [number for number in found if number < len(references)] != numbers:
            raise InputError(f"{path} does not hold the same sentences as {paths[0]}, so they cannot be compared")
    return [[found[n] for n in numbers] for found in outputs], [references[n] for n in numbers], numbers


def read_references(path: Path | str) -> list[str]:
    references = list(_whole_words(dict(enumerate(read_lines(Path(path)))), path).values())
    if not any(references):
        raise InputError(f"{path}: no sentences")
    return references


def _decoded(lines: list[str], path: Path | str) -> dict[int, str]:
    """By line of the corpus, from 0. fairseq-generate prints in order of length, and the best of several first."""
    found: dict[int, str] = {}
    previous = None
    for line_number, line in enumerate(lines, 1):
        if match := _DECODED.fullmatch(line):
            number = int(match[1])
            if number in found and number != previous:
                raise InputError.at(path, line_number, f"sentence {number} again; is this the log of two runs?")
            found.setdefault(number, match[2] or "")
            previous = number
    if not found:
        raise InputError(f"{path}: a fairseq log with no D- lines; decode again, without --quiet")
    return dict(sorted(found.items()))


def _whole_words(sentences: dict[int, str], path: Path | str) -> dict[int, str]:
    """Merge any subwords, whose BLEU would not compare with that of words."""
    marked = [number for number, text in sentences.items() if SPACE in text]
    if 2 * len(marked) > sum(bool(text.strip()) for text in sentences.values()):
        return {number: _merge(text.split()) for number, text in sentences.items()}
    if marked:
        raise InputError(
            f"{path}: sentence {marked[0] + 1} has SentencePiece's mark {SPACE} and most have none, so its words "
            "cannot be told; decode all of them in one way, as with --post-process sentencepiece"
        )
    # That option leaves the bytes of an unseen character as they are.
    return {
        number: squeeze(_BYTES.sub(lambda run: _merge(_BYTE.findall(run[0])), _BPE_MARK.sub("", text)))
        for number, text in sentences.items()
    }


def parse_number(text: str, path: object, line: int, advice: str) -> float:
    if not _NUMBER.fullmatch(text.strip()):
        raise InputError.at(path, line, f"{text[:40]!r} is not a number such as 0.5; {advice}")
    return float(text)


def read_numbers(paths: Sequence[Path | str], advice: str) -> list[list[float]]:
    """Files of equal length, each with one number a line."""
    columns: list[list[float]] = []
    for path in paths:
        lines = "\n".join(read_lines(Path(path))).rstrip().split("\n")
        columns.append([parse_number(line, path, number, advice) for number, line in enumerate(lines, 1)])
        if len(lines) != len(columns[0]):
            raise InputError(f"{path} has {len(lines)} lines but {paths[0]} has {len(columns[0])}")
    return columns
