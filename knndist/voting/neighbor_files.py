"""Writers that stream stored neighbors as a sparse matrix, or as ground truth for an index."""

import zipfile
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from knndist.errors import InputError
from knndist.rows.blocks import Array, spans
from knndist.search.store import NeighborStore
from knndist.voting.neighbor_table import BLOCK_PAIRS, stored_pairs


def write_ivecs(file: IO[bytes], store: NeighborStore, k: int, train_rows: int) -> None:
    """Write, for each query, k and then its neighbors' row numbers, as little-endian int32."""
    if train_rows > 2**31:
        raise InputError(
            f".ivecs holds 32-bit row numbers, but the training set has {train_rows:,} rows. "
            "Export to .parquet or .npz."
        )
    for pairs in stored_pairs(store, k):
        file.write(np.insert(pairs.indices.reshape(-1, k), 0, k, axis=1).astype("<i4").tobytes())


def write_npz(file: IO[bytes], store: NeighborStore, k: int, train_rows: int) -> None:
    """Write queries × training rows as `scipy.sparse.save_npz` would, with nearest first.

    A distance of zero is stored.
    """
    rows = store.indices.shape[0]
    with zipfile.ZipFile(file, "w") as archive:

        def stream(name: str, dtype: str, length: int, blocks: Iterable[Array]) -> None:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": (length,)}
                npy.write_array_header_1_0(member, header)
                for block in blocks:
                    member.write(block.astype(dtype).tobytes())

        stream("data", "<f8", rows * k, (pairs.distances for pairs in stored_pairs(store, k)))
        stream("indices", "<i8", rows * k, (pairs.indices for pairs in stored_pairs(store, k)))
        starts = (k * np.arange(span.start, span.stop) for span in spans(rows + 1, BLOCK_PAIRS))
        stream("indptr", "<i8", rows + 1, starts)
        small: dict[str, Any] = {"format": b"csr", "shape": (rows, train_rows), "_is_array": True}
        for name, value in small.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, np.asarray(value))
