"""One way to time things."""

import time
from pathlib import Path

from llvmlite.binding import get_host_cpu_name


def seconds_of(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def best_of(run, tries=3, patience=4.0):
    """Return the shortest time and the result. It stops trying once `patience` seconds are spent.

    Whatever `run` needs must have been compiled or imported before, or be quick to.
    """
    times = []
    while (len(times) < tries and sum(times) < patience) or sum(times) < 1:
        seconds, result = seconds_of(run)
        times.append(seconds)
    return min(times), result


def cpu_name():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return f"{len(models)} cores of {models[0]} ({get_host_cpu_name()})"
