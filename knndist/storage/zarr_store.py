"""Zarr on top of our own file operations, so that it shares their retries and fencing."""

import builtins
from asyncio import to_thread
from collections.abc import AsyncIterator, Iterable
from typing import Self
from urllib.parse import urlsplit

from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store

from knndist.config.job import is_local
from knndist.storage import files
from knndist.storage.remote import credentials_in_url

_Ranges = Iterable[tuple[str, ByteRequest | None]]
_Buffers = list[Buffer | None]


class ZarrStore(Store):
    """A store that is pickled as its URL. Each process finds credentials in its environment."""

    supports_writes = supports_deletes = supports_listing = True

    def __init__(
        self, url: str, token: files.FencingToken | None, *, read_only: bool = False
    ) -> None:
        super().__init__(read_only=read_only)
        self._url, self.token = url, token
        self.created: builtins.set[str] | None = None
        """If the store was empty when this was made, the arrays that were created in it since."""

    @classmethod
    def at(cls, url: str, *, read_only: bool = False) -> Self:
        url = files.absolute(url)
        if not is_local(url) and urlsplit(url).password:
            raise credentials_in_url(url)
        return cls(url, files.fencing_token_for(url), read_only=read_only)

    def with_read_only(self, read_only: bool = False) -> Self:
        return type(self)(self._url, self.token, read_only=read_only)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrStore) and self._url == other._url

    def __str__(self) -> str:
        return self._url

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        content = await to_thread(files.read, self._place(key), *_ends(byte_range))
        return None if content is None else prototype.buffer.from_bytes(content)

    async def get_partial_values(self, prototype: BufferPrototype, key_ranges: _Ranges) -> _Buffers:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    async def exists(self, key: str) -> bool:
        return await to_thread(files.exists, self._place(key))

    async def set(self, key: str, value: Buffer) -> None:
        """Write a file. Only metadata is flushed, since a torn chunk fails its checksum."""
        self._check_writable()
        content, flush = value.as_numpy_array().data, key.endswith("zarr.json")
        await to_thread(files.write, self._place(key), content, self.token, flush=flush)

    async def delete(self, key: str) -> None:
        self._check_writable()
        await to_thread(files.remove, self._place(key), self.token)

    async def delete_dir(self, prefix: str) -> None:
        await self.delete(prefix)

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for name in await to_thread(files.contents, self._place(prefix)):
            yield f"{prefix.rstrip('/')}/{name}".lstrip("/")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        below = await to_thread(files.contents, self._place(prefix))
        for name in dict.fromkeys(path.partition("/")[0] for path in below):
            yield name

    def _place(self, key: str) -> str:
        return f"{self._url}/{key}".rstrip("/")


def _ends(byte_range: ByteRequest | None) -> tuple[int | None, int | None]:
    if byte_range is None:
        return None, None
    if isinstance(byte_range, RangeByteRequest):
        return byte_range.start, byte_range.end
    if isinstance(byte_range, OffsetByteRequest):
        return byte_range.offset, None
    return -byte_range.suffix, None
