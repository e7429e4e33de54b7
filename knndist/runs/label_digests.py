"""Digests of a job's labels, by which the report tells whether two results share them."""

import hashlib

from knndist.data.labels.columns import blocks
from knndist.rows.blocks import LazyRows
from knndist.runs.inputs import Inputs
from knndist.storage import files


def label_digests(inputs: Inputs) -> dict[str, str | None]:
    """A digest for each set. It covers `input.classes`, but not the choice of a positive class."""
    if inputs.job.command == "search":
        return {}
    merged = sorted((name, sorted(labels)) for name, labels in inputs.job.input.classes.items())
    digests: dict[str, str | None] = {}
    for name, dataset in (("train", inputs.train), ("test", inputs.test)):
        if dataset:
            column = dataset.columns.get("label")
            digests[name] = None if column is None else files.digest([_digest(column), merged])
    return digests


def _digest(column: LazyRows) -> str:
    """The same for any chunking."""
    hashed = hashlib.sha256()
    for _, block in blocks(column):
        if block.dtype.kind in "biuf":
            hashed.update(block.tobytes())
        else:
            text = "\0".join(map(str, block.tolist())) + "\0"
            hashed.update(text.encode(errors="backslashreplace"))
    return hashed.hexdigest()
