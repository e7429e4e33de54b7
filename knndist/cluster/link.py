"""A client, watched: who joins and leaves, and whether there is still any hope of an answer."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from dask.base import annotate, get_annotations
from dask.delayed import Delayed
from dask.utils import key_split
from distributed import Client, KilledWorker, span
from distributed.client import FutureCancelledError

from knndist.cluster import preflight
from knndist.cluster.preflight import Needs
from knndist.cluster.resources import allowance, pooled
from knndist.errors import KnndistError
from knndist.planning.memory import Workers

T = TypeVar("T")

LOOK_SECONDS = 0.25
ROLL_CALL_SECONDS = 1
PATIENCE_SECONDS = 600
"""With no worker, on a cluster whose workers somebody else starts."""

log = logging.getLogger(__name__)


class Crew(Protocol):
    """Workers that we started."""

    def tend(self, arrivals: int) -> None:
        """Replace those that have ended. Raises if none is left, and none will come."""


@dataclass
class Link:
    client: Client
    crew: Crew | None = None
    needs: Callable[[], Needs] | None = None
    """None if the workers are copies of this process, which need no checking."""

    cores: int = 0
    """Of the workers that are here now."""

    _threads: dict[str, int] = field(default_factory=dict)
    _arrivals: int = 0
    _empty_since: float | None = None
    _said_so: bool = False
    _watch: Future[None] | None = None
    _spans: dict[str, dict[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._scheduler: Any = self.client.scheduler

    def close(self) -> None:
        if self._watch:
            self._watch.cancel()

    def begin(self) -> None:
        """Check the cluster as it is, and from then on each worker that joins."""
        if self._watch is None:
            if self.needs and not self.crew:
                self.result(self._on_loop(preflight.check_scheduler(self.client)))
            self.result(self._on_loop(self._call_roll()))
            self._watch = self._on_loop(self._keep_calling_roll())

    def wait_for_a_worker(self) -> None:
        """Copies of this process are not waited for: they find their tasks when they come."""
        self.begin()
        self.look()
        while self.needs and not self.cores:
            self._pause()

    def submit(self, graph: Delayed, stage: str) -> Future[Any]:
        self.wait_for_a_worker()
        with annotate(**self._span(stage)):
            return self._on_loop(self._gather(self.client.compute(graph, optimize_graph=False)))

    def result(self, future: Future[T]) -> T:
        while not wait([future], LOOK_SECONDS).done:
            self.look()
        return future.result()

    def look(self) -> None:
        """Raises if waiting any longer is of no use."""
        stream = self.client.scheduler_comm
        if self.client.status != "running" or stream is None or stream.comm.closed():
            raise self._lost()
        if self._watch and self._watch.done():
            self._watch.result()
        if self.crew:
            self.crew.tend(self._arrivals)
        self._mind_the_wait()

    def workers(self) -> Workers:
        """Those that are here, once there is one."""
        while not (found := self.result(self._on_loop(self._identities()))):
            self._pause()
        return pooled(
            [
                Workers(1, one["nthreads"], one["memory_limit"] or allowance().memory)
                for one in found
            ]
        )

    def _pause(self) -> None:
        time.sleep(0.05)
        self.look()

    def _mind_the_wait(self) -> None:
        if self.cores or self._empty_since is None:
            self._empty_since, self._said_so = None if self.cores else time.monotonic(), False
            return
        waited = time.monotonic() - self._empty_since
        if waited > 5 and not self._said_so:
            self._said_so = True
            log.info("Waiting for a worker to join.")
        if waited > PATIENCE_SECONDS and not self.crew:
            raise KnndistError(
                f"{self._scheduler.address} has had no worker for {PATIENCE_SECONDS} s. Start some"
            )

    def _span(self, stage: str) -> dict[str, Any]:
        """One for all of a stage's graphs."""
        if stage not in self._spans:
            with span(stage or "knndist"):
                self._spans[stage] = {"span": get_annotations()["span"]}
        return self._spans[stage]

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        """Dask's blocking calls would retry a dead scheduler for long, and tell nobody."""
        loop: Any = self.client.loop
        return asyncio.run_coroutine_threadsafe(work, loop.asyncio_loop)

    async def _gather(self, future: Any) -> Any:
        try:
            return await self.client.gather(future)
        except KilledWorker as error:
            raise KnndistError(
                f"{error.allowed_failures + 1} workers in turn died while running "
                f"{key_split(error.task)}, the last at {error.last_worker.address}. "
                "If they ran out of memory, give each more, or fewer threads"
            ) from None
        except FutureCancelledError as error:
            if error.reason == "scheduler-connection-lost":
                raise self._lost() from None
            raise KnndistError(f"the scheduler canceled the work ({error.reason})") from None

    def _lost(self) -> KnndistError:
        return KnndistError(
            f"the scheduler at {self._scheduler.address} is gone. Start the cluster again"
        )

    async def _identities(self) -> list[dict[str, Any]]:
        return list((await self._scheduler.identity(n_workers=-1))["workers"].values())

    async def _keep_calling_roll(self) -> None:
        while True:
            await asyncio.sleep(ROLL_CALL_SECONDS if self.cores else 0.1)
            await self._call_roll()

    async def _call_roll(self) -> None:
        try:
            threads: dict[str, int] = await self.client.nthreads()
        except OSError:
            return  # `look` tells whether the scheduler is gone
        for address in self._threads.keys() - threads.keys():
            log.warning("Worker %s has left. Its tasks will be run again.", address)
        new = [address for address in threads if address not in self._threads]
        if new and self.needs:
            await preflight.check_workers(self.client, new, self.needs())
            log.info("Workers: %d, with %d threads in all.", len(threads), sum(threads.values()))
        self._arrivals += len(new)
        self._threads, self.cores = threads, sum(threads.values())
