"""Hold what `knndist plan` says against the job as it runs.

python -m benchmarks.planning [CASE ...] [--memory 500MB] [--workers 2]
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import data
from benchmarks.jobs import job_file, knndist, write_dense, write_sparse
from tests.support.runs import write_store


def dense(rows, test_rows, width, dtype="f4", chunks=None, **settings):
    write = partial(write_dense, width=width, dtype=dtype)
    return partial(write, rows=rows, chunks=chunks), partial(write, rows=test_rows), settings


def sparse(rows, test_rows, width, **settings):
    write = partial(write_sparse, width=width)
    return partial(write, rows=rows), partial(write, rows=test_rows), settings


def metric(name, **search):
    return {"search": {"metric": name, **search}}


def fashion_mnist():
    def write(at, path, seed=0):
        images, labels = data.fashion_mnist()[at : at + 2]
        return write_store(path, np.tile(images, (1 + at * 4, 1)), np.tile(labels, 1 + at * 4))

    return partial(write, 0), partial(write, 2), {}


CASES = {
    "tiny": dense(1000, 100, 8),
    "float32": dense(1_000_000, 20_000, 128),
    "float64": dense(100_000, 20_000, 768, "f8"),
    "float16": dense(1_000_000, 20_000, 128, "f2"),
    "uint8": dense(200_000, 10_000, 784, "u1"),
    "fashion-mnist": fashion_mnist(),
    "int64": dense(2_000_000, 20_000, 32, "i8"),
    "narrow": dense(10_000_000, 100_000, 4),
    "wide": dense(2000, 2000, 50_000),
    "few-queries": dense(4_000_000, 100, 128),
    "few-rows": dense(1000, 2_000_000, 32),
    "large-k": dense(100_000, 2000, 32, search={"k": 10_000}),
    "jaccard": dense(200_000, 20_000, 1024, "?", **metric("jaccard")),
    "manhattan": dense(300_000, 10_000, 128, **metric("manhattan")),
    "minkowski": dense(10_000, 1000, 64, **metric("minkowski", p=3)),
    "correlation": dense(200_000, 10_000, 784, "u1", **metric("correlation")),
    "scaled": dense(1_000_000, 10_000, 128, features={"scale": "standard"}),
    "projected": dense(200_000, 20_000, 1024, projection={"dimensions": 128}),
    "sparse": sparse(200_000, 10_000, 100_000, **metric("cosine")),
    "huge-chunks": dense(1_000_000, 10_000, 128, chunks=(250_000, 128)),
    "column-chunks": dense(1_000_000, 10_000, 128, chunks=(1_000_000, 1)),
}

LARGE = {
    "train-0.5GB": dense(1_000_000, 2000, 128),
    "train-5GB": dense(10_000_000, 2000, 128),
    "test-5GB": dense(2000, 10_000_000, 128),
}
"""For --memory 500MB. They run only when named."""


def compare(name, folder, flags):
    write_train, write_test, settings = (CASES | LARGE)[name]
    sets = write_train(folder / "train.zarr"), write_test(folder / "test.zarr", seed=1)
    job = job_file(folder, *sets, **settings)
    try:
        plan = knndist("plan", job, *flags)
    except AssertionError as refusal:
        return f"refused: {str(refusal).strip()}"
    run, figures = knndist("run", job, *flags), plan.result
    assert "Worker" not in run.log, run.log  # none was restarted
    planned = figures["search_seconds"] + figures.get("projection", {}).get("seconds", 0)
    taken = sum(run.result["timings"].get(stage, 0) for stage in ("project", "search"))
    return (
        f"{figures['test_chunk']:,} × {figures['block_rows']:,} "
        f"| {figures['peak_memory_bytes'] / 1e6:.0f} | {run.peak_bytes / 1e6:.0f} "
        f"| {planned:.1f} | {taken:.1f} | {planned / taken - 1:+.0%} | {plan.seconds:.1f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES | LARGE))
    parser.add_argument("--memory")
    parser.add_argument("--workers")
    options = vars(parser.parse_args())
    names = options.pop("cases") or CASES
    flags = [f"--{flag}={value}" for flag, value in options.items() if value]
    print(
        "| Case | Queries × block | Plan, MB | Peak, MB | Plan, s | Run, s | Error | Planning, s |"
    )
    print("|---" * 8 + "|")
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            print(f"| {name} | {compare(name, Path(folder), flags)} |", flush=True)
