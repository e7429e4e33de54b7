"""Dask's dashboard, read-only, with the whole stage's progress above its task stream."""

import os
import socket
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed import Scheduler

from knndist.cluster.resources import LOOPBACK


@dataclass
class OnDemand:
    """Loading Bokeh takes half a second, so it waits for the first visitor."""

    scheduler: Scheduler
    progress: Callable[[], str]
    loaded: bool = False

    def find_handler(self, request: object, **options: object) -> None:
        """The router goes on to the applications after this one, where the dashboard now is."""
        if not self.loaded:
            from distributed.dashboard.scheduler import applications, connect

            self.loaded, server = True, self.scheduler
            applications.pop("/hardware", None)  # a visit would start benchmarks on every worker
            applications["/status"] = self._status_page
            connect(server.http_application, server.http_server, server, "/")

    def _status_page(self, scheduler: Scheduler, extra: object, page: Any) -> None:
        """Dask's own bars know only the few graphs that are under way."""
        from distributed.dashboard.components.scheduler import status_doc

        status_doc(scheduler, extra, page)
        title = page.get_model_by_name("task_stream").title
        page.add_periodic_callback(lambda: title.update(text=self.progress()), 500)


def directions(scheduler: Scheduler, *, is_local: bool) -> str:
    """The link, and where the browser is likely to be elsewhere, the tunnel to it."""
    host, port = scheduler.http_server.address, scheduler.http_server.port  # type: ignore[attr-defined]
    link = f"http://{host}:{port}/status"
    is_afar = not is_local or {"SSH_CONNECTION", "SLURM_JOB_ID"} & os.environ.keys()
    if host != LOOPBACK or not is_afar:
        return link
    return f"{link} (from another machine: ssh -N -L {port}:{host}:{port} {socket.gethostname()})"
