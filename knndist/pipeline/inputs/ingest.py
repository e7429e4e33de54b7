"""From any source to a data set in Zarr."""

import logging
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace

import numpy as np

from knndist.errors import InputError, redacted
from knndist.readers import formats, sources
from knndist.readers.batch import Batch, Request
from knndist.readers.labels import read_labels
from knndist.rows import LazyRows, is_sparse
from knndist.schema import Role, Schema, asked_roles, find_column
from knndist.storage import anndata, files, trees
from knndist.storage.datasets import (
    Choice,
    Dataset,
    as_dataset,
    check_length,
    features_stamp,
    open_dataset,
)
from knndist.storage.views import TEXT, Column, Sliceable
from knndist.storage.writing import (
    DatasetWriter,
    finished_facts,
    is_untouched,
    new_dataset,
    sole_writer,
)

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 3.0

Pieces = Generator[Batch | Dataset, None, Schema]
"""Consecutive features with their other columns, and then what they all mean."""


def ingest(
    request: Request, store: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """Write any source as a store of our own. `labels` is a file with one label for each row."""
    _refuse_wrong_paths(request.source, labels)
    if files.is_within(store, request.source):
        raise InputError(f"{store} lies within its source, {request.source}. Give another place.")
    with sole_writer(store):
        source = files.digest(files.absolute(request.source))
        if not overwrite and finished_facts(store).get("recipe", source) != source:
            raise InputError(f"{store} holds other data. Give another place, or add --overwrite.")
        _write(request, store, labels, labelled=labels is not None, recipe=source)
        return _stored(request, store)


def dataset(
    request: Request, scratch: str, labels: str | None = None, *, overwrite: bool = False
) -> Dataset:
    """A Zarr source where it lies; any other by way of `scratch`, which a rerun uses again."""
    _refuse_wrong_paths(request.source, labels)
    labelled = labels is not None
    if trees.is_zarr(sources.resolved(request.source)):
        found = open_dataset(request.source, _choice(request, labelled=labelled))
        assert found is not None
        _refuse_column_settings(found, request)
        _refuse_idle_label(found.schema, request)
    else:
        url, recipe = files.absolute(scratch), _recipe(request, labelled=labelled)
        if overwrite or finished_facts(url).get("recipe") != recipe or not is_untouched(url):
            _write(request, scratch, None, labelled=labelled, recipe=recipe)
        found = _stored(request, scratch)
    if labels is None:
        return found
    return replace(found, columns=found.columns | {"label": _label_column(labels, found.rows)})


def source_stamp(source: str) -> str:
    """Changes when the files behind the features do. It reads no data, and refuses a wrong path."""
    places = [files.absolute(match) for match in sources.matches(source)]
    stamps = [features_stamp(url) if trees.is_zarr(url) else files.stamp(url) for url in places]
    return files.digest([redacted(files.absolute(source)), stamps])


def _refuse_wrong_paths(*paths: str | None) -> None:
    for path in filter(None, paths):
        sources.matches(path)


def _recipe(request: Request, *, labelled: bool) -> str:
    """All that decides what a store holds."""
    job, like = request.job, request.like
    return files.digest(
        [
            source_stamp(request.source),
            files.stamp(*filter(trees.is_zarr, sources.matches(request.source))),  # their labels
            job.input.model_dump(exclude={"classes", "train_labels", "test_labels"}),
            _choice(request, labelled=labelled).roles,
            like and like.model_dump(),
        ]
    )


def _stored(request: Request, store: str) -> Dataset:
    found = open_dataset(store)
    assert found is not None
    return replace(found, name=request.source, stamp=finished_facts(files.absolute(store))["stamp"])


def _write(
    request: Request, store: str, labels: str | None, *, labelled: bool, recipe: str | None = None
) -> None:
    with new_dataset(store) as writer, closing(_pieces(request, labelled=labelled)) as pieces:
        schema = _pour(pieces, writer, request.source, skip="label" if labels else None)
        _refuse_idle_label(schema, request)
        if not writer.rows or not writer.width:
            lacking = "features" if writer.rows else "rows"
            raise InputError(f"{request.source} is empty: it has no {lacking}. Check the file.")
        if labels is not None:
            column = _label_column(labels, writer.rows)
            check_length(request.source, writer.rows, "label", column)
            writer.append_columns({"label": column})
        writer.finish(schema, recipe=recipe, features=request.job.input.feature_array)


def _pour(batches: Pieces, writer: DatasetWriter, name: str, skip: Role | None) -> Schema:
    told = time.monotonic()
    while True:
        try:
            batch = next(batches)
        except StopIteration as end:
            schema: Schema = end.value
            return schema
        writer.append(
            batch.features, {role: batch.columns[role] for role in batch.columns if role != skip}
        )
        if time.monotonic() - told > PROGRESS_SECONDS:
            told = time.monotonic()
            log.info("Reading %s: %s rows so far", redacted(name), f"{writer.rows:,}")


def _pieces(request: Request, *, labelled: bool) -> Pieces:
    parts = sources.matches(request.source)
    if not all(map(trees.is_zarr, parts)):
        parts = sources.parts(request.source)
        if not all(sources.suffix(part) in trees.SUFFIXES for part in parts):
            return formats.read(request)
    return _arrays(parts, request, _choice(request, labelled=labelled))


def _arrays(parts: list[str], request: Request, choice: Choice) -> Pieces:
    """Handles in place of batches: the writer copies them in tiles, however wide the rows."""
    first, gaps = None, 0
    for part in parts:
        with _open_arrays(part) as node:
            found = as_dataset(node, part, choice)
            _refuse_column_settings(found, request)
            first = first or found
            for aspect, same in _likeness(first, found).items():
                if not same:
                    raise InputError(
                        f"{part} and {first.name} differ in their {aspect}, so they are not "
                        "parts of one data set. Give a pattern that matches only the parts."
                    )
            gaps += found.schema.gaps
            yield found
    assert first is not None
    return first.schema.model_copy(update={"gaps": gaps})


def _likeness(one: Dataset, other: Dataset) -> dict[str, bool]:
    return {
        f"width ({other.width:,} and {one.width:,})": one.width == other.width,
        "sparseness": is_sparse(one.features) == is_sparse(other.features),
        "column names": one.schema.names == other.schema.names,
        "categories": one.schema.categories == other.schema.categories,
        "having labels or ids": one.columns.keys() == other.columns.keys(),
    }


@contextmanager
def _open_arrays(url: str) -> Iterator[trees.Node]:
    if trees.is_zarr(url) and (node := trees.open_zarr(files.absolute(url), url)) is not None:
        yield node
        return
    with sources.on_disk(url) as path, trees.open_file(path, sources.suffix(url), url) as node:
        yield node


def _choice(request: Request, *, labelled: bool) -> Choice:
    roles = asked_roles(request.job)
    if labelled:
        roles.pop("label", None)
    return Choice(request.job.input.feature_array, roles, optional=request.like is not None)


def _refuse_column_settings(found: Dataset, request: Request) -> None:
    """Arrays are used whole. To pass over `input.ignore` in silence could leak the label."""
    schema, settings = found.schema, request.job.input
    if request.like is not None or schema.kind == "words":
        return
    if not settings.ignore and not settings.categorical:
        return
    names = found.feature_names
    heading = schema.heading or names
    numbers = {name for place, name in enumerate(names) if place not in schema.categories}
    for key, unfit in (("ignore", set(names)), ("categorical", numbers)):
        for asked in getattr(settings, key):
            if (place := find_column(asked, heading)) is not None and heading[place] in unfit:
                raise InputError(
                    f"input.{key} names {asked!r}, but {found.name} holds arrays, which are used "
                    "as they are. Set it when the table is ingested, or change the array."
                )


def _refuse_idle_label(schema: Schema, request: Request) -> None:
    """Documents have no columns. The other set may be a table, so the last one read decides."""
    job, like = request.job, request.like
    if job.input.label is None or (job.test and like is None):
        return
    if any(one.kind != "words" or one.heading for one in (schema, like) if one):
        return
    if job.input.label != (like or schema).roles.get("label"):
        raise InputError(
            f"--label names {job.input.label!r}, but {job.train} has no columns: the class of a "
            "mail or a text is its folder or mbox. Drop --label, or input.label from the job."
        )


def _label_column(source: str, rows: int) -> LazyRows:
    if not trees.is_zarr(source) and sources.suffix(source) not in trees.SUFFIXES:
        return Column(source, Sliceable.holding(np.array(read_labels(source, rows), TEXT)))
    with _open_arrays(source) as node:
        if isinstance(node, trees.Tree) and anndata.encoding(node) != "categorical":
            column = anndata.member(node, "y")
        else:
            column = anndata.column(node, source)
        return Column(source, Sliceable.holding(column.read()))
