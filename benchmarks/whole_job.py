"""Whole jobs, from process start to exit.

Each script runs as a process of its own, and the predictions of all are checked against ours.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks import data, graphs
from benchmarks.table import Line
from benchmarks.timing import best_of

LOAD = """
import numpy as np, zarr
train, test = zarr.open_group("train.zarr"), zarr.open_group("test.zarr")
"""
VOTE = """
np.save("predicted.npy", train["y"][:][indices].mean(axis=1) > 0.5)
"""
FROM_ZARR = {
    ("a script with intelex", 6): """
from sklearnex.neighbors import NearestNeighbors
model = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(train["X"][:])
indices = model.kneighbors(test["X"][:], return_distance=False)
""",
    ("Dask with NumPy", 8): """
import dask.array as da
from threadpoolctl import threadpool_limits
x, q = da.from_zarr(train["X"]), da.from_zarr(test["X"]).rechunk((1000, -1))
with threadpool_limits(1):
    indices = da.argtopk((x * x).sum(axis=1) / 2 - da.tensordot(q, x, (1, 1)), -10, 1).compute()
""",
}
FROM_CSV = """
import sys, pandas as pd
from sklearn.metrics import confusion_matrix
from sklearn.neighbors import KNeighborsClassifier
train, test = (pd.read_csv(path, header=None).to_numpy() for path in sys.argv[1:])
predicted = KNeighborsClassifier(3).fit(train[:, 1:], train[:, 0]).predict(test[:, 1:])
print(confusion_matrix(test[:, 0], predicted))
"""


def seconds(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
    return best_of(run)[0]


def knndist_seconds(folder, *arguments):
    """Each try gets a new folder, so that none reuses a search."""

    def run():
        out = tempfile.mkdtemp(dir=folder)
        command = [sys.executable, "-m", "knndist", "classify", *map(str, arguments), "--out", out]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return out

    return best_of(run)


def write_stores(folder, sizes):
    for name, x in zip(("train", "test"), data.gaussian(*sizes), strict=True):
        group = zarr.create_group(folder / f"{name}.zarr", overwrite=True)
        group.create_array("X", data=x, chunks=(16_384, 128))
        group.create_array("y", data=(x[:, :4].sum(axis=1) > 0).astype(np.int8))


def from_zarr(folder, sizes):
    write_stores(folder, sizes)
    return knndist_seconds(folder, "train.zarr", "test.zarr", "-k", 10)


def gaussian_lines(folder, is_wanted):
    sizes = 1_000_000, 10_000, 128
    own, out = from_zarr(folder, sizes)
    ours = zarr.open_array(f"{out}/predictions.zarr/predicted")[:]
    for (name, target), script in FROM_ZARR.items():
        if is_wanted("Whole job from Zarr"):
            theirs = seconds(folder, "-c", LOAD + script + VOTE)
            same = (np.load(folder / "predicted.npy") == ours).mean()
            yield Line("Whole job from Zarr", sizes, own, name, theirs, target, same)
    for name, larger in (("training", (10**7, 10**4, 128)), ("test", (10**6, 10**5, 128))):
        if is_wanted("Tenfold jobs"):
            tenfold, _ = from_zarr(folder, larger)
            yield Line(
                f"Ten times the {name} rows", larger, tenfold, "10.5 × the above", 10.5 * own, 1
            )


def patches_line(folder):
    """Classify patches by photograph, leaving one out, beside the same search in memory."""

    def job(count):
        rows, photographs = data.patches(count)
        group = zarr.create_group(folder / "patches.zarr", overwrite=True)
        group.create_array("X", data=rows, chunks=(65_536, rows.shape[1]))
        group.create_array("y", data=photographs)
        options = "-k", graphs.K, "--scale", "none", "--memory", "1GB"
        return rows, knndist_seconds(folder, "patches.zarr", *options)[0]

    (_, start_up), (rows, own) = job(100), job(3_000_000)
    allowed = 1.5 * best_of(partial(graphs.ours, rows))[0] + start_up
    return Line(
        "Whole job on patches", rows.shape, own, "1.5 × in memory, and start-up", allowed, 1
    )


def csv_line(folder):
    files = [data.public("inf442").resolve() / f"mail_{of}.csv.gz" for of in ("train", "test")]
    own, _ = knndist_seconds(folder, *files, "--label", "first", "-k", 3)
    theirs = seconds(folder, "-c", FROM_CSV, *files)
    peer = "pandas and scikit-learn"
    return Line("Whole job from CSV: inf442", (4000, 1000, 1899), own, peer, theirs, 1 / 1.5)


def lines(is_wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if is_wanted("Whole job from CSV"):
            yield csv_line(folder)
            help_seconds = seconds(folder, "-m", "knndist", "--help")
            yield Line("`knndist --help`", (), help_seconds, "limit", 0.3, 1)
        if is_wanted("Whole job on patches"):
            yield patches_line(folder)
        if is_wanted("Whole job from Zarr") or is_wanted("Tenfold jobs"):
            yield from gaussian_lines(folder, is_wanted)
