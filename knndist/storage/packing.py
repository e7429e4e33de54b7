"""Arrays whose attributes mark missing values or pack floats, decoded as xarray decodes them."""

import base64
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import Array, LazyRows, MappedRows, is_sparse, refuse_inexact
from knndist.storage.views import Windowed, as_slice, native


@dataclass(frozen=True)
class Unpacked(Windowed):
    """Stored numbers as the values that they stand for, with NaN for a fill value."""

    stored: LazyRows
    name: str
    fill_values: tuple[Any, ...]
    number_type: np.dtype[Any]
    """The stored type, with the signedness that `_Unsigned` gives it."""

    scale: Any = None
    offset: Any = None

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def dtype(self) -> np.dtype[Any]:
        number = self.number_type
        if not self.is_scaled:
            return np.result_type(number, np.float32) if self.fill_values else number
        # Single precision is used only where the attributes ask for it, as HDF5's can.
        single = isinstance(self.scale, np.float32)
        if self.offset is not None:
            is_int32 = number.kind in "iu" and number.itemsize == 4
            single = single and isinstance(self.offset, np.float32) and not is_int32
        return np.dtype(np.float32 if single else np.float64)

    @property
    def stored_chunk(self) -> tuple[int, ...]:
        return self.stored.stored_chunk

    def read(self) -> Array:
        numbers, is_fill = self.read_numbers()
        if numbers.size and not self.is_scaled and self.fill_values:
            kept = np.where(is_fill, 0, numbers).reshape(len(numbers), -1)
            refuse_inexact(kept, self.name, *(axis.start for axis in self.window[:2]))
        values = numbers.astype(self.dtype)
        if self.fill_values:
            values[is_fill] = np.nan
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def read_numbers(self) -> tuple[Array, Array]:
        """Return the numbers before any scaling, and flags for those that are fill values."""
        stored = np.asarray(self.stored[tuple(map(as_slice, self.window))].read())
        numbers = stored.astype(self.number_type, copy=False)
        is_fill = np.zeros(stored.shape, bool)
        for fill in self.fill_values:
            with np.errstate(over="ignore"):  # Under _Unsigned, it may be given with either sign.
                is_fill |= (stored == fill) | (numbers == fill)
        return numbers, is_fill


def unpacked(stored: LazyRows, attrs: Mapping[str, Any], name: str) -> LazyRows:
    """Apply `_FillValue`, `missing_value`, `_Unsigned`, `scale_factor` and `add_offset`."""
    if stored.dtype.kind not in "iuf" or not stored.shape:
        return stored
    fills = [*_numbers(attrs, "_FillValue", name), *_numbers(attrs, "missing_value", name)]
    fills = [np.asarray(fill).item() for fill in fills if not np.isnan(fill)]
    scale, offset = (_single(attrs, key, name) for key in ("scale_factor", "add_offset"))
    number_type = native(stored.dtype)
    if number_type.kind in "iu":
        unsigned = attrs.get("_Unsigned")
        unsigned = unsigned.decode() if isinstance(unsigned, bytes) else unsigned
        kind = {"true": "u", "false": "i"}.get(str(unsigned).lower(), number_type.kind)
        number_type = np.dtype(f"{kind}{number_type.itemsize}")
    if not fills and scale is None and offset is None and number_type.kind == stored.dtype.kind:
        return stored
    window = tuple(map(range, stored.shape))
    return Unpacked(stored, name, tuple(fills), number_type, scale, offset, window=window)


def unpacked_bits(rows: LazyRows, name: str) -> LazyRows:
    """Return eight columns of 0 or 1 for each column of bytes, undoing `numpy.packbits`."""
    if rows.dtype != np.uint8 or is_sparse(rows):
        held = "a sparse matrix" if is_sparse(rows) else rows.dtype
        raise InputError(
            f"input.packed_bits is set, but {name} holds {held}. "
            "Give a dense array of uint8, as numpy.packbits returns, or remove the key."
        )
    return MappedRows(rows, partial(np.unpackbits, axis=1), rows.dtype, (8 * rows.shape[1],))


def _numbers(attrs: Mapping[str, Any], key: str, name: str) -> list[Any]:
    value = attrs.get(key)
    if value is None:
        return []
    try:
        if isinstance(value, str) and value.endswith("="):  # xarray writes floats so in Zarr 3.
            return list(struct.unpack("<d", base64.b64decode(value)))
        numbers = np.ravel(value)
        return list(numbers if numbers.dtype.kind in "iuf" else numbers.astype(float))
    except (ValueError, TypeError, struct.error):
        raise InputError(
            f"{name} has the attribute {key} = {value!r}, which is not a number. "
            "Correct it or remove it."
        ) from None


def _single(attrs: Mapping[str, Any], key: str, name: str) -> Any:
    numbers = _numbers(attrs, key, name)
    if len(numbers) > 1:
        raise InputError(f"{name} has several values of {key}. Save the array unpacked.")
    return numbers[0] if numbers else None
