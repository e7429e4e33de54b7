"""Runs small graphs a few at a time, on a Dask client or on this process's threads."""

import math
import sys
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, islice
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from dask.delayed import Delayed
from distributed import Client, Reschedule, Status, get_worker

from knndist.cluster import preflight, status
from knndist.cluster.clients import current_client
from knndist.cluster.connection import CHECK_SECONDS, Connection
from knndist.cluster.launcher import Launcher
from knndist.cluster.observer import Observer
from knndist.cluster.preflight import Requirements
from knndist.cluster.resources import Resources, machine_limits
from knndist.planning.memory import Workers
from knndist.rows.dask_arrays import task
from knndist.storage.run_folder import RunFolder

T = TypeVar("T")
R = TypeVar("R")

Chain = Generator[Delayed, Any, None]
"""Graphs that run one after the other. Each `yield` gives back the graph's result."""


@dataclass(frozen=True)
class _TaskReporter:
    """Sends a running task's progress to the client, and stops the task if its worker is unfit."""

    topic: str
    build: str | None

    def __call__(self, *event: Any) -> None:
        worker = get_worker()
        if worker.status in (Status.closing, Status.closed):
            raise Reschedule
        if self.build:  # A worker that joins late may get a task before it has been checked.
            preflight.check_build(f"worker {worker.address}", self.build)
        worker.log_event(self.topic, event)


