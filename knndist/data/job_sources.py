"""The sources that a job names: checking their paths, ingesting and describing them."""

import os
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from knndist.config.job import Input, Job
from knndist.data import ingest
from knndist.data.archives import is_archive
from knndist.data.datasets import Dataset
from knndist.data.formats.batch import Request
from knndist.data.source_set import ListRequest
from knndist.data.source_versions import as_sources, would_read
from knndist.errors import InputError, redacted
from knndist.storage import files
from knndist.storage.run_folder import OUTPUTS
from knndist.storage.trees import is_zarr

if TYPE_CHECKING:
    from knndist.cluster.runner import Runner

_FOR_INGEST = {
    "input": set(Input.model_fields) - {"classes"},
    "search": {"exclude"},
}


def check_paths(job: Job) -> None:
    """Refuse a missing input, or one that the run would change. Call this before any write."""
    others = job.input.train_labels, job.input.test_labels, job.text.vocabulary
    for source in filter(None, (*as_sources(job.train), *as_sources(job.test), *others)):
        if would_read(source, job.out):
            raise InputError(f"{job.out} lies within the input {source}. Give another --out.")
        if any(files.is_within(source, f"{job.out}/{name}") for name in OUTPUTS):
            raise InputError(f"the run would replace its own input, {source}. Give another --out.")


def ingest_source(
    job: Job, runner: "Runner", *, overwrite: bool = False, append: bool = False
) -> dict[str, Any]:
    """Write or append `job.train` to the store `job.out`, and return how it was understood."""
    for section, keys in job.model_dump(exclude_defaults=True, exclude=_FOR_INGEST).items():
        if isinstance(keys, dict) and keys:
            raise InputError(
                f"{section}.{next(iter(keys))} is no part of a store, which holds rows as they "
                "were read. Give it to classify or search instead."
            )
    request, labels = request_for(job.train, job, runner), job.input.train_labels
    with runner.observer.stage("read"):
        if not append:
            return describe_dataset(ingest.ingest(request, job.out, labels, overwrite=overwrite))
        store, appended = ingest.append(request, job.out, labels)
    return describe_dataset(store) | {"appended": asdict(appended)}


def request_for(
    source: str | tuple[str, ...], job: Job, runner: "Runner", like: Dataset | None = None
) -> Request:
    """Return the request to read one source, or several as one set. `like` is the training set."""
    (first, *others), parse = as_sources(source), partial(runner.map_in_processes, "parse")
    return ListRequest(
        first, job, like.schema if like else None, parse, later_sources=tuple(others)
    )


def describe_dataset(dataset: Dataset) -> dict[str, Any]:
    schema = dataset.schema
    kinds = {"word" if schema.kind == "words" else "number": dataset.width - len(schema.categories)}
    kinds["category"] = len(schema.categories)
    return {
        "source": redacted(dataset.name),
        "rows": dataset.rows,
        "columns": {kind: count for kind, count in kinds.items() if count},
        "roles": schema.roles,
        "ignored": list(schema.ignored),
        "cells_filled": schema.missing_values,
        "notes": list(schema.notes),
    }


def may_be_text(job: Job) -> bool:
    """Guess, without reading it, whether the training set is text, which many processes parse."""
    first = as_sources(job.train)[0]
    is_folder = os.path.isdir(first) and not is_zarr(first)  # noqa: PTH112
    return bool(job.input.text) or is_folder or is_archive(first)
