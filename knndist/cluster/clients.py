"""Dask clients, of a scheduler in this process or of one that is already running."""

import asyncio
import json
import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, Scheduler, Security, SpecCluster, Worker, connect

from knndist.cluster import dask_internals
from knndist.cluster.resources import LOOPBACK
from knndist.cluster.settings import DEFAULTS, Settings, worker_options
from knndist.errors import InputError
from knndist.planning.memory import Workers

_TLS_KEYS = "distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's configuration"


@contextmanager
def local_client(
    workers: Workers, dashboard: str, settings: Settings = DEFAULTS
) -> Iterator[Client]:
    """Yield a client whose scheduler and one worker run in this process, without sockets."""
    dask_internals.set_inproc_host(LOOPBACK)
    transport = {"protocol": "inproc"}
    worker = {"cls": _NonWaitingWorker, "options": transport | worker_options(workers)}
    with _own_scheduler(transport, {0: worker}, dashboard, settings) as client:
        yield client


@contextmanager
def tls_client(host: str, dashboard: str, settings: Settings) -> Iterator[Client]:
    """Yield a client whose scheduler accepts workers at `host` that hold the key in `settings`."""
    with _own_scheduler({"protocol": "tls", "host": host}, {}, dashboard, settings) as client:
        yield client


class _NonWaitingWorker(Worker):
    async def close(self, **options: Any) -> str | None:  # type: ignore[override]
        """Close without waiting for running tasks, which stop at their next block."""
        options["executor_wait"] = False
        return await super().close(**options)


@contextmanager
def _own_scheduler(
    transport: dict[str, str], workers: dict[int, Any], dashboard: str, settings: Settings
) -> Iterator[Client]:
    options = transport | {"dashboard": False, "dashboard_address": dashboard}
    with (
        tempfile.TemporaryDirectory(prefix="knndist-") as scratch,
        dask.config.set(settings | {"temporary-directory": scratch}),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": options},
            workers=workers,
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def given_client(address: str | None, scheduler_file: str | None) -> Iterator[Client]:
    """Yield a client of a running scheduler, with the TLS keys from Dask's configuration."""
    address = address or _address_in(Path(scheduler_file or ""))
    if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.client.cert"):
        raise InputError(f"{address} needs a certificate. Set {_TLS_KEYS}.")
    try:
        asyncio.run(_handshake(address))
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error.__cause__ or error) or "it does not reply; is that the dashboard's port?"
        raise InputError(
            f"no scheduler answers at {address} ({cause}). "
            f"Check the address, and for tls:// also {_TLS_KEYS}."
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):  # The scheduler may be gone.
            client.close(timeout=2)


async def _handshake(address: str) -> None:
    """Connect once, because `Client` waits forever on a port that accepts but never replies."""
    seconds = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    opening = connect(address, **Security().get_connection_args("client"))
    await (await asyncio.wait_for(opening, seconds + 1)).close()


def _address_in(scheduler_file: Path) -> str:
    try:
        return str(json.loads(scheduler_file.read_bytes())["address"])
    except FileNotFoundError:
        raise InputError(
            f"{scheduler_file} does not exist. Start the scheduler with --scheduler-file first."
        ) from None
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(
            f"{scheduler_file} is not a scheduler file. Give the one that `dask scheduler` wrote."
        ) from None


def current_client() -> Client | None:
    """Return the client that the calling program has made, if any."""
    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client
