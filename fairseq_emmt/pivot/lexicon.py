"""Which words translate each other, and so whether two texts say the same."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fairseq_emmt.pivot.links import Link
from fairseq_emmt.pivot.model1 import align, conditional
from fairseq_emmt.pivot.words import Words, bags

_LEAST = 0.04  # the probability, in one direction or the other, below which an entry is noise
_NEAR_BEST = 0.4  # a word's translations have at least this share of the probability of its best
_SURE, _TERM = 0.65, 0.3  # the geometric mean of an entry's two probabilities
_HEAVIEST = 4.0  # a word's weight is its inverse document frequency, up to this
_CHUNK = 20_000  # pairs of texts


class Entry(NamedTuple):
    source: str
    target: str
    probability: float


class Captions:
    """Both languages' captions as bags of words, over one list of `words`, so that a name is itself in both."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        self.sides = Words(sources), Words(targets)
        self.words = sorted({part for side in self.sides for word in side.counts for part in side.parts(word)})
        self.index = {word: number for number, word in enumerate(self.words)}
        self.bags = [bags(map(side.read, side.captions), self.index) for side in self.sides]  # (captions, words + 1)

    def documents(self, links: Sequence[Link]) -> list[sparse.csr_array]:
        """(links, words + 1) for each language. A word counts for more if several captions of the image have it."""
        documents = []
        for side, own in enumerate(self.bags):
            sizes = np.array([len(link[side]) for link in links])
            members = [number for link in links for number in link[side]]
            entries = np.repeat(sizes**-0.5, sizes).astype(np.float32), members, np.append(0, sizes.cumsum())
            documents.append(sparse.csr_array(entries, shape=(len(links), own.shape[0])) @ own)
        return documents


class Lexicon:
    """`counts` is (words + 1, words + 1), from source to target. A `side` is 0 for the source and 1 for the target."""

    def __init__(self, captions: Captions, counts: sparse.csr_array) -> None:
        self.captions, self.counts = captions, counts
        forward, backward = conditional(counts), conditional(counts.T.tocsr()).T.tocsr()
        kept = forward.maximum(backward) >= _LEAST
        self._tables = [sparse.csr_array(forward * kept), sparse.csr_array((backward * kept).T)]  # p(other | own)
        self._mutual = sparse.csr_array(forward * backward * kept).sqrt()

    @classmethod
    def learn(cls, captions: Captions, links: Sequence[Link]) -> "Lexicon":
        return cls(captions, align(*captions.documents(links)))

    @classmethod
    def load(cls, captions: Captions, path: Path) -> "Lexicon":
        return cls(captions, sparse.csr_array(sparse.load_npz(path)))

    def save(self, path: Path) -> None:
        sparse.save_npz(path, self.counts)

    def translations(self, side: int, most: int) -> dict[str, list[tuple[str, float]]]:
        """Each known word's best translations, with p(a | b) p(b | a)."""
        table, words, found = self._mutual.T.tocsr() if side else self._mutual, self.captions.words, {}
        for row in np.flatnonzero(np.diff(table.indptr)):
            own = slice(table.indptr[row], table.indptr[row + 1])
            best = sorted(zip(table.data[own] ** 2, table.indices[own], strict=True), reverse=True)[:most]
            found[words[row]] = [(words[column], float(weight)) for weight, column in best]
        return found

    @cached_property
    def entries(self) -> list[Entry]:
        """The words that are each other's best translation, the surest first."""
        forward, backward = self.translations(0, 1), self.translations(1, 1)
        mutual = [Entry(own, other, p**0.5) for own, ((other, p),) in forward.items() if backward[other][0][0] == own]
        return sorted(mutual, key=lambda entry: -entry.probability)

    def sure(self, side: int) -> set[str]:
        """The words whose translation leaves little doubt. No preposition's does, and most have two letters."""
        sure = (entry for entry in self.entries if entry.probability >= _SURE)
        return {(own, other)[side] for own, other, _ in sure if max(len(own), len(other)) > 2}

    def glossary(self) -> list[Entry]:
        """The entries that are worth a person's look, as the captions spell them. A glossary must not force grammar."""
        source, target = self.captions.sides

        def is_grammar(own: str, other: str) -> bool:
            short = [word for side, word in ((source, own), (target, other)) if side.is_grammar(word)]
            return len(short) == 2 or any(map(str.islower, short))  # a Chinese word is short whatever it means

        return [
            Entry(source.form(own), target.form(other), probability)
            for own, other, probability in self.entries
            if probability >= _TERM and own.isalpha() and not is_grammar(own, other)
        ]

    def known_share(self, side: int) -> float:
        """Of the words in one language's captions, counted once a caption."""
        counts = self.captions.bags[side].sum(0)
        return float(counts[np.diff(self._tables[side].indptr) > 0].sum() / counts.sum())

    def read(self, side: int, texts: Iterable[str]) -> sparse.csr_array:
        """(texts, words + 1), as `coverage` takes them."""
        return bags(map(self.captions.sides[side].read, texts), self.captions.index)

    def coverage(self, sources: sparse.csr_array, targets: sparse.csr_array, strict: bool = True) -> np.ndarray:
        """(pairs,): the share of one text's words that the other has or translates, on the side where that is less.

        Rare words weigh more. If `strict`, a pair gets 0 for lacking a sure word, as when a woman has become a man.
        """
        shares = np.ones(sources.shape[0])
        for side, (own, other) in enumerate([(sources, targets), (targets, sources)]):
            weights, sure = self._weights[side]
            for rows in (slice(start, start + _CHUNK) for start in range(0, len(shares), _CHUNK)):
                words = own[rows].sign()
                lacking = words - words * (other[rows] @ self._covers[1 - side]).sign()
                share = 1 - (lacking @ weights + 1e-6) / (words @ weights + 1e-6)
                shares[rows] = np.minimum(shares[rows], share * (lacking @ sure == 0) if strict else share)
        return shares

    @cached_property
    def _covers(self) -> list[sparse.csr_array]:
        """(words + 1, words + 1) from each side: whether a word accounts for one of the other language."""
        near = [table * (1 / (table.max(1).toarray() + 1e-9)).reshape(-1, 1) >= _NEAR_BEST for table in self._tables]
        itself = sparse.diags_array(np.append(np.ones(len(self.captions.words)), 0))
        covers = sparse.csr_array(near[0] + near[1].T + itself, dtype=np.float32)
        return [covers, covers.T.tocsr()]

    @cached_property
    def _weights(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """(words + 1,) twice for each side: a word's weight, and whether it is sure."""
        found = []
        for side, own in enumerate(self.captions.bags):
            sure = np.zeros(own.shape[1])
            sure[[self.captions.index[word] for word in self.sure(side)]] = 1
            found.append((np.minimum(_HEAVIEST, np.log((own.shape[0] + 2) / (own.sum(0) + 1))), sure))
        return found
