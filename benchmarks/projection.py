"""The random projection. As a program, the fat case: 500 rows of 6.2 million bytes, from Zarr."""

import argparse
import resource
import tempfile
from functools import partial

import numpy as np

from benchmarks.peers import CORES
from benchmarks.table import Line
from benchmarks.timing import best_of, seconds_of
from knndist.config.job import Projection
from knndist.projection.distortion_graph import distortion
from knndist.projection.graph import project
from knndist.projection.projector import Projector
from knndist.rows.blocks import spans
from knndist.storage.arrays import create_array, create_group

MEMORY = 512 << 20


def projected(rows, dimensions, kind="sparse"):
    projector = Projector.of(Projection(kind=kind, dimensions=dimensions), *rows.shape, rows.dtype)
    lazy = project(rows, projector, source="rows", memory=MEMORY, cores=CORES)
    return lazy.compute(scheduler="threads", num_workers=CORES)


def word_counts(random, rows, width, words):
    """Columns are used as unevenly as words are."""
    from scipy.sparse import csr_array

    columns = (width ** random.random(rows * words)).astype(np.int32) - 1
    places = np.repeat(np.arange(rows, dtype=np.int32), words), columns
    return csr_array((np.ones(rows * words, np.float32), places), shape=(rows, width))


def numpy_product(rows, dimensions):
    """Multiply in float32, whose bits depend on the CPU and on how the rows are cut."""
    signs = np.random.default_rng(0).choice(
        np.float32([-1, 0, 0, 0, 0, 1]), (rows.shape[1], dimensions)
    )
    return rows @ (signs * np.float32(3 / dimensions) ** 0.5)


def lines():
    """Fit plus transform. The two draw different matrices, so only lengths can be checked."""
    from sklearn.random_projection import SparseRandomProjection

    random = np.random.default_rng(0)
    for name, rows, dimensions in (
        ("dense", random.standard_normal((60_000, 784), np.float32), 128),
        ("sparse", word_counts(random, 20_000, 100_000, 200), 256),
    ):
        model = SparseRandomProjection(dimensions, density=1 / 3, dense_output=True, random_state=0)
        own, small = best_of(partial(projected, rows, dimensions))
        assert 0.6 < (small**2).sum(dtype=float) / (rows**2).sum(dtype=float) < 1.4
        theirs, _ = best_of(partial(model.fit_transform, rows))
        yield Line(
            f"Projection of {name} rows", (*rows.shape, dimensions), own, "scikit-learn", theirs, 3
        )
        if name == "dense":
            theirs, _ = best_of(partial(numpy_product, rows, dimensions))
            yield Line(
                "Projection of dense rows", (*rows.shape, dimensions), own, "NumPy", theirs, 1
            )


def fat(width, kind):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        rows = create_array(create_group(folder), "X", (500, width), np.uint8)
        for columns in spans(width, rows.stored_chunk[1]):
            window = rows[:, columns]
            window.write(random.integers(0, 256, window.shape, np.uint8))
        projected(rows[:1, :2_000], 1_000, kind)  # compiles, if that is still to do
        seconds, small = seconds_of(partial(projected, rows, 1_000, kind))
        print(f"500 × {width:,} → 1,000: {seconds:.1f} s")
        lazy = distortion(rows, small, k=10, metric="euclidean", seed=0, memory=MEMORY)
        seconds, found = seconds_of(partial(lazy.compute, num_workers=CORES))
        print(f"{found}: {seconds:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    print(f"peak resident memory: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=6_200_000)
    parser.add_argument("--kind", choices=["sparse", "gaussian"], default="sparse")
    fat(**vars(parser.parse_args()))
