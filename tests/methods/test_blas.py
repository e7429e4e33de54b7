import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from knndist.methods.blas import one_thread


def fewest_threads():
    counts = [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]
    return min(counts) if counts else pytest.skip("this BLAS has no thread limit")


def test_the_limit_holds_until_the_last_task_leaves():
    first, second = one_thread(), one_thread()
    with threadpool_limits(2):
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert fewest_threads() == 1
        second.__exit__(None, None, None)
        assert fewest_threads() == 2


def test_a_failing_task_lifts_the_limit():
    with threadpool_limits(2):
        with pytest.raises(KeyError), one_thread():
            raise KeyError
        assert fewest_threads() == 2
