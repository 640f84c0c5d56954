"""Whether the links teach anything, which is found out without a translation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fairseq_emmt.pivot.lexicon import Captions, Lexicon
from fairseq_emmt.pivot.links import Link

MIN_LINKS = 100
_HELD_OUT, _RIVALS = 1000, 10  # at most so many links, each against so many others
_USEFUL = 0.6


class Signal(NamedTuple):
    """How often an image's own captions match better than another's, where chance is 0.5, and its standard error."""

    accuracy: float
    error: float

    @property
    def is_real(self) -> bool:
        return self.accuracy >= max(_USEFUL, 0.5 + 3 * self.error)


def measure_signal(captions: Captions, links: Sequence[Link]) -> Signal:
    """On a fifth of the links, with a lexicon that is learnt from the others."""
    shuffled = [links[number] for number in np.random.default_rng(0).permutation(len(links))]
    held = min(_HELD_OUT, len(links) // 5)
    lexicon, (sources, targets) = Lexicon.learn(captions, shuffled[held:]), captions.documents(shuffled[:held])
    own, *rivals = (
        lexicon.coverage(sources, targets[np.roll(np.arange(held), shift)], strict=False)
        for shift in range(min(held, _RIVALS + 1))
    )
    wins = (np.sign(own - np.stack(rivals)).mean(0) + 1) / 2  # (held,), where a tie is half a win
    return Signal(float(wins.mean()), float(wins.std() / held**0.5))
