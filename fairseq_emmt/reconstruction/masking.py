"""From word spans to the source tokens that reconstruction hides."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fairseq_emmt.formats.corpus import END_OF_SENTENCE
from fairseq_emmt.formats.entities import Caption, Phrase
from fairseq_emmt.formats.features import Features

KEPT = -1


@dataclass(frozen=True)
class Masks:
    """`objects` (tokens,) runs parallel to a split's source tokens, and `starts` (captions + 1,) cuts it up.

    A hidden token holds its object's row in the feature matrix (0 without features), and any other `KEPT`.
    """

    objects: np.ndarray
    starts: np.ndarray

    def __getitem__(self, caption: int) -> np.ndarray:
        return self.objects[self.starts[caption] : self.starts[caption + 1]]

    def usable(self) -> np.ndarray:
        """(captions,): whether anything is hidden."""
        return np.maximum.reduceat(self.objects, self.starts[:-1]) != KEPT

    def with_random_objects(self, count: int, rng: np.random.Generator) -> "Masks":
        """Swap each of `count` objects for a draw among the others. A phrase's tokens share their draw."""
        other = (np.arange(count) + rng.integers(1, max(count, 2), count)) % count
        return Masks(np.where(self.objects == KEPT, KEPT, other[self.objects]), self.starts)


class ObjectsByNoun:
    """For captions with no image: knows which objects each head noun has elsewhere, and hands one out."""

    def __init__(self, captions: Iterable[Caption], features: Features, rng: np.random.Generator) -> None:
        self.features, self.rng, self.objects = features, rng, defaultdict(list)
        for caption, group in zip(captions, features.rows.tolist(), strict=True):
            if group >= 0:
                boxed = (phrase for phrase in caption.phrases if phrase.box is not None)
                for row, phrase in enumerate(boxed, int(features.offsets[group])):
                    self.objects[_head(phrase)].append(row)

    def lend(self, phrases: Iterable[Phrase]) -> list[tuple[Phrase, int]]:
        """Each phrase whose head noun is known, with a row of the feature matrix."""
        known = ((phrase, self.objects.get(_head(phrase))) for phrase in phrases)
        return [(phrase, rows[self.rng.integers(len(rows))]) for phrase, rows in known if rows]


def _head(phrase: Phrase) -> str:
    """The last of its entity words."""
    position = phrase.words[-1] - phrase.span[0] if phrase.words else -1
    return phrase.text.split()[position].lower()


def build_masks(
    captions: Iterable[Caption],
    token_words: np.ndarray,
    replacement: str,
    features: Features | None,
    boxed_only: bool,
    pool: ObjectsByNoun | None = None,
) -> Masks:
    """Hide every piece of each replaced word. `token_words` is as `Corpus.token_words` gives it.

    A phrase stays as text if it has no vector in `features`, or if `boxed_only` and it has no box. A caption
    with no vector at all takes what it can from `pool`.
    """
    starts = np.concatenate([[0], np.flatnonzero(token_words == END_OF_SENTENCE) + 1])
    objects = np.full(len(token_words), KEPT, dtype=np.int32)
    for number, caption in enumerate(captions):
        phrases = [p for p in caption.phrases if p.box is not None or not (boxed_only or features is not None)]
        if features is None and pool is None:
            hidden = [(phrase, 0) for phrase in phrases]
        elif features is not None and features.rows[number] >= 0:
            first = int(features.offsets[features.rows[number]])
            hidden = [(phrase, row) for row, phrase in enumerate(phrases, first)]
        elif pool is not None:
            hidden = pool.lend(caption.phrases)
        else:
            continue
        of_word = {word: row for phrase, row in hidden for word in phrase.positions(replacement)}
        tokens = slice(starts[number], starts[number + 1])
        objects[tokens] = [of_word.get(word, KEPT) for word in token_words[tokens].tolist()]
    return Masks(objects, starts)
