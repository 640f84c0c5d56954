"""The control without images: captions are linked by word vectors and shared spellings alone.

Each language's vectors come from which words share a caption. They are mapped onto each other by self-learning
(Artetxe et al. 2017), starting from the words that are spelt alike. Each caption is linked to a near one, and
the lexicon that those links give then chooses better among the near ones.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fairseq_emmt.pivot.lexicon import Captions, Lexicon
from fairseq_emmt.pivot.links import Link

WORDS, WIDTH, STEPS, NEIGHBOURS, CANDIDATES = 3000, 150, 10, 10, 8


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)


def word_vectors(bags: sparse.csr_array) -> np.ndarray:
    """(words, WIDTH) from (captions, words): the leading eigenvectors of positive pointwise mutual information."""
    together = (bags.T @ bags).toarray()
    np.fill_diagonal(together, 0)
    totals = together.sum(0) + 1
    values, vectors = np.linalg.eigh(np.log((together * totals.sum() / np.outer(totals, totals)).clip(1)))
    vectors = unit(vectors[:, -WIDTH:] * np.abs(values[-WIDTH:]) ** 0.5)
    return unit(vectors - vectors.mean(0))


def mapped(sources: np.ndarray, targets: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """`sources`, turned towards `targets`. `pairs` is (2, entries), the dictionary to start from."""
    for _ in range(STEPS):
        left, _, right = np.linalg.svd(sources[pairs[0]].T @ targets[pairs[1]])
        cosines = (sources := sources @ left @ right) @ targets.T
        # CSLS (Conneau et al. 2018), so that no word is everyone's nearest.
        rows, columns = (np.partition(one, -NEIGHBOURS)[:, -NEIGHBOURS:].mean(1) for one in (cosines, cosines.T))
        scores = 2 * cosines - rows[:, None] - columns
        best = scores.argmax(1)
        mutual = np.flatnonzero(scores.argmax(0)[best] == np.arange(len(best)))
        pairs = np.stack([mutual, best[mutual]])
    return sources


def caption_vectors(captions: Captions) -> list[np.ndarray]:
    """(captions, WIDTH) for each language, in one space. Rare words weigh more."""
    common = [np.argsort(-bags.sum(0), kind="stable")[:WORDS] for bags in captions.bags]
    bags = [own[:, words] for own, words in zip(captions.bags, common, strict=True)]
    ours, theirs = map(word_vectors, bags)
    ours = mapped(ours, theirs, np.stack(np.intersect1d(*common, return_indices=True)[1:]))
    weighed = (
        unit(own @ (vectors * np.log(own.shape[0] / (own.sum(0) + 1))[:, None]))
        for own, vectors in zip(bags, (ours, theirs), strict=True)
    )
    return [unit(vectors - vectors.mean(0)).astype(np.float32) for vectors in weighed]


def nearest(sources: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places (2, pairs) of each source with each of its nearest targets, and their cosines (pairs,)."""
    pairs, scores = [], []
    for start in range(0, len(sources), 200):
        cosines = sources[start : start + 200] @ targets.T
        rows = np.arange(len(cosines))
        for _ in range(CANDIDATES):
            pairs.append([start + rows, best := cosines.argmax(1)])
            scores.append(cosines[rows, best])
            cosines[rows, best] = -1
    return np.hstack(pairs), np.hstack(scores)


def match(pairs: np.ndarray, scores: np.ndarray) -> list[Link]:
    """The best pairs first, with no caption twice."""
    matched, taken = dict[int, int](), set[int]()
    for source, target in pairs.T[np.argsort(-scores, kind="stable")].tolist():
        if source not in matched and target not in taken:
            matched[source] = target
            taken.add(target)
    return [Link([source], [target]) for source, target in matched.items()]


def link_by_text(sources: Sequence[str], targets: Sequence[str]) -> list[Link]:
    captions = Captions(sources, targets)
    pairs, cosines = nearest(*caption_vectors(captions))
    lexicon = Lexicon.learn(captions, match(pairs, cosines))
    sides = (bags[places] for bags, places in zip(captions.bags, pairs, strict=True))
    return match(pairs, cosines + lexicon.coverage(*sides, strict=False))
