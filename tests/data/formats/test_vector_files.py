import shutil

import h5py
import numpy as np
import pytest
import zarr
from numcodecs import Pickle

import knndist
from knndist.data.ingest import ingest
from knndist.errors import InputError
from tests.support.ingesting import request

X = np.array([[1, 2, 3], [4, 5, 6], [7, 8, 100]])
TYPES = {"fvecs": "<f4", "bvecs": "u1", "ivecs": "<i4", "fbin": "<f4", "u8bin": "u1", "i8bin": "i1"}


def encoded(x, suffix):
    rows = [row.tobytes() for row in x.astype(TYPES[suffix])]
    if suffix.endswith("bin"):
        return np.array(x.shape, "<u4").tobytes() + b"".join(rows)
    return b"".join(len(x[0]).to_bytes(4, "little") + row for row in rows)


@pytest.mark.parametrize("suffix", TYPES)
def test_vector_files(read, suffix):
    seen = read(encoded(X, suffix), name=f"base.{suffix}")
    assert (seen.x.tolist(), seen.x.dtype) == (X.tolist(), np.dtype(TYPES[suffix]))
    for broken in encoded(X, suffix)[:-1], b"":
        with pytest.raises(InputError, match=f"cannot be read as .{suffix}"):
            read(broken, name=f"base.{suffix}")


def test_vectors_of_another_length_are_refused(read):
    with pytest.raises(InputError, match="not every row has 3 values"):
        read(encoded(X, "fvecs") + encoded(X[:2, :1], "fvecs"), name="base.fvecs")


@pytest.mark.parametrize("name", ["ann.hdf5", "ann.npz", "ann.zarr", "ann.zarr.zip", "ann.zip"])
def test_a_member_of_a_group_is_a_source(read, tmp_path, name):
    arrays, path = {"train": X, "test": X[:1], "classes": np.array([7, 8, 9])}, tmp_path / name
    if name == "ann.hdf5":
        with h5py.File(path, "w") as file:
            file.update(arrays)
    elif name == "ann.npz":
        np.savez(path, **arrays)
    else:
        zarr.save_group(tmp_path / "ann.zarr", **arrays)
        shutil.make_archive(tmp_path / "ann.zarr", "zip", tmp_path / "ann.zarr")
        shutil.make_archive(tmp_path / "ann", "zip", tmp_path, "ann.zarr")
    train = read(path / "train", labels=path / "classes")
    assert (train.x.tolist(), train.column()) == (X.tolist(), [7, 8, 9])
    assert read(path / "test").x.tolist() == [[1, 2, 3]]
    assert read(path, features="test").x.tolist() == [[1, 2, 3]]
    with pytest.raises(InputError, match="train"):
        read(path / "trian")


def test_a_table_has_no_members(read, tmp_path):
    (tmp_path / "a.csv").write_text("1,2\n")
    with pytest.raises(InputError, match="no member 'train'"):
        read(tmp_path / "a.csv" / "train")


def test_a_zipped_store_may_hold_no_pickle_and_lack_no_rows(read, tmp_path):
    options = {"shape": (4, 1000), "chunks": (2, 1000), "dtype": "f4"}
    zarr.create_array(tmp_path / "pickled", zarr_format=2, filters=[Pickle()], **options)
    zarr.create_array(tmp_path / "half", **options)[:2] = 1
    for name, cause in {"pickled": "pickled Python objects", "half": "missing_chunks"}.items():
        shutil.make_archive(tmp_path / name, "zip", tmp_path / name)
        with pytest.raises(InputError, match=cause):
            read(tmp_path / f"{name}.zip")


def test_packed_bits_are_unpacked_once(read, tmp_path):
    bits = np.random.default_rng(0).integers(0, 2, (5, 24))
    np.save(tmp_path / "x.npy", np.packbits(bits, axis=1))
    zarr.save_array(tmp_path / "x.zarr", np.packbits(bits, axis=1))
    ingest(request(tmp_path / "x.npy", packed_bits=True), str(tmp_path / "unpacked.zarr"))
    ingest(request(tmp_path / "x.npy"), str(tmp_path / "packed.zarr"))
    for name in "x.npy", "x.zarr", "unpacked.zarr", "packed.zarr":
        assert read(tmp_path / name, packed_bits=True).x.tolist() == bits.tolist()
    for content, name in (encoded(X, "i8bin"), "x.i8bin"), ("1,2\n", "x.csv"):
        with pytest.raises(InputError, match=r"input\.packed_bits is set"):
            read(content, name=name, packed_bits=True)


def test_kneighbors_takes_any_source_of_numbers(tmp_path):
    files = {
        "x.fvecs": encoded(X, "fvecs"),
        "x.csv": b"a,b,c,label\n1,2,3,u\n4,5,6,v\n7,8,100,w\n",
        "x.svm": b"1 0:1 1:2 2:3\n1 0:4 1:5 2:6\n1 0:7 1:8 2:100\n",
        "query.csv": b"c,b,a\n6,5,4\n",
        "query.svm": b"1 0:40 1:50\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    for train, test in ("x.fvecs", X[1:2]), ("x.csv", "query.csv"), ("x.svm", "query.svm"):
        test = tmp_path / test if isinstance(test, str) else test
        distances, indices = knndist.kneighbors(tmp_path / train, test, k=1)
        expected = np.linalg.norm(X[1] - [40, 50, 0]) if train == "x.svm" else 0
        assert (indices.compute().item(), distances.compute().item()) == (
            1,
            pytest.approx(expected),
        )


@pytest.mark.parametrize("packed_bits", [False, True])
def test_tanimoto_on_fingerprints_notes_bytes_that_were_not_unpacked(tmp_path, packed_bits):
    np.save(tmp_path / "x.npy", np.array([[0b1100], [0b0110]], np.uint8))
    job = knndist.Job(
        command="search",
        train=tmp_path / "x.npy",
        out=tmp_path / "run",
        input={"packed_bits": packed_bits},
        search={"metric": "tanimoto", "k": 1},
    )
    result = knndist.run(job)
    distances = zarr.open(tmp_path / "run" / "neighbors.zarr")["distances"][:]
    assert distances.ravel().tolist() == pytest.approx([2 / 3] * 2 if packed_bits else [0, 0])
    assert ("packed_bits" in str(result["input"]["train"]["notes"])) != packed_bits
