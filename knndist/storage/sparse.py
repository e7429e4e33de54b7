"""Sparse rows in AnnData's CSR layout: the arrays `data`, `indices` and `indptr`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import LazyRows, can_be_inexact, refuse_inexact
from knndist.storage.views import Windowed, as_slice, native

if TYPE_CHECKING:
    from scipy.sparse import csr_array

PARTS = ("data", "indices", "indptr")


@dataclass(frozen=True)
class SparseRows(Windowed):
    """A window of a CSR matrix. Each read validates its indices, since kernels trust them."""

    name: str
    data: LazyRows
    indices: LazyRows
    indptr: LazyRows
    full_width: int

    @classmethod
    def of(cls, name: str, shape: Any, data: LazyRows, indices: LazyRows, indptr: LazyRows) -> Self:
        size = np.asarray(shape)
        if size.shape != (2,) or size.dtype.kind not in "iu" or size.min() < 0:
            raise malformed(name, f"its shape is {shape}")
        rows, width = size.tolist()
        if indptr.shape != (rows + 1,) or data.ndim != 1 or indices.shape != data.shape:
            raise malformed(name, "the lengths of data, indices and indptr do not fit its shape")
        if indices.dtype.kind not in "iu" or indptr.dtype.kind not in "iu":
            raise malformed(name, "indices and indptr are not integers")
        return cls(name, data, indices, indptr, width, window=(range(rows), range(width)))

    @property
    def dtype(self) -> np.dtype[Any]:
        stored = self.data.dtype
        if stored.kind not in "biuf":
            return stored
        is_half = stored.char == "e"  # SciPy does not support float16.
        return np.dtype(np.float32) if is_half else native(stored)

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        rows = int(self.data.stored_chunk[0] / max(self._values_per_full_row, 1))
        return max(1, min(rows, self.indptr.shape[0] - 1)), self.full_width

    @property
    def values_per_row(self) -> float:
        return self._values_per_full_row * len(self.window[1]) / max(self.full_width, 1)

    @property
    def _values_per_full_row(self) -> float:
        return self.data.shape[0] / max(self.indptr.shape[0] - 1, 1)

    def read(self) -> "csr_array":
        from scipy.sparse import csr_array

        rows, columns = self.window
        starts = np.asarray(self.indptr[rows.start : rows.start + len(rows) + 1].read(), np.int64)
        if starts[0] < 0 or starts[-1] > self.data.shape[0] or (starts[1:] < starts[:-1]).any():
            raise malformed(self.name, "indptr does not rise from 0 to the number of values")
        held = slice(int(starts[0]), int(starts[-1]))
        indices = np.asarray(self.indices[held].read())
        if indices.size and not 0 <= indices.min() <= indices.max() < self.full_width:
            raise malformed(self.name, f"an index lies outside its {self.full_width:,} columns")
        kind = index_type(max(self.full_width, indices.size))
        data = np.asarray(self.data[held].read())
        if not can_be_inexact(data.dtype):
            data = data.astype(self.dtype, copy=False)
        block = csr_array(
            (
                data.astype(data.dtype.newbyteorder("="), copy=False),
                indices.astype(kind, copy=False),
                (starts - starts[0]).astype(kind),
            ),
            shape=(len(rows), self.full_width),
        )
        block.sum_duplicates()
        refuse_inexact(block, self.name, rows.start)
        block = block.astype(self.dtype, copy=False)
        return block if len(columns) == self.full_width else block[:, as_slice(columns)]


def index_type(largest: int) -> type[np.signedinteger[Any]]:
    """Return the smaller of int32 and int64 that holds `largest`."""
    return np.int32 if largest < 2**31 else np.int64


def malformed(name: str, cause: str) -> InputError:
    return InputError(f"{name} is not a valid sparse matrix: {cause}. Save it again.")
