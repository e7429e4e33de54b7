"""Jobs with a radius, against all distances and against scikit-learn."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import load_npz
from scipy.spatial.distance import cdist
from sklearn.neighbors import RadiusNeighborsClassifier, RadiusNeighborsRegressor

import knndist
from knndist.errors import InputError
from knndist.model import predictor
from knndist.report.command import write_report
from knndist.runs import radius as radius_run
from knndist.runs.explain import explain
from knndist.runs.export import export
from knndist.search import lists, radius_stage, radius_store
from tests.support.voting import Jobs, blobs, findings, stored, table

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")

GRID = np.random.default_rng(0).integers(0, 9, (150, 2)).astype(float)
GRID[60:100], GRID[-1] = 4, 99
"""It has ties, a run of equal rows, and a row far from all the others."""


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def run(jobs, train, test=None, out="run", overwrite=False, search=(), **sections):
    job = knndist.Job(
        train=train, test=test, out=jobs.folder / out, search=dict(search), **sections
    )
    return knndist.run(job, overwrite=overwrite)


def expected(radius, k=None):
    distances = cdist(GRID, GRID) + np.diag(np.full(len(GRID), np.inf))
    order = np.argsort(distances, axis=1, kind="stable")
    return [[j for j in near if distances[i, j] <= radius][:k] for i, near in enumerate(order)]


def stored_lists(result):
    indices, indptr = (stored(result, name, "neighbors") for name in ("indices", "indptr"))
    return [part.tolist() for part in np.split(indices, indptr[1:-1])]


@pytest.mark.parametrize(("radius", "k"), [(0, None), (2, None), (1, 5)])
@pytest.mark.parametrize("chunks", [{}, {"train": 17, "test": 60}], ids=str)
def test_the_lists_are_exact_for_any_chunking(jobs, radius, k, chunks):
    search = {"radius": radius} | ({"k": k} if k else {})
    result = run(jobs, jobs.store(GRID), search=search, command="search", chunks=chunks)
    assert stored_lists(result) == expected(radius, k)
    assert (result["radius"], result["k"]) == (radius, k)
    assert result["pairs"] == sum(map(len, expected(radius, k)))
    assert knndist.Job.from_file(f"{result.out}/job.toml").search.limit == k


def test_lists_that_outgrow_memory_are_searched_in_smaller_runs(jobs, monkeypatch):
    monkeypatch.setattr(radius_stage.RadiusStage, "_max_pairs", 1000)
    monkeypatch.setattr(radius_stage, "_MIN_TASK_PAIRS", 1)
    monkeypatch.setattr(radius_run, "_expected_pairs", lambda *_: 0)
    sizes, save = [], radius_store.Pieces.save

    def measured(pieces, rows, lists):
        sizes.append(len(lists.indices))
        save(pieces, rows, lists)

    monkeypatch.setattr(radius_store.Pieces, "save", measured)
    result = run(jobs, jobs.store(GRID), search={"radius": 1}, command="search")
    assert stored_lists(result) == expected(1)
    assert max(sizes) <= 1000 < sum(sizes)


def test_a_smaller_radius_searches_nothing_and_every_export_is_cut(jobs, monkeypatch):
    monkeypatch.setattr(lists, "BLOCK_CELLS", 500)
    train, out = jobs.store(GRID), f"{jobs.folder}/run"
    run(jobs, train, search={"radius": 3}, command="search")
    result = run(jobs, train, search={"radius": 1}, command="search")
    assert (result["chunks_searched"], result["pairs"]) == (0, sum(map(len, expected(1))))
    for suffix in ("csv", "npz", "ivecs"):
        export(out, f"{out}.{suffix}")
    wanted, matrix = expected(1), load_npz(f"{out}.npz")
    pairs = pd.read_csv(f"{out}.csv")[["row", "rank", "neighbor_row"]].to_numpy().tolist()
    assert pairs == [
        [i, rank, j] for i, near in enumerate(wanted) for rank, j in enumerate(near, 1)
    ]
    assert [part.tolist() for part in np.split(matrix.indices, matrix.indptr[1:-1])] == wanted
    flat = [number for near in wanted for number in (len(near), *near)]
    assert np.fromfile(f"{out}.ivecs", "<i4").tolist() == flat
    assert "report.html" in write_report(out, None)

    for search, cause in [({"radius": 4}, "only those within 3"), ({}, "a radius search")]:
        with pytest.raises(InputError, match=f"{cause}.*--overwrite"):
            run(jobs, train, search=search, command="search")
    assert run(jobs, train, overwrite=True, command="search")["k"] == 5
    with pytest.raises(InputError, match="without a radius"):
        run(jobs, train, search={"radius": 1}, command="search")


def test_a_stopped_search_goes_on_and_a_damaged_piece_is_searched_again(jobs, monkeypatch):
    train = jobs.store(GRID)
    settings = {"search": {"radius": 1}, "command": "search", "chunks": {"test": 30}}
    with monkeypatch.context() as patched:
        patched.setattr(radius_store.RadiusStore, "assemble", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run(jobs, train, **settings)
    pieces = sorted(jobs.folder.glob("run/*/checkpoints/*.npz"))
    pieces[0].unlink()
    pieces[1].write_bytes(pieces[1].read_bytes()[:-9])
    result = run(jobs, train, **settings)
    assert (stored_lists(result), result["chunks_reused"]) == (expected(1), 4)
    Path(result.out, "neighbors.zarr/indices/c/0").write_bytes(b"damage")
    assert stored_lists(run(jobs, train, **settings)) == expected(1)


@pytest.mark.parametrize(("classes", "weights"), [(2, "distance"), (7, "distance"), (0, "uniform")])
def test_the_rows_within_the_radius_vote_as_in_scikit_learn(jobs, monkeypatch, classes, weights):
    (rows, labels), (new, truth) = blobs(200, classes or 9), blobs(80, classes or 9, seed=1)
    vote = {"weights": weights, "task": "classification" if classes else "regression"}
    train, test = jobs.store(rows, labels), jobs.store(new, truth)
    result = run(jobs, train, test, search={"radius": 1.2}, vote=vote)
    peer = (RadiusNeighborsClassifier if classes else RadiusNeighborsRegressor)(
        1.2, weights=weights
    )
    near = (cdist(new, rows) <= 1.2).any(axis=1)
    wanted, cells = (
        peer.fit(rows, labels * 1.0).predict(new[near]),
        np.array(table(result)["predicted"]),
    )
    assert cells[near].astype(float) == pytest.approx(wanted)
    assert result["abstained"] == (cells == "").sum() == (~near).sum() > 0
    if classes:
        assert result["errors"] == (wanted != truth[near]).sum()
        monkeypatch.setattr(lists, "BLOCK_CELLS", 64)
        again = run(jobs, train, test, "again", search={"radius": 1.2}, vote=vote)
        assert findings(again) | {"pairs_compared": 0} == findings(result) | {"pairs_compared": 0}
    assert "within the radius" in explain(result.out, str(near.argmin())).vote.abstained_because
    assert "report.html" in write_report(result.out, None)
    in_memory = knndist.Model.load(result.out).predict(str(test))
    pd.testing.assert_frame_equal(in_memory, result.predictions)
    assert in_memory["predicted"].isna().tolist() == (~near).tolist()


@pytest.mark.parametrize("limit", [{}, {"k": 3}], ids=str)
def test_a_saved_model_keeps_its_radius(jobs, monkeypatch, limit):
    monkeypatch.setattr(predictor, "_RADIUS_PAIRS", 100)
    labels, new = np.arange(150) % 3, np.vstack([GRID[55:65] + 0.5, [50, 50]])
    knndist.fit(GRID, y=labels, radius=1, **limit).save(jobs.folder / "model")
    model = knndist.Model.load(jobs.folder / "model")
    result = knndist.classify(GRID, new, y=labels, radius=1, **limit)
    pd.testing.assert_frame_equal(model.predict(new), result.predictions)
    pd.testing.assert_frame_equal(model.neighbors(new), result.neighbors)
    assert result["pairs"] == np.minimum((cdist(new, GRID) <= 1).sum(1), limit.get("k", 150)).sum()


def test_a_metric_that_is_learned_in_folds_gives_the_start_of_its_nearest(jobs):
    rows = (
        f"{x:.3f},{'abc'[int(y) % 3]},{label}"
        for (x, y), label in zip(*blobs(60, width=2), strict=True)
    )
    train = jobs.text("x,kind,label\n" + "\n".join(rows))
    nearest = run(jobs, train, out="nearest", search={"k": 59})
    inside = stored(nearest, "distances", "neighbors") <= 0.2
    wanted = [
        row[kept].tolist()
        for row, kept in zip(stored(nearest, "indices", "neighbors"), inside, strict=True)
    ]
    assert stored_lists(run(jobs, train, search={"radius": 0.2})) == wanted


def test_a_result_that_the_disk_cannot_hold_is_refused_before_anything_is_lost(jobs, monkeypatch):
    train = jobs.store(GRID)
    earlier = run(jobs, train, search={"radius": 0}, command="search")
    monkeypatch.setattr(radius_run, "has_room", lambda _, size: size < 100_000)
    with pytest.raises(InputError, match=r"about 149 neighbors.*smaller --radius.*-k"):
        run(jobs, train, overwrite=True, search={"radius": 500}, command="search")
    assert stored_lists(earlier) == expected(0)


@pytest.mark.parametrize("search", [{"k": "auto"}, {"metric": "inner_product"}], ids=str)
def test_what_a_radius_cannot_do_is_refused(search):
    with pytest.raises(InputError, match="radius"):
        knndist.Job.checked({"train": "a", "out": "b", "search": {"radius": 1, **search}})
