"""Ingest a CSV five times the size of a memory limit, beside pyarrow's own streaming read.

    python -m benchmarks.ingest [--limit-mb 400] [--columns 128] [--values real]

Each contender runs in a process of its own, and its clock starts after its imports. The exit
status is 1 if the ingest exceeds the limit or reaches under 70 % of pyarrow's speed.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from pyarrow import csv

SHARE_WANTED = 0.7
BLOCK_ROWS = 2000


def make_csv(path, size, columns, values):
    """One random block over and over, which parses like any other. Returns its features."""
    random = np.random.default_rng(0)
    shape = (BLOCK_ROWS, columns)
    x = random.normal(size=shape).round(6) if values == "real" else random.integers(0, 256, shape)
    rows = zip(x.tolist(), random.choice(["ham", "spam"], BLOCK_ROWS), strict=True)
    block = "".join(f"{','.join(map(str, row))},{label}\n" for row, label in rows).encode()
    with path.open("wb") as file:
        file.write(f"{','.join(f'x{column}' for column in range(columns))},label\n".encode())
        while file.tell() < size:
            file.write(block)
    return x


def with_pyarrow(path):
    start = time.perf_counter()
    rows = sum(len(batch) for batch in csv.open_csv(path))
    return time.perf_counter() - start, peak_bytes(), rows, None


def with_knndist(path):
    from knndist.config.job import Job
    from knndist.data.formats.batch import Request
    from knndist.data.ingest import ingest

    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        start = time.perf_counter()
        found = ingest(Request(str(path), Job(train=path, out=folder)), f"{folder}/store.zarr")
        seconds = time.perf_counter() - start
        return seconds, peak_bytes(), found.rows, found.features[-BLOCK_ROWS:].read()


def peak_bytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def in_new_process(contender, path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(contender, path).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--limit-mb", type=int, default=400)
    parser.add_argument("--times", type=float, default=5, help="the file's size, in limits")
    parser.add_argument("--columns", type=int, default=128)
    parser.add_argument("--values", choices=["real", "bytes"], default="real")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    limit = options.limit_mb * 10**6

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        block = make_csv(path, options.times * limit, options.columns, options.values)
        megabytes = path.stat().st_size / 1e6
        runs = {with_pyarrow: [], with_knndist: []}
        for _ in range(options.repeats):
            for contender, results in runs.items():
                results.append(in_new_process(contender, path))

    print(f"{megabytes:,.0f} MB of CSV, {options.columns} columns, limit {options.limit_mb} MB")
    best, peak = {}, {}
    for contender, results in runs.items():
        times, peaks, _, _ = zip(*results, strict=True)
        best[contender], peak[contender] = min(times), max(peaks)
        print(
            f"{contender.__name__.removeprefix('with_')}: {min(times):6.2f} s, "
            f"{megabytes / min(times):4.0f} MB/s, peak {max(peaks) / 1e6:.0f} MB"
        )
    _, _, rows, last = runs[with_knndist][0]
    assert rows == runs[with_pyarrow][0][2]
    np.testing.assert_array_equal(last, block)
    share = best[with_pyarrow] / best[with_knndist]
    print(f"knndist runs at {share:.0%} of pyarrow's speed, and also writes the store")
    return share < SHARE_WANTED or peak[with_knndist] > limit


if __name__ == "__main__":
    sys.exit(main())
