"""Private random streams, so that data never depends on a global generator or on the loader's workers."""

import zlib

import numpy as np


def generator(purpose: str, *numbers: int) -> np.random.Generator:
    """The numbers are hashed, not added, so that runs seeded 1 and 2 share no draws an epoch apart."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), *(int(n) % 2**64 for n in numbers)])
