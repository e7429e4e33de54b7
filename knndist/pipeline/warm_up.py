"""Compiles every kernel in the first run on a CPU, so that no later run or worker has to."""

from contextlib import suppress

import numpy as np

from knndist.kernels.jit import cache_folder
from knndist.kernels.leaders import leaders
from knndist.methods import kernels, metrics
from knndist.methods.search import Question, Roster, search


def compile_kernels() -> None:
    done = cache_folder() / "complete"
    if done.exists():
        return
    roster = Roster("", range(2))
    for dtype in (np.float32, np.float64):
        rows = np.eye(2, dtype=dtype)
        for name in ("euclidean", "cosine"):
            question = Question(1, metrics.named(name), "shuffled")
            for kernel in kernels.available().values():
                search(
                    rows, roster, rows, roster, None, question=question, block_rows=2, kernel=kernel
                )
    leaders(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)
    with suppress(OSError):  # then they are compiled wherever they are needed
        done.touch()
