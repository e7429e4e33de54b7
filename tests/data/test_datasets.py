import json
import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from knndist.errors import InputError
from knndist.storage.sparse import SparseRows
from knndist.storage.views import Flattened, Sliceable

pytestmark = [
    pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning"),
    pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning"),
    pytest.mark.filterwarnings("ignore:Writing zarr v2"),
]

X = np.arange(30).reshape(10, 3) % 7
cuts = st.tuples(st.integers(0, 13), st.integers(0, 13)).map(lambda ends: slice(*ends))


def group(path, zarr_format=3, **arrays):
    root = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    for name, values in arrays.items():
        root.create_array(name, data=np.asarray(values))
    return path


@pytest.mark.parametrize(
    "layout",
    [
        {"dtype": "u1", "zarr_format": 2, "chunks": (7, 2)},
        {"dtype": ">f4", "zarr_format": 2, "order": "F"},
        {"dtype": "f2", "chunks": (2, 1), "shards": (4, 3)},
        {"dtype": "bool"},
    ],
)
def test_a_bare_zarr_array_is_read_in_place(read, tmp_path, layout):
    zarr.create_array(tmp_path / "x", shape=X.shape, **layout)[:] = X
    seen = read(tmp_path / "x")
    np.testing.assert_array_equal(seen.x, X.astype(layout["dtype"]))
    assert seen.x.dtype.isnative
    assert not list(tmp_path.glob("*/scratch.zarr"))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("y", "expected"),
    [
        ([[-1], [2]], [-1, 2]),
        ([0.5, 1], [0.5, 1]),
        ([True, False], [True, False]),
        (["ham", "späm"], ["ham", "späm"]),
        ([b"ham", "späm".encode()], ["ham", "späm"]),
        (np.array(["007", "7"], np.dtypes.StringDType()), ["007", "7"]),
    ],
)
def test_labels_of_any_type(read, tmp_path, zarr_format, y, expected):
    seen = read(group(tmp_path / "g", zarr_format, X=[1, 2], y=y))
    assert (seen.cells, seen.column()) == ([[1], [2]], expected)


def test_another_array_as_the_label(read, tmp_path):
    store = group(tmp_path / "g", X=X, y=X[:, 0], kind=X[:, 1])
    other = read(store, label="kind")
    assert other.column() == X[:, 1].tolist()
    assert other.dataset.digest == read(store).dataset.digest
    with pytest.raises(InputError, match=r"no label 'sort'.*'X', 'kind', 'y'"):
        read(store, label="sort")
    with pytest.raises(InputError, match=r"input\.ignore names 'first'"):
        read(store, ignore="first")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": X * 1j}, "holds complex128"),
        ({"X": [["a"]]}, "holds text"),
        ({"X": X[:0]}, "is empty"),
        ({"X": X, "y": [1, 2]}, "has 10 rows, but .*y has 2 labels"),
        ({"X": X, "y": X}, "one value a row"),
        ({"data": X}, "no array named X. It holds 'data'"),
    ],
)
def test_refusals(read, tmp_path, arrays, message):
    np.savez(tmp_path / "g.npz", **arrays)
    for source in (group(tmp_path / "g", **arrays), tmp_path / "g.npz"):
        with pytest.raises(InputError, match=message):
            read(source)


def test_pickles_are_refused(read, tmp_path):
    np.save(tmp_path / "x.npy", X.astype(object))
    metadata = group(tmp_path / "g", 2, X=X) / "X/.zarray"
    pickled = json.loads(metadata.read_text()) | {"filters": [{"id": "pickle", "protocol": 5}]}
    metadata.write_text(json.dumps(pickled))
    for source in ("x.npy", "g", "g/X"):
        with pytest.raises(InputError, match="pickled Python objects"):
            read(tmp_path / source)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("order", ["C", "F"])
