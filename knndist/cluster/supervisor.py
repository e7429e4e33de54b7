"""Keeps one machine's worker processes alive for exactly as long as the client is.

The client holds one end of a pipe. However it ends, even by `kill -9`, the pipe closes.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import dask
import numpy as np
from distributed import Worker
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from knndist.cluster.observer import STOP_SIGNALS
from knndist.cluster.resources import LOOPBACK
from knndist.cluster.settings import Settings
from knndist.errors import KnndistError
from knndist.planning.memory import Workers


@dataclass(frozen=True)
class Order:
    """All that workers need to join. The settings hold the key."""

    scheduler: str
    settings: Settings = field(repr=False)


class Standby:
    """A copy of this process, made while it has one thread, from which workers are forked.

    It gets ready while the client lists its inputs, and then they start in milliseconds.
    """

    def __init__(self) -> None:
        theirs, self._ours = multiprocessing.Pipe(duplex=False)
        self._process = _spawned(_await_order, theirs, self._ours)
        self._has_workers = False
        theirs.close()

    @contextmanager
    def launch(self, order: Order, workers: Workers) -> Iterator["Standby"]:
        self._has_workers = True
        self._ours.send((order, workers))
        try:
            yield self
        finally:
            self.close()

    def tend(self, arrivals: int) -> None:
        if not self._process.is_alive():
            raise KnndistError("the workers have stopped, and cannot be started again")

    def close(self) -> None:
        self._ours.close()
        if not self._has_workers:
            self._process.kill()
        self._process.join()


def _spawned(target: Any, *arguments: object) -> BaseProcess:
    """A fork would copy the locks that other threads hold, and is safe only on Linux."""
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    process: BaseProcess = context.Process(target=target, args=arguments)
    process.start()
    return process


def _await_order(lifeline: Connection, clients_end: Connection) -> None:
    clients_end.close()
    _leave_signals_to_the_client()
    _get_ready()
    with suppress(EOFError):
        order, workers = lifeline.recv()
        supervise(order, workers, lifeline.fileno())


def _get_ready() -> None:
    """Numba takes long over its first call, even from its cache. One call here serves all."""
    from knndist.kernels.jit import cache_folder
    from knndist.kernels.running_argmax import running_argmax

    if (cache_folder() / "complete").exists():
        running_argmax(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)
    gc.freeze()


def supervise(order: Order, workers: Workers, lifeline: int) -> None:
    """A worker that is killed is replaced. One that fails by itself would only fail again."""
    _leave_signals_to_the_client()
    import_module("knndist.runs.stages")  # once, for all of them
    running: dict[Any, BaseProcess] = {}
    with tempfile.TemporaryDirectory(prefix="knndist-") as scratch:
        wanted = workers.count
        while wanted:
            while len(running) < wanted:
                process = _spawned(_work, order, workers, scratch)
                running[process.sentinel] = process
            ready = wait([lifeline, *running])
            if lifeline in ready:
                break
            for process in map(running.pop, ready):
                process.join()
                wanted -= (process.exitcode or 0) >= 0
        for process in running.values():
            process.kill()  # every write is atomic, so there is nothing to wait for
        for process in running.values():
            process.join()


def _leave_signals_to_the_client() -> None:
    """A terminal and Slurm send them to every process, and the client stops the rest in order."""
    for name in STOP_SIGNALS:
        signal.signal(name, signal.SIG_IGN)


def _work(order: Order, workers: Workers, scratch: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # the client reports failures
    logging.getLogger("knndist").setLevel(logging.WARNING)
    dask.config.set(order.settings | {"temporary-directory": scratch})
    try:
        asyncio.run(_serve(order.scheduler, workers))
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        print(f"A worker could not join {order.scheduler}: {cause}", file=sys.stderr, flush=True)
        os._exit(1)
    os.kill(os.getpid(), signal.SIGKILL)  # the scheduler gave it up, so it is to be replaced


async def _serve(scheduler: str, workers: Workers) -> None:
    host = get_ip(get_address_host(scheduler))
    async with Worker(scheduler, host=host, death_timeout=60, **worker_options(workers)) as worker:
        await worker.finished()


def worker_options(workers: Workers) -> dict[str, Any]:
    """Dask gives every worker an HTTP server. This one has no page, and is on loopback."""
    return {
        "nthreads": workers.threads,
        "memory_limit": workers.memory,
        "dashboard_address": f"{LOOPBACK}:0",
    }


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
