import numpy as np
import pytest
import zarr

import knndist
from knndist.projection import stage

TIMES = 1_700_000_000 + np.random.default_rng(0).integers(0, 100, (40, 9))


def test_large_integers_are_projected_as_accurately_as_float64():
    expected = knndist.project(TIMES.astype(float), 4).compute()
    np.testing.assert_array_equal(knndist.project(TIMES, 4).compute(), expected, strict=True)


@pytest.fixture
def job(tmp_path):
    np.save(tmp_path / "train.npy", (TIMES % 100).astype(np.float32))
    np.save(tmp_path / "test.npy", TIMES % 100 + 0.1)
    sets = {name: tmp_path / f"{name}.npy" for name in ("train", "test")}
    return knndist.Job(**sets, out=tmp_path / "run", command="search", projection={"dimensions": 4})


def stored_types(job):
    names = (f"{job.out}/knndist-work/projected-{name}.zarr/X" for name in ("train", "test"))
    return [zarr.open_array(name, mode="r").dtype for name in names]


def test_each_set_is_projected_in_its_own_type(job):
    knndist.run(job)
    assert stored_types(job) == [np.float32, np.float64]
    found = zarr.open_array(f"{job.out}/neighbors.zarr/indices", mode="r")[:, 0]
    np.testing.assert_array_equal(found, np.arange(40))


def test_rows_that_were_projected_in_another_type_are_kept(job, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr(stage, "projected_dtype", lambda _: np.dtype(np.float64))
        knndist.run(job)
    assert knndist.run(job)["chunks_searched"] == 0
    assert stored_types(job) == [np.float64, np.float64]
