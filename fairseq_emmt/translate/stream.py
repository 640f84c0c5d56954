"""Translating a stream of lines in bounded memory."""

import json
import logging
import re
from collections.abc import Iterator
from io import BufferedIOBase
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import decode_lines
from fairseq_emmt.translate.requests import Request, Result
from fairseq_emmt.translate.translator import MAX_CHARACTERS, Translator, flag_summary

logger = logging.getLogger(__name__)

_BLOCK_BYTES = 1 << 16
_MAX_LINE_BYTES = 4 * MAX_CHARACTERS
_LINES_WITH_IMAGES = 64

_Block = tuple[list[str], list[Path | None]]


def translate_stream(
    translator: Translator,
    source: BufferedIOBase,
    target: BinaryIO,
    name: str,
    image_list: Path | None = None,
    image_folder: Path | None = None,
    format: str = "auto",
    as_json: bool = False,
) -> None:
    """Write one line for each line of `source`. One that is too long is left empty, and refused at the end.

    `name` is for messages. `image_list` names files in `image_folder`, which is by default its own.
    """
    blocks: Iterator[_Block] = ((lines, [None] * len(lines)) for lines in line_blocks(source, name))
    if image_list is not None and translator.needs_images:
        blocks = _with_images(source, name, image_list, image_folder or image_list.parent)
    done, failed, flagged, first = 0, 0, 0, None
    for lines, images in blocks:
        results = translator.run(Request(line, image, format) for line, image in zip(lines, images, strict=True))
        for result in results:
            done, failed, flagged = done + 1, failed + bool(result.error), flagged + bool(result.flags)
            first = first or ((done, result) if result.flags else None)
            if result.error:
                logger.error(f"{name}, line {done}: {result.error}")
        data = "".join(f"{_line(result, as_json)}\n" for result in results).encode()
        while data:  # an unbuffered file may take only a part, and fails at the next write
            data = data[target.write(data) :]
        target.flush()
    if first and not as_json:
        logger.warning(f"{flag_summary(name, flagged, done, *first)}. --json gives each line's flags")
    if failed:
        raise InputError(f"{name}: {failed:,} of {done:,} lines were too long, and are empty in the output")


def _line(result: Result, as_json: bool) -> str:
    if not as_json:
        return re.sub(r"\r?\n", " ", result.translation)  # a memory's translation may have several lines
    content = {"translation": result.translation, "confidence": round(result.confidence, 3), "flags": result.flags}
    return json.dumps(content | ({"error": result.error} if result.error else {}), ensure_ascii=False)


def _with_images(source: BufferedIOBase, name: str, image_list: Path, folder: Path) -> Iterator[_Block]:
    """Nothing is given until all lines are known to be in step with their images."""
    from fairseq_emmt.translate.pictures import find_images

    lines = [line for block in line_blocks(source, name) for line in block]
    sentences = max((number for number, line in enumerate(lines, 1) if line.strip()), default=0)
    paths = find_images(image_list, folder, sentences, name) + [None] * (len(lines) - sentences)
    if without := sum(path is None and bool(line.strip()) for path, line in zip(paths, lines, strict=True)):
        logger.warning(f"{without:,} of {len(lines):,} sentences have no image")
    with tqdm(desc="translate", total=len(lines), unit="line", delay=2) as progress:
        for start in range(0, len(lines), _LINES_WITH_IMAGES):
            yield (block := lines[start : start + _LINES_WITH_IMAGES]), paths[start : start + _LINES_WITH_IMAGES]
            progress.update(len(block))


def line_blocks(source: BufferedIOBase, name: object) -> Iterator[list[str]]:
    """The whole lines that have arrived so far, so that a person or a program may wait for each answer."""
    rest, line, skipping = b"", 1, False
    while block := source.read1(_BLOCK_BYTES):
        if skipping:
            _, line_end, block = block.partition(b"\n")
            skipping = not line_end
        whole, line_end, rest = (rest + block).rpartition(b"\n")
        if line_end:
            lines = _decode(whole + line_end, name, line)
            line += len(lines)
            yield lines
        if len(rest) > _MAX_LINE_BYTES:
            yield ["?" * (MAX_CHARACTERS + 1)]  # stands for the line, which is not kept
            rest, line, skipping = b"", line + 1, True
    if line == 1:  # as in `read_lines`, a file with no line feed may end its lines with carriage returns
        rest = rest.replace(b"\r", b"\n")
    if lines := _decode(rest, name, line):
        yield lines


def _decode(block: bytes, name: object, first_line: int) -> list[str]:
    try:
        return decode_lines(block, name)
    except InputError:
        decode_lines(b"\n" * (first_line - 1) + block, name)  # the same error, at its line of the whole stream
        raise
