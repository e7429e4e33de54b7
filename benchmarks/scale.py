"""How far the search scales.

python -m benchmarks.scale plan        plan 1 billion × 10 million × 768 for 1,000 cores
python -m benchmarks.scale scheduler   the scheduler's and the client's time on that graph
python -m benchmarks.scale workers     two workers of one core, against one
"""

import argparse
import json
import tempfile
import time
from contextlib import chdir, closing
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import zarr
from distributed import Client, LocalCluster

from benchmarks.jobs import job_file, knndist, write_dense
from knndist.cluster.runner import Runner
from knndist.config.job import Chunks
from knndist.data.datasets import open_dataset
from knndist.metrics.registry import EUCLIDEAN
from knndist.planning.memory import Workers
from knndist.planning.plan import WINDOW_SECONDS, plan_search
from knndist.search import graph, windowed
from knndist.search.scan import SearchParams
from knndist.search.store import NeighborStore

WIDTH, CHUNK_ROWS = 768, 2048
CLUSTER = Workers(125, 8, 32 * 10**9)


def hollow(path, rows):
    """Of any size, since only the chunks that a plan samples are written."""
    group, random = zarr.create_group(path), np.random.default_rng(rows)
    x = group.create_array("X", shape=(rows, WIDTH), dtype="f4", chunks=(CHUNK_ROWS, WIDTH))
    group.create_array("y", shape=(rows,), dtype="u1")
    for run in range(8):
        start = rows * run // 8 // CHUNK_ROWS * CHUNK_ROWS
        values = random.standard_normal((3 * CHUNK_ROWS, WIDTH), np.float32)
        x[start : start + len(values)] = values
    return path


def plan():
    job = job_file(".", hollow("train.zarr", 10**9), hollow("test.zarr", 10**7), search={"k": 10})
    flags = f"--workers={CLUSTER.count}", f"--threads={CLUSTER.threads}", "--memory=32GB"
    answer = knndist("plan", job, *flags)
    figures = answer.result
    print(json.dumps(figures, indent=1), f"\nAnswered in {answer.seconds:.1f} s.")
    print(f"Reads {figures['read_bytes'] / figures['search_seconds'] / 1e9:.1f} GB/s in all.")


def no_search(test, test_metadata, train, train_metadata, bound, *, watcher, **settings):
    watcher(test.shape[0] * train.shape[0], 0, "none")
    return np.zeros((1, 1), graph.CANDIDATE)


def no_saving(store, chunk, *arguments):
    return np.zeros(chunk.stop - chunk.start)


def scheduler():
    """The graphs are the real ones, bounds included, but their tasks return at once."""
    options = {"protocol": "tls", "security": True, "host": "127.0.0.1", "threads_per_worker": 8}
    train = graph.RowSet.whole(open_dataset(hollow("train.zarr", 10**9)).features, "train")
    print(
        "| Test rows | Splits | Scheduler and client, ms a pair task | Cores that they can feed |"
    )
    print("|---" * 4 + "|")
    with (
        LocalCluster(n_workers=1, dashboard_address="127.0.0.1:0", **options) as cluster,
        Client(cluster),
        closing(Runner()) as runner,
        patch.object(graph, "search", no_search),
        patch.object(windowed, "_save", no_saving),
    ):
        for rows in (10**8, 10**7, 10**4):
            test = graph.RowSet.whole(train.rows[:rows], "test")
            made = plan_search(test.rows, train.rows, 11, CLUSTER, Chunks())
            store = NeighborStore.create(f"{rows}.zarr", "saved", rows, 10, made.test_chunk)
            search = windowed.WindowedSearch(test, train, SearchParams(11, EUCLIDEAN), made, store)
            seconds = _seconds_a_task(search, runner)
            cores = WINDOW_SECONDS / seconds
            print(f"| {rows:,} | {made.train_splits} | {1000 * seconds:.1f} | {cores:,.0f} |")


def _seconds_a_task(search, runner, tasks=2000):
    """CPU time of this process, which holds the scheduler and the client but no worker."""
    plan, chunk = replace(search.plan, first_chunk=0), search.store.chunks[0]
    search = replace(search, plan=plan)
    window, windows = slice(0, plan.train_splits * plan.train_chunk), tasks // plan.train_splits
    with runner.progress_channel(lambda *news: None) as watcher:

        def chain():
            yield search.window(chunk, window, np.zeros(plan.test_chunk), watcher)

        runner.run_chains([chain()], 1)
        started = time.process_time()
        runner.run_chains((chain() for _ in range(windows)), max(2, 1000 // plan.train_splits))
    return (time.process_time() - started) / windows / plan.train_splits


def workers():
    print("| Training × test × columns | One worker, s | Two, s | Speed-up | Of the search alone |")
    print("|---" * 5 + "|")
    for shape in ((2_000_000, 30_000, 128), (20_000, 2_000_000, 128)):
        with tempfile.TemporaryDirectory(dir=".") as folder:
            train = write_dense(f"{folder}/train.zarr", shape[0], shape[2])
            test = write_dense(f"{folder}/test.zarr", *shape[1:], seed=1)
            one, two = (
                knndist("classify", train, test, "-k10", f"--out={folder}/{count}",
                        f"--workers={count}", "--threads=1")
                for count in (1, 2)
            )  # fmt: skip
        assert one.result["confusion"] == two.result["confusion"]
        alone = one.result["timings"]["search"] / two.result["timings"]["search"]
        print(
            f"| {' × '.join(f'{size:,}' for size in shape)} | {one.seconds:.1f} "
            f"| {two.seconds:.1f} | {one.seconds / two.seconds:.2f} | {alone:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    cases = {"plan": plan, "scheduler": scheduler, "workers": workers}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=cases)
    case = cases[parser.parse_args().case]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        case()
