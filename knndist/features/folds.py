"""Folds of the training set, for transforms that learn from the labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knndist.kernels.selection import salts
from knndist.rows.blocks import Array, load
from knndist.rows.encoded import EncodedRows, Step
from knndist.rows.metadata import RowMetadata

FOLDS = 5


def folds_of(metadata: RowMetadata, seed: int) -> Array:
    """Return each row's fold, from a seeded hash of its group or, if it has none, of its number."""
    keys = metadata.row_numbers()
    if metadata.groups is not None:
        groups = load(metadata.groups)
        keys = np.where(groups < 0, keys, ~groups)
    return np.asarray(salts(seed, keys) % np.uint64(FOLDS), np.intp)


def sample_flags(metadata: RowMetadata, share: float, seed: int) -> Array:
    """Flag about that share of the rows. The choice does not depend on how they are chunked."""
    flags: Array = salts(seed, metadata.row_numbers()) <= share * 2.0**64
    return flags


@dataclass(frozen=True, kw_only=True)
class FoldedRows(EncodedRows):
    """Embedded rows that also hold the embedding that was learned without each fold."""

    without_fold: tuple[Step, ...]
    """For each fold, the step that replaces `function` for that fold's queries."""

    seed: int

    @classmethod
    def from_folds(cls, whole: EncodedRows, without_fold: Sequence[EncodedRows], seed: int) -> Self:
        return cls(
            **vars(whole), without_fold=tuple(rows.function for rows in without_fold), seed=seed
        )

    def for_fold(self, fold: int) -> Self:
        return replace(self, function=self.without_fold[fold])
