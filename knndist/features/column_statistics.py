"""Each column's count, extremes, mean and spread, measured by block and then combined."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from knndist.rows.blocks import Array, Block


class Moments(NamedTuple):
    present: Array
    """How many cells hold a value. A column with no value is taken for a column of zeros."""

    low: Array
    high: Array
    mean: Array
    deviation: Array
    """The population's standard deviation. It is exactly 0 for a constant column."""


def moments_of(block: Block) -> Moments:
    return _of_dense(block) if isinstance(block, np.ndarray) else _of_sparse(block)


def combine_moments(a: Moments, b: Moments) -> Moments:
    """Combine two blocks by Chan's update, which stays accurate under a large offset."""
    present = a.present + b.present
    low, high = (
        np.where(b.present == 0, ours, np.where(a.present == 0, theirs, pick(ours, theirs)))
        for pick, ours, theirs in ((np.minimum, a.low, b.low), (np.maximum, a.high, b.high))
    )
    unit = _unit(low, high)
    ours, theirs = (part.present / np.maximum(present, 1) for part in (a, b))
    step = b.mean / unit - a.mean / unit
    variance = ours * (a.deviation / unit) ** 2 + theirs * (b.deviation / unit) ** 2
    variance += ours * theirs * step * step
    mean = (a.mean / unit + theirs * step) * unit
    return Moments(present, low, high, mean, np.sqrt(variance) * unit)


def _unit(low: Array, high: Array) -> Array:
    """Return a power of two to divide by, so that squares cannot overflow and no digit changes."""
    unit: Array = np.ldexp(0.5, np.frexp(np.maximum(-low, high))[1])
    return unit


def _of_dense(block: Array) -> Moments:
    values = np.array(block, np.float64, order="C")
    missing = np.isnan(values)
    present = len(values) - np.count_nonzero(missing, axis=0)
    low, high = (np.nan_to_num(pick.reduce(values, axis=0)) for pick in (np.fmin, np.fmax))
    unit, count = _unit(low, high), np.maximum(present, 1)
    values /= unit
    values -= low / unit
    values[missing] = 0
    rise = values.sum(axis=0) / count
    values -= rise
    values[missing] = 0
    variance = np.square(values, out=values).sum(axis=0) / count
    return Moments(present, low, high, (low / unit + rise) * unit, np.sqrt(variance) * unit)


def _of_sparse(block: csr_array) -> Moments:
    (rows, width), missing = block.shape, np.isnan(block.data)
    values, columns = block.data[~missing].astype(np.float64), block.indices[~missing]
    present = rows - np.bincount(block.indices[missing], minlength=width)
    zeros = present - np.bincount(columns, minlength=width)
    low = np.where((zeros > 0) | (present == 0), 0, np.inf)
    high = 0 - low
    np.minimum.at(low, columns, values)
    np.maximum.at(high, columns, values)
    unit = _unit(low, high)

    def average(of_values: Array, of_zero: Array) -> Array:
        total = np.bincount(columns, of_values, width) + zeros * of_zero
        return np.asarray(total / np.maximum(present, 1))

    floor = low / unit
    values = values / unit[columns] - floor[columns]
    rise = average(values, -floor)
    variance = average((values - rise[columns]) ** 2, (floor + rise) ** 2)
    return Moments(present, low, high, (floor + rise) * unit, np.sqrt(variance) * unit)
