"""Stores of any size, and the real command run on them under watch."""

import json
import sys
import tempfile
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
import zarr

from knndist.config.job import Job
from knndist.rows.blocks import spans


def write_dense(path, rows, width, dtype="f4", chunks=None, seed=0):
    """Gaussian rows, or random bytes, with two classes. A block at a time, so of any size."""
    group, random = zarr.create_group(path), np.random.default_rng(seed)
    chunks = chunks or (min(rows, max(1, (4 << 20) // width // np.dtype(dtype).itemsize)), width)
    x = group.create_array("X", shape=(rows, width), dtype=dtype, chunks=chunks, compressors=None)
    for span in spans(rows, chunks[0]):
        shape = span.stop - span.start, width
        if np.dtype(dtype).kind == "f":
            x[span] = random.standard_normal(shape, np.float32)
        else:
            x[span] = random.integers(0, 2 if dtype == "?" else 100, shape, np.uint8)
    group.create_array("y", data=random.integers(0, 2, rows, np.uint8))
    return str(path)


def write_sparse(path, rows, width, words=100, seed=0):
    """Columns are used as unevenly as words are."""
    from scipy.sparse import csr_array

    group, random = zarr.create_group(path), np.random.default_rng(seed)
    columns = (width ** random.random(rows * words)).astype(np.int32) - 1
    places = np.repeat(np.arange(rows, dtype=np.int32), words), columns
    matrix = csr_array((random.random(rows * words, np.float32), places), shape=(rows, width))
    layout = {"encoding-type": "csr_matrix", "shape": [rows, width]}
    x = group.create_group("X", attributes=layout)
    for part in ("data", "indices", "indptr"):
        x.create_array(part, data=getattr(matrix, part), chunks=(1 << 19,))
    group.create_array("y", data=random.integers(0, 2, rows, np.uint8))
    return str(path)


def job_file(folder, train, test, **settings):
    path = Path(folder) / "job.toml"
    job = Job(train=train, test=test, out=tempfile.mkdtemp(dir=folder), **settings)
    path.write_text(job.to_toml())
    return path


class Watched(NamedTuple):
    result: dict
    seconds: float
    peak_bytes: int
    """The most resident memory that any one process had."""

    log: str


def knndist(*arguments):
    command = [sys.executable, "-m", "knndist", *map(str, arguments), "--json"]
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as log:
        started, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=out, stderr=log)
        family = [process]
        for look in count():
            if process.poll() is not None:
                break
            with suppress(psutil.Error):
                if look % 40 == 0:  # finding them takes time from the job
                    family = [process, *process.children(recursive=True)]
            peak = max(peak, *map(_high_water, family))
            time.sleep(0.05)
        seconds = time.perf_counter() - started
        out.seek(0), log.seek(0)
        printed, said = out.read(), log.read()
    assert printed, said
    return Watched(json.loads(printed), seconds, peak, said)


def _high_water(process):
    """Linux keeps the peak, so none is missed between two looks."""
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        return 1024 * int(status.split("VmHWM:")[1].split()[0])
    return 0
