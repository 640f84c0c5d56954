"""Translations from a plain file, or from what fairseq-generate prints."""

import re
from pathlib import Path

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.text import read_lines, squeeze

_DECODED = re.compile(r"D-(\d{1,9})\t[^\t]*(?:\t(.*))?")
_GENERATE_LOG = re.compile(r"[STHDP]-\d+\t|.* \| INFO \| fairseq")


def is_generate_output(lines: list[str]) -> bool:
    return any(_GENERATE_LOG.match(line) for line in lines)


def read_hypotheses(path: Path | str) -> dict[int, str]:
    """Each translation by its line in the corpus, from 0, in corpus order.

    fairseq-generate prints them in order of length, and the best first where there are several.
    """
    lines = read_lines(Path(path))
    if not is_generate_output(lines):
        return dict(enumerate(map(squeeze, lines)))
    found: dict[int, str] = {}
    previous = None
    for line_number, line in enumerate(lines, 1):
        if match := _DECODED.fullmatch(line):
            number = int(match[1])
            if number in found and number != previous:
                raise InputError.at(path, line_number, f"sentence {number} again; is this the log of two runs?")
            found.setdefault(number, squeeze(match[2] or ""))
            previous = number
    if not found:
        raise InputError(f"{path}: a fairseq log with no D- lines; decode again, without --quiet")
    return dict(sorted(found.items()))
