"""Letting the picture choose: other wordings of a translation, and which of them fits the image best."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fairseq_emmt.errors import InputError
from fairseq_emmt.translate.checks import is_copy, words_of
from fairseq_emmt.translate.models import need_torch
from fairseq_emmt.translate.search import Engine, Hypothesis, Images, Pieces

DEFAULT_MODEL = "google/siglip2-base-patch16-224"
DEFAULT_WEIGHT = 0.04
MAX_WEIGHT = 100

_BRANCHES = 8  # for a sentence
_PER_POSITION = 4
_MAX_COST = 8.0  # how much less likely than the translation's own a branch's first piece may be, in nats
# Wordings of one meaning differ by up to about 2 in the scorer's logit. What goes beyond that counts six times.
_NOISE, _BOOST = 2.0, 5.0
_WORD = re.compile(r"[^\W\d_]{4,}")


class Candidate(NamedTuple):
    """`score` is the mean log-probability of its pieces, with `</s>`."""

    text: str
    score: float


def branches(
    engine: Engine, sources: Sequence[Pieces], best: Sequence[Hypothesis], images: Images
) -> list[list[Hypothesis]]:
    """For each source, the rest of its beam, and outputs that leave the best one at some piece and go on greedily.

    A beam spends its places on the same few doubts, in every combination. A branch covers another doubt.
    """
    owners, prefixes, scores = [], [], []
    tables = engine.distributions(sources, [output.pieces for output in best], images)
    for number, (output, table) in enumerate(zip(best, tables, strict=True)):
        for position, piece, score in _turns(engine, output, table):
            owners.append(number)
            prefixes.append([*output.pieces[:position], piece])
            scores.append(score)
    own_images = images and (lambda batch: images([owners[position] for position in batch]))
    completed = engine.complete([sources[number] for number in owners], prefixes, own_images)
    found: list[list[Hypothesis]] = [[rival for rival in output.rivals if rival.ended] for output in best]
    for number, score, output in zip(owners, scores, completed, strict=True):
        if output.ended:
            found[number].append(output._replace(log_probability=score + output.log_probability))
    return found


def _turns(engine: Engine, output: Hypothesis, table: np.ndarray) -> list[tuple[int, str, float]]:
    """The likeliest other pieces: each one's position, and the log-probability up to and with it."""
    pieces = output.pieces
    taken = table[np.arange(len(pieces)), [engine.target_ids[piece] for piece in pieces]]  # (length,)
    turns = []
    for position, (row, before) in enumerate(zip(table[:-1], taken.cumsum() - taken, strict=True)):
        near = np.flatnonzero(row > taken[position] - _MAX_COST)
        others = ((engine.target_vocabulary[n], row[n]) for n in near[np.argsort(-row[near], kind="stable")])
        # A mark, a symbol or a piece from elsewhere in the translation brings no other sense.
        rivals = (rival.pieces for rival in output.rivals if rival.pieces[:position] == pieces[:position])
        known = {*pieces, *(piece for rival in rivals for piece in rival[position : position + 1])}
        new = [(piece, score) for piece, score in others if piece not in known and _is_wording(piece)]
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
        from fairseq_emmt.translate.matcher import Matcher

        self._matcher = Matcher(model or DEFAULT_MODEL, device)

    def scores(self, candidates: Sequence[Candidate], image: Path) -> list[float]:
        """With what the image adds to each, or takes from it, against the one that the translator prefers."""
        logits = self._matcher.logits([(one.text, image) for one in candidates])
        plain = logits[int(np.argmax([one.score for one in candidates]))]
        return [one.score + self._bonus(logit - plain) for one, logit in zip(candidates, logits, strict=True)]

    def choose(self, sentences: Sequence[tuple[str, list[Candidate], Path]]) -> list[int]:
        """The winner for each source, with its candidates and its image. The first is the plain translation."""
        kept = [_eligible(source, candidates) for source, candidates, _ in sentences]
        pairs = [(found[n].text, image) for own, (_, found, image) in zip(kept, sentences, strict=True) for n in own]
        logits, winners = iter(self._matcher.logits(pairs)), []
        for own, (source, found, _) in zip(kept, sentences, strict=True):
            fits = {n: next(logits) for n in own}
            if _is_copy(source, found[0].text):
                fits[0] = min(fits.values())
            # Without the picture's help nothing may overtake the plain translation.
            totals = [min(found[n].score, found[0].score) + self._bonus(fits[n] - fits[0]) for n in own]
            winners.append(own[int(np.argmax(totals))])
        return winners

    def _bonus(self, lead: float) -> float:
        return self.weight * (lead + _BOOST * max(0, lead - _NOISE))


def _eligible(source: str, candidates: Sequence[Candidate]) -> list[int]:
    """The scorer reads the source's language too, so it would reward a word that is left untranslated."""
    translated = _long_words(source) - _long_words(candidates[0].text)
    others = enumerate(candidates[1:], 1)
    return [0, *(n for n, one in others if not (translated & _long_words(one.text) or _is_copy(source, one.text)))]


def _long_words(text: str) -> set[str]:
    return set(_WORD.findall(text.casefold()))


def _is_copy(source: str, text: str) -> bool:
    return is_copy(words_of(source), words_of(text))
