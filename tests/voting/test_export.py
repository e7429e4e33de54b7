"""The neighbor table and the other files of `export`, against a plain search."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from scipy.sparse import load_npz

from knndist.errors import InputError
from knndist.runs.export import export
from knndist.storage.arrays import StoredArray
from knndist.voting import arrow, neighbor_table
from tests import oracle
from tests.support.voting import Jobs, blobs, table

ROWS, LABELS = blobs(60, 3)
ROWS[1] = ROWS[0]
IDS = np.array(["=1+1", 'a,"b"\nc', *(f"id {row}" for row in range(2, 60))])
DISTANCES, INDICES = oracle.neighbors(ROWS, k=3)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It stores five neighbors, and votes with three."""
    jobs = Jobs(tmp_path_factory.mktemp("export"))
    train, settings = jobs.store(ROWS, LABELS, id=IDS), {"out": "run", "search": {"ties": "first"}}
    jobs.run(train, k=5, **settings)
    return jobs.run(train, k=3, **settings)


@pytest.mark.parametrize("unspilled", [100, 1 << 18])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_table_has_the_runs_k_neighbors(run, tmp_path, monkeypatch, suffix, unspilled):
    monkeypatch.setattr(neighbor_table, "_UNSPILLED_PAIRS", unspilled)
    export(run.out, target := f"{tmp_path}/pairs.{suffix}")
    found, ids = getattr(pd, f"read_{suffix}")(target), IDS.tolist()
    ids[0] = "'=1+1" if suffix == "csv" else "=1+1"
    assert found.pop("distance").tolist() == pytest.approx(DISTANCES.ravel())
    assert list(found) == ["row", "id", "rank", "neighbor_row", "neighbor_id", "neighbor_label"]
    assert found.astype({"neighbor_label": int}).to_numpy().tolist() == [
        [row, ids[row], rank, neighbor, ids[neighbor], LABELS[neighbor]]
        for row in range(60)
        for rank, neighbor in enumerate(INDICES[row], 1)
    ]


def test_the_matrix_stores_zeros_and_the_ground_truth_starts_each_row_with_k(run, tmp_path):
    export(run.out, f"{tmp_path}/graph.npz")
    matrix = load_npz(tmp_path / "graph.npz")
    assert (matrix.shape, matrix.indptr.tolist()) == ((60, 60), list(range(0, 181, 3)))
    assert (matrix.indices == INDICES.ravel()).all()
    assert matrix.data.tolist() == pytest.approx(DISTANCES.ravel())
    export(run.out, f"{tmp_path}/truth.ivecs")
    truth = np.fromfile(tmp_path / "truth.ivecs", "<i4").reshape(60, 4)
    assert truth.tolist() == [[3, *row] for row in INDICES]


def test_an_unknown_suffix_and_an_existing_file_are_refused(run, tmp_path):
    with pytest.raises(InputError, match=r"\.parquet"):
        export(run.out, f"{tmp_path}/pairs.xlsx")
    (mine := tmp_path / "mine.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        export(run.out, str(mine))
    assert mine.read_text() == "mine"
    export(run.out, str(mine), overwrite=True)
    assert mine.read_text().startswith("row,id,rank")


def test_all_suspect_labels_are_written(run, tmp_path):
    export(run.out, f"{tmp_path}/suspects.csv", suspects=True)
    found = pd.read_csv(tmp_path / "suspects.csv")
    expected = [
        r for r, near in enumerate(LABELS[INDICES]) if set(near) == {near[0]} != {LABELS[r]}
    ]
    assert found["row"].tolist() == expected != []
    assert found["predicted"].astype(str).tolist() == [table(run)["predicted"][r] for r in expected]


def test_a_spilled_column_is_read_in_any_order(tmp_path, monkeypatch):
    monkeypatch.setattr(arrow, "_PART_BYTES", 100)
    values = np.random.default_rng(0).integers(0, 1000, 90)
    column = StoredArray.of(zarr.create_array(tmp_path / "values", data=values, chunks=(7,)))
    lookup = arrow.SpilledColumn(column, tmp_path / "spilled")
    for rows in (values % 90, values[:0]):
        assert lookup(rows).to_pylist() == values[rows].tolist()


def test_a_search_keeps_its_closest_pairs_and_most_isolated_rows(tmp_path):
    jobs = Jobs(tmp_path)
    result = jobs.run(jobs.store(ROWS, id=IDS), command="search")
    found = json.loads(Path(result.out, "knndist-work/exhibits.json").read_text())
    nearest = sorted({(DISTANCES[r, 0], *sorted((r, INDICES[r, 0]))) for r in range(60)})[:12]
    pairs = [sorted((pair["row"], pair["neighbor_row"])) for pair in found["closest_pairs"]]
    assert pairs == [pair for _, *pair in nearest]
    isolated = np.argsort(-DISTANCES[:, 0], kind="stable")[:12]
    assert [pair["id"] for pair in found["most_isolated"]] == IDS[isolated].tolist()


def test_rows_of_several_files_without_ids_are_named_by_their_file(tmp_path):
    (tmp_path / "parts").mkdir()
    for name, values in {"part-10": [0.0, 7.0, 9.0], "part-2": [1.0, 20.0]}.items():
        pd.DataFrame({"x": values}).to_parquet(tmp_path / f"parts/{name}.parquet")
    result = Jobs(tmp_path).run(tmp_path / "parts", k=1, command="search")
    export(result.out, f"{tmp_path}/pairs.csv")
    found = pd.read_csv(tmp_path / "pairs.csv")
    named = found[["file", "file_row", "neighbor_file", "neighbor_file_row"]].to_numpy().tolist()
    assert ["part-2.parquet", 1, "part-10.parquet", 2] in named
    assert ["part-10.parquet", 0, "part-2.parquet", 0] in named
