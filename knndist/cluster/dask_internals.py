"""Every use of `distributed` that its API reference does not cover.

Check this module before raising the upper bound on Dask in pyproject.toml.
"""

import asyncio
from collections.abc import Callable
from typing import Any

from dask.base import get_annotations
from distributed import Scheduler, span
from distributed.comm import inproc
from distributed.http.utils import get_handlers
from tornado.routing import Router

_READ_ONLY_ROUTES = [f"distributed.http.{name}" for name in ("scheduler.info", "health", "statics")]


def set_inproc_host(host: str) -> None:
    """Name in-process addresses after `host`, or Dask looks for a route to the internet."""
    inproc.global_manager._ip = host


def event_loop(client: Any) -> asyncio.AbstractEventLoop:
    """Return the loop on which the client's methods return coroutines instead of blocking."""
    loop: asyncio.AbstractEventLoop = client.loop.asyncio_loop
    return loop


def new_span(name: str) -> Any:
    """Return the annotation of a new span, which several graphs can then share."""
    with span(name):
        return get_annotations()["span"]


async def worker_info(client: Any) -> dict[str, dict[str, Any]]:
    """Return the workers of `Client.scheduler_info`, which on the event loop would be stale."""
    return dict((await client.scheduler.identity(n_workers=-1))["workers"])


async def remove_worker(client: Any, address: str) -> None:
    """Reschedule a worker's tasks. Unlike `Client.retire_workers`, this needs no answer from it."""
    await client.scheduler.unregister(address=address, stimulus_id=f"frozen-{address}")


def route_http(scheduler: Any, router: Router) -> tuple[str, int]:
    """Send all of the scheduler's HTTP requests to `router`, and return the host and the port."""
    server = scheduler.http_server
    server.request_callback = router
    return server.address, server.port


def load_dashboard(scheduler: Scheduler, title: Callable[[], str]) -> Router:
    """Return Dask's read-only pages, with the text from `title` above the task stream."""
    from distributed.dashboard.components.scheduler import status_doc
    from distributed.dashboard.scheduler import applications, connect
    from distributed.http.scheduler.info import rel_path_statics

    def status_page(scheduler: Scheduler, extra: object, page: Any) -> None:
        status_doc(scheduler, extra, page)
        shown = page.get_model_by_name("task_stream").title
        page.add_periodic_callback(lambda: shown.update(text=title() or shown.text), 500)

    applications["/status"] = status_page
    applications.pop("/hardware", None)  # A visit would start benchmarks on every worker.
    rel_path_statics["rel_path_statics"] = "../.."  # Dask's value climbs out of a path prefix.
    pages = scheduler.http_application
    pages.add_handlers(".*", get_handlers(scheduler, _READ_ONLY_ROUTES))
    connect(pages, scheduler.http_server, scheduler, "/")
    return pages
