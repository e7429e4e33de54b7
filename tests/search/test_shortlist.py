"""The shortlist keeps every row that the whole search can return."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from knndist.metrics.registry import COSINE
from knndist.search.shortlist import CosineShortlist


@given(seed=st.integers(0, 1000), k=st.integers(1, 12))
def test_no_row_as_near_as_the_kth_is_left_out(seed, k):
    """Multiples of one row have equal cosines but for rounding, which the margin must cover."""
    random = np.random.default_rng(seed)
    patterns = random.integers(0, 9, (4, 30)) * (random.random((4, 30)) < 0.6)
    rows = csr_array(
        patterns[random.integers(0, 4, 60)] * random.integers(0, 99, (60, 1)), dtype="f4"
    )
    query, eligible = csr_array(random.random((1, 30)), dtype="f4"), np.arange(5, 60)
    pairs = np.array([np.zeros_like(eligible), eligible], np.int32)
    exact = COSINE.distances(COSINE.prepare(query), COSINE.prepare(rows), pairs)
    kept = CosineShortlist(rows, eligible).candidates(query, k)
    assert set(eligible[exact <= np.sort(exact)[k - 1]]) <= set(kept) <= set(eligible)
    assert (exact[np.isin(eligible, kept)] < np.sort(exact)[k - 1] + 1e-9).all()
