"""A Dask client whose cluster is monitored, so that waiting for a result never hangs silently."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from typing import Any, Protocol, TypeVar

import dask
from dask.base import annotate
from dask.delayed import Delayed
from dask.utils import key_split, parse_timedelta
from distributed import CancelledError, Client, KilledWorker

from knndist.cluster import dask_internals, preflight
from knndist.cluster.resources import machine_limits, pooled
from knndist.errors import KnndistError
from knndist.planning.memory import Workers

T = TypeVar("T")

CHECK_SECONDS = 0.25
NO_WORKER_TIMEOUT = 600
"""Seconds to wait without any worker, on a cluster whose workers somebody else starts."""

_SILENT_POLLS = 4

log = logging.getLogger(__name__)


class WorkerPool(Protocol):
    """Workers that knndist started."""

    def maintain(self, joined: int) -> None:
        """Replace workers that ended, given how many ever joined. Raise if no more can come."""


class Connection:
    """Submits graphs to a client, and tracks the workers that join, leave or freeze.

    `requirements` returns what a new worker is checked for. It is None for local workers, which
    share this process's code and files.
    """

    def __init__(
        self,
        client: Any,
        pool: WorkerPool | None = None,
        requirements: Callable[[], preflight.Requirements] | None = None,
    ) -> None:
        self.client: Client = client
        self.is_remote = requirements is not None
        self.cores = 0
        self._address = client.scheduler.address
        self._pool, self._requirements = pool, requirements
        self._threads: dict[str, int] = {}
        self._joined = 0
        self._empty_since: float | None = None
        self._reported_wait = False
        self._monitors: list[Future[None]] = []
        self._span = cache(dask_internals.new_span)

    def start(self) -> None:
        """Check the cluster and start monitoring it, unless that was done before."""
        if not self._monitors:
            if self.is_remote and not self._pool:
                self._await(preflight.check_scheduler(self.client))
            self._await(self._update_workers())
            self._monitors = [self._spawn(self._track_workers()), self._spawn(self._find_frozen())]

    def close(self) -> None:
        for monitor in self._monitors:
            monitor.cancel()

    def wait_for_worker(self) -> None:
        """Wait for a checked worker. Local workers need no check, so tasks can queue for them."""
        self.start()
        self.check()
        while self.is_remote and not self.cores:
            time.sleep(0.05)
            self.check()

    def submit(self, graph: Delayed, stage: str) -> Future[Any]:
        """Start computing a graph, in the Dask span of its stage."""
        self.wait_for_worker()
        with annotate(span=self._span(stage or "knndist")):
            return self._spawn(self._gather(self.client.compute(graph, optimize_graph=False)))

    def workers(self) -> Workers:
        """Return the size of the cluster, as soon as it has a worker."""
        while not (found := self._await(dask_internals.worker_info(self.client)).values()):
            time.sleep(0.05)
            self.check()
        return pooled(
            [Workers(1, w["nthreads"], w["memory_limit"] or machine_limits().memory) for w in found]
        )

    def check(self) -> None:
        """Raise if the cluster can no longer deliver a result."""
        self._check_scheduler()
        for monitor in filter(Future.done, self._monitors):
            monitor.result()
        if self._pool:
            self._pool.maintain(self._joined)
        if self.cores:
            self._empty_since, self._reported_wait = None, False
            return
        self._empty_since = self._empty_since or time.monotonic()
        waited = time.monotonic() - self._empty_since
        if waited > 5 and not self._reported_wait:
            self._reported_wait = True
            log.info("Waiting for a worker to join.")
        if waited > NO_WORKER_TIMEOUT and not self._pool:
            raise KnndistError(
                f"{self._address} has had no worker for {NO_WORKER_TIMEOUT} s. Start some"
            )

    def _check_scheduler(self) -> None:
        if self.client.status != "running":
            raise KnndistError(f"the scheduler at {self._address} is gone. Start the cluster again")

    def _spawn(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, dask_internals.event_loop(self.client))

    def _await(self, work: Coroutine[Any, Any, T]) -> T:
        """Block on `work`. Dask's own blocking calls would silently retry a dead scheduler."""
        future = self._spawn(work)
        while not wait([future], CHECK_SECONDS).done:
            self.check()
        return future.result()

    async def _gather(self, future: Any) -> Any:
        try:
            return await self.client.gather(future)
        except KilledWorker as error:
            raise KnndistError(
                f"{error.allowed_failures + 1} workers in turn died while running "
                f"{key_split(error.task)}, the last at {error.last_worker.address}. "
                "If they ran out of memory, give each more, or fewer threads"
            ) from None
        except CancelledError as error:
            self._check_scheduler()
            raise KnndistError(f"the scheduler canceled the work: {error}") from None

    async def _track_workers(self) -> None:
        while True:
            await asyncio.sleep(1 if self.cores else 0.1)
            await self._update_workers()

    async def _update_workers(self) -> None:
        try:
            threads: dict[str, int] = await self.client.nthreads()
        except OSError:
            return  # `check` reports a scheduler that is gone.
        for address in self._threads.keys() - threads.keys():
            log.warning("Worker %s has left. Its tasks will be run again.", address)
        new = [address for address in threads if address not in self._threads]
        if new and self._requirements:
            await preflight.check_workers(self.client, new, self._requirements())
            log.info("Workers: %d, with %d threads in all.", len(threads), sum(threads.values()))
        self._joined += len(new)
        self._threads, self.cores = threads, sum(threads.values())

    async def _find_frozen(self) -> None:
        """Report each worker whose heartbeats stop, and remove it if knndist started it.

        This counts polls instead of seconds, so that suspending this process blames no worker.
        """
        timeout = parse_timedelta(dask.config.get("knndist.worker-timeout", "40s"))
        polls: Counter[tuple[str, float]] = Counter()
        while True:
            await asyncio.sleep(timeout / _SILENT_POLLS)
            with suppress(OSError):
                workers = await dask_internals.worker_info(self.client)
                heartbeats = [(address, info["last_seen"]) for address, info in workers.items()]
                polls = Counter({heartbeat: polls[heartbeat] + 1 for heartbeat in heartbeats})
                for (address, _), count in polls.items():
                    if count == _SILENT_POLLS + 1:
                        await self._handle_frozen(address, timeout)

    async def _handle_frozen(self, address: str, seconds: float) -> None:
        log.warning("Worker %s has not answered for %.0f s.", address, seconds)
        if self._pool:
            await dask_internals.remove_worker(self.client, address)
        else:  # On a shared cluster, it may be busy with somebody else's task.
            log.warning("Its tasks will move when the scheduler's worker-ttl runs out.")
