"""Reading a text file in blocks of whole lines, converted to UTF-8 and to \\n line ends."""

import codecs
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from knndist.data.sources import opened
from knndist.data.text import charsets
from knndist.errors import InputError

BLOCK_BYTES = 2 << 20
MAX_ROW_BYTES = 128 << 20


@dataclass(frozen=True)
class LineBlock:
    """Consecutive lines of a file."""

    text: bytes
    """The lines, each of which ends with a newline."""

    first: int
    """The number of its first line in the file, from 1."""

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        """Return each line with its number in the file."""
        return enumerate(self.text.split(b"\n")[:-1], self.first)


def blocks(url: str, encoding: str | None = None) -> Generator[LineBlock, None, None]:
    """Yield the lines of a file, some megabytes at a time. `encoding` is `input.encoding`."""
    rest, line = b"", 1
    with opened(url) as file:
        for chunk in _to_utf8(iter(partial(file.read, BLOCK_BYTES), b""), url, encoding):
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            if end:
                text, rest = (
                    normalize_newlines(b"".join([rest, memoryview(chunk)[:end]])),
                    chunk[end:],
                )
                yield LineBlock(text, line)
                line += count_lines(text)
            elif len(rest := rest + chunk) > MAX_ROW_BYTES:
                raise InputError(
                    f"{url}, line {line}: it is longer than {MAX_ROW_BYTES >> 20} MiB. "
                    "Save rows this wide as .npy or Zarr."
                )
    if rest := rest.rstrip(b"\x1a"):  # DOS ends a file with this byte.
        yield LineBlock(normalize_newlines(rest + b"\n"), line)


def count_lines(text: bytes) -> int:
    """Count the newlines. Unlike `bytes.count`, NumPy releases the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def normalize_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _to_utf8(chunks: Iterator[bytes], url: str, named: str | None) -> Iterable[bytes]:
    """Convert chunks to UTF-8.

    Unless it is named, the encoding is detected at the first chunk that is not ASCII.
    """
    for chunk in chunks:
        if named or not chunk.isascii():
            yield from _transcode(chunk + next(chunks, b""), chunks, url, named)
        elif b"\0" in chunk:
            raise _not_text_error(url)
        else:
            yield chunk


def _transcode(
    start: bytes, others: Iterator[bytes], url: str, named: str | None
) -> Iterator[bytes]:
    lines = start if len(start) <= BLOCK_BYTES else start[: max(map(start.rfind, b"\r\n"))]
    padding = b"\n" * (-len(lines) % 4)  # UTF-16 and UTF-32 need whole code units.
    encoding = charsets.encoding_of(lines + padding, named)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else charsets.UnknownCodePage()
    try:
        for chunk in chain([start], others, [b""]):
            text = decoder.decode(chunk, final=not chunk).replace("\ufeff", "")
            if "\0" in text:
                raise _not_text_error(url)
            yield text.encode()
    except UnicodeError:
        raise InputError(
            f"{url} is not all {encoding}, or mixes text encodings. "
            "Set input.encoding to the one that it has, or save all of it as UTF-8."
        ) from None


def _not_text_error(url: str) -> InputError:
    return InputError(
        f"{url} is not text, and its name shows no other format that knndist reads. "
        "Save it as CSV in UTF-8, Parquet, .npy or Zarr, with the usual suffix."
    )
