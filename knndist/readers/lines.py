"""A UTF-8 file as blocks of whole lines, with plain line ends."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from knndist.errors import InputError
from knndist.readers.sources import opened

BLOCK_BYTES = 2 << 20
LONGEST_ROW = 128 << 20


@dataclass(frozen=True)
class Lines:
    text: bytes
    """Ends with a newline."""

    first: int
    """The number of its first line in the file, from 1."""

    def numbered(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(self.text.split(b"\n")[:-1], self.first)


def blocks(url: str) -> Generator[Lines, None, None]:
    rest, line = b"", 1
    with opened(url) as file:
        for chunk in iter(partial(file.read, BLOCK_BYTES), b""):
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            if end:
                text, rest = _plain_ends(b"".join([rest, memoryview(chunk)[:end]])), chunk[end:]
                yield _checked(text, line, url)
                line += count_lines(text)
            elif len(rest := rest + chunk) > LONGEST_ROW:
                raise InputError(
                    f"{url}, line {line}: it is longer than {LONGEST_ROW >> 20} MiB. "
                    "Save rows this wide as .npy or Zarr."
                )
    if rest := rest.rstrip(b"\x1a"):  # how DOS ends a file
        yield _checked(_plain_ends(rest + b"\n"), line, url)


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))  # frees the GIL


def _plain_ends(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _checked(text: bytes, first: int, url: str) -> Lines:
    """Without byte order marks, of which files that were joined have several."""
    try:
        decoded = text.decode()
    except UnicodeDecodeError as error:
        raise _not_text(url, first + count_lines(text[: error.start])) from None
    if (nul := text.find(b"\0")) >= 0:
        raise _not_text(url, first + count_lines(text[:nul]))
    return Lines(decoded.replace("\ufeff", "").encode(), first)


def _not_text(url: str, line: int) -> InputError:
    return InputError(
        f"{url}, line {line}: this is not text in UTF-8. Save it so (in Excel, as CSV UTF-8), "
        "or as Parquet, .npy or Zarr with the usual suffix."
    )
