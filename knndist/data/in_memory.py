"""Reading a source into memory, with no store: for small predictions and for Python callers."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from scipy.sparse import csr_array

from knndist.data.array_sources import choice_for, open_arrays
from knndist.data.datasets import Dataset
from knndist.data.formats import registry
from knndist.data.formats.arrays.objects import column_node
from knndist.data.formats.batch import Batch, Request, WithSchema
from knndist.data.formats.label_lines import as_labels, label_cells
from knndist.data.labels.stored_files import label_array
from knndist.data.reading import read_source
from knndist.data.schema import Role, Schema
from knndist.data.sources import EmptySourceError
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse, load, spans, stack_blocks
from knndist.storage import anndata, files, trees
from knndist.storage.appending import concatenate
from knndist.storage.remote import locate
from knndist.storage.views import TEXT, Column, Sliceable

STANDARD_INPUT = "-"

_STANDARD_INPUT_URL = "memory://stdin"

K = TypeVar("K")


def is_path(given: object) -> bool:
    """Return whether a caller gave the location of data, and not the data."""
    return isinstance(given, str | os.PathLike)


def read_in_memory(request: Request, labels: Any = None) -> Dataset:
    """Read any source, `request.data`, or `-` for standard input, without writing to the disk.

    `labels` has one label for each row, as a list, an array, a series or the path of a file. An
    empty test set gives a data set with no rows. The result has no digest; see `content_digest`.
    """
    name, choice = request.source, choice_for(request, labeled=labels is not None)
    try:
        with _with_standard_input(request) as request:
            reader = WithSchema(read_source(request, choice))
            batches = [_loaded(one, keep_lazy=request.data is not None) for one in reader]
    except EmptySourceError:
        if request.like is None:
            raise
        batches = []
    if not batches:
        return empty_dataset(name, request.like)
    if len(batches) == 1 and isinstance(batches[0], Dataset):
        found = batches[0]
    else:
        found = Dataset(
            name,
            _stack_features([load(batch.features) for batch in batches], name),
            schema=reader.schema,
            columns=_stack_columns([batch.columns for batch in batches], name),
            details=_stack_columns([batch.details for batch in batches], name),
        )
    if not found.width and found.schema.kind != "words":
        raise EmptySourceError(f"{name} is empty: it has no features. Check its columns.")
    given_as_text = _text_roles(request.data, found.schema)
    if labels is not None:
        column = _label_column(labels, found.rows, request.job.input.encoding)
        found = replace(found, columns=found.columns | {"label": column})
        given_as_text -= {"label"}
        if not is_path(labels) and _holds_strings(labels):
            given_as_text.add("label")
    text_roles = tuple(sorted(given_as_text))
    return replace(found, schema=found.schema.model_copy(update={"text_roles": text_roles}))


def _text_roles(data: Any, schema: Schema) -> set[Role]:
    """Return the roles whose columns hold strings, if `data` is a data frame or an Arrow table."""
    if data is None or not schema.heading:
        return set()
    names = [*map(str, getattr(data, "column_names", getattr(data, "columns", ())))]
    return {
        role
        for role, name in schema.roles.items()
        if name in names and _holds_strings(_column_at(data, names.index(name)))
    }


def _column_at(data: Any, place: int) -> Any:
    if hasattr(data, "iloc"):
        return data.iloc[:, place]
    return data.column(place) if hasattr(data, "column_names") else data[:, place]


def _holds_strings(column: Any) -> bool:
    """Judge by the first values, of which some may be missing."""
    return any(isinstance(value, str) for value in np.asarray(column[:1000], object).ravel())


def content_digest(dataset: Dataset) -> str:
    """Return a digest of a data set's features and of what they mean."""
    digest = hashlib.sha256()
    for span in spans(dataset.rows, max(1, 2**20 // max(dataset.width, 1))):
        block = dataset.features[span].read()
        parts = (
            [block] if isinstance(block, np.ndarray) else [block.data, block.indices, block.indptr]
        )
        for part in parts:
            digest.update(np.ascontiguousarray(part).data)
    meaning = dataset.schema.model_dump(include={"kind", "names", "categories", "text"})
    features = dataset.features
    return files.digest([meaning, features.shape, features.dtype.str, digest.hexdigest()])


@contextmanager
def _with_standard_input(request: Request) -> Iterator[Request]:
    """Replace the source `-` by a file in memory, since readers open a file more than once."""
    if request.source != STANDARD_INPUT or request.data is not None:
        yield request
        return
    if not (content := sys.stdin.buffer.read()):
        raise EmptySourceError("standard input is empty.")
    filesystem, path = locate(_STANDARD_INPUT_URL)
    filesystem.pipe_file(path, content)
    try:
        yield replace(request, source=_STANDARD_INPUT_URL)
    finally:
        filesystem.rm_file(path)


def _loaded(part: Batch | Dataset, *, keep_lazy: bool) -> Batch | Dataset:
    """Read the arrays of a file now, since it is closed when the next one is opened."""
    if isinstance(part, Batch) or keep_lazy:
        return part
    return Dataset(
        part.name,
        _stack_features([part.features.read()], part.name),
        schema=part.schema,
        columns=_stack_columns([part.columns], part.name),
        details=_stack_columns([part.details], part.name),
    )


def empty_dataset(name: str, like: Schema | None) -> Dataset:
    """Return a test set with no rows, and the columns of its training set."""
    if like is None:
        raise EmptySourceError(f"{name} is empty: it has no rows. Check the file.")
    roles = {role: column for role, column in like.roles.items() if role == "id"}
    schema = like.model_copy(update={"roles": roles, "missing_values": 0, "notes": (), "files": ()})
    block = np.empty((0, len(like.names or ())), np.float32)
    no_texts = Sliceable.holding(np.empty(0, TEXT))
    return Dataset(
        name,
        _stack_features([block if like.kind == "table" else csr_array(block)], name),
        schema=schema,
        columns=dict.fromkeys(roles, no_texts),
        details=dict.fromkeys(
            ("message_id", "sender", "subject") if like.has_mail else (), no_texts
        ),
    )


def _stack_features(blocks: list[Block], name: str) -> LazyRows:
    if not is_sparse(blocks[0]):
        return Sliceable.holding(concatenate(blocks))
    width = max(block.shape[1] for block in blocks)
    for block in blocks:
        block.resize((block.shape[0], width))
    return anndata.sparse_rows(anndata.csr_group(name, stack_blocks(blocks)))


def _stack_columns(parts: Sequence[Mapping[K, Any]], name: str) -> dict[K, LazyRows]:
    stacked = {key: concatenate([load(part[key]) for part in parts]) for key in parts[0]}
    return {key: Column(f"{name}'s {key}", Sliceable.holding(stacked[key])) for key in stacked}


def _label_column(labels: Any, rows: int, encoding: str | None) -> LazyRows:
    if not is_path(labels):
        return Column("y", column_node(labels))
    url = os.fspath(labels)
    if trees.is_zarr(url) or registry.holds_arrays(url):
        with open_arrays(url) as node:
            return Column(url, Sliceable.holding(label_array(node, url).read()))
    cells: Array = np.concatenate([np.empty(0, TEXT), *label_cells(url, encoding)])
    return Column(url, as_labels(Sliceable.holding(cells), rows))
