"""Checks that each new worker has the same code as the client, and reaches the job's files."""

import asyncio
import hashlib
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Self

from distributed import Client

from knndist.errors import InputError, KnndistError
from knndist.storage import files, trees
from knndist.storage.run_folder import RunFolder

_ADVICE = "Use a shared file system or an object store, with its credentials on every worker."


@cache
def build_id() -> str:
    """Return the version and a digest of the source, since checkouts can share a version."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
    return f"{version('knndist')} ({digest.hexdigest()[:8]})"


def check_build(who: str, expected: str) -> None:
    """Raise unless this process runs the build that the client expects."""
    if build_id() != expected:
        raise InputError(
            f"{who} has knndist {build_id()}, but the client has {expected}. "
            "Install the same everywhere, and start the cluster again."
        )


@dataclass(frozen=True)
class Requirements:
    """The Zarr stores that a worker must read, and the folder that it must write to."""

    stores: tuple[str, ...] = ()
    folder: str | None = None
    token: str = ""
    """A new file in the folder. A folder of the same name on a worker's own disk lacks it."""

    @classmethod
    @contextmanager
    def of(cls, folder: RunFolder, sources: Iterable[str | None]) -> Iterator[Self]:
        """Yield a run's requirements. The client reads the sources that are not Zarr stores."""
        token = f"{folder.work}/preflight/{uuid.uuid4().hex}"
        files.touch(token)
        try:
            urls = map(files.absolute, filter(None, sources))
            yield cls(tuple(filter(trees.is_zarr, urls)), folder.url, token)
        finally:
            with suppress(OSError, KnndistError):
                files.remove(f"{folder.work}/preflight")

    def check(self, who: str) -> None:
        for store in self.stores:
            with _refusing(f"{who} cannot read {store}"):
                if not trees.is_zarr(store):
                    raise FileNotFoundError("it is not there")
        if self.folder:
            with _refusing(f"{who} cannot write to {self.folder}"):
                if not files.exists(self.token):
                    raise FileNotFoundError("it does not see what this process wrote there")
                files.touch(f"{self.token}-{uuid.uuid4().hex}")


@contextmanager
def _refusing(problem: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each kind of store has its own exceptions.
        raise InputError(f"{problem}: {str(error).rstrip('.')}. {_ADVICE}") from None


async def check_scheduler(client: Client) -> None:
    """Check the scheduler's build, since it unpickles the graphs."""
    try:
        await client.run_on_scheduler(check_build, "the scheduler", build_id())
    except (ImportError, AttributeError) as error:
        raise _import_failure("the scheduler", error) from None


async def check_workers(client: Client, addresses: list[str], requirements: Requirements) -> None:
    """Raise an error that names the first of these workers to fail its checks."""
    answers = await client.run(
        _check_worker, build_id(), requirements, workers=addresses, on_error="return"
    )
    for address, answer in answers.items():
        if isinstance(answer, InputError):
            raise InputError(f"worker {address}{answer}")
        if isinstance(answer, ImportError | AttributeError):
            raise _import_failure(f"worker {address}", answer)


async def _check_worker(expected: str, requirements: Requirements) -> None:
    check_build("", expected)
    await asyncio.to_thread(requirements.check, "")


def _import_failure(who: str, error: Exception) -> InputError:
    return InputError(
        f"{who} cannot load knndist {build_id()}: {error}. Install it there, and start it again."
    )
