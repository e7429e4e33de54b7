"""Sources that hold arrays: Zarr stores, the registry's array formats, and objects in memory."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

import numpy as np

from knndist.data.archives import file_behind, member_path
from knndist.data.datasets import ArraySelection, Dataset, are_all_features, as_dataset
from knndist.data.formats import registry
from knndist.data.formats.arrays.objects import as_node
from knndist.data.formats.batch import Request
from knndist.data.schema import Schema, asked_roles, find_column
from knndist.errors import InputError, quoted_list
from knndist.rows.blocks import is_sparse
from knndist.storage import files, trees
from knndist.storage.chunks import refuse_missing_rows


def choice_for(request: Request, *, labeled: bool) -> ArraySelection:
    """Return the arrays that a job asks for. `labeled` says that a label file is given."""
    settings, roles = request.job.input, asked_roles(request.job)
    if labeled:
        roles.pop("label", None)
    return ArraySelection(
        settings.feature_array,
        roles,
        optional=request.like is not None,
        fill_missing=settings.missing_chunks == "fill",
        packed_bits=settings.packed_bits,
    )


@contextmanager
def open_arrays(url: str) -> Iterator[trees.Node]:
    """Open a Zarr store, a file of arrays, or a member of such a file as in `ann.hdf5/train`."""
    if trees.is_zarr(url) and (node := trees.open_zarr(files.absolute(url), url)) is not None:
        yield node
        return
    file, path = file_behind(url), member_path(url)
    if (entry := registry.array_format(file)) is None:
        raise InputError(f"{url} holds no arrays. Check the path.")
    with entry.open(file) as root:
        yield _member(root, path, file) if path else root


def _member(root: trees.Node, path: str, file: str) -> trees.Node:
    if not isinstance(root, trees.Tree):
        raise InputError(f"{file} holds one array, so it has no member {path!r}. Give {file}.")
    if (node := root.get(path)) is None:
        raise InputError(f"{file} has no member {path!r}. It holds {quoted_list(root.members())}.")
    return node


def read_parts(
    parts: Sequence[str], request: Request, choice: ArraySelection
) -> Generator[Dataset, None, Schema]:
    """Yield each part as a lazy data set, after checking that it matches the first."""
    first, missing = None, 0
    for part in parts:
        given = None if request.data is None else nullcontext(as_node(request.data, part))
        with given or open_arrays(part) as node:
            found = as_dataset(node, part, choice)
            refuse_column_settings(found, request)
            if not choice.fill_missing:
                refuse_missing_rows(found.features, part)
            first = first or found
            for aspect, same in _shared_properties(first, found).items():
                if not same:
                    raise InputError(
                        f"{part} and {first.name} differ in their {aspect}, so they are not "
                        "parts of one data set. Give a pattern that matches only the parts."
                    )
            missing += found.schema.missing_values
            yield found
    assert first is not None
    return first.schema.model_copy(update={"missing_values": missing})


def _shared_properties(one: Dataset, other: Dataset) -> dict[str, bool]:
    """Return, for each property that parts must share, whether these two do."""
    return {
        f"width ({other.width:,} and {one.width:,})": one.width == other.width,
        "sparseness": is_sparse(one.features) == is_sparse(other.features),
        "column names": one.schema.names == other.schema.names,
        "categories": one.schema.categories == other.schema.categories,
        "columns of times": one.schema.times.keys() == other.schema.times.keys(),
        "having labels or ids": one.columns.keys() == other.columns.keys(),
    }


def refuse_column_settings(found: Dataset, request: Request) -> None:
    """Refuse keys that choose columns, since arrays are used whole.

    Silently passing over `input.ignore` could leave the label among the features.
    """
    schema, settings = found.schema, request.job.input
    if len(settings.features) > 1 and not are_all_features(settings.features, schema):
        raise InputError(
            f"input.features names {quoted_list(settings.features)}, but {found.name} holds "
            "arrays, which are used whole. Name one array, or choose columns when a table is "
            "ingested."
        )
    if request.like is not None or schema.kind == "words":
        return
    if not settings.ignore and not settings.categorical:
        return
    names = found.feature_names
    heading = schema.heading or names
    numbers = {name for position, name in enumerate(names) if position not in schema.categories}
    for key, affected in (("ignore", set(names)), ("categorical", numbers)):
        for asked in getattr(settings, key):
            if (position := find_column(asked, heading)) is not None and heading[
                position
            ] in affected:
                raise InputError(
                    f"input.{key} names {asked!r}, but {found.name} holds arrays, which are used "
                    "as they are. Set it when the table is ingested, or change the array."
                )


def with_note_on_packed_bytes(found: Dataset) -> Dataset:
    """Add a note if an array's first rows hold bytes above 1, which may be packed fingerprints."""
    rows, schema = found.features, found.schema
    if rows.dtype != np.uint8 or is_sparse(rows) or schema.names or schema.unpacked_bits:
        return found
    if rows[: max(1, 2**16 // found.width)].read().max() <= 1:
        return found
    note = (
        "It has bytes above 1, and the metric only tells zero from nonzero. If each byte packs "
        "eight bits, add --set input.packed_bits=true."
    )
    return replace(found, schema=schema.model_copy(update={"notes": (*schema.notes, note)}))
