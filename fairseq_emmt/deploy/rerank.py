"""Letting the picture choose: other wordings of a translation, and which of them fits the image best."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_emmt.deploy.models import need_torch
from fairseq_emmt.deploy.search import Engine, Images, Output, Pieces
from fairseq_emmt.errors import InputError

DEFAULT_MODEL = "google/siglip2-base-patch16-224"
DEFAULT_WEIGHT = 0.1
MAX_WEIGHT = 100

_BRANCHES = 12  # for a sentence
_PER_POSITION = 4
_MAX_COST = 8.0  # how much less likely than the translation's own a branch's first piece may be, in nats
_USUAL_PIECES = 20
_WORD = re.compile(r"[^\W\d_]{4,}")


class Candidate(NamedTuple):
    """`score` is the mean log-probability of its `length` pieces, with `</s>`."""

    text: str
    score: float
    length: int


def branches(engine: Engine, sources: Sequence[Pieces], best: Sequence[Output], images: Images) -> list[list[Output]]:
    """For each source, outputs that follow the best one, take another piece somewhere, and then go on greedily.

    A beam spends its places on the same few doubts, in every combination. Here each doubt costs one output.
    """
    owners, prefixes, scores = [], [], []
    tables = engine.distributions(sources, [output.pieces for output in best], images)
    for number, (output, table) in enumerate(zip(best, tables, strict=True)):
        for position, piece, score in _turns(engine, output.pieces, table):
            owners.append(number)
            prefixes.append([*output.pieces[:position], piece])
            scores.append(score)
    own_images = images and (lambda batch: images([owners[position] for position in batch]))
    completed = engine.complete([sources[number] for number in owners], prefixes, own_images)
    found: list[list[Output]] = [[] for _ in sources]
    for number, score, output in zip(owners, scores, completed, strict=True):
        if output.ended:
            found[number].append(output._replace(log_probability=score + output.log_probability))
    return found


def _turns(engine: Engine, pieces: Pieces, table: np.ndarray) -> list[tuple[int, str, float]]:
    """The likeliest other pieces: each one's position, and the log-probability up to and with it."""
    taken = table[np.arange(len(pieces)), [engine.target_ids[piece] for piece in pieces]]  # (length,)
    turns = []
    for position, (row, before) in enumerate(zip(table[:-1], taken.cumsum() - taken, strict=True)):
        near = np.flatnonzero(row > taken[position] - _MAX_COST)
        others = ((engine.target_vocabulary[n], row[n]) for n in near[np.argsort(-row[near], kind="stable")])
        # A mark, a symbol or a piece from elsewhere in the translation brings no other sense.
        new = [(piece, score) for piece, score in others if piece not in pieces and _is_wording(piece)]
        turns += [(taken[position] - score, position, piece, before + score) for piece, score in new[:_PER_POSITION]]
    return [(position, piece, float(score)) for _, position, piece, score in sorted(turns)[:_BRANCHES]]


def _is_wording(piece: str) -> bool:
    return any(map(str.isalpha, piece)) and not piece.startswith(("<", "madeupword"))


class Reranker:
    def __init__(self, model: str | None, weight: float | None, device: str) -> None:
        self.weight = DEFAULT_WEIGHT if weight is None else weight
        if not 0 <= self.weight <= MAX_WEIGHT:
            raise InputError(f"--rerank-weight must be between 0 and {MAX_WEIGHT}")
        need_torch("--rerank")
        from fairseq_emmt.deploy.matcher import Matcher

        self._matcher = Matcher(model or DEFAULT_MODEL, device)

    def bonuses(self, groups: Sequence[tuple[Sequence[Candidate], Path]]) -> list[list[float]]:
        """What its image adds to the score of each candidate for one sentence."""
        logits = iter(self._matcher.logits([(one.text, image) for group, image in groups for one in group]))
        return [[self.weight * next(logits) for _ in group] for group, _ in groups]

    def choose(self, sentences: Sequence[tuple[str, list[Candidate], Path]]) -> list[int]:
        """The winner for each source, with its candidates and its image. The first is the plain translation."""
        kept = [_eligible(source, candidates) for source, candidates, _ in sentences]
        groups = [([found[n] for n in own], image) for own, (_, found, image) in zip(kept, sentences, strict=True)]
        winners = []
        for own, (source, found, _), bonuses in zip(kept, sentences, self.bonuses(groups), strict=True):
            if _is_copy(source, found[0].text):
                bonuses[0] = min(bonuses)
            # Without the picture's help nothing may overtake the plain translation.
            totals = [min(found[n].score, found[0].score) + bonus for n, bonus in zip(own, bonuses, strict=True)]
            winners.append(own[int(np.argmax(totals))])
        return winners


def _eligible(source: str, candidates: Sequence[Candidate]) -> list[int]:
    """The scorer reads the source's language too, so it would reward a word that is left untranslated."""
    translated = _words(source) - _words(candidates[0].text)
    others = enumerate(candidates[1:], 1)
    return [0, *(n for n, one in others if not (translated & _words(one.text) or _is_copy(source, one.text)))]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _is_copy(source: str, text: str) -> bool:
    return re.findall(r"\w+", source.casefold()) == re.findall(r"\w+", text.casefold())
