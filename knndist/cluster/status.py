"""A run's state, kept in its folder, for any other shell or machine to read."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from knndist.errors import InputError, KnndistError, redacted
from knndist.storage import files
from knndist.storage.lease import EXPIRY_SECONDS, Holder
from knndist.storage.run_folder import METRICS, RunFolder

WRITE_SECONDS = 2
_PARTING_SECONDS = 5


@contextmanager
def recorded(folder: RunFolder, facts: Callable[[], dict[str, Any]]) -> Iterator[None]:
    """A record that cannot be written is no reason to stop."""
    url = _place(folder)
    permit, ended = files.permit_for(url), threading.Event()
    record: dict[str, Any] = {"state": "running", "reason": None, "started": time.time()}
    record |= {"holder": Holder.me(), "slurm_job": os.environ.get("SLURM_JOB_ID")}

    def write() -> None:
        content = json.dumps(record | facts() | {"updated": time.time()})
        with suppress(OSError, KnndistError):
            files.write(url, content.encode(), permit, flush=False)

    def keep_writing() -> None:
        while not ended.wait(WRITE_SECONDS):
            write()
        write()

    write()
    writer = threading.Thread(target=keep_writing, daemon=True)
    writer.start()
    try:
        yield
        record["state"] = "finished"
    except BaseException as error:
        state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
        record.update(state=state, reason=redacted(str(error)) or None)
        raise
    finally:
        ended.set()
        writer.join(_PARTING_SECONDS)  # the store may be down


def status_of(run: str) -> dict[str, Any]:
    """Its `state` is running, finished, stopped, failed or dead. It writes nothing."""
    folder = RunFolder(run)
    try:
        record: dict[str, Any] = json.loads(files.read(_place(folder)) or "")
    except ValueError:
        raise InputError(f"{run} holds no run. Give the folder that was named by --out.") from None
    holder = Holder(*record.pop("holder"))
    is_silent = time.time() - record["updated"] > EXPIRY_SECONDS
    if record["state"] == "running" and (is_silent or holder.has_died()):
        record["state"] = "dead"
    has_result = METRICS in folder.recall("owned") and files.exists(folder.place(METRICS))
    return record | {"host": holder.host, "pid": int(holder.pid), "has_result": has_result}


def _place(folder: RunFolder) -> str:
    return f"{folder.work}/status.json"
