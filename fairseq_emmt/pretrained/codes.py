"""Which of a model's language codes is the user's. Another language or script is never taken for it."""

import functools
from collections.abc import Iterable
from typing import NamedTuple

# Codes of OPUS and M2M-100 that no standard has, the only varieties that NLLB has of three languages, and Norwegian.
_ALIASES = {"pob": "pt-BR", "ns": "nso", "pbt": "ps", "quy": "qu", "fuv": "ff", "no": "nb", "nor": "nb"}
_SCRIPTS = {"Hang": "Kore"}  # NLLB's name for Korean as it is written


class Language(NamedTuple):
    """`code` is the usual one, such as `zh` for `cmn`. `script` is `given`, the usual one, or unknown and empty."""

    code: str
    script: str
    region: str | None
    given: bool
    variety: str  # the code as it was named, in its shortest form


def parse(lang: str) -> Language | None:
    import langcodes
    from langcodes.data_dicts import LIKELY_SUBTAGS

    first, *rest = lang.replace("_", "-").split("-")
    if not langcodes.tag_is_valid(tag := "-".join([_ALIASES.get(first.lower(), first), *rest])):
        return None
    named = langcodes.Language.get(tag)
    usual = named.prefer_macrolanguage()
    script = usual.script or (usual.maximize().script if usual.language in LIKELY_SUBTAGS else None) or ""
    code, variety = usual.language or "", named.language or ""
    return Language(code, _SCRIPTS.get(script, script), named.territory, named.script is not None, variety)


def same_language(lang: str, codes: Iterable[str]) -> dict[str, Language]:
    """Those of `codes` that name the language, in any script."""
    wanted = parse(lang)
    return {code: own for code in sorted(codes) if wanted and (own := parse(code)) and own.code == wanted.code}


def closest(lang: str, codes: Iterable[str]) -> str | None:
    """`de` finds `deu_Latn`, `zh_TW` finds `cmn_Hant`, and `pt_BR` finds `pob`, or else `por`."""
    if lang in (codes := list(codes)):
        return lang
    if (wanted := parse(lang)) is None:
        return None
    found = same_language(lang, codes)
    if wanted.script or len({own.script for own in found.values()}) > 1:
        found = {code: own for code, own in found.items() if own.script == wanted.script}

    def distance(code: str) -> tuple[bool, ...]:
        own = found[code]
        return own.region != wanted.region, own.region is not None, not own.given, own.variety != wanted.variety

    return min(found, key=distance, default=None)


def may_read(lang: str, code: str) -> bool:
    """Whether a model may read `lang`, if it calls its source `code`. A group, such as `roa`, lists no members."""
    import langcodes
    from langcodes.data_dicts import MACROLANGUAGES

    if _is_group(code) or lang == code or same_language(lang, [code]):
        return True
    wanted = parse(lang)
    macro = MACROLANGUAGES.get(wanted.code) if wanted else None  # `zho` covers `yue`, and `hbs` covers `hr`
    return macro is not None and code in (macro, langcodes.Language.get(macro, normalize=False).to_alpha3())


def may_write(lang: str, code: str) -> bool:
    return _is_group(code) or closest(lang, [code]) is not None


def _is_group(code: str) -> bool:
    """OPUS has names of its own for some, such as `ROMANCE`, and `taw` for the Tai languages."""
    return (own := parse(code)) is None or own.code in {"taw", *_collections()}


@functools.cache
def _collections() -> list[str]:
    from langcodes.registry_parser import parse_registry

    return [entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special")]
