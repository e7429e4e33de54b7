"""Dask gives each task one core, so BLAS must not start threads of its own inside one."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy  # noqa: F401  # loads the BLAS that is to be found
from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_inside = 0


@cache
def _libraries() -> ThreadpoolController:
    """Finding them takes milliseconds; setting their limit, microseconds."""
    return ThreadpoolController().select(user_api="blas")


def _in_a_passing_thread(action: Callable[[], object]) -> None:
    """threadpoolctl heeds only the thread that set a limit, for as long as that thread lives."""
    thread = threading.Thread(target=action)
    thread.start()
    thread.join()


@contextmanager
def one_thread() -> Iterator[None]:
    """Most libraries have one limit for the process: the first task in sets it, the last lifts it.

    Those built on OpenMP have one for each thread, which every task sets for itself.
    """
    global _inside
    with _lock:
        if not _inside:
            _in_a_passing_thread(lambda: _limit.enter_context(_libraries().limit(limits=1)))
        _inside += 1
    try:
        with _libraries().limit(limits=1):
            yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _in_a_passing_thread(_limit.close)
