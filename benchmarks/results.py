"""Time and peak memory of large results, each as a whole command under --memory 1GB.

python -m benchmarks.results export     100 million pairs with string ids, to Parquet
python -m benchmarks.results classes    a million rows of 100,000 classes, beside ten classes
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

ROWS, WIDTH = 1_000_000, 3


def measure(title, *arguments):
    """Run a command of knndist, and print its times and its largest process's peak memory."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "knndist", *map(str, arguments), "--memory", "1GB"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    wall, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    print(f"{title}: {wall:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss / 1e3:.0f} MB", flush=True)


def export(folder):
    group = zarr.open_group(folder / "set.zarr")
    group["X"] = np.random.default_rng(0).random((ROWS, 2), np.float32)
    ids = np.strings.add("document-", np.arange(ROWS).astype(np.dtypes.StringDType()))
    group.create_array("id", shape=(ROWS,), dtype=str, chunks=(1 << 17,))[:] = ids
    measure("search", "search", folder / "set.zarr", "-k", 100, "--out", folder / "run")
    measure("export", "export", folder / "run", folder / "pairs.parquet")


def classes(folder):
    """Both jobs search the same rows. A million test rows each lie near one of 200,000."""
    centers = np.random.default_rng(0).normal(size=(100_000, WIDTH)).astype(np.float32)
    for count in (10, 100_000):
        for name, rows in {"train": 200_000, "test": ROWS}.items():
            clusters = np.random.default_rng(1).permutation(rows) % len(centers)
            noise = np.random.default_rng(2).random((rows, WIDTH), np.float32)
            group = zarr.open_group(folder / f"{name}{count}.zarr")
            group["X"], group["y"] = centers[clusters] + 0.01 * noise, clusters % count
        sets = (folder / f"{name}{count}.zarr" for name in ("train", "test"))
        measure(f"{count:,} classes", "classify", *sets, "--out", folder / f"run{count}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        {"export": export, "classes": classes}[sys.argv[1]](Path(name))
