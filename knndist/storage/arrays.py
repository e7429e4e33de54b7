"""Zarr arrays as lazy rows, and the checksummed arrays that knndist writes."""

import json
import math
import uuid
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, Protocol, Self

import numpy as np
import zarr
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, Store
from zarr.buffer.cpu import NDBuffer
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.storage import LocalStore, MemoryStore, StorePath, WrapperStore

from knndist.errors import DamageError, InputError, KnndistError
from knndist.rows.blocks import Array, spans
from knndist.storage import files, updates, versions
from knndist.storage.views import Window, Windowed, as_slice, tiles
from knndist.storage.zarr_store import ZarrStore

FORMAT = 1
"""The version of every layout that knndist writes."""

MARK = "knndist"
"""The attribute that marks the groups and arrays that knndist wrote."""

CHUNK_BYTES = 4 << 20
DECODED_BYTES = 8 << 20
"""The most that one read decodes at once, unless a single stored chunk is larger."""

SHORT_TEXT_BYTES = 32
"""The assumed size of a text, unless it is known to be longer."""

Group = zarr.Group
ZarrArray = zarr.Array[Any]


class _StrictStore(WrapperStore[Store]):
    """Raises an error for a missing chunk, which Zarr would read as the fill value."""

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        found = await self._store.get(key, prototype, byte_range)
        if found is None:
            raise FileNotFoundError("it is missing")
        return found


