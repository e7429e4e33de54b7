"""Changes to several files of a store that take effect together or not at all.

The new files are staged in a folder within the store. One write of the store's own metadata then
commits them, and they are moved into place. If the writer is killed before the commit, the store
is as it was. If it is killed after it, whoever opens the store next finishes the moves.
"""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from knndist.config.job import is_local
from knndist.errors import InputError
from knndist.storage import files
from knndist.storage.lease import EXPIRY_SECONDS, InUseError, lease

T = TypeVar("T")

PENDING = "pending"
"""The folder of staged files, and the key in the store's metadata that commits them."""

_POLL_SECONDS, _POLLS = 0.05, 20


@contextmanager
def sole_writer(store: str) -> Iterator[None]:
    """Hold the lease and the fencing token for a store, which both lie beside it."""
    url = files.absolute(store)
    records = f"{url}.lease"
    try:
        files.make_folder(records)
    except OSError as error:
        raise unwritable(store, error) from None
    try:
        with lease(records, store) as holder, files.fenced(url, records, holder.nonce):
            finish(url)
            yield
    finally:
        for folder in (f"{records}/tokens", records):
            if is_local(folder):
                with suppress(OSError):  # It stays if another process has a file in it.
                    Path(folder).rmdir()


def unwritable(store: str, error: OSError) -> InputError:
    return InputError(f"{store} cannot be written: {error}. Give another place.")


def staging_folder(url: str) -> str:
    """Return a new place for staged files. No late writer of an earlier update knows its name."""
    return f"{url}/{PENDING}/{uuid.uuid4().hex}"


def commit(url: str, staged: str, attributes: Mapping[str, Any]) -> None:
    """Put the files below `staged` into the Zarr group at `url`, and set these attributes."""
    files.flush(staged)  # They replace chunks of old rows, which a crash must not tear.
    group = _read_group(url)
    group["attributes"][PENDING] = {"folder": staged.rpartition("/")[2], "attributes": attributes}
    files.write(f"{url}/zarr.json", json.dumps(group, indent=2).encode())
    finish(url)


def finish(url: str) -> None:
    """Finish a committed update, if there is one. The caller must be the store's only writer."""
    group = _read_group(url)
    if not is_pending(group.get("attributes", {})):
        return
    update = group["attributes"].pop(PENDING)
    staged = f"{url}/{PENDING}/{update['folder']}"
    # An array's metadata goes last, so that it never describes chunks that are not there.
    for name in sorted(files.contents(staged), key=lambda name: name.endswith("zarr.json")):
        if name != "zarr.json":
            files.move(f"{staged}/{name}", f"{url}/{name}")
    group["attributes"] |= update["attributes"]
    files.write(f"{url}/zarr.json", json.dumps(group, indent=2).encode())
    files.remove(f"{url}/{PENDING}")


def is_pending(attributes: Mapping[str, Any]) -> bool:
    return PENDING in attributes and "knndist" in attributes


def wait_for(url: str) -> None:
    """Wait until a committed update is in place, and finish it if its writer has died."""
    if files.fencing_token_for(url):
        return finish(url)
    deadline = time.monotonic() + 10 * EXPIRY_SECONDS
    while True:
        for _ in range(_POLLS):
            if not is_pending(_read_group(url).get("attributes", {})):
                return None
            time.sleep(_POLL_SECONDS)
        try:
            with sole_writer(url):
                return None
        except InUseError:
            if time.monotonic() > deadline:
                raise


def between_updates(url: str, read: Callable[[], T]) -> T:
    """Return `read()`, calling it again if the store was updated while it ran."""
    before = files.read(f"{url}/zarr.json")
    while True:
        try:
            result = read()
        except (InputError, FileNotFoundError):
            if before == (before := files.read(f"{url}/zarr.json")):
                raise
        else:
            if before == (before := files.read(f"{url}/zarr.json")):
                return result


def _read_group(url: str) -> dict[str, Any]:
    with suppress(ValueError):  # Opening the store reports damaged metadata.
        if isinstance(group := json.loads(files.read(f"{url}/zarr.json") or "{}"), dict):
            return group
    return {}
