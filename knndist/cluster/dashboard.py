"""Dask's dashboard, read-only and behind a secret address.

The secret is the first part of the path, not a cookie, because a browser sends a cookie to every
port of a host. It is removed before Dask sees a request, so Dask's logs cannot contain it.
"""

import os
import secrets
import socket
from collections.abc import Callable
from functools import cached_property
from typing import Any

from distributed import Scheduler
from distributed.http.utils import get_handlers
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application

from knndist.cluster.resources import LOOPBACK

_READ_ONLY_ROUTES = [f"distributed.http.{name}" for name in ("scheduler.info", "health", "statics")]


class Dashboard(Router):
    """Takes over a scheduler's HTTP server, and answers 404 to any request without the secret.

    `progress` returns the line that is shown above the task stream.
    """

    def __init__(
        self, scheduler: Scheduler, progress: Callable[[], str] = str, secret: str | None = None
    ) -> None:
        self._scheduler, self._progress = scheduler, progress
        self._prefix = f"/{secret or secrets.token_hex(16)}"
        scheduler.http_server.request_callback = self

    def address(self, *, is_local: bool) -> str:
        """Return the URL and, if the browser is probably elsewhere, the command for a tunnel."""
        server: Any = self._scheduler.http_server
        host, port = server.address, server.port
        url = f"http://{host}:{port}{self._prefix}/status"
        is_remote = not is_local or {"SSH_CONNECTION", "SLURM_JOB_ID"} & os.environ.keys()
        if host != LOOPBACK or not is_remote:
            return url
        tunnel = f"ssh -N -L {port}:{host}:{port} {socket.gethostname()}"
        return f"{url} (from another machine: {tunnel})"

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate | None:
        uri, length = request.uri or "", len(self._prefix)
        if not secrets.compare_digest(uri[: length + 1].encode(), f"{self._prefix}/".encode()):
            return None
        request.uri, request.path = uri[length:], request.path[length:]
        return self._pages.find_handler(request, **kwargs)

    @cached_property
    def _pages(self) -> Application:
        """Load the pages for the first visitor, because importing Bokeh takes half a second."""
        from distributed.dashboard.scheduler import applications, connect
        from distributed.http.scheduler.info import rel_path_statics

        rel_path_statics["rel_path_statics"] = "../.."  # Dask's own climbs above the secret.
        pages: Application = self._scheduler.http_application
        pages.add_handlers(".*", get_handlers(self._scheduler, _READ_ONLY_ROUTES))
        applications.pop("/hardware", None)  # A visit would start benchmarks on every worker.
        applications["/status"] = self._status_page
        connect(pages, self._scheduler.http_server, self._scheduler, "/")
        return pages

    def _status_page(self, scheduler: Scheduler, extra: object, page: Any) -> None:
        """Add the whole stage's progress, since Dask's bars count only the submitted tasks."""
        from distributed.dashboard.components.scheduler import status_doc

        status_doc(scheduler, extra, page)
        title = page.get_model_by_name("task_stream").title
        page.add_periodic_callback(lambda: title.update(text=self._progress() or title.text), 500)


def dask_setup(scheduler: Scheduler) -> None:
    """Serve this dashboard from `dask scheduler --preload knndist.cluster.dashboard`."""
    Dashboard(scheduler, secret=os.environ["KNNDIST_DASHBOARD_SECRET"])
