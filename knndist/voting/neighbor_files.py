"""Writers that stream stored neighbors as a sparse matrix, or as ground truth for an index."""

import zipfile
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from knndist.errors import InputError
from knndist.rows.blocks import Array
from knndist.search.lists import StoredLists, count_queries, read_blocks
from knndist.voting.neighbor_table import stored_pairs


def write_ivecs(file: IO[bytes], store: StoredLists, k: int, train_rows: int) -> None:
    """Write, for each query, its number of neighbors and then their row numbers, as int32."""
    if train_rows > 2**31:
        raise InputError(
            f".ivecs holds 32-bit row numbers, but the training set has {train_rows:,} rows. "
            "Export to .parquet or .npz."
        )
    for _, found in read_blocks(store, k):
        lines = np.insert(found.indices, 0, (found.indices >= 0).sum(axis=1), axis=1)
        file.write(lines[lines >= 0].astype("<i4").tobytes())


def write_npz(file: IO[bytes], store: StoredLists, k: int, train_rows: int) -> None:
    """Write queries × training rows as `scipy.sparse.save_npz` would, with nearest first.

    A distance of zero is stored.
    """
    rows, pairs = count_queries(store), 0

    def starts() -> Iterator[Array]:
        nonlocal pairs
        yield np.zeros(1)
        for _, found in read_blocks(store, k):
            yield (ends := pairs + np.cumsum((found.indices >= 0).sum(axis=1)))
            pairs = int(ends[-1])

    with zipfile.ZipFile(file, "w") as archive:

        def stream(name: str, dtype: str, length: int, blocks: Iterable[Array]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": (length,)}
                npy.write_array_header_1_0(member, header)
                for block in blocks:
                    member.write(block.astype(dtype).tobytes())

        stream("indptr", "<i8", rows + 1, starts())
        stream("indices", "<i8", pairs, (block.indices for block in stored_pairs(store, k)))
        stream("data", "<f8", pairs, (block.distances for block in stored_pairs(store, k)))
        small: dict[str, Any] = {"format": b"csr", "shape": (rows, train_rows), "_is_array": True}
        for name, value in small.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.asarray(value))
