"""What the tests of whole votes share: small jobs, run in this process."""

import csv
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import zarr

import knndist


def blobs(rows, classes=2, seed=0, width=4):
    """Overlapping classes, without ties."""
    random = np.random.default_rng(seed)
    labels = random.integers(0, classes, rows)
    return random.normal(size=(rows, width)) + np.sin(
        np.outer(labels, 1 + np.arange(width))
    ), labels


@dataclass
class Jobs:
    folder: Path

    def __post_init__(self):
        self._numbers = count()

    def store(self, x, y=None, **others):
        path = self.folder / f"set{next(self._numbers)}.zarr"
        group, x = zarr.open_group(path), np.asarray(x, float)
        for name, values in {"X": x.reshape(len(x), -1), "y": y, **others}.items():
            if values is not None:
                values = np.asarray(values)
                text = values.dtype.kind == "U"
                group.create_array(name, shape=values.shape, dtype=str if text else values.dtype)[
                    :
                ] = values
        return path

    def text(self, content):
        path = self.folder / f"set{next(self._numbers)}.csv"
        path.write_text(content)
        return path

    def job(self, train, test=None, k=5, *, out=None, search=(), **sections):
        out = self.folder / (out or f"run{next(self._numbers)}")
        search = {"k": k, **dict(search)}
        return knndist.Job(train=train, test=test, out=out, search=search, **sections)

    def run(self, *arguments, **settings):
        return knndist.run(self.job(*arguments, **settings))


def stored(result, name, store="predictions"):
    return zarr.open_group(f"{result.out}/{store}.zarr", mode="r")[name][:]


def table(result):
    """predictions.csv, by column."""
    with Path(result.out, "predictions.csv").open(newline="") as file:
        return {name: cells for name, *cells in zip(*csv.reader(file), strict=True)}


def findings(result):
    """All that does not depend on how the run went."""
    passing = ("timings", "chunks_searched", "chunks_reused", "pairs_compared", "kernel")
    return {key: value for key, value in result.items() if key not in passing}
