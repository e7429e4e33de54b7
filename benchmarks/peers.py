"""Other people's searches. Each takes (train, test, k) and gives distances, nearest first."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
from threadpoolctl import threadpool_limits

CORES = 2


def intelex(train, test, k, metric="euclidean"):
    from sklearnex.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric, n_jobs=CORES)
    return model.fit(train).kneighbors(test)[0]


def sklearn(train, test, k, metric="euclidean"):
    from sklearn.neighbors import NearestNeighbors

    model = NearestNeighbors(n_neighbors=k, algorithm="brute", metric=metric, n_jobs=CORES)
    return model.fit(train).kneighbors(test)[0]


def faiss(train, test, k):
    import faiss

    return np.sqrt(np.maximum(faiss.knn(test, train, k)[0], 0))


def faiss_l1(train, test, k):
    import faiss

    return faiss.knn(test, train, k, metric=faiss.METRIC_L1)[0]


def faiss_binary(train, test, k):
    import faiss

    def packed(rows):
        return np.packbits(np.pad(rows, ((0, 0), (0, -rows.shape[1] % 64))), axis=1)

    index = faiss.IndexBinaryFlat(8 * packed(train[:1]).shape[1])
    index.add(packed(train))
    return index.search(packed(test), k)[0] / train.shape[1]


def _in_slabs(smallest, test, rows):
    slabs = [test[at : at + rows] for at in range(0, len(test), rows)]
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return np.sort(np.vstack(list(pool.map(smallest, slabs))), axis=1)


def numpy(train, test, k):
    """BLAS products, a block at a time. Like the others, it finds the rows too."""
    halves = np.einsum("ij,ij->i", train, train) / 2

    def least(scores):
        chosen = np.argpartition(scores, min(k, scores.shape[1]) - 1, axis=1)[:, :k]
        return np.take_along_axis(scores, chosen, axis=1), chosen

    def smallest(slab):
        best = []
        for at in range(0, len(train), 16_384):
            scores, rows = least(halves[at : at + 16_384] - slab @ train[at : at + 16_384].T)
            best.append((scores, rows + at))
        scores, rows = (np.hstack(parts) for parts in zip(*best, strict=True))
        if len(best) > 1:
            scores, chosen = least(scores)
            rows = np.take_along_axis(rows, chosen, axis=1)
        return np.sqrt(np.maximum(2 * scores + (slab**2).sum(axis=1, keepdims=True), 0))

    return _in_slabs(smallest, test, 256 if len(train) > 1000 else 2048)


def numpy_jaccard(train, test, k):
    """Count the common columns by a float32 product."""
    train, test = train.astype(np.float32), test.astype(np.float32)
    sizes = train.sum(axis=1)

    def smallest(slab):
        common = slab @ train.T
        either = sizes + slab.sum(axis=1, keepdims=True)
        either -= common
        common /= np.negative(either, out=either)
        return 1 + np.take_along_axis(common, np.argpartition(common, k, axis=1)[:, :k], axis=1)

    return _in_slabs(smallest, test, 250)


def kd_tree(train, test, k):
    """Unbalanced and uncompacted, which is quickest when the building counts."""
    from scipy.spatial import cKDTree

    tree = cKDTree(train, leafsize=32, balanced_tree=False, compact_nodes=False)
    return tree.query(test, k, workers=CORES)[0]


def sparse_dot_topn(train, test, k):
    """The rows have length 1."""
    from sparse_dot_topn import sp_matmul_topn

    best = sp_matmul_topn(test, train.T.tocsr(), top_n=k, sort=True, n_threads=CORES)
    similarities = np.zeros((test.shape[0], k))
    similarities[np.arange(k) < np.diff(best.indptr)[:, None]] = best.data
    return 1 - similarities


def pynndescent(rows, n_neighbors):
    """Return the rows that it finds for each row, which is usually the first of them."""
    from pynndescent import NNDescent

    return NNDescent(rows, n_neighbors=n_neighbors, n_jobs=CORES).neighbor_graph[0]


def check(distances, train, test, k, metric):
    """Compare the first ten queries' distances with those of a float64 scan."""
    from scipy.spatial.distance import cdist

    queries = (train if test is None else test)[:10]
    if isinstance(train, np.ndarray):
        table = cdist(queries, train, {"manhattan": "cityblock"}.get(metric, metric))
    else:
        from sklearn.metrics.pairwise import cosine_distances

        table = cosine_distances(queries.astype(float), train.astype(float))
    expected = np.sort(table, axis=1)[:, test is None :][:, :k]
    np.testing.assert_allclose(distances[:10], expected, rtol=1e-10, atol=1e-14)
