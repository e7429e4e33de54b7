"""What a block must satisfy before any arithmetic is done on it."""

import numpy as np

from knndist.errors import InputError
from knndist.rows import Block


def refuse_non_finite(block: Block, source: str, first_row: int, first_column: int = 0) -> None:
    values = block if isinstance(block, np.ndarray) else block.data
    if values.dtype.kind != "f" or np.isfinite(values).all():
        return
    if isinstance(block, np.ndarray):
        row, column = np.argwhere(~np.isfinite(block))[0]
    else:
        at = np.flatnonzero(~np.isfinite(values))[0]
        row, column = np.searchsorted(block.indptr, at, side="right") - 1, block.indices[at]
    raise InputError(
        f"{source}, row {first_row + row}, column {first_column + column} (counting from 0): "
        f"the value is {block[row, column]}, which has no distance. Replace it or drop the row."
    )
