"""Random projection of a block of rows, with the same bits however the work is cut up.

The order of the additions depends on the width alone: column by column within a segment, then
pairwise across segments. R holds integers, and its scale is applied last. R is never stored:
`kernels/projection.py` draws each of its rows from the seed when that row is needed.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, reduce
from itertools import chain, groupby
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from knndist.config.job import Projection, ProjectionKind
from knndist.errors import InputError
from knndist.kernels.projection import LEVELS, PANEL, TILE_BYTES, add_dense, add_sparse
from knndist.kernels.vectors import aligned_zeros
from knndist.rows.blocks import Array, Block, aligned_spans
from knndist.rows.checks import refuse_non_finite

MAX_SEGMENTS = 32
MIN_SEGMENT = 1 << 14

_GAUSSIAN_UNIT = 4096
"""One standard deviation, in the integers of R."""


@dataclass(frozen=True)
class Projector:
    """Names one matrix R, of `width` × `dimensions`. Training and test rows share it."""

    kind: ProjectionKind
    width: int
    dimensions: int
    seed: int
    dtype: np.dtype[Any]
    """The type of the projected rows."""

    @classmethod
    def of(cls, settings: Projection, rows: int, width: int, *dtypes: DTypeLike) -> Self:
        """Return the projector for `rows` training rows, and inputs of these types."""
        dtype = projected_dtype(np.result_type(np.bool_, *dtypes))
        return cls(settings.kind, width, _dimensions(settings, rows, width), settings.seed, dtype)

    @property
    def segment(self) -> int:
        """How many columns are added up in order. Tasks split a row only between segments."""
        return max(MIN_SEGMENT, power_of_two_from(self.width / MAX_SEGMENTS))

    @property
    def scale(self) -> float:
        """The factor that gives the entries of R the variance 1/ℓ."""
        if self.kind == "sparse":
            return math.sqrt(3 / self.dimensions)
        return math.sqrt(1 / self.dimensions) / _GAUSSIAN_UNIT


def projected_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """Return float32 if it holds every value of the input's type, and otherwise float64."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _dimensions(settings: Projection, rows: int, width: int) -> int:
    """Return ℓ as given, or from the Johnson–Lindenstrauss bound ℓ > 8 ln(n) / ε²."""
    need = 8 * math.log(max(rows, 2))
    if settings.epsilon is None:
        dimensions = settings.dimensions or 0
        asked = f"projection.dimensions = {dimensions} asks for {dimensions:,} columns"
    else:
        dimensions = math.floor(need / max(settings.epsilon, 1e-9) ** 2) + 1
        asked = (
            f"projection.epsilon = {settings.epsilon} asks for {dimensions:,} columns "
            f"for {rows:,} rows"
        )
    if dimensions < width:
        return dimensions
    ways = ["leave out the projection"]
    if width > 1:
        ways.append(f"set dimensions to {width - 1} or less")
        if (epsilon := math.floor(100 * math.sqrt(need / (width - 1)) + 1) / 100) < 1:
            ways.append(f"set epsilon to {epsilon} or more")
    raise InputError(
        f"{asked}, but the input has only {width:,}, so nothing would shrink. "
        f"{', or '.join(reversed(ways)).capitalize()}."
    )


@cache
def levels(kind: ProjectionKind) -> Array:
    """Return the inverse distribution function of an entry of R, at every possible draw.

    Rounding to integers hides the last bits of the logarithm, which differ between machines.
    """
    quantiles = (np.arange(LEVELS) + 0.5) / LEVELS
    if kind == "sparse":
        return (quantiles > 5 / 6).astype(np.int16) - (quantiles < 1 / 6)
    normal = np.fromiter(map(NormalDist(sigma=_GAUSSIAN_UNIT).inv_cdf, quantiles), float)
    return np.asarray(np.rint(normal), np.int16)


