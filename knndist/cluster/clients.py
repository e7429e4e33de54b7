"""A client: of a scheduler in this process, which is closed to others, or of one given to us."""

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
from distributed.comm import inproc

from knndist.cluster.resources import LOOPBACK, OFF
from knndist.cluster.settings import WORKING, Settings
from knndist.cluster.supervisor import worker_options
from knndist.errors import InputError
from knndist.planning.memory import Workers

_TLS_KEYS = "distributed.comm.tls.ca-file, .client.cert and .client.key in Dask's configuration"


@contextmanager
def local_client(
    workers: Workers, dashboard: str, settings: Settings = WORKING
) -> Iterator[Client]:
    """The one worker is in this process too, so there is no socket that takes work."""
    inproc.global_manager._ip = LOOPBACK  # or Dask looks for a route to the internet, to name it
    wires = {"protocol": "inproc"}
    worker = {"cls": _Worker, "options": wires | worker_options(workers)}
    with _own_scheduler(wires, {0: worker}, dashboard, settings) as client:
        yield client


@contextmanager
def listening_client(host: str, dashboard: str, settings: Settings) -> Iterator[Client]:
    """Workers may join at `host`, if they hold the key in `settings`."""
    with _own_scheduler({"protocol": "tls", "host": host}, {}, dashboard, settings) as client:
        yield client


class _Worker(Worker):
    async def close(self, **options: Any) -> str | None:  # type: ignore[override]
        """A task that is under way stops at its next block. Nothing needs to wait for that."""
        options["executor_wait"] = False
        return await super().close(**options)


@contextmanager
def _own_scheduler(
    wires: dict[str, str], workers: dict[int, Any], dashboard: str, settings: Settings
) -> Iterator[Client]:
    if dashboard == OFF:  # Dask listens all the same, so it gets a port with no page
        dashboard = f"{LOOPBACK}:0"
    options = wires | {"dashboard": False, "dashboard_address": dashboard}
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
    """TLS is as Dask's configuration has it."""
    address = address or _address_in(Path(scheduler_file or ""))
    if address.startswith("tls://") and not dask.config.get("distributed.comm.tls.client.cert"):
        raise InputError(f"{address} needs a certificate. Set {_TLS_KEYS}.")
    try:
        asyncio.run(_knock(address))
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error.__cause__ or error) or "it is silent, as the dashboard's port would be"
        raise InputError(
            f"no scheduler answers at {address} ({cause}). "
            f"Check the address, and for tls:// also {_TLS_KEYS}."
        ) from None
    try:
        yield client
    finally:
        with suppress(OSError):  # the scheduler may be gone
            client.close(timeout=2)


async def _knock(address: str) -> None:
    """A client would wait for ever at a port that opens but never greets."""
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
    try:
        client: Client = Client.current()
    except ValueError:
        return None
    return client
