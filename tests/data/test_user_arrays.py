"""Users' arrays mean what their writers meant, or are refused."""

import base64
import struct

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import knndist
from knndist.data.ingest import ingest
from knndist.errors import InputError
from knndist.rows.blocks import inexact, spans
from knndist.storage import appending, arrays
from knndist.storage.views import TEXT, Column, Sliceable
from tests.support.ingesting import request

LARGE = np.array([[0, 2**60], [0, 2**60 + 100], [0, 2**60 + 1]])


@pytest.fixture(params=["data.zarr", "data.h5"])
def write(request, tmp_path):
    """Writes a group, given each array as its values and its attributes."""

    def write(**members):
        path = tmp_path / request.param
        if path.suffix == ".zarr":
            for name, (values, attrs) in members.items():
                zarr.open_group(path).create_array(name, data=values).attrs.update(attrs)
            return path
        with h5py.File(path, "w") as file:
            for name, (values, attrs) in members.items():
                file.create_dataset(name, data=values).attrs.update(attrs)
        return path

    return write


@pytest.mark.parametrize(
    ("dtype", "stored", "attrs", "meant"),
    [
        (
            "i2",
            [2, -32768],
            {"_FillValue": -32768, "scale_factor": 0.5, "add_offset": 10},
            [11, None],
        ),
        (">i4", [2, 3], {"add_offset": 0.5}, [2.5, 3.5]),
        ("f4", [1e20, 3, -1], {"missing_value": [1e20, -1]}, [None, 3, None]),
        ("i1", [-2, -1], {"_Unsigned": "true", "_FillValue": -1}, [254, None]),
        ("u1", [254, 1], {"_Unsigned": "false"}, [-2, 1]),
        (
            "f8",
            [-9, 1],
            {"_FillValue": base64.b64encode(struct.pack("<d", -9)).decode()},
            [None, 1],
        ),
    ],
)
def test_packed_values_are_decoded(read, write, dtype, stored, attrs, meant):
    array = np.array(stored, dtype), attrs
    seen = read(write(X=array, y=array))
    assert seen.cells == [[value] for value in meant]
    assert [None if label != label else label for label in seen.column()] == meant


def test_large_ids_with_a_fill_value_stay_apart(read, write):
    ids = np.array([2**60, 2**60 + 1, -1]), {"_FillValue": -1}
    seen = read(write(X=(np.eye(3), {}), id=ids))
    assert seen.column("id") == [str(2**60), str(2**60 + 1), ""]


@pytest.mark.parametrize("from_xarray", [True, False])
def test_the_fill_value_of_zarr_2_is_missing_only_from_xarray(tmp_path, from_xarray):
    array = zarr.create_array(
        tmp_path / "x", data=np.array([[1], [-9]]), fill_value=-9, zarr_format=2
    )
    if from_xarray:
        array.attrs["_ARRAY_DIMENSIONS"] = ["row", "column"]
        with pytest.raises(InputError, match=r"row 1, column 0 .* is nan"):
            knndist.kneighbors(array, k=1)[0].compute()
    else:
        assert knndist.kneighbors(array, k=1)[0].compute().tolist() == [[10], [10]]


@pytest.mark.parametrize("name", ["old.h5ad", "old.zarr"])
def test_the_categoricals_of_old_anndata(read, tmp_path, name):
    is_hdf5, path = name.endswith("h5ad"), tmp_path / name
    root = h5py.File(path, "w") if is_hdf5 else zarr.open_group(path)
    root["X"] = np.eye(3)
    obs = root.create_group("obs")
    obs.attrs.update({"encoding-type": "dataframe", "_index": "_index", "column-order": ["label"]})
    obs["_index"], obs["label"] = np.arange(3), np.array([1, -1, 0], "i1")
    names = obs.create_group("__categories")
    names["label"] = np.array(["B", "T"], "S" if is_hdf5 else TEXT)
    obs["label"].attrs["categories"] = names["label"].ref if is_hdf5 else "__categories/label"
    if is_hdf5:
        root.close()
    assert read(path).column() == ["T", "", "B"]


def test_several_features_name_the_columns_of_an_ingested_table(read, tmp_path):
    (table := tmp_path / "t.csv").write_text("a,b,label\n1,2,x\n3,4,y\n")
    ingest(request(table), str(store := tmp_path / "t.zarr"))
    assert read(store, features=["b", "a"]).cells == [[1, 2], [3, 4]]
    np.savez(tmp_path / "x.npz", X=np.eye(2), a=np.eye(2), b=np.eye(2))
    for source, names in ((store, ["a", "label"]), (tmp_path / "x.npz", ["a", "b"])):
        with pytest.raises(InputError, match="holds arrays, which are used whole"):
            read(source, features=names)


