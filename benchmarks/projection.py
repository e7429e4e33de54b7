"""Time the random projection.

python -m benchmarks.projection peer   beside scikit-learn, fit plus transform
python -m benchmarks.projection fat    500 rows of 6.2 million bytes, from Zarr
"""

import argparse
import resource
import tempfile
import time

import numpy as np

from knndist.graphs.distortion import distortion
from knndist.graphs.projection import project
from knndist.job import Projection
from knndist.methods.projection import Projector
from knndist.rows import spans
from knndist.storage.arrays import create_array, create_group

MEMORY = 512 << 20


def projected(rows, dimensions, cores, kind="sparse"):
    projector = Projector.of(Projection(kind=kind, dimensions=dimensions), *rows.shape, rows.dtype)
    lazy = project(rows, projector, source="rows", memory=MEMORY, cores=cores)
    return lazy.compute(scheduler="threads", num_workers=cores)


def timed(function, *arguments):
    """The result, the seconds that passed, and the CPU seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*arguments)
    return result, time.perf_counter() - wall, time.process_time() - cpu


def word_counts(random, rows, width, words):
    """Columns are used as unevenly as words are."""
    from scipy.sparse import csr_array

    columns = (width ** random.random(rows * words)).astype(np.int32) - 1
    places = np.repeat(np.arange(rows, dtype=np.int32), words), columns
    return csr_array((np.ones(rows * words, np.float32), places), shape=(rows, width))


def peer(options):
    from sklearn.random_projection import SparseRandomProjection

    def theirs(rows, dimensions):
        model = SparseRandomProjection(dimensions, density=1 / 3, dense_output=True, random_state=0)
        return model.fit_transform(rows)

    def squares(rows):
        return float((rows.astype(float) ** 2).sum())

    random = np.random.default_rng(0)
    cases = [
        ("float32", random.standard_normal((2_000, 4_096), np.float32), 512),
        ("float32", random.standard_normal((60_000, 784), np.float32), 128),
        ("uint8", random.integers(0, 256, (2_000, 4_096), np.uint8), 512),
        ("uint8", random.integers(0, 256, (60_000, 784), np.uint8), 128),
        ("sparse", word_counts(random, 20_000, 100_000, 200), 256),
    ]
    print("| Input | Shape | knndist, s (CPU) | scikit-learn, s (CPU) | Speed-up |")
    print("|---|---|---|---|---|")
    for name, rows, dimensions in cases:
        runs = [
            (
                timed(projected, rows, dimensions, options.cores)[1:],
                timed(theirs, rows, dimensions)[1:],
            )
            for _ in range(options.repeats)
        ]
        ours, other = np.min(runs, axis=0)
        # The two draw different matrices, so what can be checked is that lengths are kept.
        assert 0.6 < squares(projected(rows, dimensions, options.cores)) / squares(rows) < 1.4
        print(
            f"| {name} | {rows.shape[0]:,} × {rows.shape[1]:,} → {dimensions} "
            f"| {ours[0]:.3f} ({ours[1]:.3f}) | {other[0]:.3f} ({other[1]:.3f}) "
            f"| {other[0] / ours[0]:.1f}x |"
        )


def fat(options):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        rows = create_array(create_group(folder), "X", (500, options.width), np.uint8)
        for columns in spans(options.width, rows.stored_chunk[1]):
            window = rows[:, columns]
            window.write(random.integers(0, 256, window.shape, np.uint8))
        projected(rows[:1, :2_000], 1_000, 1, options.kind)  # compiles, if that is still to do
        small, wall, cpu = timed(projected, rows, 1_000, options.cores, options.kind)
        print(f"500 × {options.width:,} → 1,000: {wall:.1f} s, {cpu:.1f} s of CPU")
        lazy = distortion(rows, small, k=10, metric="euclidean", seed=0, memory=MEMORY)
        found, wall, cpu = timed(lambda: lazy.compute(num_workers=options.cores))
        print(f"{found}: {wall:.1f} s, {cpu:.1f} s of CPU")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    print(f"peak resident memory: {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=["peer", "fat"])
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3, help="for peer: the best is kept")
    parser.add_argument("--width", type=int, default=6_200_000, help="for fat")
    parser.add_argument("--kind", choices=["sparse", "gaussian"], default="sparse", help="for fat")
    options = parser.parse_args()
    {"peer": peer, "fat": fat}[options.case](options)
