"""The languages of the loaded translators: their codes and names, and which of them a text is in."""

import re
from collections.abc import Iterable, Sequence

import babel

from fairseq_emmt.core.language_id import UNKNOWN, identify, label
from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.translator import Translator

# LibreTranslate takes both spellings of these.
_ALIASES = {"zh-hans": "zh", "zh-hant": "zt", "pt-br": "pb"}
_MARKUP = re.compile(r"<[^<>]*>|&#?\w+;")


class Languages:
    def __init__(self, translators: Iterable[Translator]) -> None:
        self._codes: dict[str, str] = {}
        self.pairs: dict[tuple[str, str], Translator] = {}
        for translator in translators:
            source, target = (self._codes.setdefault(_key(one), one.replace("_", "-")) for one in translator.languages)
            if (source, target) in self.pairs:
                raise InputError(f"two models translate {source} to {target}; serve each on its own --port")
            self.pairs[source, target] = translator
        self.names = {code: _name(code) for code in self._codes.values()}
        self.detect(["The identifier loads now, and not while a client waits."])

    def find(self, code: str) -> str:
        """Our spelling of a client's code."""
        if _key(code) not in self._codes:
            raise InputError(f"{code[:40]} is not supported")
        return self._codes[_key(code)]

    def targets(self, source: str) -> list[str]:
        """As in LibreTranslate, a language is among its own targets."""
        return sorted({source, *(target for known, target in self.pairs if known == source)})

    def detect(self, texts: Sequence[str], target: str | None = None) -> tuple[str, float]:
        """The one language of `texts`, and its probability. A text that is plainly in none of ours gets a low one.

        A text that is taken to be in `target` stays untranslated, so a doubtful one is taken to be in a source.
        """
        text = [_MARKUP.sub(" ", " ".join(texts))]
        sources = [source for source, known in self.pairs if known == target] or list(self.names)
        ((anywhere, certainty),), ((code, share),) = identify(text), identify(text, self.names)
        plain = code != UNKNOWN and label(code) == anywhere and share > 0.9
        if code not in sources and not plain:
            ((code, share),) = identify(text, sources)
        if code == UNKNOWN:
            return sources[0], 0.0
        return code, share if label(code) == anywhere else min(share, 1 - certainty)


def _key(code: str) -> str:
    folded = code.lower().replace("_", "-")
    return _ALIASES.get(folded, folded)


def _name(code: str) -> str:
    try:
        return babel.Locale.parse(code, sep="-").english_name or code
    except (ValueError, babel.UnknownLocaleError):
        return code
