"""A metric from outside, such as COMET: a score for each sentence, from a file or a command."""

import re
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.evaluate.hypotheses import parse_number
from fairseq_emmt.formats.corpus import check_name
from fairseq_emmt.formats.files import hash_value, write_lines
from fairseq_emmt.formats.text import decode_lines, read_lines

_TAKEN = ("bleu", "chrf", "ter", "meteor", "entities", "entity", "other", "all")
_SEGMENT = re.compile(r"\bSegment \d+\s+score:\s+(\S+)")  # as comet-score and Meteor print them


@dataclass(frozen=True)
class OutsideMetric:
    """`command` prints the scores, given the files {source}, {hypothesis} and {reference}. No shell reads it.

    `scores` names a file that holds them already, with placeholders that the caller of `read` chooses.
    """

    name: str
    command: str | None = None
    scores: str | None = None
    lower_is_better: bool = False

    def __post_init__(self) -> None:
        if check_name(self.name, "the metric's name").lower() in _TAKEN:
            raise InputError(f"a report has its own {self.name}; give the metric another name")
        if (self.command is None) == (self.scores is None):
            raise InputError(f"{self.name} needs either --command or --scores")
        if self.command is not None and not any("{hypothesis}" in word for word in self._words):
            raise InputError("--command must hold {hypothesis}, and may hold {source} and {reference}")

    @property
    def signature(self) -> str:
        """It is published, so it holds no path."""
        if self.command is None:
            return "scores:files"
        return f"program:{Path(self._words[0]).name}|command:{hash_value(self._words)[:8]}"

    def file(self, **names: object) -> Path:
        return Path(_fill(self.scores or "", names))

    def read(self, sentences: int, **names: object) -> np.ndarray:
        path = self.file(**names)
        return _counts(read_lines(path), path, sentences)

    def run(self, sources: Sequence[str] | None, outputs: Sequence[str], references: Sequence[str]) -> np.ndarray:
        if sources is None and "{source}" in str(self.command):
            raise InputError("the command reads {source}; name that file with --source")
        texts = {"source": sources or [], "hypothesis": outputs, "reference": references}
        with tempfile.TemporaryDirectory(prefix="emmt-metric-") as folder:
            files = {name: Path(folder, f"{name}.txt") for name in texts}
            for name, path in files.items():
                write_lines(path, texts[name])
            words = [_fill(word, files) for word in self._words]
            try:
                done = subprocess.run(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
            except OSError as error:
                raise InputError(f"cannot run {words[0]}: {error.strerror}") from None
        if done.returncode:
            raise InputError(f"{words[0]} ended with status {done.returncode}, so there is no {self.name}")
        origin = f"the output of {words[0]}"
        return _counts(decode_lines(done.stdout, origin), origin, len(outputs))

    @property
    def _words(self) -> list[str]:
        try:
            words = shlex.split(self.command or "")
        except ValueError as error:
            raise InputError(f"--command: {error}") from None
        if {"|", ">", "<", "&&", ";"} & set(words):
            raise InputError("--command is not run by a shell; put a pipe or a redirection into a script")
        return words


def _fill(text: str, values: Mapping[str, object]) -> str:
    return re.sub(r"\{(\w+)\}", lambda match: str(values.get(match[1], match[0])), text)


def _counts(lines: list[str], origin: object, sentences: int) -> np.ndarray:
    """(sentences, 2): each score and a 1, so that the ratio of the column sums is the mean."""
    rows = list(enumerate("\n".join(lines).rstrip().split("\n"), 1))
    rows = [(number, match[1]) for number, line in rows if (match := _SEGMENT.search(line))] or rows
    scores = [parse_number(text, origin, number, "give one score a line and nothing else") for number, text in rows]
    if len(scores) != sentences:
        raise InputError(f"{origin} has {len(scores)} scores for {sentences} sentences")
    return np.array([[score, 1] for score in scores])