@dataclass(frozen=True)
class StoredArray(Windowed):
    """A rectangle of a Zarr array."""

    array: ZarrArray

    @classmethod
    def of(cls, array: ZarrArray) -> Self:
        return cls(array, window=tuple(map(range, array.shape)))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        return self.array.chunks

    @property
    def url(self) -> str:
        return f"{self.array.store}/{self.array.path}".removeprefix("file://").rstrip("/")

    def __dask_tokenize__(self) -> object:
        """Return a token that changes when the array does. This lists a user's array."""
        store, window = self.array.store, [(axis.start, axis.stop) for axis in self.window]
        if isinstance(store, ZarrStore) and store.token:  # No other run can change it.
            return self.url, window, id(self.array)
        if not isinstance(store, ZarrStore | LocalStore) or versions.is_http(self.url):
            return uuid.uuid4().hex
        return self.url, window, versions.version(versions.list_files(self.url))

    def read(self) -> Array:
        try:
            return self._decode(self.window)
        except (MemoryError, KnndistError):
            raise
        except Exception:  # Each codec has exceptions of its own.
            if rechunked := self._rechunked():
                return rechunked.read().astype(self.dtype, copy=False)
            self._report_damaged_chunk()
            raise

    def write(self, values: Array) -> None:
        """Fill the window. Concurrent writers must keep to whole chunks."""
        keeping_zeros = self.array.with_config({"write_empty_chunks": True})
        keeping_zeros[_slices(self.window)] = values

    def is_intact(self) -> bool:
        """Return whether every chunk of the window exists and passes its checksum."""
        try:
            self.read()
        except DamageError:
            return False
        return True

    def has_chunks(self) -> bool:
        """Return whether any chunk of this array, which knndist created, has been written."""
        return bool(files.contents(f"{self.url}/c"))

    def _rechunked(self) -> Self | None:
        """Open the array again if an append has since given it other chunks or a wider type."""
        if MARK not in self.array.attrs:
            return None
        with suppress(InputError):
            open_node(self.url.rpartition("/")[0])  # This waits for an append to end.
            new = open_node(self.url)
            if (
                isinstance(new, zarr.Array)
                and own_metadata(new).get("extended")
                and (new.chunks, new.dtype) != (self.array.chunks, self.dtype)
            ):
                return replace(self, array=new)
        return None

    def _decode(self, window: Window) -> Array:
        array = self.array
        if MARK in array.attrs:  # knndist writes every chunk, so a missing one is damage.
            strict = StorePath(_StrictStore(array.store), array.path)
            array = zarr.Array(zarr.AsyncArray(array.metadata, strict))
        parts = list(tiles(window, _tile(array.chunks, window, self.dtype.itemsize)))
        if len(parts) < 2:
            return np.asarray(array[_slices(window)])
        values = np.empty(tuple(map(len, window)), self.dtype)
        for tile in parts:
            within = tuple(axis[cut] for axis, cut in zip(window, tile, strict=True))
            array.get_basic_selection(_slices(within), out=NDBuffer.from_numpy_array(values[tile]))
        return values

    def _report_damaged_chunk(self) -> None:
        """Raise DamageError for the first chunk of the window that is missing or corrupt."""
        sizes = self.array.chunks
        touched = (
            range(axis.start // size, math.ceil(axis.stop / size))
            for axis, size in zip(self.window, sizes, strict=True)
        )
        for place in product(*touched):
            corner = (
                range(at * size, at * size + 1) for at, size in zip(place, sizes, strict=True)
            )
            try:
                self._decode(tuple(corner))
            except (MemoryError, KnndistError):
                raise
            except Exception as error:
                if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                    return
                cause = "it is missing" if isinstance(error, OSError) else "it does not decode"
                raise DamageError(
                    f"{self.url}/{self.array.metadata.encode_chunk_key(place)} is damaged: "
                    f"{cause}. Restore the store, or make it again from its source.",
                    self.url,
                ) from None


def _tile(chunk: tuple[int, ...], window: Window, itemsize: int) -> list[int]:
    """Return the shape to decode at once. Left alone, Zarr decodes ten chunks of any size."""
    room, sizes = max(1, DECODED_BYTES // (math.prod(chunk) * itemsize)), list[int]()
    if room >= 10:
        return [max(1, axis.stop) for axis in window]
    for size, axis in zip(chunk[::-1], window[::-1], strict=True):
        count = max(1, min(room, math.ceil(axis.stop / size)))
        sizes.insert(0, size * count)
        room //= count
    return sizes


def _slices(window: Window) -> tuple[slice, ...]:
    return tuple(map(as_slice, window))


def open_node(
    url: str, *, writable: bool = False, zarr_format: Literal[2, 3] | None = None
) -> Group | ZarrArray | None:
    """Return the Zarr group or array at `url`, or None if there is none."""
    store = ZarrStore.at(url, read_only=not writable)
    try:
        content = None if zarr_format == 2 else files.read(f"{store}/zarr.json")
        if content is None:
            mode: Literal["r", "r+"] = "r+" if writable else "r"
            return None if zarr_format == 3 else zarr.open(store, mode=mode, zarr_format=2)
        node = _node(StorePath(store), json.loads(content))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except KnndistError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise DamageError(f"{url}: its Zarr metadata cannot be read ({error}).", url) from None
    if updates.is_pending(node.attrs):
        updates.wait_for(files.absolute(url))
        return open_node(url, writable=writable)
    if (version := own_metadata(node).get("format", FORMAT)) > FORMAT:
        raise InputError(f"{url} has format {version}, from a later knndist. Upgrade knndist.")
    return node


def _node(path: StorePath, described: dict[str, Any]) -> Group | ZarrArray:
    """Build a node from its zarr.json. `zarr.open` would ask for five more files, one by one."""
    if described["node_type"] == "array":
        return zarr.Array.from_dict(path, described)
    return zarr.Group(zarr.AsyncGroup.from_dict(path, described))


def reopen(url: str, *names: str) -> tuple[Group, list[StoredArray]] | None:
    """Open a knndist group and these arrays for writing. Return None if any is missing or torn."""
    with suppress(DamageError):
        if isinstance(group := open_node(url, writable=True, zarr_format=3), Group):
            nodes = [open_node(f"{url}/{name}", writable=True, zarr_format=3) for name in names]
            arrays = [StoredArray.of(node) for node in nodes if isinstance(node, zarr.Array)]
            return (group, arrays) if len(arrays) == len(names) else None
    return None


def is_zarr_array(value: object) -> bool:
    return isinstance(value, zarr.Array)


class _Attributed(Protocol):
    @property
    def attrs(self) -> Mapping[str, Any]: ...


def own_metadata(node: _Attributed) -> dict[str, Any]:
    """Return what knndist recorded on a group or array. It is empty for a user's own."""
    metadata = node.attrs.get(MARK)
    return dict(metadata) if isinstance(metadata, Mapping) else {}


def record_metadata(node: Group | ZarrArray, **metadata: Any) -> None:
    node.attrs[MARK] = own_metadata(node) | metadata


def create_group(url: str, **metadata: Any) -> Group:
    """Create a marked group. The caller must first remove whatever knndist wrote at `url`."""
    store, attributes = ZarrStore.at(url), {MARK: {"format": FORMAT, **metadata}}
    described = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    files.write(f"{store}/zarr.json", json.dumps(described, indent=2).encode(), store.token)
    store.created = set()
    return zarr.Group(zarr.AsyncGroup.from_dict(StorePath(store), described))


def create_array(
    group: Group,
    name: str,
    shape: tuple[int, ...],
    dtype: Any,
    *,
    chunks: tuple[int, ...] | None = None,
    fill_value: Any = None,
    **metadata: Any,
) -> StoredArray:
    """Create or replace an array, with a checksum on each chunk. For text, `dtype` is `str`."""
    compression = [ZstdCodec(level=1)] if dtype is str else []  # Numbers are left raw, for speed.
    # Zarr writes the metadata to memory, since on a store it would first probe every parent.
    written: dict[str, Buffer] = {}
    template = zarr.create_array(
        MemoryStore(written),
        shape=shape,
        dtype=dtype,
        chunks=chunks
        or fitting_chunks(shape, SHORT_TEXT_BYTES if dtype is str else np.dtype(dtype).itemsize),
        fill_value=fill_value,
        compressors=[*compression, Crc32cCodec()],
        attributes={MARK: {"format": FORMAT, **metadata}},
    )
    path, store = group.store_path / name, group.store
    assert isinstance(store, ZarrStore)
    if store.created is None or path.path in store.created:
        files.remove(f"{store}/{path.path}", store.token)
    else:
        store.created.add(path.path)
    files.write(f"{store}/{path.path}/zarr.json", written["zarr.json"].to_bytes(), store.token)
    return StoredArray.of(zarr.Array(zarr.AsyncArray(template.metadata, path)))


def fitting_chunks(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    """Return a chunk shape of about CHUNK_BYTES, of whole rows unless few of them would fit."""
    cells = CHUNK_BYTES // itemsize
    widths = tuple(max(1, min(width, cells // 64)) for width in shape[1:])
    return (max(1, min(shape[0], cells // math.prod(widths))), *widths)


def text_bytes(texts: Array) -> int:
    """Return the mean memory that one of these texts takes: its UTF-8, and NumPy's 16 bytes."""
    texts = texts.ravel()
    joined = ("".join(map(str, texts[span].tolist())) for span in spans(len(texts), 4096))
    total = sum(len(text.encode(errors="replace")) for text in joined)
    return 16 + total // max(1, len(texts))
