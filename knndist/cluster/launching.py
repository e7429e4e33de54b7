"""Brings up the cluster that the flags ask for, and takes it down again."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from functools import cached_property
from typing import Any

from distributed import Client, performance_report

from knndist.cluster import clients, dashboard, settings, slurm
from knndist.cluster.link import Crew, Link
from knndist.cluster.observer import Observer
from knndist.cluster.preflight import Needs
from knndist.cluster.resources import LOOPBACK, OFF, Resources
from knndist.cluster.supervisor import Order, Standby
from knndist.errors import InputError
from knndist.planning.memory import Workers
from knndist.storage import files

_REMOTE_ICON = re.compile(rb'<link rel="shortcut icon"[^>]*>')


class Launcher:
    def __init__(self, resources: Resources, cleanup: ExitStack) -> None:
        self.resources, self._cleanup = resources, cleanup
        self.many_processes = False
        self.directions: str | None = None
        self._report: performance_report | None = None
        self._slurm = _from_slurm(resources)
        if resources.performance_report:
            _make_room_for(resources.performance_report)

    def stand_by(self, *, many_processes: bool) -> None:
        """A wrong guess costs only time."""
        asked = self.resources
        if asked.is_local and asked.local_workers(many_processes=many_processes).count > 1:
            _ = self._standby

    @cached_property
    def _standby(self) -> Standby:
        return self._cleanup.enter_context(closing(Standby()))

    @cached_property
    def workers(self) -> Workers:
        """Those that it will ask for."""
        if self._slurm:
            return self._slurm.workers
        return self.resources.local_workers(many_processes=self.many_processes)

    def link(self, observer: Observer, needs: Callable[[], Needs]) -> Link:
        asked, crew = self.resources, None
        if asked.is_given:
            opening = clients.given_client(asked.scheduler, asked.scheduler_file)
            client = self._cleanup.enter_context(opening)
            self.directions = None if asked.dashboard == OFF else client.dashboard_link
        else:
            client, crew = self._start()
            if asked.dashboard != OFF:
                pages = dashboard.Dashboard(_scheduler_of(client), observer.line)
                self.directions = pages.address(is_local=asked.is_local)
        if asked.performance_report:
            self._report = performance_report(asked.performance_report, mode="inline")
            with client.as_current():
                self._report.__enter__()
        return Link(client, crew, None if asked.is_local else needs)

    def save_report(self, client: Client) -> None:
        if self._report:
            with client.as_current():
                self._report.__exit__(None, None, None)
            page = files.read(self._report.filename) or b""
            files.write(self._report.filename, _REMOTE_ICON.sub(b"", page, count=1))

    def _start(self) -> tuple[Client, Crew | None]:
        enter, page = self._cleanup.enter_context, self.resources.dashboard_address
        chosen = settings.WORKING | settings.profiling(bool(self.resources.performance_report))
        if self.workers.count == 1 and not self._slurm:
            return enter(clients.local_client(self.workers, page, chosen)), None
        chosen |= settings.throw_away_tls() | ({} if self._slurm else settings.ON_ONE_MACHINE)
        host = slurm.scheduler_host() if self._slurm else LOOPBACK
        client = enter(clients.listening_client(host, page, chosen))
        order = Order(_scheduler_of(client).address, chosen)
        starting: AbstractContextManager[Crew] = (
            self._slurm.launch(order) if self._slurm else self._standby.launch(order, self.workers)
        )
        return client, enter(starting)


def _make_room_for(report: str) -> None:
    """It is written last, which would be late to find out."""
    if files.exists(report) and not report.lower().endswith((".html", ".htm")):
        raise InputError(f"--performance-report would replace {report}. Name an .html file.")
    try:
        files.make_folder(files.absolute(report).rpartition("/")[0] or "/")
    except OSError as error:
        raise InputError(f"{report} cannot be written: {error.strerror}. Name another.") from None


def _scheduler_of(client: Any) -> Any:
    return client.cluster.scheduler


def _from_slurm(resources: Resources) -> slurm.Allocation | slurm.Jobs | None:
    if resources.cluster is None:
        return None
    return slurm.Jobs(resources) if resources.cluster == "slurm" else slurm.Allocation(resources)
