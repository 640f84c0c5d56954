"""IBM Model 1 in both directions, trained by agreement (Liang et al. 2006), in memory that grows with the text alone.

A document is a bag of words in each language. `source` and `target` are (documents, words), with a word's weight.
"""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

CANDIDATES = 30  # translations that each word may have
ITERATIONS = 5
_PRODUCT = 4_000_000  # entries of one block of a sparse product
_NULL = 0.002  # the probability of a word that nothing in its document accounts for
_SMOOTHING = 5
_AGREEMENT = 0.75  # the power of the two posteriors: at 1 their product, and at 0.5 their geometric mean


def align(source: sparse.csr_array, target: sparse.csr_array) -> sparse.csr_array:
    """(words, words): how often each source word is expected to stand for each target word."""
    counts = candidates(source, target)
    allowed = counts.sign()
    for _ in range(ITERATIONS):
        forward, backward = conditional(counts), conditional(counts.T.tocsr())
        # A link's two posteriors have a factor from the table, and one from each of its words' rivals in the document.
        by_source = _over_rivals(source, target, backward)
        by_target = _over_rivals(target, source, forward)
        together = _product_at(by_source.power(_AGREEMENT).T.tocsr(), by_target.power(_AGREEMENT), allowed)
        counts = sparse.csr_array(together * (forward * backward.T).power(_AGREEMENT))
    return counts


def candidates(source: sparse.csr_array, target: sparse.csr_array) -> sparse.csr_array:
    """(words, words): Dice's coefficient, where a word is among the other's best. No whole table is ever held."""
    return _best_partners(source, target).maximum(_best_partners(target, source).T).tocsr()


def conditional(counts: sparse.csr_array) -> sparse.csr_array:
    """p(column | row). Smoothing keeps a rare word from claiming all that stands beside it (Moore 2004)."""
    return sparse.csr_array(counts * (1 / (counts.sum(1) + _SMOOTHING))[:, None])


def _best_partners(own: sparse.csr_array, other: sparse.csr_array) -> sparse.csr_array:
    own, other = own.sign().T.tocsr(), other.sign()
    own_total, other_total, blocks = own.sum(1), other.sum(0), []
    for rows in _blocks(own, other):
        together = (own[rows] @ other).tocoo()
        shared = together.data > 1  # one document says nothing of which of its words belong together
        row, column, count = together.row[shared], together.col[shared], together.data[shared]
        dice = 2 * count / (own_total[rows][row] + other_total[column])
        order = np.lexsort((column, -dice, row))
        best = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < CANDIDATES]
        blocks.append(sparse.csr_array((dice[best], (row[best], column[best])), shape=together.shape))
    return sparse.vstack(blocks, "csr")


def _over_rivals(own: sparse.csr_array, other: sparse.csr_array, table: sparse.csr_array) -> sparse.csr_array:
    """`own`, with each word divided by how likely the other side of its document makes it."""
    present = own.sign()
    likely = _product_at(other, table, present) + _NULL * present
    return sparse.csr_array(own.power(2) * likely.power(-1))


def _product_at(left: sparse.csr_array, right: sparse.csr_array, mask: sparse.csr_array) -> sparse.csr_array:
    return sparse.vstack([(left[rows] @ right) * mask[rows] for rows in _blocks(left, right)], "csr")


def _blocks(left: sparse.csr_array, right: sparse.csr_array) -> Iterator[slice]:
    """Runs of rows of `left`, whose product with `right` has at most a row more than `_PRODUCT` entries."""
    sizes = np.minimum(left.sign() @ np.diff(right.indptr), right.shape[1])
    ends = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _PRODUCT)) + 1
    return map(slice, [0, *ends], [*ends, left.shape[0]])
