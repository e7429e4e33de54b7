"""The most multiply-adds a second that the cores can do, whatever the program."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from numba.core import cgutils

from benchmarks.peers import CORES
from benchmarks.timing import best_of
from knndist.kernels.dots import add_quads
from knndist.kernels.vectors import WIDE, ir_function
from knndist.search.filters.backends import VNNI, available

_SUMS, _ROUNDS = 16, 20_000_000


@ir_function(numba.void)
def _spin(builder, rounds, memory):
    """Independent sums that stay in registers."""
    codes = memory.load(WIDE)
    sums = [cgutils.alloca_once_value(builder, memory[at].load(WIDE)) for at in range(_SUMS)]
    with cgutils.for_range(builder, rounds):
        for total in sums:
            builder.store(add_quads(builder, builder.load(total), codes, codes), total)
    for at, total in enumerate(sums):
        memory[at].store(builder.load(total))


def has_int8():
    return VNNI.name in available()


def int8():
    spin = numba.njit(nogil=True)(lambda memory: _spin(_ROUNDS, memory))
    with ThreadPoolExecutor(CORES) as pool:
        memories = np.ones((CORES, _SUMS, WIDE), np.int32)
        seconds, _ = best_of(lambda: list(pool.map(spin, memories)))
    return CORES * _ROUNDS * _SUMS * 4 * WIDE / seconds


def float32():
    """Through BLAS: no float32 peer can be quicker than its product alone."""
    square = np.ones((4096, 4096), np.float32)
    return len(square) ** 3 / best_of(partial(np.matmul, square, square.copy()))[0]
