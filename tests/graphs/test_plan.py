import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.errors import InputError
from knndist.graphs.plan import BRINK, Shape, Workers, plan_shapes
from knndist.job import Chunks

GB = 10**9


def plan(test_rows, train_rows, width=128, k=10, workers=(1, 2, 4 * GB)):
    test, train = (
        Shape(rows, width, np.dtype("f4"), (min(rows, 1000), width))
        for rows in (test_rows, train_rows)
    )
    return plan_shapes(test, train, k, Workers(*workers), Chunks())


@pytest.mark.parametrize("cores", [2, 7, 64])
@pytest.mark.parametrize(("test_rows", "train_rows"), [(10, 10**7), (10**7, 100), (10**4, 10**6)])
def test_every_core_has_work_whichever_set_is_large(test_rows, train_rows, cores):
    made = plan(test_rows, train_rows, workers=(cores, 1, 4 * GB))
    tasks = made.test_chunks * made.train_chunks
    assert tasks / (np.ceil(tasks / cores) * cores) > 0.9
    assert made.window_chunks * made.windows_at_once >= cores * 0.9


@given(
    *[st.sampled_from([1, 30, 10**4, 10**6, 10**9])] * 2,
    st.sampled_from([1, 128, 4000]),
    st.sampled_from([1, 10, 10_000]),
    st.sampled_from([(1, 2, GB), (2, 1, GB), (16, 8, 16 * GB)]),
)
def test_a_plan_fits_the_memory_or_is_refused(test_rows, train_rows, width, k, workers):
    made = plan(test_rows, train_rows, width, min(k, train_rows), workers)
    assert made.peak_bytes <= BRINK * workers[2]
    assert made.test_chunk * made.test_chunks >= test_rows
    assert made.train_chunk * made.train_chunks >= train_rows


def test_too_little_memory_is_refused_with_a_figure_that_works():
    with pytest.raises(InputError, match=r"Use --memory (\d+)MB") as refusal:
        plan(10**4, 10**6, workers=(1, 2, GB // 5))
    needed = int(str(refusal.value).split("--memory ")[1].split("MB")[0]) * 10**6
    assert plan(10**4, 10**6, workers=(1, 2, needed)).peak_bytes <= needed
