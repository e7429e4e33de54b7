"""Whole jobs, from process start to exit: python -m benchmarks.whole_job [ROWS]

Each script runs as a process of its own, and the predictions of all are checked against ours.
"""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import zarr

from benchmarks import data
from benchmarks.timing import best_of, cpu_name, seconds_of

LOAD = """
import numpy as np, zarr
train, test = zarr.open_group("train.zarr"), zarr.open_group("test.zarr")
"""
VOTE = """
np.save("predicted.npy", train["y"][:][indices].mean(axis=1) > 0.5)
"""
FROM_ZARR = {
    "a script with intelex": """
from sklearnex.neighbors import NearestNeighbors
model = NearestNeighbors(n_neighbors=10, algorithm="brute").fit(train["X"][:])
indices = model.kneighbors(test["X"][:], return_distance=False)
""",
    "a script with FAISS": """
import faiss
indices = faiss.knn(test["X"][:], train["X"][:], 10)[1]
""",
    "Dask with NumPy": """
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
    once = seconds_of(run)[0]
    return once if once > 30 else min(once, best_of(run)[0] if once < 5 else seconds_of(run)[0])


def knndist_seconds(folder, *arguments):
    """Each try gets a new folder, so that none reuses a search."""

    def run():
        out = tempfile.mkdtemp(dir=folder)
        command = [sys.executable, "-m", "knndist", "classify", *map(str, arguments), "--out", out]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return out

    return best_of(run)


def write_stores(folder, rows):
    for name, x in zip(("train", "test"), data.gaussian(rows, 10_000, 128), strict=True):
        group = zarr.create_group(folder / f"{name}.zarr", overwrite=True)
        group.create_array("X", data=x, chunks=(16_384, 128))
        group.create_array("y", data=(x[:, :4].sum(axis=1) > 0).astype(np.int8))


def from_zarr(folder, rows):
    write_stores(folder, rows)
    own, out = knndist_seconds(folder, "train.zarr", "test.zarr", "-k", 10)
    print(f"{rows:,} × 10,000 × 128 from Zarr: knndist {own:.2f} s")
    ours = zarr.open_array(f"{out}/predictions.zarr/predicted")[:]
    for name, script in FROM_ZARR.items():
        theirs = seconds(folder, "-c", LOAD + script + VOTE)
        same = (np.load(folder / "predicted.npy") == ours).mean()
        print(f"  {name}: {theirs:.2f} s, {theirs / own:.1f}x; {same:.2%} of predictions the same")


def from_csv(folder):
    files = [data.public("inf442").resolve() / f"mail_{name}.csv.gz" for name in ("train", "test")]
    own, _ = knndist_seconds(folder, *files, "--label", "first", "-k", 3)
    theirs = seconds(folder, "-c", FROM_CSV, *files)
    print(f"inf442 from CSV: knndist {own:.2f} s, pandas and scikit-learn {theirs:.2f} s")


if __name__ == "__main__":
    print(cpu_name())
    with tempfile.TemporaryDirectory() as scratch:
        print(f"knndist --help: {seconds(scratch, '-m', 'knndist', '--help'):.2f} s")
        from_csv(Path(scratch))
        from_zarr(Path(scratch), int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
