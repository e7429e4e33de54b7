"""Dask's dashboard, read-only and behind a secret address.

The secret is the first part of the path, not a cookie, because a browser sends a cookie to every
port of a host. It is removed before Dask sees a request, so Dask's logs cannot contain it.
"""

import os
import secrets
import socket
from collections.abc import Callable
from functools import cache
from typing import Any

from distributed import Scheduler
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router

from knndist.cluster import dask_internals
from knndist.cluster.resources import LOOPBACK


class Dashboard(Router):
    """Takes over a scheduler's HTTP server, and answers 404 to any request without the secret.

    `progress` returns the stage's progress, since Dask's own bars count only the submitted tasks.
    """

    def __init__(
        self, scheduler: Scheduler, progress: Callable[[], str] = str, secret: str | None = None
    ) -> None:
        self._prefix = f"/{secret or secrets.token_hex(16)}"
        # The pages are loaded for the first visitor, because importing Bokeh takes half a second.
        self._pages = cache(lambda: dask_internals.load_dashboard(scheduler, progress))
        self._host, self._port = dask_internals.route_http(scheduler, self)

    def address(self, *, is_local: bool) -> str:
        """Return the URL and, if the browser is probably elsewhere, the command for a tunnel."""
        url = f"http://{self._host}:{self._port}{self._prefix}/status"
        is_remote = not is_local or {"SSH_CONNECTION", "SLURM_JOB_ID"} & os.environ.keys()
        if self._host != LOOPBACK or not is_remote:
            return url
        tunnel = f"ssh -N -L {self._port}:{LOOPBACK}:{self._port} {socket.gethostname()}"
        return f"{url} (from another machine: {tunnel})"

    def find_handler(self, request: HTTPServerRequest, **kwargs: Any) -> HTTPMessageDelegate | None:
        uri, length = request.uri or "", len(self._prefix)
        if not secrets.compare_digest(uri[: length + 1].encode(), f"{self._prefix}/".encode()):
            return None
        request.uri, request.path = uri[length:], request.path[length:]
        return self._pages().find_handler(request, **kwargs)


def dask_setup(scheduler: Scheduler) -> None:
    """Serve this dashboard from `dask scheduler --preload knndist.cluster.dashboard`."""
    Dashboard(scheduler, secret=os.environ["KNNDIST_DASHBOARD_SECRET"])
