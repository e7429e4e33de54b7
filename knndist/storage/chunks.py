"""Which chunks of a user's Zarr array exist. Zarr reads an absent one as its fill value."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import product
from typing import Any, cast

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.codecs import BytesCodec, Crc32cCodec, ShardingCodec
from zarr.core.sync import collect_aiterator, sync  # These are the only private names in use.
from zarr.storage import LocalStore

from knndist.errors import DamageError, InputError
from knndist.rows.blocks import Array, LazyRows
from knndist.storage import versions
from knndist.storage.arrays import StoredArray, ZarrArray, own_metadata
from knndist.storage.sparse import SparseRows
from knndist.storage.zarr_store import ZarrStore

MIN_REFUSED_VALUES = 1000
"""Zarr does not write a chunk of zeros, and a few rows of zeros are ordinary."""

_ABSENT = 2**64 - 1
"""The offset that a shard's index gives for a chunk that it does not hold."""

Keys = Callable[[StoredArray], Collection[str]]
"""Returns the names of the files that an array has."""


def stored_arrays(rows: LazyRows) -> list[StoredArray]:
    """Return the Zarr arrays that these rows are read from."""
    if isinstance(rows, StoredArray):
        return [rows]
    parts = (part for part in vars(rows).values() if isinstance(part, LazyRows))
    return [array for part in parts for array in stored_arrays(part)]


def list_array(stored: StoredArray) -> versions.Listing:
    """List an array's metadata and chunks, with one listing wherever the store can give one."""
    if not versions.is_http(stored.url):
        return versions.list_files(stored.url)
    metadata = ["zarr.json"] if stored.array.metadata.zarr_format == 3 else [".zarray", ".zattrs"]
    return versions.probe_files(stored.url, [*metadata, *file_keys(stored.array)])


def present_keys(stored: StoredArray) -> Collection[str]:
    """Return the names of an array's files, in any Zarr store that a Python caller may pass."""
    array = stored.array
    if isinstance(array.store, ZarrStore | LocalStore):
        return list_array(stored)
    prefix, listed = f"{array.path}/".lstrip("/"), set[str]()
    if array.store.supports_listing:
        with suppress(FileNotFoundError):
            keys = collect_aiterator(array.store.list_prefix(prefix))
            listed = {key.removeprefix(prefix) for key in keys}
    if listed & {"zarr.json", ".zarray"}:  # Otherwise the listing is no use, as over HTTP.
        return listed
    return {key for key in file_keys(array) if sync(array.store.exists(prefix + key))}


def refuse_missing_rows(features: LazyRows, name: str, keys: Keys = present_keys) -> None:
    """Raise InputError if absent chunks make up whole rows, as in a store that was half copied."""
    height, width = features.shape
    for stored in stored_arrays(features):
        if own_metadata(stored.array) or not math.prod(stored.shape):
            continue  # Reading a store of ours reports each missing chunk as damage.
        if isinstance(features, SparseRows) and stored is features.indices and width == 1:
            continue  # Every index is 0, so none needs to be written.
        step, length = stored.stored_chunk[0], stored.shape[0]
        starts = step * np.flatnonzero(~_written_bands(stored.array, keys(stored)))
        # The arrays of a sparse matrix are not as long as it is, so its rows are estimated.
        rows = math.ceil(int(np.minimum(step, length - starts).sum()) * height / length)
        if rows * width >= MIN_REFUSED_VALUES:
            raise InputError(
                f"{name} lacks the chunks for {rows:,} of its {height:,} rows, beginning at index "
                f"{starts[0]:,} of {stored.url}. If it was copied or written only in part, "
                f"complete it. If the fill value, {stored.array.fill_value}, is meant there, set "
                'input.missing_chunks = "fill" (for kneighbors, missing_chunks="fill").'
            )


def file_keys(array: ZarrArray) -> dict[str, tuple[int, ...]]:
    """Return the name and grid position of every chunk file, or shard, that the array can have."""
    sizes = zip(array.shape, array.shards or array.chunks, strict=True)
    grid = product(*(range(math.ceil(length / size)) for length, size in sizes))
    return {array.metadata.encode_chunk_key(place): place for place in grid}


def _written_bands(array: ZarrArray, present: Collection[str]) -> Array:
    """Flag each band of rows, one chunk high, in which at least one chunk exists."""
    per_file = (array.shards or array.chunks)[0] // array.chunks[0]
    bands = math.ceil(array.shape[0] / array.chunks[0])
    written = np.zeros((math.ceil(bands / per_file), per_file), bool)
    found = {key: place[0] for key, place in file_keys(array).items() if key in present}
    if per_file == 1:
        written[list(found.values())] = True
    else:
        flags = versions.in_threads(lambda key: _bands_in_shard(array, key), found)
        for shard, held in zip(found.values(), flags, strict=True):
            written[shard] |= held
    return written.ravel()[:bands]


def _bands_in_shard(array: ZarrArray, key: str) -> Array:
    """Read a shard's index, which holds an offset and a length for each of its chunks."""
    assert array.shards is not None
    counts = [shard // chunk for shard, chunk in zip(array.shards, array.chunks, strict=True)]
    codec = next(iter(getattr(array.metadata, "codecs", ())), None)
    if not isinstance(codec, ShardingCodec) or codec.index_codecs != (BytesCodec(), Crc32cCodec()):
        return np.ones(counts[0], bool)
    size = 16 * math.prod(counts) + 4
    at_end = cast(Any, codec.to_dict())["configuration"]["index_location"] == "end"
    request = SuffixByteRequest(size) if at_end else RangeByteRequest(0, size)
    shard = array.store_path / key
    index = sync(shard.get(default_buffer_prototype(), request))
    if index is None or len(index) < size:
        raise DamageError(f"{shard} is damaged: it is cut short. Copy it again.", str(shard))
    if len(index) > size:  # A web server may ignore the range and send the whole shard.
        index = index[-size:] if at_end else index[:size]
    offsets = np.frombuffer(index.to_bytes()[:-4], "<u8")[::2]
    return np.asarray((offsets.reshape(counts[0], -1) != _ABSENT).any(axis=1))
