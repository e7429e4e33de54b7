"""Measures the curse of dimensionality: how much nearer the nearest row is than a random one."""

from functools import partial

import dask.array as da
import numpy as np

from knndist.analysis.diagnose.sample_search import SampleSearch
from knndist.analysis.results import Contrast, CubeContrast, DataContrast, Spread
from knndist.metrics.registry import EUCLIDEAN, Metric
from knndist.rows.blocks import Array
from knndist.rows.dask_arrays import task
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_numbers
from knndist.search.graph import RowSet

CUBE_DIMENSIONS = (2, 5, 10, 20, 50, 100, 1000)
QUANTILES = (0.05, 0.25, 0.5, 0.75, 0.95)
PAIRED_ROWS = 512
"""The typical distance is taken from all pairs of this many rows."""


def measure_contrast(sample: SampleSearch) -> DataContrast:
    """Measure the sample's contrast, and that of as many random points in unit cubes."""
    model, search = sample.model, sample.model.job.search
    whole = sample.row_set(model.held_out)
    few = sample.numbers[sample_numbers(None, len(whole), PAIRED_ROWS, search.seed)]
    metadata = RowMetadata(whole.metadata.source, few)
    paired = RowSet(sample.stored("pairs", model.held_out, few), metadata)
    found, contrast = _search(sample, whole, paired, model.metric, model.k)
    k, error_rate = sample.k_and_error_rate(found)
    cubes = [_cube_contrast(sample, dimensions) for dimensions in CUBE_DIMENSIONS]
    return DataContrast(
        **dict(contrast),
        metric=str(search.metric),
        duplicates=float(np.mean(found["distance"][:, 0] == 0)),
        like_cube=None if contrast.ratio is None else _equivalent_dimensions(contrast.ratio, cubes),
        cube=cubes,
        k=k,
        error_rate=error_rate,
    )


def _search(
    sample: SampleSearch, whole: RowSet, paired: RowSet, metric: Metric, k: int
) -> tuple[Array, Contrast]:
    """Return each row's k nearest, and how the nearest compares with all pairs of `paired`."""
    found, pairs = sample.compute(
        sample.neighbors(whole, metric, k), sample.neighbors(paired, metric, PAIRED_ROWS)
    )
    nearest, typical = _spread(found["distance"][:, 0]), _spread(pairs["distance"])
    ratio = nearest.mean / typical.mean if typical.mean else None
    return found, Contrast(nearest=nearest, typical=typical, ratio=ratio)


def _spread(distances: Array) -> Spread:
    # The distance is infinite where a row has no neighbor outside its own group.
    finite = distances[np.isfinite(distances)]
    finite = finite if finite.size else np.zeros(1)
    return Spread(mean=finite.mean(), quantiles=np.quantile(finite, QUANTILES).tolist())


def _cube_contrast(sample: SampleSearch, dimensions: int) -> CubeContrast:
    shape, seed = (len(sample.numbers), dimensions), sample.model.job.search.seed
    points = task("cube", partial(_uniform_points, shape, seed))
    whole = RowSet.whole(da.from_delayed(points, shape, np.float32), "the unit cube")
    _, contrast = _search(sample, whole, whole[:PAIRED_ROWS], EUCLIDEAN, 1)
    return CubeContrast(**dict(contrast), dimensions=dimensions)


def _uniform_points(shape: tuple[int, int], seed: int) -> Array:
    return np.random.default_rng(seed).random(shape, np.float32)


def _equivalent_dimensions(ratio: float, cubes: list[CubeContrast]) -> float:
    """Interpolate the dimension at which a unit cube has this ratio."""
    rising = np.maximum.accumulate([cube.ratio or 0 for cube in cubes])
    return float(np.exp(np.interp(ratio, rising, np.log(CUBE_DIMENSIONS))).round(1))
