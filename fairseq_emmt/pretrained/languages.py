"""How each family of models is told its languages: by a prefix, by tags, or not at all."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from fairseq_emmt.errors import InputError

Frame = dict[str, list[str]]

# The tags of M2M-100, NLLB and mBART. The last one's region means nothing, as in `en_XX`.
_TAG = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2})_[A-Z]{2}")
_MARIAN_TAG = re.compile(r">>(\w+)<<")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")
_SAME_LANGUAGE = 9  # in langcodes' distances, of which 10 and more need a reader to know another language


def frames(name: str, config: Any, tokenizer: Any, langs: Sequence[str]) -> list[Frame]:
    """For the source and the target: the tokens `before` and `after` an input, and those that `start` an output."""
    start = [tokenizer.pad_token] if config.model_type in ("t5", "mt5", "marian") else None
    if start is None:
        return [_tagged(name, tokenizer, lang) for lang in langs]
    prefix = (_marian_prefix if config.model_type == "marian" else _t5_prefix)(name, config, tokenizer, langs)
    return [{"before": before, "after": [], "start": start} for before in (prefix, [])]


def _closest(lang: str, codes: Iterable[str]) -> str | None:
    """`de` finds `deu_Latn`, and `pt_BR` finds `pt`."""
    import langcodes

    if lang in (codes := list(codes)):
        return lang
    known = [code for code in codes if langcodes.tag_is_valid(code)]
    return langcodes.closest_supported_match(lang, known, _SAME_LANGUAGE) if langcodes.tag_is_valid(lang) else None


def _tag_for(name: str, lang: str, tags: dict[str, str]) -> str:
    if (code := _closest(lang, tags)) is None:
        raise InputError(f"{name} does not have the language {lang}; it has {', '.join(sorted(tags))}")
    return tags[code]


def _tagged(name: str, tokenizer: Any, lang: str) -> Frame:
    matches = filter(None, map(_TAG.fullmatch, tokenizer.get_vocab()))
    tag = _tag_for(name, lang, {match[match.lastindex or 0]: match[0] for match in matches})
    tokenizer.src_lang = tag.strip("_")
    tokens = tokenizer.convert_ids_to_tokens(tokenizer("")["input_ids"])
    end = tokens.index(tokenizer.eos_token)
    before, after = tokens[:end], tokens[end + 1 :]
    # A decoder starts from the last token of such a sentence.
    return {"before": before, "after": after, "start": [tokens[-1], *before]}


def _marian_prefix(name: str, config: Any, tokenizer: Any, langs: Sequence[str]) -> list[str]:
    import langcodes

    for lang, own in zip(langs, (tokenizer.source_lang, tokenizer.target_lang), strict=True):
        # Other names, such as `ROMANCE` and `mul`, stand for groups whose members the model does not list.
        single = own and langcodes.tag_is_valid(own) and len(langcodes.standardize_tag(own, macro=True)) == 2
        if single and _closest(lang, [own]) is None:
            pair = f"{tokenizer.source_lang} to {tokenizer.target_lang}"
            raise InputError(f"{name} translates {pair}, not {langs[0]} to {langs[1]}")
    tags = {match[1]: match[0] for match in filter(None, map(_MARIAN_TAG.fullmatch, tokenizer.get_vocab()))}
    return [_tag_for(name, langs[1], tags)] if tags else []


def _t5_prefix(name: str, config: Any, tokenizer: Any, langs: Sequence[str]) -> list[str]:
    """A model that names no translation task, such as mT5, learns its direction when it is trained."""
    tasks = (getattr(config, "task_specific_params", None) or {}).items()
    prefixes = {match.groups(): task.get("prefix", "") for key, task in tasks if (match := _T5_TASK.fullmatch(key))}
    for pair, prefix in prefixes.items():
        if all(_closest(lang, [own]) for lang, own in zip(langs, pair, strict=True)):
            return tokenizer.tokenize(prefix.strip())
    if prefixes:
        known = ", ".join(" to ".join(pair) for pair in prefixes)
        raise InputError(f"{name} translates {known}, not {langs[0]} to {langs[1]}")
    return []
