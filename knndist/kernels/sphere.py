"""Converts between angles and points on the unit sphere, for the haversine distance.

Math libraries round differently on different CPUs, so these use only +, ×, ÷ and square roots.
"""

import math

import numpy as np

from knndist.kernels.jit import compiled, inlined
from knndist.rows.blocks import Array

_HALF_PI = (1.5707963267341256, 6.077100506506192e-11)
"""π/2 as a sum. The first part has 33 bits, so its product with a small integer is exact."""

_SINE = tuple((-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(10)))
_COSINE = tuple((-1) ** n / math.factorial(2 * n) for n in reversed(range(10)))
_ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in reversed(range(12)))


@inlined
def _series(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = total * (x * x) + coefficient
    return total


@inlined
def _sine_and_cosine(angle: float) -> tuple[float, float]:
    turns = np.rint(angle / (math.pi / 2))
    rest = min(max(angle - turns * _HALF_PI[0] - turns * _HALF_PI[1], -1.0), 1.0)
    sine, cosine = rest * _series(_SINE, rest), _series(_COSINE, rest)
    quadrant = turns - 4 * np.floor(turns / 4)
    if quadrant == 1 or quadrant == 3:
        sine, cosine = cosine, -sine
    return (-sine, -cosine) if quadrant >= 2 else (sine, cosine)


@compiled
def unit_vectors(angles: Array) -> Array:
    """Return the point (x, y, z) for each latitude and longitude in radians."""
    points = np.empty((len(angles), 3))
    for at in range(len(angles)):
        z, ring = _sine_and_cosine(angles[at, 0])
        sine, cosine = _sine_and_cosine(angles[at, 1])
        points[at, 0], points[at, 1], points[at, 2] = ring * cosine, ring * sine, z
    return points


@compiled
def arcs(chords: Array) -> Array:
    """Return 2 · arcsin(chord / 2), the angle that each chord of the unit sphere spans."""
    angles = np.empty(len(chords))
    for at in range(len(chords)):
        sine = min(chords[at] / 2, 1.0)
        tangent = sine / (1 + math.sqrt((1 - sine) * (1 + sine)))
        # Halving the angle twice more brings the tangent below 0.2, where the series is short.
        for _ in range(2):
            tangent /= 1 + math.sqrt(1 + tangent * tangent)
        angles[at] = 16 * tangent * _series(_ARCTANGENT, tangent)
    return angles
