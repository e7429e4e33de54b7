"""The search beside its peers.

Both sides start from arrays in memory, and all preparation is timed. Our distances are checked
against a float64 scan, and the peers' against ours.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import dask
import numpy as np

import knndist
from benchmarks import data, peers
from benchmarks.table import Line
from benchmarks.timing import best_of, seconds_of

DENSE = {
    "intelex": peers.intelex,
    "FAISS": peers.faiss,
    "scikit-learn": peers.sklearn,
    "NumPy": peers.numpy,
}
L1 = {"FAISS": peers.faiss_l1, "scikit-learn": partial(peers.sklearn, metric="manhattan")}


@dataclass
class Case:
    name: str
    sets: Callable
    target: float | None
    rivals: dict = field(default_factory=lambda: DENSE)
    k: int = 10
    metric: str = "euclidean"


def fashion():
    return data.fashion_mnist()[::2]


def awkward(change):
    rows = change(np.vstack(data.gaussian(100_000, 3000, 128)), np.random.default_rng(1))
    return rows[:-3000].astype(np.float32), rows[-3000:].astype(np.float32)


def dominant_column(rows, random):
    return rows * np.r_[1000, np.ones(127)]


def far_clusters(rows, random):
    return rows + 100 * random.standard_normal((10, 128))[random.integers(0, 10, len(rows))]


def duplicates(rows, random):
    return np.where(random.random((len(rows), 1)) < 0.9, rows[0], rows)


def farthest_first(rows, random):
    rows = rows * random.uniform(0.1, 3, (len(rows), 1))
    return rows[np.argsort(-np.linalg.norm(rows, axis=1))]


def uniform(width):
    return data.split(np.random.default_rng(0).random((1_020_000, width)), 20_000)


def bits(test_rows):
    """Columns as unevenly filled as words are."""
    random = np.random.default_rng(0)
    shares = (random.random(1899) ** 8).astype(np.float32) / 2
    rows = random.random((100_000 + test_rows, 1899), np.float32) < shares
    return data.split(rows.view(np.uint8), test_rows)


def gower():
    """Gower's embedding of 6 numbers and 8 categories of 12 values."""
    random = np.random.default_rng(0)
    categories = [np.eye(12)[random.zipf(1.5, 103_000) % 12] / 2 for _ in range(8)]
    return data.split(np.hstack([random.random((103_000, 6)), *categories]).astype("f4"), 3000)


gaussian_128 = partial(data.gaussian, 300_000, 6000, 128)
TREE = {"cKDTree": peers.kd_tree}
CASES = [
    Case("Fashion-MNIST", fashion, None),
    Case("Fashion-MNIST as float32", lambda: [rows.astype("f4") for rows in fashion()], None),
    Case("GloVe", data.glove, None),
    Case("MiniLM", data.minilm, None),
    Case("SIFT", lambda: data.split(data.sift(), 10_000), None),
    Case("Gaussian", gaussian_128, 5),
    Case("Gaussian", partial(data.gaussian, 60_000, 6000, 768), 5),
    Case("Gaussian, k = 100", gaussian_128, 4, k=100),
    Case("Gaussian, k = 1,000", gaussian_128, 2, k=1000),
    Case("Awkward: one dominant column", partial(awkward, dominant_column), 1),
    Case("Awkward: tight far clusters", partial(awkward, far_clusters), 1),
    Case("Awkward: 90 % duplicates", partial(awkward, duplicates), 1),
    Case("Awkward: farthest first", partial(awkward, farthest_first), 1),
    Case("Awkward: 10 queries", partial(data.gaussian, 1_000_000, 10, 128), 1),
    Case("Awkward: 100 training rows", partial(data.gaussian, 100, 300_000, 128), 1),
    *(Case("Narrow, uniform", partial(uniform, width), 2, TREE) for width in (2, 3, 8)),
    Case("Bits, Hamming", partial(bits, 2000), 2, {"FAISS": peers.faiss_binary}, metric="hamming"),
    Case("Bits, Jaccard", partial(bits, 2000), 3, {"NumPy": peers.numpy_jaccard}, metric="jaccard"),
    Case("Sparse TF-IDF", data.tfidf, 2, {"sparse_dot_topn": peers.sparse_dot_topn}, 10, "cosine"),
    Case("Manhattan", partial(data.gaussian, 100_000, 2000, 128), 3, L1, metric="manhattan"),
    Case("Gower, embedded", gower, 3, L1, metric="manhattan"),
]


def ours(train, test, k, metric):
    return dask.compute(*knndist.kneighbors(train, test, k, metric))[0]


def contenders(case, train, test):
    """The peers that are within 1.3 times the quickest's time on a twentieth of the work."""
    if len(case.rivals) == 1 or len(train) * len(test) < 10**8:
        return case.rivals
    trials = {}
    for name, run in case.rivals.items():
        run(train[:2000], test[:50], case.k)  # its imports
        trials[name] = seconds_of(partial(run, train[: len(train) // 4], test[::5], case.k))[0]
    return {name: case.rivals[name] for name in trials if trials[name] < 1.3 * min(trials.values())}


def measure(case):
    train, test = case.sets()
    ours(train[:2000], test[:50], case.k, case.metric)
    own, distances = best_of(partial(ours, train, test, case.k, case.metric))
    peers.check(distances, train, test, case.k, case.metric)
    if train.dtype == np.uint8 and case.metric == "euclidean":  # peers are quickest in float32
        train, test = train.astype(np.float32), test.astype(np.float32)
    rivals = contenders(case, train, test)
    timed = {name: best_of(partial(run, train, test, case.k)) for name, run in rivals.items()}
    fastest = min(timed, key=lambda name: timed[name][0])
    seconds, theirs = timed[fastest]
    same = np.isclose(theirs, distances, rtol=1e-3, atol=1e-3 * distances.mean()).all(axis=1).mean()
    sizes = train.shape[0], len(distances), train.shape[1]
    return Line(case.name, sizes, own, fastest, seconds, case.target, same)


def fitted(train_rows=1_000_000, test_rows=10, width=128, k=10):
    """Both sides have built what they need beforehand, and have answered one call."""
    import faiss

    train, test = data.gaussian(train_rows, test_rows, width)
    model, index = knndist.KNeighborsTransformer(n_neighbors=k).fit(train), faiss.IndexFlatL2(width)
    index.add(train)
    own, (distances, _) = best_of(partial(model.kneighbors, test))
    peers.check(distances, train, test, k, "euclidean")
    seconds, (squares, _) = best_of(partial(index.search, test, k))
    same = np.isclose(np.sqrt(squares), distances, rtol=1e-3).all(axis=1).mean()
    return Line("Fitted model", (train_rows, test_rows, width), own, "FAISS", seconds, 3, same)