def partial_product(
    blocks: Iterable[Block], projector: Projector, source: str, first_row: int, first_column: int
) -> Array:
    """Multiply by R's integers over the columns of `blocks`, which lie side by side.

    They must cover the whole width, or an aligned run of 1, 2, 4, … segments.
    """
    strips = _strips(blocks, projector, source, first_row, first_column)
    segments = groupby(strips, key=lambda strip: strip[0] // projector.segment)
    return pairwise_sum(_segment_sum(segment, projector) for _, segment in segments)


def sum_and_scale(
    parts: Iterable[Array], projector: Projector, source: str, first_row: int
) -> Array:
    """Return the projected rows, from what `partial_product` gave for equal runs of segments."""
    with np.errstate(over="ignore"):
        projected = (pairwise_sum(parts) * projector.scale).astype(projector.dtype, order="C")
    if not (fits := np.isfinite(projected).all(axis=1)).all():
        raise InputError(
            f"{source}, row {first_row + fits.argmin()} (counting from 0): its values are so large "
            f"that their projection overflows {projector.dtype}. Divide the data by a constant."
        )
    return projected


def pairwise_sum(parts: Iterable[Array]) -> Array:
    """Add as a binary tree, so that summing aligned runs of 2ⁿ parts first changes no bit."""
    waiting: list[Array] = []
    with np.errstate(over="ignore", invalid="ignore"):
        for count, part in enumerate(parts, 1):
            waiting.append(part)
            while count % 2 == 0:
                waiting.append(waiting.pop() + waiting.pop())
                count //= 2
        return reduce(np.add, reversed(waiting))


def power_of_two_from(least: float) -> int:
    return 1 << max(0, math.ceil(least) - 1).bit_length()


def _strips(
    blocks: Iterable[Block], projector: Projector, source: str, first_row: int, first_column: int
) -> Iterator[tuple[int, Any]]:
    """Yield checked runs of columns within one segment, each after its first column's number."""
    for block in blocks:
        refuse_non_finite(block, source, first_row, first_column)
        if needs_copy(block.dtype):
            block = block.astype(float)
        columns = block if isinstance(block, np.ndarray) else block.tocsc()
        for strip in aligned_spans(block.shape[1], projector.segment, first_column):
            yield first_column + strip.start, columns[:, strip]
        first_column += block.shape[1]


def needs_copy(dtype: np.dtype[Any]) -> bool:
    """Return whether compiled code lacks this type: half, extended or byte-swapped."""
    return not dtype.isnative or dtype.char in "eg"


def _segment_sum(strips: Iterator[tuple[int, Any]], projector: Projector) -> Array:
    _, first = head = next(strips)
    strips = chain([head], strips)
    if isinstance(first, np.ndarray):
        return _dense_sum(strips, len(first), first.dtype, projector)
    sums = np.zeros((first.shape[0], projector.dimensions))
    for column, strip in strips:
        csc = strip.indptr.astype(np.intp), strip.indices.astype(np.intp), strip.data.astype(float)
        add_sparse(csc, column, projector.seed, levels(projector.kind), sums)
    return sums


def _dense_sum(
    strips: Iterable[tuple[int, Array]], rows: int, dtype: np.dtype[Any], projector: Projector
) -> Array:
    """Sum one segment. Bytes times signs add up exactly, so faster integer sums do for them."""
    in_integers = projector.kind == "sparse" and dtype.itemsize == 1 and projector.segment < 2**23
    narrow, wide = (np.int16, np.int32) if in_integers else (np.float64, np.float64)
    lanes = TILE_BYTES // np.dtype(narrow).itemsize
    sums = aligned_zeros((math.ceil(rows / lanes), projector.dimensions, lanes), wide)
    tile = aligned_zeros((PANEL, lanes), narrow)
    for column, strip in strips:
        add_dense(strip, column, projector.seed, levels(projector.kind), tile, sums)
    return sums.transpose(0, 2, 1).astype(float, "C").reshape(-1, projector.dimensions)[:rows]
