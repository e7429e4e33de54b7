"""Searches among training rows under an embedding that was learned from their labels.

A query is compared with all other rows, under the embedding that was learned without its fold.
"""

from typing import Any

import numpy as np

from knndist.features.folds import FoldedRows, folds_of
from knndist.rows.blocks import Array, load
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search
from knndist.search.radius import merge_pairs
from knndist.search.scan import SearchParams
from knndist.search.top_k import CANDIDATE


def search_by_fold(
    test: FoldedRows,
    test_metadata: RowMetadata,
    train: FoldedRows,
    train_metadata: RowMetadata,
    bound: Array | None,
    *,
    params: SearchParams,
    **settings: Any,
) -> Array:
    """Call `search` once for each fold's queries, under that fold's embedding."""
    folds = folds_of(test_metadata, test.seed)
    groups = None if test_metadata.groups is None else load(test_metadata.groups)
    found, pairs = np.empty((len(folds), params.k), CANDIDATE), []
    for fold in np.unique(folds).tolist():
        own = folds == fold
        numbers, own_groups = (
            test_metadata.row_numbers()[own],
            None if groups is None else groups[own],
        )
        part = search(
            test.for_fold(fold).read()[own],
            RowMetadata(test_metadata.source, numbers, groups=own_groups),
            train.for_fold(fold),
            train_metadata,
            None if bound is None else bound[own],
            params=params,
            **settings,
        )
        if params.radius is None:
            found[own] = part
        else:
            part["query"] = np.flatnonzero(own)[part["query"]]
            pairs.append(part)
    return merge_pairs(*pairs) if pairs else found