def test_images_in_npy_parts_are_flattened(read, tmp_path, order):
    images = np.random.default_rng(0).integers(0, 256, (150, 7, 5, 3), np.uint8)
    for number, part in enumerate(np.split(images, [3, 100])):
        np.save(tmp_path / f"part{number}.npy", part.copy(order))
    np.testing.assert_array_equal(read(tmp_path / "part*.npy").x, images.reshape(150, -1))
    np.save(tmp_path / "part3.npy", X)
    with pytest.raises(InputError, match=r"differ in their width \(3 and 105\)"):
        read(tmp_path / "part*.npy")


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.h5ad"])
def test_a_file_cut_short(read, tmp_path, name):
    np.save(tmp_path / "whole.npy", X)
    with pytest.raises(InputError, match="cannot be read as"):
        read((tmp_path / "whole.npy").read_bytes()[:-8], name=name)


@given(cuts, cuts, cuts)
def test_slices_of_flat_and_sparse_rows_are_those_of_numpy(rows, columns, again):
    dense = np.random.default_rng(0).integers(-1, 2, (11, 12))
    matrix = sparse.csr_array(dense)
    parts = map(Sliceable.holding, (matrix.data, matrix.indices, matrix.indptr))
    expected = dense[rows, columns][again]
    flat = Flattened.of(Sliceable.holding(dense.reshape(11, 3, 2, 2)), "x")[rows, columns][again]
    thin = SparseRows.of("m", matrix.shape, *parts)[rows, columns][again]
    assert flat.shape == thin.shape == expected.shape
    np.testing.assert_array_equal(flat.read(), expected)
    np.testing.assert_array_equal(thin.read().toarray(), expected)


def csr(indices, indptr):
    parts = (np.arange(1, len(indices) + 1, dtype=np.float16), np.array(indices), np.array(indptr))
    return SparseRows.of("m", (2, 3), *map(Sliceable.holding, parts))


def test_sparse_rows_are_made_canonical():
    block = csr([2, 0, 2, 1], [0, 3, 4]).read()
    assert (block.indices.tolist(), block.data.tolist()) == ([0, 2, 1], [2, 4, 4])


@pytest.mark.parametrize(
    ("indices", "indptr"),
    [([3], [0, 1, 1]), ([-1], [0, 1, 1]), ([0], [0, 2, 1]), ([0], [0, 1, 2]), ([0], [0, 1])],
)
def test_indices_that_would_lead_a_loop_astray_are_refused(indices, indptr):
    with pytest.raises(InputError, match="not a valid sparse matrix"):
        csr(indices, indptr).read()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_a_million_sparse_columns(read, tmp_path, layout):
    matrix = sparse.random_array((300, 10**6), density=1e-5, format=layout, rng=0)
    sparse.save_npz(tmp_path / "x.npz", matrix)
    rows = read(tmp_path / "x.npz").dataset.features
    assert (rows.values_per_row, len(sent := pickle.dumps(rows[7:290])) < 5000) == (10, True)
    assert (pickle.loads(sent).read() != matrix.tocsr()[7:290]).nnz == 0


@pytest.fixture
def cells():
    obs = pd.DataFrame(
        {"type": pd.Categorical(["T", None, "B"]), "age": pd.array([1, None, 3], "Int64")},
        index=["c1", "c2", "c3"],
    )
    var = pd.DataFrame(index=["g1", "g2", "g3"])
    return anndata.AnnData(sparse.csr_matrix(X[:3]), obs, var, obsm={"X_pca": X[:3, :2] / 2})


@pytest.mark.parametrize("name", ["cells.zarr", "cells.h5ad"])
def test_anndata(read, tmp_path, cells, name):
    path = tmp_path / name
    write = cells.write_zarr if name.endswith("zarr") else cells.write_h5ad
    write(path)
    seen = read(path, label="Type")
    assert (seen.cells, seen.schema.names) == (X[:3].tolist(), ("g1", "g2", "g3"))
    assert (seen.column(), seen.column("id")) == (["T", "", "B"], ["c1", "c2", "c3"])
    assert seen.dataset.features.values_per_row is not None
    other = read(path, features="X_pca", label="age")
    assert (other.cells, other.column()) == ((X[:3, :2] / 2).tolist(), ["1", "", "3"])
    assert other.dataset.digest != seen.dataset.digest
    assert "label" not in read(path, label="absent", like=seen).dataset.columns
    cells.X = None
    cells.X = sparse.csc_matrix(X[:3])
    write(path)
    with pytest.raises(InputError, match=r"CSC.*tocsr"):
        read(path)
