"""How each family of models is told its languages: by a prefix, by tags, or not at all."""

import re
from collections.abc import Sequence
from typing import Any

from fairseq_emmt.errors import InputError
from fairseq_emmt.pretrained.codes import closest, may_read, may_write, same_language

Frame = dict[str, list[str]]

# The tags of M2M-100, NLLB and mBART. The last one's region means nothing, as in `en_XX`.
_TAG = re.compile(r"__([a-z]{2,3})__|([a-z]{3}_[A-Z][a-z]{3})|([a-z]{2})_[A-Z]{2}")
# Those of Marian and MADLAD-400, which name the target before the source. MADLAD also has `<2Latn>` and `<2translate>`.
_TARGET_TAG = re.compile(r">>(\w+)<<|<2([a-z]{2,3}(?:_[A-Z][A-Za-z]+)*)>")
_T5_TASK = re.compile(r"translation_(\w+)_to_(\w+)")


def frames(name: str, config: Any, tokenizer: Any, langs: Sequence[str]) -> list[Frame]:
    """For the source and the target: the tokens `before` and `after` an input, and those that `start` an output."""
    if config.model_type not in ("t5", "mt5", "marian"):
        return [_tagged(name, tokenizer, lang) for lang in langs]
    tags = _tags(_TARGET_TAG, tokenizer)
    if config.model_type == "marian":
        _check_marian(name, tokenizer, langs, bool(tags))
    prefix = _tag_for(name, langs[1], tags) if tags else _t5_prefix(name, config, langs)
    first = getattr(config, "decoder_start_token_id", None)  # which is padding, but for MADLAD
    start = [tokenizer.pad_token if first is None else tokenizer.convert_ids_to_tokens(first)]
    target: Frame = {"before": [], "after": [], "start": start}
    return [target | {"before": tokenizer.tokenize(prefix)}, target]


def _tags(pattern: re.Pattern[str], tokenizer: Any) -> dict[str, str]:
    """Each language's tag, by its code."""
    return {match[match.lastindex or 0]: match[0] for match in map(pattern.fullmatch, tokenizer.get_vocab()) if match}


def _tag_for(name: str, lang: str, tags: dict[str, str]) -> str:
    if code := closest(lang, tags):
        return tags[code]
    if others := same_language(lang, tags):
        raise InputError(f"{name} may write {lang} in another script; if that suits, name it as {' or '.join(others)}")
    raise InputError(f"{name} does not have the language {lang}; it has {', '.join(sorted(tags))}")


def _tagged(name: str, tokenizer: Any, lang: str) -> Frame:
    tokenizer.src_lang = _tag_for(name, lang, _tags(_TAG, tokenizer)).strip("_")
    tokens = tokenizer.convert_ids_to_tokens(tokenizer("")["input_ids"])
    end = tokens.index(tokenizer.eos_token)
    before, after = tokens[:end], tokens[end + 1 :]
    # A decoder starts from the last token of such a sentence.
    return {"before": before, "after": after, "start": [tokens[-1], *before]}


def _check_marian(name: str, tokenizer: Any, langs: Sequence[str], tagged: bool) -> None:
    """Its tokeniser names each side: by a code, by several with `+`, by a group, or not at all."""
    source, target = ((own or "").split("+") for own in (tokenizer.source_lang, tokenizer.target_lang))
    reads, writes = any(may_read(langs[0], own) for own in source), any(may_write(langs[1], own) for own in target)
    if not (reads and (writes or tagged)):
        pair = f"{tokenizer.source_lang} to {tokenizer.target_lang}"
        raise InputError(f"{name} translates {pair}, not {langs[0]} to {langs[1]}")


def _t5_prefix(name: str, config: Any, langs: Sequence[str]) -> str:
    """A model that names no translation task, such as mT5, learns its direction when it is trained."""
    tasks = (getattr(config, "task_specific_params", None) or {}).items()
    prefixes = {match.groups(): task.get("prefix", "") for key, task in tasks if (match := _T5_TASK.fullmatch(key))}
    for pair, prefix in prefixes.items():
        if all(closest(lang, [own]) for lang, own in zip(langs, pair, strict=True)):
            return prefix.strip()
    if prefixes:
        known = ", ".join(" to ".join(pair) for pair in prefixes)
        raise InputError(f"{name} translates {known}, not {langs[0]} to {langs[1]}")
    return ""
