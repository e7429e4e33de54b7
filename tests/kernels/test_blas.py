from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from knndist.kernels.blas import one_thread


def threads():
    return [found["num_threads"] for found in threadpool_info() if found["user_api"] == "blas"]


@pytest.fixture
def usual():
    if not threads():
        pytest.skip("this BLAS has no thread limit")
    return threads()


def test_the_limit_holds_until_the_last_task_leaves_whichever_thread_it_is_on(usual):
    first, second = one_thread(), one_thread()
    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        one.submit(first.__enter__).result()
        other.submit(second.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        assert 1 in other.submit(threads).result()
        other.submit(second.__exit__, None, None, None).result()
        assert threads() == usual


def test_a_failing_task_lifts_the_limit(usual):
    with pytest.raises(KeyError), one_thread():
        raise KeyError
    assert threads() == usual
