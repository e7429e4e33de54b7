"""Neighbor graphs beside PyNNDescent, which is approximate.

It is compiled beforehand, and gets the least `n_neighbors` that finds 99 % of the true neighbors.
As a program, this module only finds those values, which takes long and is done once on a machine.
"""

import math
from functools import partial

import dask
import numpy as np

import knndist
from benchmarks import data, peers
from benchmarks.table import Line
from benchmarks.timing import best_of, seconds_of

K, RECALL, CHECKED_ROWS = 10, 0.99, 2000

SETS = {
    "flights": (data.flights, 3),
    "patches": (lambda: data.patches(300_000)[0], 3),
    "Fashion-MNIST": (lambda: data.fashion_mnist()[0], 2),
    "Fashion-MNIST, 50 components": (
        lambda: data.principal_components(data.fashion_mnist()[0], 50),
        2,
    ),
    "ten times the patches": (lambda: data.patches(3_000_000)[0], 3),
    "SIFT": (data.sift, 2),
}
"""How to get each set, and its target."""


def ours(rows):
    return dask.compute(*knndist.kneighbors(rows, None, K))[0]


def checked(rows):
    return np.arange(0, len(rows), len(rows) // CHECKED_ROWS)


def recall(rows, indices, kth):
    """Return the share of the true neighbors that were found. A row that ties counts as true."""
    asked = checked(rows)
    gaps = rows[indices[asked]].astype(float) - rows[asked, None]
    is_true = np.linalg.norm(gaps, axis=2) <= kth[:, None] * (1 + 1e-9)
    return np.minimum(K, (is_true & (indices[asked] != asked[:, None])).sum(axis=1)).mean() / K


def least_neighbors(name, rows):
    """Return the least `n_neighbors`, to within 5 %, with which PyNNDescent reaches RECALL."""

    def find():
        kth = knndist.kneighbors(rows, rows[checked(rows)], K + 1)[0].compute()[:, -1]
        low, high, count = K, math.inf, 14
        while high - low > max(1, low // 20):
            found = recall(rows, peers.pynndescent(rows, count), kth)
            print(f"{name}: n_neighbors = {count} finds {found:.2%}", flush=True)
            low, high = (low, count) if found >= RECALL else (count, high)
            # The share of misses falls about as the cube of n_neighbors.
            guess = round(count * ((1 - found) / (1 - RECALL)) ** (1 / 3))
            count = min(max(guess, low + 1), high - 1)
        return high

    return int(data.cached(f"n_neighbors of {name}", find))


def lines(is_wanted):
    times = {}
    for name, (load, target) in SETS.items():
        if not is_wanted(work := f"Graph of {name}"):
            continue
        rows = load()
        ours(rows[:20_000])
        times[name], distances = best_of(partial(ours, rows))
        peers.check(distances, rows, None, K, "euclidean")
        rows = rows.astype(np.float32, copy=False)
        count = least_neighbors(name, rows)
        peers.pynndescent(rows[:20_000], count)
        seconds, indices = seconds_of(partial(peers.pynndescent, rows, count))
        if seconds < 2:
            seconds = min(seconds, best_of(partial(peers.pynndescent, rows, count))[0])
        found = recall(rows, indices, distances[checked(rows), -1])
        peer = f"PyNNDescent({count})"
        yield Line(work, rows.shape, times[name], peer, seconds, target, found)
        if name == "ten times the patches" and "patches" in times:
            yield Line(work, rows.shape, times[name], "15 × a tenth", 15 * times["patches"], 1)


if __name__ == "__main__":
    for name, (load, _) in SETS.items():
        print(f"{name}: {least_neighbors(name, load().astype(np.float32, copy=False))}", flush=True)
