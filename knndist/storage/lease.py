"""One process at a time holds a folder, by a file that it keeps renewing.

A contender writes its own file, then looks for others, and backs out if one is alive. That needs
no atomic operation, so it holds on object stores too.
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
_PARTING_SECONDS = 5
_TRIES = 3
"""Two that start together both back out. After a random pause, one is first."""

_TIME_KEYS = ("mtime", "LastModified", "last_modified", "created")


class Holder(NamedTuple):
    """It is all in the file's name, so that a lease is never half written."""

    host: str
    space: str
    """Containers may share a host name without seeing each other's processes."""

    pid: str
    started: str
    """Process numbers are used again."""

    nonce: str

    @classmethod
    def me(cls) -> Self:
        space = 0
        with suppress(OSError):
            space = Path("/proc/self/ns/pid").stat().st_ino
        facts = space, os.getpid(), round(_started(psutil.Process())), uuid.uuid4().hex[:8]
        return cls(socket.gethostname(), *map(str, facts))

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host}"

    @property
    def file(self) -> str:
        return "+".join(self)

    def is_here(self) -> bool:
        return self[:2] == self.me()[:2]

    def has_died(self) -> bool:
        """Known only on its own host."""
        if not self.is_here():
            return False
        try:
            process = psutil.Process(int(self.pid))
            is_another = abs(_started(process) - int(self.started)) > 2
            return is_another or process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


def holders(folder: str) -> dict[Holder, float]:
    """Who has a lease in this folder, and when each renewed it, by the store's clock."""
    return {
        Holder(*name.split("+")): _modified(facts)
        for name, facts in files.contents(folder).items()
        if name.count("+") == len(Holder._fields) - 1
    }


@contextmanager
def lease(folder: str, name: str) -> Iterator[Holder]:
    """`name` is what a refusal calls the thing that is held."""
    me, released = _acquire(folder, name), threading.Event()
    keeper = threading.Thread(target=_keep, args=(f"{folder}/{me.file}", released), daemon=True)
    keeper.start()
    try:
        yield me
    finally:
        released.set()
        keeper.join(_PARTING_SECONDS)  # if the store is down, the lease is left to run out


def _acquire(folder: str, name: str) -> Holder:
    """A holder on another host may be dead, so it is watched until it renews or runs out."""
    before: dict[Holder, float] = {}
    for attempt in count():
        if not (rivals := _contend(folder, me := Holder.me())):
            break
        files.remove(f"{folder}/{me.file}")
        for rival in rivals.keys() & before.keys():
            if attempt >= _TRIES and (rival.is_here() or rivals[rival] != before[rival]):
                raise InputError(
                    f"{name} is in use by {rival}. Wait for it to end, or write somewhere else."
                )
            if attempt == _TRIES:
                log.info("%s is held by %s. Waiting to see whether that has died.", name, rival)
        before = rivals
        time.sleep(random.uniform(0, 0.2 if attempt < _TRIES else RENEW_SECONDS / 4))
    return me


def _contend(folder: str, me: Holder) -> dict[Holder, float]:
    files.touch(f"{folder}/{me.file}")
    rivals = holders(folder)
    now = rivals.pop(me)
    for rival, renewed in list(rivals.items()):
        if rival.has_died() or now - renewed > EXPIRY_SECONDS:
            files.remove(f"{folder}/{rival.file}")
            del rivals[rival]
    return rivals


def _keep(url: str, released: threading.Event) -> None:
    while not released.wait(RENEW_SECONDS):
        with suppress(OSError, KnndistError):  # the next try comes well before it runs out
            if files.exists(url):
                files.touch(url)
    with suppress(OSError, KnndistError):
        files.remove(url)


def _started(process: psutil.Process) -> float:
    """Since the boot, which setting the clock does not change."""
    return process.create_time() - psutil.boot_time()


def _modified(facts: dict[str, Any]) -> float:
    moment = next(facts[key] for key in _TIME_KEYS if facts.get(key))
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)
