"""Which words of a translation come from which words of its source, asked of the model itself.

Each source word is erased in turn. The target words that the model then no longer expects are that word's translation.
This needs no attention weights, which public models lack or spread over everything.
"""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

import numpy as np
import regex

from fairseq_emmt.formats.words import UNSPACED
from fairseq_emmt.translate.drafts import Attempt, Draft, Setting
from fairseq_emmt.translate.search import Pieces
from fairseq_emmt.translate.segments import MASK, unmask

_WORD = regex.compile(rf"{UNSPACED}\p{{M}}*|[\w--{UNSPACED}]+(?:['’]\p{{L}}+)?|\S", regex.V1)
_MAX_ERASURES = 32  # a longer sentence loses several words at a time
_SURE = 2.0  # nats that a word must lose to count in full
_DIAGONAL = 0.02  # what the order of the words counts for, where the model says nothing

Score = Callable[[list[Pieces], list[Pieces]], list[np.ndarray]]


class Alignment(NamedTuple):
    """`source` and `target` are where the words start and end. `links` is (source words, target words), in 0 to 1."""

    source: list[tuple[int, int]]
    target: list[tuple[int, int]]
    links: np.ndarray


def align(draft: Draft, attempt: Attempt, setting: Setting, score: Score | None) -> Alignment:
    """`score` gives the log-probabilities of each target's pieces. Without it, only spans and word order count."""
    source, target = (list(_WORD.finditer(text)) for text in (draft.text, attempt.text))
    links = np.zeros((len(source), len(target)))
    unseen = set(MASK.findall(draft.text)) - set(attempt.text)
    erasable = [number for number, word in enumerate(source) if word[0][0].isalnum() or word[0] in unseen]
    if score is not None and erasable:
        groups = np.array_split(erasable, min(len(erasable), _MAX_ERASURES))
        lost = _losses(draft, attempt, setting, source, target, groups, score)  # (groups, target words)
        # A word that several erasures touch, as an article does, belongs mostly to the one that touches little else.
        shares = lost**2 / np.maximum(lost.max(1, keepdims=True), _SURE)
        shares *= np.minimum(1, shares.sum(0) / _SURE) / np.maximum(shares.sum(0), 1e-9)
        for group, row in zip(groups, shares, strict=True):
            links[group] = row / len(group)
    ours, theirs = ([word[0].casefold() for word in side] for side in (source, target))
    for number, word in enumerate(theirs):
        # A span, a name or a borrowed word is its own evidence.
        is_copy = (MASK.match(word) or len(word) > 3) and ours.count(word) == theirs.count(word) == 1
        if is_copy or not word[0].isalnum():
            links[:, number] = 0
        if is_copy:
            links[ours.index(word), number] = 1
    rows, columns = ((np.arange(count) + 0.5) / max(count, 1) for count in links.shape)
    if links.size:
        links[np.abs(rows[:, None] - columns).argmin(0), np.arange(len(target))] += _DIAGONAL
    return Alignment([word.span() for word in source], [word.span() for word in target], links)


def _losses(
    draft: Draft,
    attempt: Attempt,
    setting: Setting,
    source: list[regex.Match],
    target: list[regex.Match],
    groups: Sequence[np.ndarray],
    score: Score,
) -> np.ndarray:
    """How much less likely each target word is without each group of source words."""
    vocabulary, free = setting.vocabulary, setting.vocabulary.placeholders(draft.sentence.plain)
    spans = draft.sentence.spans
    hidden = {number: next(free) for number in range(len(spans)) if draft.shown(number) is None}

    def read(word: str) -> str:
        return hidden.get(number := unmask(word), draft.shown(number) or "") if MASK.match(word) else word

    def written(word: str) -> str:
        if not MASK.match(word):
            return word
        return hidden.get(number := unmask(word), attempt.written.get(number, spans[number].target))

    def without(erased: Container[int]) -> Pieces:
        words = (_space(word) + read(word[0]) * (number not in erased) for number, word in enumerate(source))
        return vocabulary.tokenizer.segment(vocabulary.stored_form("".join(words))).pieces or ["<unk>"]

    words = [_space(word) + written(word[0]) for word in target]
    pieces = setting.target.segment(vocabulary.stored_form("".join(words))).pieces
    sources = [without(()), *map(without, groups)]
    whole, *others = score(sources, [pieces] * len(sources))
    lost = np.zeros((len(groups), len(target)))
    np.add.at(lost.T, _owners(pieces, words)[: len(whole)], (whole - np.array(others)).T)
    return lost.clip(0)


def _space(word: regex.Match) -> str:
    return " " * word.string[word.start() - 1 : word.start()].isspace()


def _owners(pieces: Pieces, words: list[str]) -> list[int]:
    """For each piece, the number of its word."""
    owners = [number for number, word in enumerate(words) for _ in word.lower()]
    text, position, found = "".join(word.lower() for word in words), 0, []
    for piece in pieces:
        letters = piece.lstrip("▁").removesuffix("@@").lower()
        start = text.find(letters, position, position + len(letters) + 3)
        if start >= 0:  # otherwise it is a byte, or was respelt
            position = start + len(letters)
        found.append(owners[min(start if start >= 0 and letters else position + 1, len(owners) - 1)])
    return found
