"""Runs small graphs a few at a time, on a Dask client or on this process's threads."""

import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Protocol, TypeVar

from dask.delayed import Delayed
from dask.system import CPU_COUNT
from distributed import Client, get_worker
from distributed.core import Status

from knndist.errors import KnndistError
from knndist.graphs.plan import Workers
from knndist.graphs.rows import task
from knndist.pipeline.cluster import Resources, local_client, remote_client, workers_of
from knndist.pipeline.observer import Observer

T = TypeVar("T")
R = TypeVar("R")

Chain = Generator[Delayed, Any, None]
"""Graphs that run one after the other. Each `yield` gives back the graph's result."""


class Future(Protocol):
    def result(self) -> Any: ...
    def add_done_callback(self, fn: Callable[[Any], Any]) -> None: ...


@dataclass(frozen=True)
class Messenger:
    """Lets a running task tell the client how far it is, and stops it if its worker is closing."""

    topic: str

    def __call__(self, *news: Any) -> None:
        worker = get_worker()
        if worker.status in (Status.closing, Status.closed):
            raise KnndistError("the worker is closing")
        worker.log_event(self.topic, news)


class Runner:
    """Without `resources` it starts no cluster: it uses the current client, or else threads.

    A cluster starts when it is first needed, so that bad input is refused before that.
    """

    def __init__(
        self, resources: Resources | None = None, observer: Observer | None = None
    ) -> None:
        self.observer = observer or Observer()
        self._resources = resources
        self._many_processes = False
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def workers(self) -> Workers:
        if self._resources and not self._resources.is_remote:
            return self._resources.local_workers(many_processes=self._many_processes)
        return workers_of(self.client) if self.client else _this_process()

    @cached_property
    def client(self) -> Client | None:
        if self._resources is None:
            return current_client()
        if self._resources.is_remote:
            client = self._cleanup.enter_context(remote_client(self._resources))
        else:
            opening = local_client(self.workers, self._resources.dashboard)
            client = self._cleanup.enter_context(opening)
        if self._resources.dashboard != "off":
            self.observer.dashboard(client.dashboard_link)
        return client

    @cached_property
    def _on_threads(self) -> Callable[[Delayed], Future]:
        cores, drivers = ThreadPoolExecutor(CPU_COUNT), ThreadPoolExecutor(2 * CPU_COUNT)
        for pool in (drivers, cores):
            self._cleanup.callback(pool.shutdown, cancel_futures=True)
        options = {"scheduler": "threads", "pool": cores, "optimize_graph": False}
        return lambda graph: drivers.submit(graph.compute, **options)

    def submit(self, graph: Delayed) -> Future:
        if self.client is None:
            return self._on_threads(graph)
        future: Future = self.client.compute(graph, optimize_graph=False)
        return future

    def compute(self, graph: Delayed) -> Any:
        return self.submit(graph).result()

    def in_order(self, graphs: Iterable[Delayed], at_once: int | None = None) -> Iterator[Any]:
        """Their results, with only enough of them under way to keep the cores busy."""
        waiting = iter(graphs)
        running = deque(map(self.submit, islice(waiting, at_once or 2 * self.workers.cores)))
        while running:
            result = running.popleft().result()
            running.extend(map(self.submit, islice(waiting, 1)))
            yield result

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
        self._many_processes = True
        try:
            yield from self.map(name, function, items)
        finally:
            self._many_processes = False

    def run_chains(self, chains: Iterable[Chain], at_once: int) -> None:
        waiting, running = iter(chains), dict[Chain, Future]()
        finished: SimpleQueue[Chain] = SimpleQueue()

        def advance(steps: Chain, result: Any) -> None:
            with suppress(StopIteration):
                running[steps] = self.submit(steps.send(result))
                running[steps].add_done_callback(lambda _: finished.put(steps))

        while True:
            while len(running) < at_once and (new := next(waiting, None)):
                advance(new, None)
            if not running:
                return
            ready = finished.get()
            advance(ready, running.pop(ready).result())

    @contextmanager
    def listening(self, listener: Callable[..., None]) -> Iterator[Callable[..., None]]:
        """Yields what a task, wherever it runs, can call to reach `listener`."""
        if self.client is None:
            yield listener
            return
        topic = f"knndist-{uuid.uuid4().hex}"
        self.client.subscribe_topic(topic, lambda event: listener(*event[1]))
        yield Messenger(topic)
        self.client.unsubscribe_topic(topic)


def current_client() -> Client | None:
    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client


def _this_process() -> Workers:
    return Resources(workers=1).local_workers()
