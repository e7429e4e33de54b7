"""Stores to run on, and ways to look at a run."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zarr


def write_store(path, x, y=None, chunk_rows=1000):
    group = zarr.create_group(path, overwrite=True)
    group.create_array("X", data=x, chunks=(chunk_rows, x.shape[1]))
    if y is not None:
        group.create_array("y", data=np.asarray(y))
    return str(path)


def clustered(rows, seed=0):
    """Small integers around 40 centers, so that there are many ties and duplicates."""
    random = np.random.default_rng(seed)
    centers = np.random.default_rng(0).integers(-50, 50, (40, 3))
    return (centers[random.integers(40, size=rows)] + random.integers(3, size=(rows, 3))).astype(
        "f4"
    )


def write_sets(folder, train_rows=600, test_rows=200, width=12, seed=0):
    """Two classes that overlap, with many ties. Returns the training rows and the test rows."""
    random, sets = np.random.default_rng(seed), []
    for name, rows in (("train", train_rows), ("test", test_rows)):
        labels = random.integers(0, 2, rows)
        sets.append((random.integers(0, 4, (rows, width)) + labels[:, None]).astype(np.float32))
        write_store(Path(folder) / f"{name}.zarr", sets[-1], labels)
    return sets


def neighbors(run):
    store = zarr.open_group(f"{run}/neighbors.zarr", mode="r")
    return store["distances"][:], store["indices"][:]


def bits(run):
    """All of a result that must not depend on where or how it was run."""
    tables = [path.read_bytes() for path in Path(run).glob("predictions.csv")]
    return [part.tobytes() for part in neighbors(run)] + tables


def start(folder, *arguments):
    command = [sys.executable, "-m", "knndist", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=folder, **pipes)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
