"""METEOR from the Java program Meteor 1.5 (Denkowski and Lavie 2014), and from nothing else."""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from sacrebleu.tokenizers.tokenizer_13a import Tokenizer13a

from fairseq_emmt.errors import InputError
from fairseq_emmt.formats.corpus import base_language
from fairseq_emmt.formats.files import hash_file, write_lines

JAR = "meteor-1.5.jar"

_TOKENIZE = Tokenizer13a()
_CODES = {"cs": "cz", "sv": "se"}
_WITH_PARAPHRASES = ("cz", "de", "en", "es", "fr", "ru")
_WITHOUT = ("da", "fi", "hu", "it", "nl", "no", "pt", "ro", "se", "tr")


class MeteorUnavailable(InputError):
    """Why there is no METEOR. Other metrics can still be given."""


class MeteorProgram:
    """Meteor's unpacked folder, with the language's default modules.

    `raw` text is lowercased and tokenised here, since Meteor's own `-norm` knows few of its languages.
    """

    def __init__(self, folder: Path | str, language: str, raw: bool = False) -> None:
        code = _CODES.get(base_language(language), base_language(language))
        if code not in _WITH_PARAPHRASES + _WITHOUT:
            known = " ".join(sorted(_WITH_PARAPHRASES + _WITHOUT))
            raise MeteorUnavailable(f"Meteor does not know the language {language!r}; it knows {known} (--lang)")
        root = (Path(folder).parent if Path(folder).is_file() else Path(folder)).absolute()
        self._jar, self._flags = root / JAR, ["-l", code]
        self._words = (lambda line: _TOKENIZE(line.lower())) if raw else str
        self.signature = f"version:1.5|flags:-l {code}|norm:{'lc+13a' if raw else 'no'}"
        if not self._jar.is_file():
            raise MeteorUnavailable(f"{self._jar} does not exist; Meteor 1.5 is at github.com/cmu-mtlab/meteor")
        if code in _WITH_PARAPHRASES:
            table = root / "data" / f"paraphrase-{code}.gz"
            if not table.is_file():
                raise MeteorUnavailable(f"{table} does not exist, and without its paraphrases Meteor is another metric")
            self._flags += ["-a", str(table)]
            self.signature += f"|table:{hash_file(table)[:8]}"
        if shutil.which("java") is None:
            raise MeteorUnavailable("Meteor needs `java` on the PATH")

    def score(self, outputs: Sequence[str], *references: Sequence[str]) -> tuple[float, list[float]]:
        """The corpus's score, from 0 to 100, and each sentence's, from 0 to 1. The first is not their mean."""
        with tempfile.TemporaryDirectory(prefix="emmt-meteor-") as name:
            write_lines(Path(name, "hyp"), map(self._words, outputs))
            write_lines(Path(name, "ref"), (self._words(text) for own in zip(*references, strict=True) for text in own))
            command = ["java", "-Xmx2G", "-jar", str(self._jar), "hyp", "ref", *self._flags, "-r", str(len(references))]
            result = subprocess.run(command, cwd=name, capture_output=True, text=True, errors="replace")
        segments = [float(value) for value in re.findall(r"^Segment \d+ score:\s+(\S+)$", result.stdout, re.M)]
        final = re.search(r"(?ms)^Meteor version: 1\.5$.*^Final score:\s+(\S+)$", result.stdout)
        if result.returncode or len(segments) != len(outputs) or final is None:
            cause = (result.stderr.strip().splitlines() or ["not the output of version 1.5"])[0]
            raise MeteorUnavailable(f"{self._jar} gave no score ({cause})")
        return 100 * float(final[1]), segments
