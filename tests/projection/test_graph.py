import pickle
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from dask.utils import key_split
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from knndist.errors import InputError
from knndist.projection.graph import project
from knndist.projection.layout import layout
from knndist.projection.projector import Projector
from knndist.storage.arrays import StoredArray

WIDE = 90_001  # six segments


@pytest.fixture(autouse=True)
def _in_this_thread():
    with dask.config.set(scheduler="sync"):
        yield


def stored(rows, chunks):
    return StoredArray.of(zarr.create_array({}, data=rows, chunks=chunks, compressors=None))


def blank(shape, chunks, dtype="u1", store=None):
    return StoredArray.of(zarr.create_array(store or {}, shape=shape, chunks=chunks, dtype=dtype))


def projector(rows, dimensions=5, kind="sparse"):
    return Projector(kind, rows.shape[1], dimensions, 3, np.dtype(float))


def projected(rows, dimensions=5, kind="sparse", **options):
    options = {"source": "x.zarr", "memory": 1 << 28, "cores": 2} | options
    return project(rows, projector(rows, dimensions, kind), **options)


def as_sparse_dask(rows, chunks, form=sparse.csr_array):
    return da.from_array(rows, chunks, name=False).map_blocks(form, meta=form(np.empty((0, 0))))


FORMS = {
    "numpy": lambda rows, _: rows,
    "csr": lambda rows, _: sparse.csr_array(rows),
    "zarr": stored,
    "dask": lambda rows, chunks: da.from_array(rows, chunks, name=False),
    "dask of csr": as_sparse_dask,
    "dask of coo": lambda rows, chunks: as_sparse_dask(rows, chunks, sparse.coo_matrix),
}


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(0)
    return random.normal(size=(11, WIDE)) * (random.random((11, WIDE)) < 0.05)


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=8)
@given(
    chunks=st.tuples(st.integers(3, 11), st.sampled_from([7001, 16384, 20_000, 32768, WIDE])),
    row_chunk=st.none() | st.integers(2, 12),
    memory=st.sampled_from([1 << 21, 1 << 28]),
    cores=st.integers(1, 4),
    kind=st.sampled_from(["sparse", "gaussian"]),
)
def test_no_form_or_chunking_changes_a_bit(wide, form, chunks, row_chunk, memory, cores, kind):
    expected = projected(wide, kind=kind, cores=1).compute()
    rows = FORMS[form](wide, chunks)
    found = projected(rows, kind=kind, row_chunk=row_chunk, memory=memory, cores=cores)
    assert len(set(found.chunks[0][:-1])) <= 1
    assert row_chunk is None or found.chunks[0][0] == min(row_chunk, 11)
    assert found.compute().tobytes() == expected.tobytes()


def test_segments_add_up_to_the_product_with_r(wide):
    r = projected(sparse.eye_array(WIDE, format="csr")).compute()
    assert projected(stored(wide, (4, 8192))).compute() == pytest.approx(wide @ r)


def test_a_million_sparse_columns_keep_their_lengths():
    rows = sparse.random_array((40, 10**6), density=1e-4, format="csr", rng=0)
    ratios = (projected(rows, 400).compute() ** 2).sum(axis=1) / (rows**2).sum(axis=1)
    assert np.abs(ratios - 1).max() < 0.3


def test_empty_partitions_and_empty_sets():
    rows = np.arange(48.0).reshape(6, 8)
    gaps = da.from_array(rows, ((2, 0, 4, 0), (0, 8)))
    assert np.array_equal(projected(gaps).compute(), projected(rows).compute())
    assert projected(rows[:0]).compute().shape == (0, 5)


@pytest.mark.parametrize("form", FORMS)
def test_a_value_that_is_not_finite_is_named(wide, form):
    rows = wide.copy()
    rows[9, 70_123] = np.inf
    with pytest.raises(InputError, match=r"x\.zarr, row 9, column 70123"):
        projected(FORMS[form](rows, (4, 8192)), row_chunk=4).compute()


def test_rows_of_another_width_are_refused():
    with pytest.raises(InputError, match=r"t\.csv has 7 columns, but the projection is for 8"):
        project(np.ones((2, 7)), projector(np.ones((2, 8))), source="t.csv", memory=1, cores=1)


def test_building_computes_nothing_and_names_its_tasks(wide):
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        projected(da.ones((9, WIDE), chunks=5000))
        graph = projected(stored(wide, (11, 8192))).dask
    assert set(map(key_split, graph)) == {"project", "columns-to-project"}


def test_a_task_does_not_grow_with_the_store(tmp_path):
    def largest_task(count):
        rows = blank((count, WIDE), (64, 8192), store=tmp_path / f"{count:09}")
        return max(len(pickle.dumps(task)) for task in projected(rows).dask.values())

    assert largest_task(2_000_000) < 1.05 * largest_task(200_000) < 5000


@pytest.mark.parametrize("chunks", [(64, 65536), (500, 10_000)])
def test_few_fat_rows_are_shared_out_by_column_and_draw_r_once(chunks):
    rows = blank((500, 6_200_000), chunks)
    cut = layout(rows, projector(rows, 1000), memory=1 << 29, cores=8)
    assert cut.row_chunk == 500
    assert cut.tasks == len(projected(rows, 1000, memory=1 << 29, cores=8).dask) > 16
    assert cut.peak_bytes <= 1 << 29


def test_a_stored_chunk_beyond_the_memory_is_not_decoded_for_every_few_rows():
    rows = blank((100_000, 1000), (100_000, 1000))
    cut = layout(rows, projector(rows, 50), memory=1 << 26, cores=2)
    assert cut.tasks < 10
    assert cut.peak_bytes > 10**8


def test_rows_stored_whole_are_decoded_once():
    rows = blank((500, 6_200_000), (1, 6_200_000))
    cut = layout(rows, projector(rows, 1000), memory=1 << 29, cores=2)
    assert cut.read_width == 6_200_000
    assert cut.peak_bytes <= 1 << 29


@pytest.mark.parametrize(
    ("shape", "chunks", "dtype"),
    [
        ((150, 200_000), (50, 8192), "u1"),
        ((40, 150_000), (1, 150_000), "f4"),
        ((20_000, 300), (700, 300), "f2"),
        ((3000, 100_000), None, "f8"),
    ],
)
def test_a_task_stays_within_its_planned_peak(shape, chunks, dtype):
    if chunks:
        rows = stored(np.ones(shape, dtype), chunks)
    else:
        rows = sparse.random_array(shape, density=0.002, format="csr", rng=0)
    lazy = projected(rows, 64, memory=16 << 20).blocks[0]
    lazy.compute()  # compiles
    tracemalloc.start()
    lazy.compute()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (
        peak <= layout(rows, projector(rows, 64), memory=16 << 20, cores=2).peak_bytes <= 16 << 20
    )
