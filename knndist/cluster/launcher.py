"""Starts the cluster that the flags ask for, or connects to it."""

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import cached_property
from typing import Any

from distributed import Client, performance_report

from knndist.cluster import clients, settings, slurm
from knndist.cluster.connection import Connection, WorkerPool
from knndist.cluster.dashboard import Dashboard
from knndist.cluster.preflight import Requirements
from knndist.cluster.resources import LOOPBACK, OFF, Resources
from knndist.cluster.supervisor import ForkServer, WorkerConfig
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.storage import files

_REMOTE_ICON = re.compile(rb'<link rel="shortcut icon"[^>]*>')


class Launcher:
    """Turns `Resources` into a `Connection`. Closing `cleanup` stops whatever it started."""

    def __init__(self, resources: Resources, cleanup: ExitStack) -> None:
        self.resources, self._enter = resources, cleanup.enter_context
        self.many_processes = False
        self.dashboard_address: str | None = None
        self._report: performance_report | None = None
        self._slurm = slurm.POOLS[resources.cluster](resources) if resources.cluster else None
        if resources.performance_report:
            _check_report_path(resources.performance_report)

    def prefork(self, *, many_processes: bool) -> None:
        """Start the fork server if the job will probably use it. A wrong guess costs only time."""
        if self.resources.local_workers(many_processes=many_processes).count > 1:
            _ = self._fork_server

    @cached_property
    def _fork_server(self) -> ForkServer:
        return self._enter(closing(ForkServer()))

    @cached_property
    def workers(self) -> Workers:
        """The workers that it starts."""
        if self._slurm:
            return self._slurm.workers
        return self.resources.local_workers(many_processes=self.many_processes)

    def connect(
        self, progress: Callable[[], str], requirements: Callable[[], Requirements]
    ) -> Connection:
        """Start or reach the cluster, with a dashboard that shows `progress`."""
        asked, pool = self.resources, None
        if asked.is_given:
            client = self._enter(clients.given_client(asked.scheduler, asked.scheduler_file))
            if asked.dashboard != OFF:
                self.dashboard_address = client.dashboard_link
        else:
            client, pool = self._start()
            if asked.dashboard != OFF:
                dashboard = Dashboard(_scheduler_of(client), progress)
                self.dashboard_address = dashboard.address(is_local=asked.is_local)
        if asked.performance_report:
            self._report = performance_report(asked.performance_report, mode="inline")
            with client.as_current():
                self._report.__enter__()
        return Connection(client, pool, None if asked.is_local else requirements)

    def save_report(self, client: Client) -> None:
        """Write Dask's performance report, without its one link to the internet."""
        if self._report:
            with client.as_current():
                self._report.__exit__(None, None, None)
            page = files.read(self._report.filename) or b""
            files.write(self._report.filename, _REMOTE_ICON.sub(b"", page, count=1))

    def _start(self) -> tuple[Client, WorkerPool | None]:
        http = self.resources.dashboard_address
        # The profiler takes the GIL a hundred times a second, so it runs only for a report.
        profile = {"distributed.worker.profile.enabled": bool(self.resources.performance_report)}
        chosen = settings.DEFAULTS | profile
        if self.workers.count == 1 and not self._slurm:
            return self._enter(clients.local_client(self.workers, http, chosen)), None
        chosen |= settings.temporary_tls() | ({} if self._slurm else settings.ONE_MACHINE)
        host = slurm.scheduler_host() if self._slurm else LOOPBACK
        client = self._enter(clients.tls_client(host, http, chosen))
        config = WorkerConfig(_scheduler_of(client).address, chosen)
        if self._slurm:
            return client, self._enter(self._slurm.launch(config))
        return client, self._enter(self._fork_server.launch(config, self.workers))


def _check_report_path(report: str) -> None:
    """Refuse a bad path now, since the report is written only when the job has finished."""
    if files.exists(report) and not report.lower().endswith((".html", ".htm")):
        raise InputError(f"--performance-report would replace {report}. Name an .html file.")
    try:
        files.make_folder(files.absolute(report).rpartition("/")[0] or "/")
    except OSError as error:
        raise InputError(f"{report} cannot be written: {error.strerror}. Name another.") from None


def _scheduler_of(client: Any) -> Any:
    return client.cluster.scheduler
