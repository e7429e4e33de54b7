"""Digests of a job's labels, by which the report tells whether two results share them."""

import hashlib

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.columns import blocks
from knndist.rows.blocks import LazyRows
from knndist.storage import files


def label_digests(job: Job, train: Dataset, test: Dataset | None) -> dict[str, str | None]:
    """Return a digest for each set. It covers `input.classes`, but not the positive class."""
    if job.command == "search":
        return {}
    merged = sorted((name, sorted(labels)) for name, labels in job.input.classes.items())
    digests: dict[str, str | None] = {}
    for name, dataset in (("train", train), ("test", test)):
        if dataset:
            column = dataset.columns.get("label")
            digests[name] = None if column is None else files.digest([_digest(column), merged])
    return digests


def _digest(column: LazyRows) -> str:
    """Hash the values, in a way that does not depend on their chunks."""
    hashed = hashlib.sha256()
    for _, block in blocks(column):
        if block.dtype.kind in "biuf":
            hashed.update(block.tobytes())
        else:
            text = "\0".join(map(str, block.tolist())) + "\0"
            hashed.update(text.encode(errors="backslashreplace"))
    return hashed.hexdigest()
