"""Keeps one machine's worker processes alive for exactly as long as the client is.

The client holds one end of a pipe, which closes however the client ends. Dask's Nanny would do a
similar job, but each of its workers has to import everything and load the kernels again.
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
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any, Self

import dask
import numpy as np
from distributed import Worker
from distributed.comm.addressing import get_address_host
from distributed.utils import get_ip

from knndist.cluster.observer import STOP_SIGNALS
from knndist.cluster.settings import Settings, worker_options
from knndist.errors import KnndistError
from knndist.planning.memory import Workers


@dataclass(frozen=True)
class WorkerConfig:
    """What a worker needs to join a scheduler. The settings contain the TLS key."""

    scheduler: str
    settings: Settings = field(repr=False)
    preload: list[str] = field(
        default_factory=lambda: [name for name in list(sys.modules) if name.startswith("knndist.")]
    )
    """The client's modules, which a supervisor imports once for all of its workers."""


class ForkServer:
    """A copy of this process, made while it has one thread, from which workers are forked.

    It loads the kernels while the client lists its inputs, so workers then start in milliseconds.
    """

    def __init__(self) -> None:
        receiver, self._sender = multiprocessing.Pipe(duplex=False)
        self._process = _start_process(_serve_forks, receiver, self._sender)
        self._has_workers = False
        receiver.close()

    @contextmanager
    def launch(self, config: WorkerConfig, workers: Workers) -> Iterator[Self]:
        self._has_workers = True
        self._sender.send((config, workers))
        try:
            yield self
        finally:
            self.close()

    def maintain(self, joined: int) -> None:
        if not self._process.is_alive():
            raise KnndistError("the workers have stopped, and cannot be started again")

    def close(self) -> None:
        self._sender.close()
        if not self._has_workers:
            self._process.kill()
        self._process.join()


def _start_process(target: Any, *arguments: object) -> BaseProcess:
    # Forking is safe only on Linux, and only if no other thread could be holding a lock.
    can_fork = sys.platform == "linux" and threading.active_count() == 1
    context: Any = multiprocessing.get_context("fork" if can_fork else "spawn")
    process: BaseProcess = context.Process(target=target, args=arguments)
    process.start()
    return process


def _serve_forks(receiver: Any, sender: Any) -> None:
    sender.close()
    _ignore_stop_signals()
    _warm_up_numba()
    gc.freeze()
    with suppress(EOFError):
        config, workers = receiver.recv()
        supervise(config, workers, receiver)


def _warm_up_numba() -> None:
    """Make Numba's first call, which is slow even from its cache, once for all workers."""
    from knndist.kernels.jit import cache_folder
    from knndist.kernels.running_argmax import running_argmax

    if (cache_folder() / "complete").exists():
        running_argmax(np.zeros((1, 1), np.int32), np.ones((1, 1)), 1)


def supervise(config: WorkerConfig, workers: Workers, client_pipe: Any) -> None:
    """Run workers until `client_pipe` closes, and replace any that is killed or dropped."""
    _ignore_stop_signals()
    for name in config.preload:
        import_module(name)
    running: dict[Any, BaseProcess] = {}
    with tempfile.TemporaryDirectory(prefix="knndist-") as scratch:
        wanted = workers.count
        while wanted:
            while len(running) < wanted:
                process = _start_process(_run_worker, config, workers, scratch)
                running[process.sentinel] = process
            ready = wait([client_pipe, *running])
            if client_pipe in ready:
                break
            for process in map(running.pop, ready):
                process.join()
                if (process.exitcode or 0) > 0:  # It failed by itself, and would only fail again.
                    wanted -= 1
        for process in running.values():
            process.kill()  # Every write is atomic, so there is nothing to wait for.
        for process in running.values():
            process.join()


def _ignore_stop_signals() -> None:
    """Leave stopping to the client, since a terminal and Slurm signal every process at once."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _run_worker(config: WorkerConfig, workers: Workers, scratch: str) -> None:
    async def serve() -> None:
        options = worker_options(workers) | {"host": get_ip(get_address_host(config.scheduler))}
        async with Worker(config.scheduler, death_timeout=60, **options) as worker:
            await worker.finished()

    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # The client reports failures.
    logging.getLogger("knndist").setLevel(logging.WARNING)
    dask.config.set(config.settings | {"temporary-directory": scratch})
    try:
        asyncio.run(serve())
    except (OSError, RuntimeError) as error:
        cause = error.__cause__ or error
        print(f"A worker could not join {config.scheduler}: {cause}", file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)  # The scheduler dropped this worker. A normal exit would wait for its tasks.


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
