"""The captions of one image that happen to say the same, and so show real word order in both languages."""

import itertools
from collections.abc import Sequence

import numpy as np

from fairseq_emmt.pivot.lexicon import Lexicon
from fairseq_emmt.pivot.links import Link

COVERAGE = 0.7  # a pair that matches less teaches a model to leave things out
_LINKS = 500  # at a time


def mine(lexicon: Lexicon, links: Sequence[Link]) -> list[tuple[int, int]]:
    """The places of each source and target caption that cover each other. The best come first, and none comes twice."""
    (sources, targets), found = lexicon.captions.bags, list[tuple[float, int, int]]()
    for start in range(0, len(links), _LINKS):
        pairs = np.array([pair for link in links[start : start + _LINKS] for pair in itertools.product(*link)])
        shares = lexicon.coverage(sources[pairs[:, 0]], targets[pairs[:, 1]])
        found += [(-shares[n], *pairs[n].tolist()) for n in np.flatnonzero(shares >= COVERAGE)]
    mined, taken = dict[int, int](), set[int]()
    for _, source, target in sorted(found):
        if source not in mined and target not in taken:
            mined[source] = target
            taken.add(target)
    return list(mined.items())
