"""IBM Model 1 in both directions, trained by agreement (Liang et al. 2006), in memory that grows with the text alone.

A document is a bag of words in each language. `source` and `target` are (documents, words), with a word's weight.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

CANDIDATES = 30  # translations that each word may have
ITERATIONS = 5
_BLOCK = 2_000_000  # pairs of words that are looked at together
_NULL = 0.002  # the probability of a word that nothing in its document accounts for
_SMOOTHING = 5
_AGREEMENT = 0.75  # the power of the two posteriors: at 1 their product, and at 0.5 their geometric mean


def align(source: sparse.csr_array, target: sparse.csr_array) -> sparse.csr_array:
    """(words, words): how often each source word is expected to stand for each target word."""
    (counts := candidates(source, target)).sort_indices()
    own, other, entry = _meetings(source, target, counts)
    rows, columns = counts.tocoo().coords
    for _ in range(ITERATIONS):
        forward, backward = counts.data / _totals(counts)[rows], counts.data / _totals(counts.T)[columns]
        # A link's two posteriors have a factor from the table, and one from each of its words' rivals in the document.
        by_source = source.data**2 / (np.bincount(own, target.data[other] * backward[entry], source.nnz) + _NULL)
        by_target = target.data**2 / (np.bincount(other, source.data[own] * forward[entry], target.nnz) + _NULL)
        together = np.bincount(entry, (by_source**_AGREEMENT)[own] * (by_target**_AGREEMENT)[other], counts.nnz)
        counts.data[:] = together * (forward * backward) ** _AGREEMENT
    counts.eliminate_zeros()
    return counts


def candidates(source: sparse.csr_array, target: sparse.csr_array) -> sparse.csr_array:
    """(words, words): Dice's coefficient, where a word is among the other's best. No whole table is ever held."""
    return _best_partners(source, target).maximum(_best_partners(target, source).T).tocsr()


def conditional(counts: sparse.csr_array) -> sparse.csr_array:
    """p(column | row)."""
    return sparse.csr_array(counts * (1 / _totals(counts))[:, None])


def _totals(counts: sparse.csr_array) -> np.ndarray:
    """Of each row. Smoothing keeps a rare word from claiming all that stands beside it (Moore 2004)."""
    return counts.sum(1) + _SMOOTHING


def _best_partners(own: sparse.csr_array, other: sparse.csr_array) -> sparse.csr_array:
    own, other = own.sign().T.tocsr(), other.sign()
    own_total, other_total, blocks = own.sum(1), other.sum(0), []
    for rows in _blocks(np.minimum(own @ np.diff(other.indptr), other.shape[1])):
        together = (own[rows] @ other).tocoo()
        shared = together.data > 1  # one document says nothing of which of its words belong together
        row, column, count = together.row[shared], together.col[shared], together.data[shared]
        dice = 2 * count / (own_total[rows][row] + other_total[column])
        order = np.lexsort((column, -dice, row))
        best = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < CANDIDATES]
        blocks.append(sparse.csr_array((dice[best], (row[best], column[best])), shape=together.shape))
    return sparse.vstack(blocks, "csr")


def _meetings(source: sparse.csr_array, target: sparse.csr_array, table: sparse.csr_array) -> np.ndarray:
    """(3, meetings): wherever a document has both words of an entry, the places in the three arrays' `data`."""
    (documents, words), width = source.tocoo().coords, np.int64(table.shape[1])
    rows, columns = table.tocoo().coords
    keys = np.append(rows * width + columns, width * width)  # the last is above all, so that every search finds one
    sizes, found = np.diff(target.indptr)[documents], []
    for block in _blocks(sizes):
        own = np.repeat(np.arange(block.start, block.stop), sizes[block])
        other = target.indptr[documents[own]] + np.arange(len(own)) - np.searchsorted(own, own)
        entry = np.searchsorted(keys, wanted := words[own] * width + target.indices[other])
        found.append(np.array([own, other, entry], np.int32)[:, keys[entry] == wanted])
    return np.hstack(found)


def _blocks(sizes: np.ndarray) -> Iterator[slice]:
    """Runs of items, whose sizes add up to at most an item more than `_BLOCK`."""
    ends = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _BLOCK)) + 1
    return map(slice, [0, *ends], [*ends, len(sizes)])
