"""A run's folder: which files in it knndist wrote, and what its searches depend on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

from knndist.errors import InputError
from knndist.storage import files, format1
from knndist.storage.lease import lease
from knndist.storage.trees import entries

JOB, NEIGHBORS, METRICS = "job.toml", "neighbors.zarr", "metrics.json"
PREDICTIONS = "predictions.zarr"
TABLES = {"csv": "predictions.csv", "parquet": "predictions.parquet"}
REPORT = "report.html"
_RESULTS = (METRICS, REPORT, PREDICTIONS, *TABLES.values())
OUTPUTS = (JOB, NEIGHBORS, *_RESULTS)
WORK = "knndist-work"

RECORD_FORMAT = 2
"""The version of run.json, which is counted apart from that of the stores."""


class RunFolder:
    """A folder whose run.json lists the names that knndist wrote. No others are touched."""

    def __init__(self, name: str) -> None:
        self.name, self.url = name, files.absolute(name)
        self.work = f"{self.url}/{WORK}"
        self.leases = f"{self.work}/leases"
        self._record = self._read_record()
        self._absent: set[str] = set()
        """The names that the last claim found unused, which need no removal."""

    @contextmanager
    def held(self) -> Iterator[Self]:
        """Hold the folder's lease. Meanwhile every write here, also by a task, is fenced."""
        try:
            files.make_folder(self.leases)
        except OSError as error:
            raise InputError(
                f"{self.name} cannot be a run's folder: {error.strerror}. Give another --out."
            ) from None
        with (
            lease(self.leases, self.name) as holder,
            files.fenced(self.url, self.work, holder.nonce),
        ):
            self._record = self._read_record()
            yield self

    def recorded(self, key: str) -> Any:
        """Return an entry of run.json, or None."""
        return self._record.get(key)

    def record(self, **values: Any) -> None:
        """Store entries in run.json."""
        self._record |= values
        files.write(f"{self.work}/run.json", json.dumps(self._record, indent=1).encode())

    def claim(self, *names: str) -> None:
        """Record that knndist writes these names. A file of the user's under one is refused."""
        new = [name for name in names if name not in self._record["owned"]]
        present = set(entries(self.url)) if new else set()
        self._absent = set(new) - present
        for name in present.intersection(new):
            if files.contents(self.place(name)):
                raise InputError(
                    f"{self.name}/{name} is in the way, and knndist did not write it. "
                    "Move it, or give another --out."
                )
        if new:
            self.record(owned=self._record["owned"] + new)

    def place(self, name: str) -> str:
        return f"{self.url}/{name}"

    def remove_results(self, claims: list[str]) -> None:
        """Remove an earlier result, metrics.json first, and give up its names except `claims`."""
        absent, self._absent = self._absent, set()
        for name in _RESULTS:
            if name in self._record["owned"] and name not in absent:
                files.remove_store(self.place(name))
        self.record(owned=[n for n in self._record["owned"] if n in claims or n not in _RESULTS])

    def _read_record(self) -> dict[str, Any]:
        url = f"{self.work}/run.json"
        content = files.read(url)
        try:
            record: dict[str, Any] = json.loads("{}" if content is None else content)
        except ValueError:
            raise InputError(
                f"{url} is damaged. Remove {self.name}, or give another --out."
            ) from None
        if record.get("format") == 1:
            record = format1.upgraded_record(record, self.url)
        if record.get("format", RECORD_FORMAT) > RECORD_FORMAT:
            raise InputError(f"{self.name} was written by a later knndist. Upgrade knndist.")
        return {"owned": []} | record | {"format": RECORD_FORMAT}
