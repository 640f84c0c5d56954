"""What a translator is asked, and what it answers."""

from dataclasses import dataclass
from pathlib import Path

FORMATS = ("auto", "text", "html")

FLAGS = {
    "runaway": "the model did not stop, so the translation is cut off",
    "repetition": "words are repeated",
    "untranslated": "some text is still in the source language",
    "length": "much longer or shorter than the source",
    "unknown": "the model does not know much of this text",
    "letter": "the model could not write the letter that is shown as \ufffd",
    "lost": "the model dropped a number, name or code, so check where it was put back",
    "term": "the model did not use a glossary term, so check its place and its form",
    "number": "a number or its unit is not as in the source",
    "date": "a date can be read in two ways, and was left as it is",
    "order": "check that each number and placeholder is in the right place",
    "markup": "check that the tags are round the right words",
    "uncertain": "the model is unsure of this translation",
}


@dataclass(frozen=True)
class Request:
    """`text` may span lines. The format `auto` reads it as HTML if it has a known tag or entity."""

    text: str
    image: Path | None = None
    format: str = "auto"


@dataclass(frozen=True)
class Result:
    """`confidence` runs from 0 to 1, and `flags` are keys of `FLAGS`. With an `error` there is no translation."""

    translation: str
    confidence: float = 1.0
    flags: tuple[str, ...] = ()
    error: str | None = None

    @property
    def advice(self) -> str:
        """What a reviewer should look at, in plain words. It is empty if nothing is suspect."""
        return f"not translated: {self.error}" if self.error else "; ".join(FLAGS[flag] for flag in self.flags)
