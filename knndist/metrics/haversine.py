"""The great-circle distance between rows of latitude and longitude, in radians.

Rows become points on the unit sphere. The arc between two grows with the straight chord between
them, so the Euclidean filters serve it.
"""

import numpy as np

from knndist.errors import InputError
from knndist.kernels import sphere, sums
from knndist.metrics.exact import pair_sums
from knndist.metrics.points import Pairs, Points
from knndist.rows.blocks import Array, Block
from knndist.rows.encoded import dense

_LIMITS = np.array([np.pi / 2, 2 * np.pi]) * (1 + 1e-4)
"""The largest latitude and longitude, with room for values that were saved to four decimals."""


def on_sphere(rows: Block) -> Points:
    """Return the rows as points on the sphere, whatever the size of their angles."""
    if rows.shape[1] != 2:
        raise InputError(
            f"haversine needs two columns, latitude and longitude, but there are {rows.shape[1]}. "
            "Give only those two."
        )
    return Points(sphere.unit_vectors(np.asarray(dense(rows), float)), np.ones(rows.shape[0]))


def checked_on_sphere(rows: Block) -> Points:
    """Like `on_sphere`, but refuse angles that must be degrees or in the wrong order."""
    points, angles = on_sphere(rows), dense(rows)
    for row, column in np.argwhere(np.abs(angles) > _LIMITS)[:1]:
        raise InputError(
            f"haversine met a {('latitude', 'longitude')[column]} of {angles[row, column]:g}. "
            "Give latitude and then longitude, in radians: multiply degrees by π/180."
        )
    return points


def distances(queries: Points, block: Points, pairs: Pairs) -> Array:
    return sphere.arcs(pair_sums(sums.EUCLIDEAN, queries.rows, block.rows, pairs))


def chord_radius(width: int, distances: Array) -> Array:
    """Return an upper bound on the chord of each arc, with an allowance for rounding."""
    # The sine's series, cut after a positive term, is never below it. The chord is at most 2.
    half = np.minimum(distances, np.pi) / 2
    chords = 2 * half * (1 - half**2 / 6 * (1 - half**2 / 20))
    return np.asarray(chords * (1 + 2.0**-44) + 2.0**-1060)
