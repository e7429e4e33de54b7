"""Time one logistic fit of the quadratic expansion of 16 columns, beside scikit-learn.

knndist streams the raw rows from Zarr, and its time includes measuring and expanding them.
scikit-learn's newton-cholesky is handed the finished terms, in memory.
"""

import argparse
import resource
import tempfile
import time
from contextlib import closing
from functools import partial

import numpy as np
from scipy.special import expit

from knndist.analysis.compare.expansions import Polynomial
from knndist.analysis.compare.fitting import PILOT_ROWS
from knndist.analysis.compare.logistic import INTERCEPT_PRECISION, fit
from knndist.analysis.compare.models import (
    BLOCK_ROWS,
    Design,
    InMemoryRows,
    column_moments,
    fit_expansion,
)
from knndist.analysis.labeled_rows import StreamedRows
from knndist.cluster.runner import Runner
from knndist.rows.blocks import spans
from knndist.storage.arrays import create_array, create_group

WIDTH = 16
ALPHA = INTERCEPT_PRECISION
"""scikit-learn has one penalty for all, so with this one the two solve the same problem."""


def written(folder, count):
    random, group = np.random.default_rng(0), create_group(folder)
    rows = create_array(group, "X", (count, WIDTH), np.float32)
    labels = create_array(group, "y", (count,), np.int32)
    tilt, said = random.normal(0, 0.3, (WIDTH, WIDTH)), []
    for span in spans(count, rows.stored_chunk[0]):
        x = random.standard_normal(rows[span].shape, np.float32)
        rows[span].write(x)
        said.append(random.random(len(x)) < expit(((x @ tilt) * x).sum(axis=1) + x[:, 0] - 3))
    labels.write(np.concatenate(said).astype(np.int32))
    return rows, labels


def ours(rows, labels):
    with closing(Runner()) as runner:
        everything = StreamedRows(rows, labels, 1, runner)
        expansion = Polynomial.of("quadratic", column_moments(everything))
        pilot = fit_expansion(
            expansion, InMemoryRows(rows[:PILOT_ROWS].read(), labels[:PILOT_ROWS].read() == 1)
        )
        design = Design.of(expansion, everything)
        return design, fit(partial(design.sums, everything), pilot.fit.weights, ALPHA).weights


def theirs(terms, labels):
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=1 / ALPHA, fit_intercept=False, solver="newton-cholesky")
    return partial(model.fit, terms, labels)


def timed(name, function):
    wall, cpu = time.perf_counter(), time.process_time()
    result = function()
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB
    print(f"| {name} | {wall:.1f} | {cpu:.1f} | {peak / 1e9:.2f} |")
    return result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000)
    count = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as folder:
        rows, labels = written(folder, count)
        print("| Fit | Seconds | CPU seconds | Peak memory so far, GB |\n|---|---|---|---|")
        design, weights = timed("knndist", partial(ours, rows, labels))
        x, terms = rows.read(), np.empty((count, len(weights)))
        for span in spans(count, BLOCK_ROWS):
            terms[span] = design.terms(x[span]).T
        peer = timed("scikit-learn", theirs(terms, labels.read()))
    gap = np.abs(peer.coef_[0] - weights).max()
    print(f"\n{count:,} rows × {len(weights)} terms. The weights differ by {gap:.1e} at most.")
    assert gap < 0.01
