import pickle
import statistics
import tracemalloc
from functools import reduce

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse import csr_array
from scipy.special import softmax

from knndist.features.class_rates import NaiveBayes, bin_edges
from knndist.features.column_statistics import combine_moments, moments_of
from knndist.features.folds import folds_of
from knndist.features.whitening import Whitening
from knndist.rows.encoded import EncodedRows
from knndist.rows.metadata import RowMetadata
from knndist.storage.views import Sliceable

CELLS = st.sampled_from([0, 0, np.nan, 0.1, -3, 1e9, 1e9 + 1, 1e300])


@given(arrays(float, (9, 3), elements=CELLS), st.integers(1, 9), st.booleans())
def test_moments_agree_with_exact_arithmetic(x, parts, sparse):
    blocks = [csr_array(block) if sparse else block for block in np.array_split(x, parts)]
    found = reduce(combine_moments, map(moments_of, blocks))
    for column, (present, low, high, mean, deviation) in zip(x.T, np.transpose(found), strict=True):
        values = column[~np.isnan(column)].tolist()
        assert present == len(values)
        values = values or [0]
        assert (low, high) == (min(values), max(values))
        assert mean == pytest.approx(statistics.mean(values), rel=1e-14)
        assert deviation == pytest.approx(statistics.pstdev(values), rel=1e-6, abs=0)


@pytest.mark.parametrize("width", [1, 7, 300])
def test_whitening_gives_a_row_the_same_bits_in_any_block(width):
    random = np.random.default_rng(0)
    rows, matrix = random.normal(size=(70, width)), random.normal(size=(width, width))
    whiten = pickle.loads(pickle.dumps(Whitening.by(matrix)))
    for parts in (3, 70):
        pieces = np.vstack([whiten(block) for block in np.array_split(rows, parts)])
        np.testing.assert_array_equal(pieces, whiten(rows))
    np.testing.assert_allclose(whiten(rows), rows @ matrix, rtol=0, atol=1e-10)


@pytest.mark.parametrize("ones", [1, 15, 50, 85, 99])
def test_two_values_never_share_a_bin(ones):
    edges = bin_edges((np.arange(100) < ones)[:, None])
    assert (edges < 0).sum() != (edges < 1).sum()


def test_naive_bayes_does_not_underflow():
    """The first class falls behind by far more than float64 can hold, and then catches up."""
    likelihoods = np.array([[1e-6, 0.5], [0.5, 1e-6], [0.3, 0.1]])
    levels, prior = np.repeat([0, 1, 2], [500, 500, 1])[None], np.array([0.4, 0.6])
    expected = softmax(np.log(prior) + np.log(likelihoods[levels]).sum(axis=1), axis=1)
    np.testing.assert_allclose(NaiveBayes(prior, likelihoods)(levels), expected, rtol=1e-8)


def test_folds_are_even_seeded_and_keep_groups_whole():
    metadata = RowMetadata("", range(5000))
    folds = folds_of(metadata, 0)
    assert np.bincount(folds) == pytest.approx([1000] * 5, abs=100)
    assert (folds_of(metadata, 1) == folds).mean() < 0.25
    assert folds_of(metadata[70:90], 0).tolist() == folds[70:90].tolist()
    grouped = folds_of(RowMetadata("", range(5000), groups=np.arange(5000) // 50 - 1), 0).reshape(
        -1, 50
    )
    assert np.ptp(grouped, axis=1).astype(bool).tolist() == [True] + [False] * 99


def test_rows_that_shrink_are_never_held_whole():
    wide = Sliceable.holding(np.broadcast_to(np.arange(20_000.0)[:, None], (20_000, 1000)))
    rows = EncodedRows.of(wide, "wide").then(lambda block: block[:, :2] * 2, float, 2)
    tracemalloc.start()
    read = rows[5:].read()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert read[:, 1].tolist() == list(range(10, 40_000, 2))
    assert peak < 50e6
