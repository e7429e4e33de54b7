import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from knndist.search.top_k import NO_ROW, TopK, tie_salts


@given(
    st.integers(1, 300),
    st.integers(0, 2000),
    st.sampled_from([1, 3, 50, 10**9]),
    st.sampled_from([np.asarray, np.sort, lambda values: -np.sort(-values)]),
    st.sampled_from([0.3, np.inf]),
)
def test_the_lists_hold_what_sorting_every_offer_gives(k, count, levels, arranged, bound):
    random = np.random.default_rng(count)
    distances = arranged(random.integers(0, levels, count) / levels)
    rows, queries = random.permutation(count), random.integers(0, 3, count, np.int32)
    top_k = TopK(bound, k, tie_salts("first", 0, np.arange(3)))
    for part in np.array_split(np.arange(count), 4):
        top_k.push(queries[part], rows[part], distances[part])

    for query, found in enumerate(top_k.finish()):
        wanted = (queries == query) & (distances <= bound)
        expected = sorted(zip(distances[wanted], rows[wanted], strict=True))
        assert found[["distance", "row"]].tolist() == (expected + [(np.inf, NO_ROW)] * k)[:k]
