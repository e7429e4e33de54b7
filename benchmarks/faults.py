"""Disturb a job, run it again, and compare its bits with those of an undisturbed run.

python -m benchmarks.faults kills     kill -9 at random moments of each stage
python -m benchmarks.faults daily     kill -9 a job that appends, fits, partitions and predicts
python -m benchmarks.faults moments   go on from the folder as it was before each rename or removal
python -m benchmarks.faults s3        kill and restart an S3 server at random moments (needs weed)
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import chdir, closing
from pathlib import Path
from unittest.mock import patch

import numpy as np

import knndist
from benchmarks import jobs
from knndist.cluster.runner import Runner
from knndist.data.job_sources import ingest_source
from knndist.runs.fit import fit_job
from knndist.search import partition, windowed
from tests.support import s3
from tests.support.faults import go_back, halves, moments, write_tables
from tests.support.runs import bits, start, wait_for

FLAGS = ["--set=projection.dimensions=32", "--test-chunk=2000", "--train-chunk=4000", "-k25"]
BEGUN = {
    "read": "knndist-work/train.zarr",
    "project": "knndist-work/projected-train.zarr",
    "search": "knndist-work/projected-test.zarr/X/c",
    "vote": "predictions.zarr",
}
"""For each stage, a file that appears about when it begins."""


def classify(out, sets="."):
    return ["classify", f"{sets}/train.csv", f"{sets}/test.csv", "--out", out, *FLAGS]


def stage_reached():
    if Path("run/metrics.json").exists():
        return "done"
    return [stage for stage, sign in BEGUN.items() if Path("run", sign).exists()][-1]


def kills(count, chance):
    write_tables(".", train_rows=40_000, test_rows=20_000, width=64)
    jobs.knndist(*classify("warm"))
    seconds, landed = jobs.knndist(*classify("whole")).result["timings"], Counter()
    while landed.total() - landed["done"] < count:
        stage = min(BEGUN, key=landed.__getitem__)
        process = start(".", *classify("run"))
        wait_for(Path("run", BEGUN[stage]).exists, process)
        time.sleep(chance.uniform(0, seconds[stage]))
        process.kill()
        process.communicate()
        landed[stage_reached()] += 1
        assert stage_reached() != "done" or bits("run") == bits("whole")
        jobs.knndist(*classify("run"))
        assert bits("run") == bits("whole")
        shutil.rmtree("run")
    print(f"The same bits after every kill. They landed in: {dict(landed)}")


@patch.object(windowed, "next_window", halves)  # so that small sets have checkpoints too
def every_moment(count, chance):
    def run(dimensions):
        settings = {"projection": {"dimensions": dimensions}, "features": {"scale": "standard"}}
        settings |= {"search": {"k": "auto"}, "chunks": {"test": 60}}
        job = knndist.Job(train="train.csv", test="test.csv", out="run", **settings)
        knndist.run(job, overwrite=True)
        return bits("run")

    write_tables(".")
    with moments("run", "moments") as taken:
        whole = run(6)
        run(5)
    for moment in taken:
        go_back("run", moment)
        assert run(6) == whole, moment
    print(f"The same bits from all {len(taken)} moments of a run, and of one that overwrites it.")


DAILY_STEPS = ("first.npz", "second.npz", "fit", "predict")


def daily_step(step, out, started):
    """Run one step in this process, with a partition although the training set is small."""
    store, model = f"{out}/store.zarr", f"{out}/model"
    with patch.object(partition, "MIN_ROWS", 0), closing(Runner()) as runner:
        started.set()
        if step == "fit":
            fit_job(knndist.Job(train=store, out=model), runner)
        elif step == "predict":
            knndist.run(knndist.Job(model=model, train=model, test="new.npz", out=f"{out}/run"))
        else:
            ingest_source(knndist.Job(train=step, out=store), runner, append=True)


def daily(count, chance):
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["knndist.api.jobs", "knndist.runs.fit"])

    def attempt(step, out, limit=None):
        """Return the seconds that a step took, or None if it was killed at the limit."""
        started = processes.Event()
        process = processes.Process(target=daily_step, args=(step, out, started))
        process.start()
        started.wait()
        begun = time.perf_counter()
        process.join(limit)
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL), step
        return None if process.exitcode else time.perf_counter() - begun

    numbers = np.random.default_rng(0)
    centers = 20 * numbers.standard_normal((200, 24), np.float32)
    for name, rows in (("first", 60_000), ("second", 40_000), ("new", 2000)):
        cluster = numbers.integers(len(centers), size=rows)
        x = centers[cluster] + numbers.standard_normal((rows, 24), np.float32)
        np.savez(name, X=x, y=cluster % 2)
    seconds, landed = {step: attempt(step, "whole") for step in DAILY_STEPS}, Counter()
    assert list(Path("whole/model").rglob("partition*")), "the rows were not partitioned"
    while landed.total() < count:
        for step in DAILY_STEPS:
            for _ in range(4):
                if took := attempt(step, "killed", chance.uniform(0, seconds[step])):
                    seconds[step] = max(took, seconds[step] / 2)
                    break
                landed[step] += 1
            else:
                attempt(step, "killed")
        assert bits("killed/run") == bits("whole/run")
        shutil.rmtree("killed")
        print(f"The same bits after {landed.total()} kills, which landed in: {dict(landed)}")


def restarts(count, chance):
    write_tables(".", train_rows=40_000, test_rows=20_000, width=64)
    jobs.knndist(*classify("whole"))
    Path("server").mkdir()
    server, url, outcomes = s3.Server(Path("server").resolve()), f"s3://{s3.BUCKET}", Counter()
    os.environ.update(server.environment)
    server.start()
    try:
        bucket = server.ready()
        for name in ("train.csv", "test.csv"):
            bucket.put(name, f"{s3.BUCKET}/{name}")
        seconds = jobs.knndist(*classify(f"{url}/timed", url)).seconds
        for trial in range(count):
            command = classify(f"{url}/{trial}", url)
            process = start(".", *command)
            time.sleep(chance.uniform(0.2, 0.9) * seconds)
            server.kill()
            time.sleep(chance.uniform(0, 20))
            server.start()
            if said := process.communicate()[1] * bool(process.returncode):
                print(said.splitlines()[-1])
                jobs.knndist(*command)
            outcomes["after a rerun" if said else "at once"] += 1
            bucket.get(f"{s3.BUCKET}/{trial}/", f"{trial}/", recursive=True)
            assert bits(str(trial)) == bits("whole")
    finally:
        server.kill()
    print(f"The same bits after every restart: {dict(outcomes)}")


if __name__ == "__main__":
    faults = {"kills": kills, "daily": daily, "moments": every_moment, "s3": restarts}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("fault", choices=faults)
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        faults[options.fault](options.count, random.Random(options.seed))
