"""What the tests of compare and diagnose share."""

from contextlib import closing

import numpy as np
import zarr

from knndist.cluster.runner import Runner
from knndist.config.job import Job, overridden


def studied(study, train, out, *overrides, test=None, **options):
    """The result of `compare_models` or `diagnose_data`, and the job."""
    job = Job.checked(overridden({"train": train, "test": test, "out": out}, overrides))
    with closing(Runner()) as runner:
        return study(job, runner, **options), job


def store(path, x, y=None, chunk=1000):
    group = zarr.open_group(path, mode="w")
    group.create_array("X", data=x, chunks=(chunk, x.shape[1]))
    if y is not None:
        group.create_array("y", data=y, chunks=(chunk,))
    return path


def ring(rows, seed=0):
    """Class 1 lies inside class 0 along the first column. The second is noise."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(rows, 2))
    return x, (np.abs(x[:, 0] + random.normal(0, 0.2, rows)) < 0.4).astype(float)
