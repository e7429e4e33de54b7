"""Where a job runs: a local cluster that is closed to other users, or a scheduler given to us."""

import logging
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
from dask.system import CPU_COUNT
from dask.utils import parse_bytes
from distributed import Client, Nanny, Scheduler, Security, SpecCluster, Worker
from distributed.comm import inproc
from distributed.system import MEMORY_LIMIT

from knndist.errors import InputError, KnndistError
from knndist.graphs.plan import Workers

LOOPBACK = "127.0.0.1"
MOST_THREADS = 8
"""In one process. More would queue for the interpreter's lock between compiled calls."""

WAIT_SECONDS = 600

log = logging.getLogger(__name__)

_LOCAL_SETTINGS = {
    # The plan keeps within the limit. Pausing on memory that Dask cannot free would only hang.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Its sampling takes the interpreter's lock a hundred times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # The dashboard is plain HTTP, so it gets no route that proxies or acts.
    "distributed.scheduler.http.routes": [
        f"distributed.http.{route}" for route in ("scheduler.info", "health", "statics")
    ],
    "distributed.worker.http.routes": [],
}


@dataclass(frozen=True)
class Resources:
    """The flags that say where a job runs. None of them changes the answer."""

    workers: int | None = None
    threads: int | None = None
    memory: str | None = None
    scheduler: str | None = None
    scheduler_file: str | None = None
    dashboard: str | None = None

    def __post_init__(self) -> None:
        local = (self.workers, self.threads, self.memory, self.dashboard)
        if self.is_remote and any(local):
            raise InputError(
                "--workers, --threads, --memory and --dashboard shape a cluster that knndist "
                "starts. With a scheduler of your own, set them on its workers instead."
            )

    @property
    def is_remote(self) -> bool:
        return bool(self.scheduler or self.scheduler_file)

    def local_workers(self, *, many_processes: bool = False) -> Workers:
        """By default, the cores and the memory that this process is allowed."""
        most_threads = self.threads or (1 if many_processes and not self.memory else MOST_THREADS)
        count = self.workers or (1 if self.threads else math.ceil(CPU_COUNT / most_threads))
        threads = self.threads or max(1, CPU_COUNT // count)
        return Workers(
            count, threads, _bytes(self.memory) if self.memory else MEMORY_LIMIT // count
        )


def _bytes(size: str) -> int:
    try:
        if (count := parse_bytes(size)) > 1:
            return count
    except (ValueError, OverflowError):
        pass
    raise InputError(f"--memory {size} is not a size. Write it like 4GB or 500MB.")


@contextmanager
def local_client(workers: Workers, dashboard: str | None) -> Iterator[Client]:
    """One worker lives in this process, and has no socket. More talk TLS, with throw-away keys."""
    wires: dict[str, Any] = {"protocol": "inproc"}
    if workers.count > 1:
        wires = {"protocol": "tls", "host": LOOPBACK, "security": Security.temporary()}
    inproc.global_manager._ip = LOOPBACK  # or Dask looks for a route to the internet, to name it
    page = _on_loopback("0" if dashboard == "off" else dashboard or "8787")
    scheduler = wires | {"dashboard": False, "dashboard_address": page}
    worker = wires | {
        "nthreads": workers.threads,
        "memory_limit": workers.memory,
        "dashboard_address": f"{LOOPBACK}:0",
        "silence_logs": logging.CRITICAL,
    }
    kind = Nanny if workers.count > 1 else Worker
    with (
        tempfile.TemporaryDirectory(prefix="knndist-") as scratch,
        dask.config.set(_LOCAL_SETTINGS | {"temporary-directory": scratch}),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": scheduler},
            workers={name: {"cls": kind, "options": worker} for name in range(workers.count)},
            security=wires.get("security"),
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        if dashboard != "off":
            cluster.scheduler.http_application.add_application(_DashboardOnDemand(cluster.scheduler))
        yield client


@dataclass
class _DashboardOnDemand:
    """Loading Bokeh takes half a second, so it waits for the first visitor."""

    scheduler: Scheduler
    loaded: bool = False

    def find_handler(self, request: object, **options: object) -> None:
        """The router goes on to the applications after this one, where the dashboard now is."""
        if not self.loaded:
            from distributed.dashboard.scheduler import connect

            self.loaded = True
            connect(self.scheduler.http_application, self.scheduler.http_server, self.scheduler, "/")


def _on_loopback(address: str) -> str:
    """Dask reads a bare port as every interface."""
    host, _, port = address.rpartition(":")
    if not port.isdigit() or int(port) > 65535:
        raise InputError(f"--dashboard {address} is not a PORT, a HOST:PORT or off.")
    return f"{host or LOOPBACK}:{port}"


@contextmanager
def remote_client(resources: Resources) -> Iterator[Client]:
    place = resources.scheduler or resources.scheduler_file
    if resources.scheduler_file and not Path(resources.scheduler_file).is_file():
        raise InputError(
            f"{place} does not exist. Start the scheduler with --scheduler-file first."
        )
    try:
        client = Client(
            resources.scheduler, scheduler_file=resources.scheduler_file, set_as_default=False
        )
    except (OSError, ValueError) as error:
        raise InputError(f"no scheduler answers at {place} ({error}). Check the address.") from None
    with client:
        yield client


def workers_of(client: Client) -> Workers:
    """Planned for as if all were like the one with the least memory for each thread."""
    if not client.nthreads():
        log.info("Waiting for a worker to join.")
        try:
            client.wait_for_workers(1, timeout=WAIT_SECONDS)
        except TimeoutError:
            raise KnndistError(f"no worker joined within {WAIT_SECONDS} s. Start some.") from None
    found = [
        (worker["nthreads"], worker["memory_limit"] or MEMORY_LIMIT)
        for worker in client.scheduler_info(n_workers=-1)["workers"].values()
    ]
    threads, memory = min(found, key=lambda worker: worker[1] / worker[0])
    return Workers(max(1, sum(worker[0] for worker in found) // threads), threads, memory)
