"""Checks an estimator's X, which may be in memory, a Dask collection or a Zarr store."""

# ruff: noqa: N803  # X is scikit-learn's name.

from typing import Any

import numpy as np
from dask.base import is_dask_collection
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from knndist.data.alignment import Columns
from knndist.data.formats.arrays.objects import refuse_lossy_conversion
from knndist.data.python_inputs import as_rows, columns_of, matched
from knndist.estimators.blocks import is_stored
from knndist.rows.dask_arrays import Source


def training_rows(estimator: BaseEstimator, X: Any) -> tuple[Source, Columns]:
    """Return the rows and their columns, and record the features' names on the estimator."""
    rows = _validated(estimator, X, reset=True)
    return rows, columns_of(X, rows, "the training X")


def query_rows(estimator: BaseEstimator, X: Any, training_columns: Columns) -> Source:
    """Return the rows, with their columns matched to those of the training rows."""
    rows = _validated(estimator, X, reset=False)
    return matched(rows, columns_of(X, rows, "X"), training_columns)


def _validated(estimator: BaseEstimator, X: Any, *, reset: bool) -> Source:
    """Check X. The values of rows that are not in memory are checked when they are searched."""
    if not (is_stored(X) or is_dask_collection(X)):
        refuse_lossy_conversion(X, "X")
        return as_rows(validate_data(estimator, X, accept_sparse="csr", reset=reset), "X")[0]
    if hasattr(X, "to_dask_array"):
        # Each partition is checked before its columns are converted to one type.
        rows, _ = as_rows(X.map_partitions(_checked_partition, meta=X._meta).to_dask_array(), "X")
        header = X._meta
    else:
        rows, _ = as_rows(X, "X")
        header = np.empty((0, rows.shape[1]))
    validate_data(estimator, header, skip_check_array=True, reset=reset)
    return rows


def _checked_partition(partition: Any, partition_info: dict[str, Any] | None = None) -> Any:
    number = partition_info["number"] if partition_info else 0
    refuse_lossy_conversion(partition, f"X, partition {number}")
    return partition
