"""One run at a time holds a folder, by a file that it keeps renewing.

A contender writes its own file, then looks for others, and backs out if one is alive. That needs
no atomic operation, so it holds on object stores too.
"""

import os
import random
import socket
import threading
import time
import uuid
from contextlib import suppress
from datetime import datetime
from types import TracebackType
from typing import Any, NamedTuple, Self

import psutil

from knndist.errors import InputError, KnndistError
from knndist.storage import files

RENEW_SECONDS, EXPIRY_SECONDS = 10, 60


class Holder(NamedTuple):
    """It is all in the file's name, so that a lease is never half written."""

    host: str
    space: str
    """Containers may share a host name without seeing each other's processes."""

    pid: str
    nonce: str

    @classmethod
    def me(cls) -> Self:
        space = 0
        with suppress(OSError):
            space = os.stat("/proc/self/ns/pid").st_ino  # noqa: PTH116
        return cls(socket.gethostname(), str(space), str(os.getpid()), uuid.uuid4().hex[:8])

    def has_died(self) -> bool:
        """Known only on its own host."""
        if self[:2] != self.me()[:2]:
            return False
        try:
            return psutil.Process(int(self.pid)).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True


class Lease:
    def __init__(self, folder: str, name: str) -> None:
        self._folder, self._name, self._me = folder, name, Holder.me()
        self._url = f"{folder}/{'+'.join(self._me)}"
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> Self:
        for _ in range(4):  # two that start together both back out, and then one is first
            rivals = self._contend()
            if not rivals:
                self._renewer.start()
                return self
            files.remove(self._url)
            time.sleep(random.uniform(0, 0.2))
        raise InputError(
            f"{self._name} is in use by process {rivals[0].pid} on {rivals[0].host}. Wait for that "
            f"run, or give another --out. If it has died, its hold ends within {EXPIRY_SECONDS} s."
        )

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._released.set()
        self._renewer.join()
        files.remove(self._url)

    def confirm(self) -> None:
        """A run that was suspended for long may have been replaced."""
        if not files.exists(self._url):
            raise KnndistError(f"{self._name} was taken over by another run, so this one stops.")

    def _contend(self) -> list[Holder]:
        files.touch(self._url)
        leases = {
            Holder(*name.split("+")): _modified(facts)
            for name, facts in files.contents(self._folder).items()
            if name.count("+") == len(Holder._fields) - 1
        }
        now = leases.pop(self._me)  # by the store's clock, not ours
        for holder, renewed in list(leases.items()):
            if holder.has_died() or now - renewed > EXPIRY_SECONDS:
                files.remove(f"{self._folder}/{'+'.join(holder)}")
                del leases[holder]
        return list(leases)

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEW_SECONDS):
            with suppress(OSError):  # the next try comes well before it expires
                if files.exists(self._url):
                    files.touch(self._url)


def _modified(facts: dict[str, Any]) -> float:
    moment = facts.get("mtime") or facts.get("LastModified") or facts["created"]
    return moment.timestamp() if isinstance(moment, datetime) else float(moment)
