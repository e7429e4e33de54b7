"""Seeded hashes of row and column numbers."""

import numpy as np

from knndist.kernels.jit import inlined


@inlined
def splitmix64(value: np.uint64) -> np.uint64:
    """Return the SplitMix64 finalizer of a value. It is a bijection, so hashes never collide."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))
