"""Which language a text is in, by py3langid, whose model comes with it. It needs no torch."""

from collections.abc import Iterable
from functools import cache
from typing import Any

UNKNOWN = "und"  # ISO 639's code for an undetermined language

_NO_LANGUAGE = "zxx"  # the identifier's class for numbers, codes and markup
_SAME_LANGUAGE = 9  # in langcodes' distances, of which 10 and more need a reader to know another language
_CHARACTERS = 2000  # more add time but no certainty


def identify(texts: Iterable[str], candidates: Iterable[str] | None = None) -> list[tuple[str, float]]:
    """For each text, its likeliest language and the probability of that, or `("und", 0.0)` if it shows none.

    With `candidates`, in any spelling (`de`, `pt-BR`, `deu_Latn`), the answer is one of them and the probability is its
    share among them. A candidate that the identifier does not know is never the answer.
    """
    names = None if candidates is None else {label(name): name for name in reversed(list(candidates))}
    return [_likeliest(text, names) for text in texts]


def _likeliest(text: str, names: dict[str | None, str] | None) -> tuple[str, float]:
    ranked = _identifier().rank(text[:_CHARACTERS]) if any(map(str.isalpha, text)) else []
    ranked = [(code, p) for code, p in ranked if p and (names is None or code in names)]
    if not ranked or ranked[0][0] == _NO_LANGUAGE:
        return UNKNOWN, 0.0
    code, probability = ranked[0]
    return code if names is None else names[code], probability / sum(p for _, p in ranked)


@cache
def label(language: str) -> str | None:
    """The identifier's code for a language, such as `de` for `deu_Latn`; None if it does not know the language."""
    import langcodes

    if not langcodes.tag_is_valid(language):
        return None
    bare = langcodes.Language.get(language).language  # it tells neither scripts nor regions apart
    known = [code for code in _identifier().labels if code != _NO_LANGUAGE]
    return bare if bare in known else langcodes.closest_supported_match(bare or UNKNOWN, known, _SAME_LANGUAGE)


@cache
def _identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
