"""A Dask preload that holds a search half-way while a file exists, so that no test races it."""

import os
import time
from pathlib import Path

WATCHED = Path(os.environ["WATCHED"])


def is_shut():
    saved = WATCHED.parent.glob("run/neighbors.zarr/next_distance/c/*[0-9]")
    return (WATCHED / "gate").exists() and any(saved)


def dask_setup(worker):
    tell = worker.log_event

    def tell_and_wait(topic, event):
        if str(topic).startswith("knndist-"):
            (WATCHED / f"kernel-{event[-1]}").touch()
            while is_shut():
                (WATCHED / f"held-{os.getpid()}").touch()
                time.sleep(0.02)
        tell(topic, event)

    worker.log_event = tell_and_wait
