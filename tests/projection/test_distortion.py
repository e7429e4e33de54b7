from dataclasses import astuple

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import sparse
from scipy.spatial.distance import cdist

from knndist.projection.distortion import Distortion, sample_runs
from knndist.projection.distortion_graph import distortion
from knndist.storage.arrays import StoredArray


def measured(original, projected, k=5, metric="euclidean", memory=1 << 28):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = distortion(original, projected, k=k, metric=metric, seed=1, memory=memory)
    return lazy.compute(scheduler="sync")


def pair(count, width):
    random = np.random.default_rng(0)
    rows = random.normal(size=(count, width)) * (random.random((count, width)) < 0.2)
    return rows, rows @ random.normal(size=(width, 16)) / 4


def stored(rows, chunks, store=None):
    array = zarr.create_array(store or {}, data=rows, chunks=chunks, compressors=None)
    return StoredArray.of(array)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("metric", "name"), [("euclidean", "sqeuclidean"), ("cosine", "cosine")])
def test_the_figures_are_those_of_plain_distances(form, metric, name):
    rows, small = pair(700, 90)
    sample = np.r_[tuple(sample_runs(700, 16, seed=1))]
    before, after = (cdist(x[sample], x[sample], name) for x in (rows, small))
    above = np.triu_indices(128, 1)
    errors = np.abs(after[above] / before[above] - 1)
    nearest = zip(before.argsort()[:, 1:6], after.argsort()[:, 1:6], strict=True)
    kept = np.mean([len(set(true) & set(found)) / 5 for true, found in nearest])
    assert astuple(measured(form(rows), small, metric=metric)) == pytest.approx(
        (128, 5, np.median(errors), errors.max(), kept)
    )


def test_the_chunking_changes_nothing():
    rows, small = pair(150, 21_000)
    expected = measured(rows, small)
    assert measured(stored(rows, (40, 5000)), stored(small, (7, 16)), memory=1 << 22) == expected
    assert (
        measured(da.from_array(rows, (33, 9000), name=False), da.from_array(small, 9)) == expected
    )
    in_sparse_chunks = da.from_array(rows, (33, 9000), name=False).map_blocks(sparse.csr_array)
    assert measured(in_sparse_chunks, small) == measured(sparse.csr_array(rows), small)


@pytest.mark.parametrize(("scale", "offset"), [(1e250, 0), (1e-250, 0), (1, 1e9)])
def test_magnitude_and_offset_change_nothing(scale, offset):
    rows, small = pair(60, 40)
    moved = measured(rows * scale + offset, small * scale + offset)
    assert astuple(moved) == pytest.approx(astuple(measured(rows, small)), rel=1e-4)


def test_equal_rows_are_not_distorted():
    rows = np.repeat(pair(8, 40)[0], 5, axis=0)
    assert measured(rows, rows, k=99) == Distortion(40, 10, 0, 0, 1)
    assert measured(rows[:5], rows[:5]) == Distortion(5, 1, None, None, None)
    assert measured(rows[:1], rows[:1]).median is None


@pytest.mark.parametrize("count", [129, 1000, 10**9])
def test_the_sample_is_spread_evenly_over_a_sorted_file(count):
    sample = np.r_[tuple(sample_runs(count, 100, seed=0))]
    assert len(set(sample)) == len(sample) <= 512
    assert np.bincount(sample * 4 // count) / len(sample) == pytest.approx([0.25] * 4, abs=0.02)


def test_a_large_store_is_hardly_read():
    class Counting(dict):
        reads = 0

        def __getitem__(self, key):
            self.reads += 1
            return super().__getitem__(key)

    rows, small = pair(10_000, 20)
    store = Counting(unused=None)
    original = stored(rows, (25, 20), store)
    store.reads = 0
    assert measured(original, small) == measured(rows, small)
    assert 0 < store.reads <= 64  # of 400 chunks