class Runner:
    """Runs a job's graphs, on a cluster that starts only when the first of them needs it.

    Parameters
    ----------
    resources : Resources, optional
        The cluster to start or connect to. By default none is started: graphs run on the current
        Dask client, or on threads if there is none.
    observer : Observer, optional
        Receives the stages and their progress.

    Examples
    --------
    >>> from contextlib import closing
    >>> with closing(Runner()) as runner:
    ...     list(runner.map("abs", abs, [-1, -2]))
    [1, 2]
    """

    def __init__(
        self, resources: Resources | None = None, observer: Observer | None = None
    ) -> None:
        self.observer = observer or Observer()
        self._cleanup = ExitStack()
        self._launcher = resources and Launcher(resources, self._cleanup)
        self._requirements = Requirements()
        self._status: status.StatusWriter | None = None

    def close(self) -> None:
        """Stop the cluster or the threads that this runner started."""
        self._cleanup.close()

    def prefork(self, *, many_processes: bool) -> None:
        """Prepare to fork local workers quickly. Call this before any thread has started."""
        if self._launcher and self._launcher.resources.is_local:
            self._launcher.prefork(many_processes=many_processes)

    @contextmanager
    def run_context(self, folder: RunFolder, *sources: str | None) -> Iterator[None]:
        """Keep the run's status in `folder`, and check that workers reach it and `sources`."""
        with status.StatusWriter(folder, self._progress) as self._status, ExitStack() as stack:
            asked = self._launcher and self._launcher.resources
            has_remote_workers = not asked.is_local if asked else self.client is not None
            if has_remote_workers:
                self._requirements = stack.enter_context(Requirements.of(folder, sources))
                stack.callback(setattr, self, "_requirements", Requirements())
            if asked and asked.is_given and self._connection:
                self._connection.start()  # Refuse a wrong cluster before reading.
            yield

    @cached_property
    def workers(self) -> Workers:
        """The workers to plan for."""
        if self._launcher and not self._launcher.resources.is_given:
            return self._launcher.workers
        if self._connection is None:
            return Resources(workers=1).local_workers()
        found = self._connection.workers()
        expected = self._launcher and self._launcher.resources.workers
        return replace(found, count=max(found.count, expected or 0))

    def current_workers(self, planned: Workers) -> Workers:
        """Return `planned` with the current count, on a cluster whose workers come and go."""
        if self._connection and self._connection.is_remote and self._connection.cores:
            return replace(planned, count=math.ceil(self._connection.cores / planned.threads))
        return planned

    @property
    def client(self) -> Client | None:
        """The Dask client, or None if graphs run on threads. This starts the cluster."""
        return self._connection.client if self._connection else None

    @cached_property
    def _connection(self) -> Connection | None:
        if self._launcher:
            connection = self._launcher.connect(self.observer.line, lambda: self._requirements)
            if address := self._launcher.dashboard_address:
                self._announce_dashboard(address)
        elif client := current_client():
            connection = Connection(client, requirements=lambda: self._requirements)
        else:
            return None
        self._cleanup.callback(connection.close)
        return connection

    def _announce_dashboard(self, address: str) -> None:
        """Show the address only on a terminal, because others may be able to read a log."""
        if self._status:
            self._status.save_dashboard(address)
        if sys.stderr.isatty():
            self.observer.dashboard(address)
        elif self._status:
            self.observer.dashboard(f"`{self._status.command}` shows its address")

    @cached_property
    def _submit_to_threads(self) -> Callable[[Delayed], Future[Any]]:
        count = machine_limits().cores
        cores, drivers = ThreadPoolExecutor(count), ThreadPoolExecutor(2 * count)
        for pool in (drivers, cores):
            self._cleanup.callback(pool.shutdown, cancel_futures=True)
        options = {"scheduler": "threads", "pool": cores, "optimize_graph": False}
        return lambda graph: drivers.submit(graph.compute, **options)

    def save_report(self) -> None:
        """Write Dask's performance report, if the flags ask for one."""
        if self._launcher and self._launcher.resources.performance_report and self.client:
            self._launcher.save_report(self.client)

    def submit(self, graph: Delayed) -> Future[Any]:
        """Start computing a graph, and return the future of its result."""
        if self._connection is None:
            return self._submit_to_threads(graph)
        return self._connection.submit(graph, self.observer.current)

    def compute(self, graph: Delayed) -> Any:
        """Return the result of a graph."""
        return next(self.in_order([graph], at_once=1))

    def in_order(self, graphs: Iterable[Delayed], at_once: int | None = None) -> Iterator[Any]:
        """Yield the results in order, running `at_once` graphs or else two for each core."""
        waiting, running = iter(graphs), deque[Future[Any]]()

        def top_up() -> None:
            room = (at_once or 2 * self.current_workers(self.workers).cores) - len(running)
            running.extend(map(self.submit, islice(waiting, max(room, 0))))

        top_up()
        while running:
            if wait([running[0]], CHECK_SECONDS).done:
                result = running.popleft().result()
                top_up()
                yield result
            else:
                self._check_cluster()
                top_up()

    def map(self, name: str, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Yield `function(item)` for each item, as tasks called `name`. A single item runs here."""
        waiting = iter(items)
        first = list(islice(waiting, 2))
        if len(first) < 2:
            return map(function, first)
        return self.in_order(task(name, partial(function, item)) for item in chain(first, waiting))

    def map_in_processes(
        self, name: str, function: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[R]:
        """Like `map`, for work that holds the GIL. A new cluster gets a process for each core."""
        if self._launcher:
            self._launcher.many_processes = True
        try:
            yield from self.map(name, function, items)
        finally:
            if self._launcher:
                self._launcher.many_processes = False

    def run_chains(self, chains: Iterable[Chain], at_once: int | Callable[[], int]) -> None:
        """Run `at_once` chains at a time. It may be a function, to follow the number of workers."""
        waiting, running = iter(chains), dict[Chain, Future[Any]]()
        finished: SimpleQueue[Chain] = SimpleQueue()

        def advance(steps: Chain, result: Any) -> None:
            with suppress(StopIteration):
                running[steps] = self.submit(steps.send(result))
                running[steps].add_done_callback(lambda _: finished.put(steps))

        while True:
            most = at_once() if callable(at_once) else at_once
            while len(running) < most and (new := next(waiting, None)):
                advance(new, None)
            if not running:
                return
            try:
                ready = finished.get(timeout=CHECK_SECONDS)
            except Empty:
                self._check_cluster()
            else:
                advance(ready, running.pop(ready).result())

    @contextmanager
    def progress_channel(self, listener: Callable[..., None]) -> Iterator[Callable[..., None]]:
        """Yield a function with which a task, wherever it runs, can call `listener` here."""
        if self._connection is None:
            yield listener
            return
        client, topic = self._connection.client, f"knndist-{uuid.uuid4().hex}"
        self._connection.wait_for_worker()  # Time in a queue must not count in the rate.
        client.subscribe_topic(topic, lambda event: listener(*event[1]))
        yield _TaskReporter(topic, preflight.build_id() if self._connection.is_remote else None)
        client.unsubscribe_topic(topic)

    def _progress(self) -> dict[str, Any]:
        """Return the progress for the run's status, without starting a cluster."""
        connection = self.__dict__.get("_connection")
        return self.observer.progress() | {"cores": connection and connection.cores}

    def _check_cluster(self) -> None:
        if self._connection:
            self._connection.check()
