"""Refusing Delta Lake, Iceberg and Hudi tables, whose folders also hold deleted rows."""

import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import product

from knndist.errors import InputError
from knndist.storage.remote import locate

_LOGS = {
    "a Delta Lake": re.compile(r"(^|/)_delta_log/"),
    "an Iceberg": re.compile(r"(^|/)metadata/[^/]+\.metadata\.json(\.gz)?$"),
    "a Hudi": re.compile(r"(^|/)\.hoodie/"),
}
_LOG_FOLDERS = ("_delta_log", "metadata", ".hoodie")
_PARTITIONS = re.compile(r"(/([^/]+=[^/]*|\d+))*$")


def refuse_tables(folders: Collection[str]) -> None:
    """Refuse folders that are a table, or that lie in one as its partitions or its `data`."""
    roots: dict[str, str] = {}
    for folder in folders:
        path = locate(folder)[1].rstrip("/")
        table = _PARTITIONS.sub("", path, count=1)
        roots |= dict.fromkeys([path, table, table.removesuffix("/data")], folder)
    for (root, folder), log in product(roots.items(), _LOG_FOLDERS):
        with suppress(OSError):
            refuse_logs(folder, locate(folder)[0].ls(f"{root}/{log}", detail=False))


def refuse_logs(folder: str, paths: Iterable[str]) -> None:
    """Refuse a folder if one of these paths belongs to the log of a table."""
    for path in paths:
        for kind, log in _LOGS.items():
            if log.search(path):
                raise InputError(
                    f"{folder} holds files of {kind} table, among which may be rows that were "
                    "deleted or replaced. Export the table to Parquet, and give that."
                )