@pytest.mark.parametrize(
    ("layout", "absent", "refused"),
    [
        ({"chunks": (100, 10)}, np.s_[200:], 100),
        ({"chunks": (100, 10), "zarr_format": 2}, np.s_[100:], 200),
        ({"chunks": (50, 5), "shards": (100, 10)}, np.s_[200:], 100),
        ({"chunks": (50, 5), "shards": (300, 10)}, np.s_[200:], 100),
        ({"chunks": (50, 10)}, np.s_[250:], 0),
        ({"chunks": (100, 5)}, np.s_[:, 5:], 0),
        ({"chunks": (50, 5), "shards": (100, 10)}, np.s_[:, 5:], 0),
    ],
)
def test_absent_chunks_that_make_up_whole_rows(read, tmp_path, layout, absent, refused):
    values = np.ones((300, 10))
    values[absent] = 0
    path = tmp_path / "x.zarr"
    array = zarr.create_array(path, data=values, **layout)
    in_memory = zarr.create_array({}, data=values, **layout)
    for open_it, source in [
        (read, path),
        *((knndist.kneighbors, x) for x in (path, array, in_memory)),
    ]:
        if refused:
            with pytest.raises(InputError, match=f"{refused} of its 300 rows.*missing_chunks"):
                open_it(source)
        else:
            open_it(source)
    np.testing.assert_array_equal(read(path, missing_chunks="fill").x, values)


@pytest.mark.filterwarnings("ignore:zarr v3 autosharding")
@pytest.mark.parametrize("part", ["data", "indices", "indptr"])
def test_a_sparse_store_that_lacks_a_chunk(read, tmp_path, part):
    anndata.io.write_elem(zarr.create_group(tmp_path / "x.zarr"), "X", sparse.eye_array(50).tocsr())
    assert read(tmp_path / "x.zarr").dataset.rows == 50
    (tmp_path / "x.zarr/X" / part / "c/0").unlink()
    with pytest.raises(InputError, match=f"lacks the chunks.*X/{part}"):
        read(tmp_path / "x.zarr")


@given(st.integers(-(2**63), 2**64 - 1) | st.sampled_from([2**63 - 1, 2**64 - 1, -(2**63), 2**60]))
def test_an_integer_is_inexact_if_python_says_so(number):
    values = np.array([number], np.int64 if number < 2**63 else np.uint64)
    assert (inexact(values) is not None) == (float(number) != number)


@pytest.mark.parametrize(
    "rows",
    [
        LARGE,
        sparse.csr_array(LARGE),
        LARGE.astype(object),
        [[0.5, int(value)] for value in LARGE[:, 1]],
        pd.DataFrame({"a": 0.5, "b": LARGE[:, 1]}),
    ],
)
def test_a_large_integer_from_python_is_refused(rows):
    with pytest.raises(InputError, match=f"row 1, column 1 .* is {2**60 + 100}, which float64"):
        knndist.kneighbors(rows, k=1)[0].compute()


def test_a_large_integer_is_refused_before_parts_are_joined(read, tmp_path):
    (parts := tmp_path / "parts").mkdir()
    np.save(parts / "1.npy", np.full((2, 2), 0.5))
    np.save(parts / "2.npy", LARGE)
    with pytest.raises(InputError, match=r"2\.npy, row 1, column 1 .* float64 cannot hold"):
        read(parts)
    np.save(parts / "2.npy", LARGE[:1])
    assert read(parts).cells[2] == [0, 2**60]


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="long double is float64 here")
@pytest.mark.parametrize("text", ["1e+400", "1e-400"])
def test_a_long_double_out_of_range_is_refused(read, tmp_path, text):
    np.save(path := tmp_path / "x.npy", rows := np.array([["0.1"], [text]], np.longdouble))
    for attempt in (lambda: read(path), lambda: knndist.kneighbors(rows, k=1)[0].compute()):
        with pytest.raises(InputError, match=r"row 1, column 0 .*400, which float64 cannot"):
            attempt()


@pytest.mark.parametrize("lazy", [False, True])
def test_chunks_of_text_are_sized_by_their_bytes(tmp_path, monkeypatch, lazy):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 20_000)
    monkeypatch.setattr(appending, "BUFFER_BYTES", 40_000)
    monkeypatch.setattr(appending, "_MAX_TEXTS", 20)
    texts = np.array(["short"] * 3000 + ["é" * 1000] * 100, TEXT)
    growing = appending.GrowingArray(arrays.create_group(str(tmp_path)), "id")
    if lazy:
        growing.append(Column("id", Sliceable.holding(texts)))
    else:
        for span in spans(len(texts), 20):
            growing.append(texts[span])
    stored = growing.close()
    assert stored.read().tolist() == texts.tolist()
    assert stored.stored_chunk[0] * 2000 <= 2 * 20_000
