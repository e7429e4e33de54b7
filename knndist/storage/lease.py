"""One process at a time holds a folder, by a file that it keeps renewing.

A process writes its own file, then looks for others, and removes its file again if another holder
is alive. That needs no atomic operation, so it works on object stores too.
"""

import logging
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

import psutil

from knndist.errors import InputError, KnndistError
from knndist.storage import files

log = logging.getLogger(__name__)

RENEW_SECONDS, EXPIRY_SECONDS = 10, 60
_RELEASE_SECONDS = 5
_SAFE_SECONDS, _MAX_SKEW_SECONDS = 40, 10
"""How long a renewal is relied on, if this machine's clock is that close to the store's."""

_TRIES = 3
"""Two processes that start together both withdraw. After a random pause, one is first."""

_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")


class InUseError(InputError):
    """Another process that is alive holds the lease."""


class Holder(NamedTuple):
    """The process that holds a lease. The file's name stores it, so it is never half written."""

    host: str
    namespace: str
    """The PID namespace, since containers may share a host name but not their processes."""

    pid: str
    started: str
    """When the process started, since process numbers are used again."""

    nonce: str

    @classmethod
    def me(cls) -> Self:
        namespace = 0
        with suppress(OSError):
            namespace = Path("/proc/self/ns/pid").stat().st_ino
        fields = namespace, os.getpid(), round(_started(psutil.Process())), uuid.uuid4().hex[:8]
        return cls(socket.gethostname(), *map(str, fields))

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def file(self) -> str:
        return "+".join(self)

    def is_here(self) -> bool:
        return self[:2] == self.me()[:2]

    def has_died(self) -> bool:
        """Return whether the process is known to be gone, which only its own host can tell."""
        if not self.is_here():
            return False
        try:
            process = psutil.Process(int(self.pid))
            is_another = abs(_started(process) - int(self.started)) > 2
            return is_another or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def holders(folder: str) -> dict[Holder, float]:
    """Return each holder of a lease in this folder, and its last renewal by the store's clock."""
    return {
        Holder(*name.split("+")): _modified(info)
        for name, info in files.contents(folder).items()
        if name.count("+") == len(Holder._fields) - 1
    }


@contextmanager
def lease(folder: str, name: str) -> Iterator[Holder]:
    """Hold the lease that is kept in `folder`. A refusal calls the leased thing `name`."""
    me, released = _acquire(folder, name), threading.Event()
    key = os.getpid(), me.nonce

    def renew() -> None:
        url, started = f"{folder}/{me.file}", time.time()
        if not files.exists(url):
            files.lease_deadlines.pop(key, None)
            return
        files.touch(url)
        if key in files.lease_deadlines:
            files.lease_deadlines[key] = started + _SAFE_SECONDS

    def renew_until_released() -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, KnndistError):  # The next try comes well before it expires.
                renew()
        files.lease_deadlines.pop(key, None)
        with suppress(OSError, KnndistError):
            files.remove_file(f"{folder}/{me.file}")

    renewer = threading.Thread(target=renew_until_released, daemon=True)
    renewer.start()
    try:
        yield me
    finally:
        released.set()
        renewer.join(_RELEASE_SECONDS)  # If the store is down, the lease is left to expire.


def _acquire(folder: str, name: str) -> Holder:
    """Take the lease. A holder on another host is watched until it renews or expires."""
    before: dict[Holder, float] = {}
    for attempt in count():
        if not (rivals := _contend(folder, me := Holder.me())):
            break
        files.remove_file(f"{folder}/{me.file}")
        for rival in rivals.keys() & before.keys():
            if attempt >= _TRIES and (rival.is_here() or rivals[rival] != before[rival]):
                raise InUseError(
                    f"{name} is in use by {rival}. Wait for it to end, or write somewhere else."
                )
            if attempt == _TRIES:
                log.info("%s is held by %s. Waiting to see whether that has died.", name, rival)
        before = rivals
        time.sleep(random.uniform(0, 0.2 if attempt < _TRIES else RENEW_SECONDS / 4))
    return me


def _contend(folder: str, me: Holder) -> dict[Holder, float]:
    started = time.time()
    files.touch(f"{folder}/{me.file}")
    rivals = holders(folder)
    now = rivals.pop(me)
    for rival, renewed in list(rivals.items()):
        if rival.has_died() or now - renewed > EXPIRY_SECONDS:
            files.remove_file(f"{folder}/{rival.file}")
            del rivals[rival]
    if not rivals and abs(now - started) < _MAX_SKEW_SECONDS:
        files.lease_deadlines[os.getpid(), me.nonce] = started + _SAFE_SECONDS
    return rivals


def _started(process: psutil.Process) -> float:
    """Return the seconds from boot to the start of a process, which no clock change affects."""
    return process.create_time() - psutil.boot_time()


def _modified(info: dict[str, Any]) -> float:
    moment = next(info[key] for key in _TIME_KEYS if info.get(key))
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)
