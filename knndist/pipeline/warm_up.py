"""Compiles the common kernels in the first run on a CPU, so that no later run or worker has to."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from knndist.kernels.jit import cache_folder
from knndist.kernels.leaders import leaders
from knndist.methods import kernels, metrics
from knndist.methods.search import Question, Roster, search
from knndist.rows import Block


def compile_kernels() -> None:
    done = cache_folder() / "complete"
    if done.exists():
        return
    for dtype in (np.uint8, np.float32, np.float64):
        _try(metrics.EUCLIDEAN, np.eye(2, dtype=dtype))
    rows = np.eye(2, dtype=np.float32)
    _try(replace(metrics.EUCLIDEAN, kernels=lambda _: [kernels.FLOAT]), rows)
    _try(metrics.COSINE, csr_array(rows))
    leaders(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)
    with suppress(OSError):  # then they are compiled wherever they are needed
        done.touch()


def _try(metric: metrics.Metric, rows: Block) -> None:
    roster = Roster("", range(rows.shape[0]))
    search(rows, roster, rows, roster, None, question=Question(1, metric, "shuffled"), block_rows=2)
