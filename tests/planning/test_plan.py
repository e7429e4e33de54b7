import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.config.job import Chunks
from knndist.errors import InputError
from knndist.planning.memory import MAX_SHARE, Shape, Workers
from knndist.planning.plan import WINDOW_SECONDS, plan_search
from knndist.planning.windows import Throughput, next_window

GB = 10**9


def plan(test_rows, train_rows, width=128, k=10, workers=(1, 2, 4 * GB), **asked):
    test, train = (
        Shape(rows, width, np.dtype("f4"), (min(rows, 1000), width))
        for rows in (test_rows, train_rows)
    )
    return plan_search(test, train, k, Workers(*workers), Chunks(**asked))


@pytest.mark.parametrize("cores", [2, 7, 64, 1000])
@pytest.mark.parametrize(
    ("test_rows", "train_rows"), [(10, 10**7), (10**7, 100), (10**4, 10**6), (2000, 2000)]
)
def test_every_core_has_work_whichever_set_is_large(test_rows, train_rows, cores):
    made = plan(test_rows, train_rows, workers=(cores, 1, 4 * GB))
    tasks = made.test_chunks * made.train_splits
    assert tasks / (math.ceil(tasks / cores) * cores) > 0.9


@given(
    *[st.sampled_from([1, 30, 10**4, 10**6, 10**9])] * 2,
    st.sampled_from([1, 128, 4000]),
    st.sampled_from([1, 10, 10_000]),
    st.sampled_from([(1, 2, GB), (2, 1, GB), (16, 8, 16 * GB)]),
)
def test_a_plan_fits_the_memory(test_rows, train_rows, width, k, workers):
    made = plan(test_rows, train_rows, width, min(k, train_rows), workers)
    assert made.peak_bytes <= MAX_SHARE * workers[2]
    assert made.test_chunk * made.test_chunks >= test_rows
    assert made.first_chunk + made.train_chunk * made.train_chunks >= train_rows


@pytest.mark.parametrize("k", [10, 10_000])
def test_too_little_memory_is_refused_with_a_figure_that_works(k):
    with pytest.raises(InputError, match=r"Use --memory (\d+)MB") as refusal:
        plan(10**4, 10**6, k=k, workers=(1, 2, GB // 5))
    needed = int(str(refusal.value).split("--memory ")[1].split("MB")[0]) * 10**6
    assert plan(10**4, 10**6, k=k, workers=(1, 2, needed)).peak_bytes <= needed


def test_half_a_gigabyte_leaves_room_for_efficient_tasks():
    made = plan(10**5, 10**7, workers=(1, 2, GB // 2))
    assert min(made.test_chunk, made.block_rows) >= 2000


def simulated_windows(made, pairs_per_second):
    """The seconds between one test chunk's checkpoints, on cores of this speed."""
    left, pace, seconds = made.train.rows, Throughput(), []
    while left and len(seconds) < 20:
        queries = made.test_chunk
        rows, cut = next_window(made, queries, left, made.train_splits, pace, bounded=bool(seconds))
        tasks = math.ceil((rows - cut.first_chunk) / cut.train_chunk) * math.ceil(
            queries / cut.test_chunk
        )
        task = 0.05 + min(rows, cut.train_chunk) * cut.test_chunk / pairs_per_second
        first = cut.first_chunk * cut.test_chunk / pairs_per_second
        seconds.append(first + math.ceil(tasks / made.train_splits) * task)
        pace.record(queries * rows / made.train_splits, seconds[-1])
        left -= rows
    return seconds


@pytest.mark.parametrize("pairs_per_second", [5e5, 2e7, 1e10])
@pytest.mark.parametrize(("test_rows", "train_rows"), [(100, 10**12), (10**7, 10**10)])
def test_checkpoints_come_every_minute_at_any_speed(test_rows, train_rows, pairs_per_second):
    seconds = simulated_windows(plan(test_rows, train_rows, workers=(8, 1, GB)), pairs_per_second)
    assert max(seconds) < 1.1 * WINDOW_SECONDS
    assert min(seconds[4:]) > 0.9 * WINDOW_SECONDS


def test_a_large_search_gets_a_bound_from_a_short_first_chunk():
    made = plan(4000, 10**8, workers=(8, 1, 4 * GB), test=4000)
    rows, cut = next_window(made, 4000, 10**8, 8, Throughput(1e9), bounded=False)
    first, *others = cut.train_spans(rows)
    assert len(others) == 8
    assert first.stop < (others[0].stop - others[0].start) / 16


@pytest.mark.parametrize(
    ("rows", "width", "memory", "most_reads"),
    [(8, 120_000, 0.6, 2), (8, 300_000, 0.6, 16), (100, 850_000, 2, 36)],
)
def test_very_wide_rows_fit_and_are_not_decoded_over_and_over(rows, width, memory, most_reads):
    shape = Shape(rows, width, np.dtype(float), (min(rows, 64), 8192))
    made = plan_search(shape, shape, 6, Workers(1, 2, int(memory * GB)), Chunks())
    assert made.test_chunks * math.ceil(rows / made.block_rows) <= most_reads
