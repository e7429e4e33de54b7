"""What a block must satisfy before any arithmetic is done on it."""

import numpy as np

from knndist.errors import InputError
from knndist.rows.blocks import Block, describe_cell, refuse_inexact


def refuse_non_finite(block: Block, source: str, first_row: int, first_column: int = 0) -> None:
    """Raise InputError for a NaN, an infinity, or a value that float64 cannot hold."""
    refuse_inexact(block, source, first_row, first_column)
    values = block if isinstance(block, np.ndarray) else block.data
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    cell = describe_cell(block, ~np.isfinite(values), source, first_row, first_column)
    raise InputError(f"{cell}, which has no distance. Replace it or drop the row.")
