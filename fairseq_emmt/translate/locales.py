"""A language's code, however it is written, to its entry in Unicode's CLDR."""

import contextlib
from functools import cache

from babel import Locale, UnknownLocaleError

from fairseq_emmt.formats.corpus import base_language


@cache
def locale_of(lang: str) -> Locale | None:
    """None for a language that CLDR lacks."""
    for code in (lang.replace("-", "_"), base_language(lang)):
        with contextlib.suppress(UnknownLocaleError, ValueError):
            return Locale.parse(code)
    return None


def language_of(lang: str) -> str:
    """`de` for `de_AT` and for `deu_Latn`."""
    return locale.language if (locale := locale_of(lang)) else base_language(lang)
