"""Are the workers fit for this job? Each is asked when it is first seen."""

import asyncio
import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from distributed import Client

from knndist.errors import InputError, KnndistError
from knndist.storage import files, trees

_SHARE = "Use a shared file system or an object store, with its credentials on every worker."


@cache
def build() -> str:
    """Two checkouts may differ under one version number, so the source counts too."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{version('knndist')} ({digest.hexdigest()[:8]})"


def confirm_build(who: str, clients: str) -> None:
    if build() != clients:
        raise InputError(
            f"{who} has knndist {build()}, but this is {clients}. "
            "Install the same everywhere, and start the cluster again."
        )


@dataclass(frozen=True)
class Needs:
    """What a worker must reach. It reads Zarr itself; other files are read for it."""

    stores: tuple[str, ...] = ()
    folder: str | None = None
    token: str = ""
    """A new file in the folder, which tells it from one of the same name on a worker's own disk."""

    @classmethod
    @contextmanager
    def of(cls, sources: list[str], folder: str, work: str) -> Iterator[Self]:
        token = f"{work}/preflight/{uuid.uuid4().hex}"
        files.touch(token)
        try:
            yield cls(tuple(filter(trees.is_zarr, map(files.absolute, sources))), folder, token)
        finally:
            with suppress(OSError, KnndistError):
                files.remove(f"{work}/preflight")

    def confirm(self, who: str) -> None:
        for store in self.stores:
            with _or_else(f"{who} cannot read {store}"):
                if not trees.is_zarr(store):
                    raise FileNotFoundError("it is not there")
        if self.folder:
            with _or_else(f"{who} cannot write to {self.folder}"):
                if not files.exists(self.token):
                    raise FileNotFoundError("it does not see what this process wrote there")
                files.touch(f"{self.token}-{uuid.uuid4().hex}")


@contextmanager
def _or_else(trouble: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # every kind of store has errors of its own
        raise InputError(f"{trouble}: {str(error).rstrip('.')}. {_SHARE}") from None


async def check_scheduler(client: Client) -> None:
    """It unpacks the graphs, so it needs knndist too."""
    try:
        await client.run_on_scheduler(confirm_build, "the scheduler", build())
    except (ImportError, AttributeError) as error:
        raise _lacks_knndist("the scheduler", error) from None


async def check_workers(client: Client, addresses: list[str], needs: Needs) -> None:
    answers = await client.run(_examine, build(), needs, workers=addresses, on_error="return")
    for address, answer in answers.items():
        if isinstance(answer, InputError):
            raise InputError(f"worker {address}{answer}")
        if isinstance(answer, ImportError | AttributeError):
            raise _lacks_knndist(f"worker {address}", answer)


async def _examine(clients: str, needs: Needs) -> None:
    confirm_build("", clients)
    await asyncio.to_thread(needs.confirm, "")


def _lacks_knndist(who: str, error: Exception) -> InputError:
    return InputError(
        f"{who} cannot load knndist {build()}: {error}. Install it there, and start it again."
    )
