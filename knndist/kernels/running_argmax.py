"""The winning class after each neighbor, so that one pass gives the vote for every k."""

import numpy as np

from knndist.kernels.jit import compiled
from knndist.rows.blocks import Array


@compiled
def running_argmax(classes: Array, weights: Array, class_count: int) -> tuple[Array, Array]:
    """Return the class with the most votes after each neighbor, and its votes.

    Among classes with equal votes, the one with the nearest neighbor wins.
    """
    leading, support = np.empty_like(classes), np.empty_like(weights)
    votes, first = np.zeros(class_count), np.zeros(class_count, np.int64)
    for row in range(len(classes)):
        for place in range(classes.shape[1] - 1, -1, -1):
            votes[classes[row, place]], first[classes[row, place]] = 0, place
        best = classes[row, 0]
        for place in range(classes.shape[1]):
            voted = classes[row, place]
            votes[voted] += weights[row, place]
            if (votes[voted], first[best]) > (votes[best], first[voted]):
                best = voted
            leading[row, place], support[row, place] = best, votes[best]
    return leading, support
