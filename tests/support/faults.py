"""What a kill can leave behind, and a disk that fills up."""

import os
import shutil
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np

import knndist
from knndist.cluster.runner import Runner
from knndist.data import ingest
from knndist.data.formats.batch import Request
from knndist.runs.fit import fit_job
from knndist.search import partition
from knndist.storage import files
from tests.support.runs import clustered, write_store


def write_tables(folder, train_rows=400, test_rows=120, width=10):
    random = np.random.default_rng(0)
    for name, rows in (("train", train_rows), ("test", test_rows)):
        labels = random.integers(0, 2, (rows, 1))
        table = np.c_[random.integers(0, 9, (rows, width)) + labels, labels]
        header = ",".join([*(f"x{at}" for at in range(width)), "label"])
        np.savetxt(Path(folder) / f"{name}.csv", table, "%d", ",", header=header, comments="")


def daily_job(sets, out):
    """Append two tables to a store, fit a model after each, and return what the last predicts."""
    store, model, run = f"{out}/store.zarr", f"{out}/model", f"{out}/run"
    for name in ("train", "test"):
        job = knndist.Job(train=f"{sets}/{name}.csv", out=store)
        ingest.append(Request(job.train, job), store)
        with closing(Runner()) as runner:
            fit_job(knndist.Job(train=store, out=model), runner, overwrite=True)
    knndist.run(knndist.Job(model=model, train=model, test=f"{sets}/train.csv", out=run))
    names = ("predictions.csv", "neighbors.zarr/distances/c/0/0", "neighbors.zarr/indices/c/0/0")
    return [bytes(files.read(f"{run}/{name}")) for name in names]


def partitioned_job(scratch, out):
    """Fit a model that keeps a partition, predict through it, and return the predictions."""
    train = write_store(f"{scratch}/cells.zarr", clustered(2000, 0), np.arange(2000) % 3)
    model, run = f"{out}/cell-model", f"{out}/cell-run"
    with patch.multiple(partition, MIN_ROWS=100, cell_count=lambda rows: 10):
        with closing(Runner()) as runner:
            fit_job(knndist.Job(train=train, out=model), runner)
        result = knndist.run(knndist.Job(model=model, train=model, test=train, out=run))
    assert result["pairs_compared"] < 2000**2 / 2
    return bytes(files.read(f"{run}/predictions.csv"))


@contextmanager
def moments(run, copies):
    """Copies the folder `run` before each rename or removal, as a kill would leave it."""
    taken, lock = [], threading.Lock()

    def before(change):
        def changed(*arguments, **options):
            with lock:
                taken.append(Path(copies) / str(len(taken)))
                shutil.copytree(run, taken[-1], ignore=shutil.ignore_patterns("leases"))
                return change(*arguments, **options)

        return changed

    with ExitStack() as patches:
        for name in ("rename", "replace", "unlink", "remove"):
            patches.enter_context(patch.object(os, name, before(getattr(os, name))))
        yield taken


def go_back(run, moment):
    shutil.rmtree(run)
    shutil.copytree(moment, run)


@contextmanager
def small_disk(folder, size):
    """Yields a function that gives it another size. Mounting takes root."""
    Path(folder).mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield lambda size: subprocess.run(["mount", f"-oremount,size={size}", folder], check=True)
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def halves(plan, queries, left, lanes, pace, *, bounded):
    """In place of `next_window`, so that a small search has a checkpoint too."""
    return min(left, plan.train.rows // 2 + 1), plan
