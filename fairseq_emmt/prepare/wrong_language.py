"""Refusing columns that are swapped or in another language, which would train and score as well as the right ones."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fairseq_emmt.core.language_id import identify, label
from fairseq_emmt.errors import InputError
from fairseq_emmt.prepare.captions import Pair

logger = logging.getLogger(__name__)

# One caption is too short to be sure of, so neighbouring ones are read together.
_PASSAGE = 300  # characters
_FEWEST, _MOST = 3, 100  # passages of a column
_LIKELY, _SURE = 0.8, 0.999  # another language's probability among all, and against the named one alone
# The identifier tells these apart by details, and users write one's code for another.
_RELATIVES = "bs hr sr, id ms, da nn no, ar ary arz, wuu yue zh, en pcm, hbo he, el grc, uz uzs, ku sdh, ltg lv"


def refuse_wrong_languages(pairs: Sequence[Pair], langs: Sequence[str], paths: Sequence[Path]) -> None:
    """`paths` are the source's and the target's. A language that the identifier does not know is taken on trust."""
    columns = [[(pair.line, pair.source) for pair in pairs], [(pair.line, pair.target) for pair in pairs]]
    found = {
        lang: _other_language(column, lang, path) for lang, column, path in zip(langs, columns, paths, strict=True)
    }
    if langs[0] != langs[1] and all(found.values()) and list(found.values()) == [*map(label, reversed(langs))]:
        raise InputError(
            f"{paths[0]}: the languages are swapped: the text for {langs[0]} is in {langs[1]}, and the other way "
            "round; exchange the names of the two columns or files"
        )
    for lang, path in zip(langs, paths, strict=True):
        if found[lang]:
            raise InputError(f"{path}: the text for {lang} is in {found[lang]}; check -s, -t and --columns")


def _other_language(column: Sequence[tuple[int, str]], lang: str, path: Path) -> str | None:
    """The language that most of a column is surely in, unless that is `lang`. Of a smaller part it only warns."""
    passages = _passages(column)
    if len(passages) < _FEWEST or (code := label(lang)) is None:
        return None
    own = next((codes for codes in map(str.split, _RELATIVES.split(",")) if code in codes), [code])
    foreign = [
        (line, found)
        for (line, text), (found, probability) in zip(passages, identify(text for _, text in passages), strict=True)
        if found not in own and probability >= _LIKELY and identify([text], [found, code])[0][1] >= _SURE
    ]
    if 2 * len(foreign) > len(passages):
        return Counter(found for _, found in foreign).most_common(1)[0][0]
    if foreign:
        cause = f"about {len(foreign) / len(passages):.0%} of the text for {lang} is in another language"
        logger.warning(InputError.at(path, foreign[0][0], f"{cause}; from here on it is in {foreign[0][1]}"))
    return None


def _passages(column: Sequence[tuple[int, str]]) -> list[tuple[int, str]]:
    """Runs of captions from all over the column, each with its first line."""
    passages, first, text = [], 0, ""
    for line, caption in column:
        first, text = first if text else line, f"{text} {caption}"
        if len(text) >= _PASSAGE:
            passages.append((first, text))
            text = ""
    return passages[:: -(-len(passages) // _MOST) or 1]
