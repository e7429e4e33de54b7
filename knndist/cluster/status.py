"""A run's state, saved in its folder so that any other shell or machine can read it."""

import json
import logging
import os
import shlex
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import platformdirs

from knndist.errors import InputError, KnndistError, redacted
from knndist.storage import files
from knndist.storage.lease import EXPIRY_SECONDS, Holder
from knndist.storage.run_folder import METRICS, RunFolder

WRITE_SECONDS = 2
_LAST_WRITE_TIMEOUT = 5

log = logging.getLogger(__name__)


class StatusWriter:
    """A context in which a thread keeps saving the run's state, with what `progress` returns."""

    def __init__(self, folder: RunFolder, progress: Callable[[], dict[str, Any]]) -> None:
        self.command = shlex.join(["knndist", "status", redacted(folder.name)])
        self._url, self._progress = _status_url(folder), progress
        self._fencing_token, self._holder = files.fencing_token_for(self._url), Holder.me()
        self._record: dict[str, Any] = {
            "state": "running",
            "reason": None,
            "started": time.time(),
            "holder": self._holder,
            "slurm_job": os.environ.get("SLURM_JOB_ID"),
        }
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._write_until_ended, daemon=True)

    def __enter__(self) -> Self:
        self._write()
        self._thread.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self._record["state"] = "finished"
        else:
            state = "stopped" if isinstance(error, KeyboardInterrupt) else "failed"
            self._record.update(state=state, reason=redacted(str(error)) or None)
        self._ended.set()
        with suppress(OSError):
            _dashboard_file(self._holder).unlink()
        self._thread.join(_LAST_WRITE_TIMEOUT)  # The store may be down.

    def save_dashboard(self, address: str) -> None:
        """Save the dashboard's address where only this user can read it."""
        path = _dashboard_file(self._holder)
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.touch(mode=0o600, exist_ok=False)
            path.write_text(address, encoding="utf-8")
        except OSError as error:
            log.warning("The dashboard's address cannot be saved for `knndist status`: %s", error)

    def _write_until_ended(self) -> None:
        while not self._ended.wait(WRITE_SECONDS):
            self._write()
        self._write()

    def _write(self) -> None:
        content = json.dumps(self._record | self._progress() | {"updated": time.time()})
        with suppress(OSError, KnndistError):  # A missed update is no reason to stop the run.
            files.write(self._url, content.encode(), self._fencing_token, flush=False)


def status_of(run: str) -> dict[str, Any]:
    """Return a run's last saved state: running, finished, stopped, failed or dead."""
    folder = RunFolder(run)
    try:
        record: dict[str, Any] = json.loads(files.read(_status_url(folder)) or "")
    except ValueError:
        raise InputError(f"{run} holds no run. Give the folder that was named by --out.") from None
    holder = Holder(*record.pop("holder"))
    is_silent = time.time() - record["updated"] > EXPIRY_SECONDS
    if record["state"] == "running" and (is_silent or holder.has_died()):
        record["state"] = "dead"
    record["dashboard"] = None
    if record["state"] == "running":
        with suppress(OSError):  # Only the user who started the run has this file.
            record["dashboard"] = _dashboard_file(holder).read_text(encoding="utf-8")
    has_result = METRICS in folder.recorded("owned") and files.exists(folder.place(METRICS))
    return record | {"host": holder.host, "pid": int(holder.pid), "has_result": has_result}


def _status_url(folder: RunFolder) -> str:
    return f"{folder.work}/status.json"


def _dashboard_file(holder: Holder) -> Path:
    """Return a path outside the run folder, which others may read and which may have no modes."""
    return platformdirs.user_state_path("knndist") / "dashboards" / files.digest(holder)
