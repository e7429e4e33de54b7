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
from distributed import Client, Reschedule, get_worker
from distributed.core import Status

from knndist.cluster import preflight, status
from knndist.cluster.clients import current_client
from knndist.cluster.launching import Launcher
from knndist.cluster.link import LOOK_SECONDS, Link
from knndist.cluster.observer import Observer
from knndist.cluster.resources import Resources, allowance
from knndist.planning.memory import Workers
from knndist.rows.dask_arrays import task
from knndist.storage.run_folder import RunFolder

T = TypeVar("T")
R = TypeVar("R")

Chain = Generator[Delayed, Any, None]
"""Graphs that run one after the other. Each `yield` gives back the graph's result."""


@dataclass(frozen=True)
class Messenger:
    """Lets a running task tell the client how far it is, and stops it if it should not go on."""

    topic: str
    build: str | None

    def __call__(self, *news: Any) -> None:
        worker = get_worker()
        if worker.status in (Status.closing, Status.closed):
            raise Reschedule
        if self.build:  # a worker that joins late may get a task before it has been checked
            preflight.confirm_build(f"worker {worker.address}", self.build)
        worker.log_event(self.topic, news)


class Runner:
    """Without `resources` it starts no cluster: it uses the current client, or else threads.

    A cluster starts when it is first needed, so that bad input is refused before that.
    """

    def __init__(
        self, resources: Resources | None = None, observer: Observer | None = None
    ) -> None:
        self.observer = observer or Observer()
        self._cleanup = ExitStack()
        self._launcher = resources and Launcher(resources, self._cleanup)
        self._needs = preflight.Needs()
        self._status: status.StatusWriter | None = None

    def close(self) -> None:
        self._cleanup.close()

    def stand_by(self, *, many_processes: bool) -> None:
        """Called before any thread has started, it lets worker processes start far sooner."""
        if self._launcher:
            self._launcher.stand_by(many_processes=many_processes)

    @contextmanager
    def working_in(self, folder: RunFolder, *sources: str | None) -> Iterator[None]:
        """Keeps the run's status in `folder`, and has workers checked for reaching these places."""
        with status.StatusWriter(folder, self._facts) as self._status, ExitStack() as stack:
            asked = self._launcher and self._launcher.resources
            if not asked.is_local if asked else self.client:
                places = preflight.Needs.of([*filter(None, sources)], folder.url, folder.work)
                self._needs = stack.enter_context(places)
                stack.callback(setattr, self, "_needs", preflight.Needs())
            if asked and asked.is_given and self._link:
                self._link.begin()  # it costs nothing to find out before the inputs are read
            yield

    @cached_property
    def workers(self) -> Workers:
        """Those to plan for."""
        if self._launcher and not self._launcher.resources.is_given:
            return self._launcher.workers
        if self._link is None:
            return Resources(workers=1).local_workers()
        found = self._link.workers()
        expected = self._launcher and self._launcher.resources.workers
        return replace(found, count=max(found.count, expected or 0))

    def present(self, planned: Workers) -> Workers:
        """As many of these as there are now, on a cluster where workers come and go."""
        if self._link and self._link.needs and self._link.cores:
            return replace(planned, count=math.ceil(self._link.cores / planned.threads))
        return planned

    @property
    def client(self) -> Client | None:
        return self._link.client if self._link else None

    @cached_property
    def _link(self) -> Link | None:
        if self._launcher:
            link = self._launcher.link(self.observer, lambda: self._needs)
            if address := self._launcher.directions:
                self._announce_dashboard(address)
        elif client := current_client():
            link = Link(client, needs=lambda: self._needs)
        else:
            return None
        self._cleanup.callback(link.close)
        return link

    def _announce_dashboard(self, address: str) -> None:
        """Show the address only on a terminal, because others may be able to read a log."""
        if self._status:
            self._status.save_dashboard(address)
        if sys.stderr.isatty():
            self.observer.dashboard(address)
        elif self._status:
            self.observer.dashboard(f"`{self._status.command}` shows its address")

    @cached_property
    def _on_threads(self) -> Callable[[Delayed], Future[Any]]:
        count = allowance().cores
        cores, drivers = ThreadPoolExecutor(count), ThreadPoolExecutor(2 * count)
        for pool in (drivers, cores):
            self._cleanup.callback(pool.shutdown, cancel_futures=True)
        options = {"scheduler": "threads", "pool": cores, "optimize_graph": False}
        return lambda graph: drivers.submit(graph.compute, **options)

    def save_report(self) -> None:
        """Dask's performance report, if one was asked for."""
        if self._launcher and self._launcher.resources.performance_report and self.client:
            self._launcher.save_report(self.client)

    def submit(self, graph: Delayed) -> Future[Any]:
        if self._link is None:
            return self._on_threads(graph)
        return self._link.submit(graph, self.observer.current)

    def compute(self, graph: Delayed) -> Any:
        return next(self.in_order([graph], at_once=1))

    def in_order(self, graphs: Iterable[Delayed], at_once: int | None = None) -> Iterator[Any]:
        """Their results, with only enough of them under way to keep the cores busy."""
        waiting, running = iter(graphs), deque[Future[Any]]()

        def top_up() -> None:
            room = (at_once or 2 * self.present(self.workers).cores) - len(running)
            running.extend(map(self.submit, islice(waiting, max(room, 0))))

        top_up()
        while running:
            if wait([running[0]], LOOK_SECONDS).done:
                result = running.popleft().result()
                top_up()
                yield result
            else:
                self._look()
                top_up()

    def map(self, name: str, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """A lone item is not worth a trip to the cluster, let alone starting one."""
        waiting = iter(items)
        first = list(islice(waiting, 2))
        if len(first) < 2:
            return map(function, first)
        return self.in_order(task(name, partial(function, item)) for item in chain(first, waiting))

    def map_in_processes(
        self, name: str, function: Callable[[T], R], items: Iterable[T]
    ) -> Iterator[R]:
        """For work that holds the interpreter's lock: a cluster yet to start gets more workers."""
        if self._launcher:
            self._launcher.many_processes = True
        try:
            yield from self.map(name, function, items)
        finally:
            if self._launcher:
                self._launcher.many_processes = False

    def run_chains(self, chains: Iterable[Chain], at_once: int | Callable[[], int]) -> None:
        """`at_once` may be a function, to follow the workers that are `present`."""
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
                ready = finished.get(timeout=LOOK_SECONDS)
            except Empty:
                self._look()
            else:
                advance(ready, running.pop(ready).result())

    @contextmanager
    def listening(self, listener: Callable[..., None]) -> Iterator[Callable[..., None]]:
        """Yields what a task, wherever it runs, can call to reach `listener`."""
        if self._link is None:
            yield listener
            return
        client, topic = self._link.client, f"knndist-{uuid.uuid4().hex}"
        self._link.wait_for_a_worker()  # time in a queue is no part of the rate
        client.subscribe_topic(topic, lambda event: listener(*event[1]))
        yield Messenger(topic, preflight.build() if self._link.needs else None)
        client.unsubscribe_topic(topic)

    def _facts(self) -> dict[str, Any]:
        """For the run's status. Asking must not start a cluster."""
        link = self.__dict__.get("_link")
        return self.observer.progress() | {"cores": link and link.cores}

    def _look(self) -> None:
        if self._link:
            self._link.look()
