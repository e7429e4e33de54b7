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


def scipy_jaccard(train, test, k):
    from scipy.spatial.distance import cdist

    def smallest(slab):
        return np.partition(cdist(slab.view(bool), train.view(bool), "jaccard"), k, axis=1)[:, :k]

    return _in_slabs(smallest, test, 50)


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


def pynndescent(train, test, k):
    """Approximate, and of the training rows among themselves."""
    from pynndescent import NNDescent

    return NNDescent(train, n_neighbors=k + 1, n_jobs=CORES).neighbor_graph[1][:, 1:]
