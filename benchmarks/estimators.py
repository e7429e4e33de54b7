"""Radius search and small fits beside their peers: python -m benchmarks.estimators"""

import numpy as np
from scipy.spatial import cKDTree
from sklearn import neighbors

import knndist
from benchmarks import data
from benchmarks.table import HEADING, Line
from benchmarks.timing import best_of, cpu_name

BLOCK_ROWS = 2048


def measure(work, sizes, ours, peers, target):
    """Each function returns its number of pairs, and "Same" compares those numbers."""
    seconds, found = best_of(ours)
    timed = {name: best_of(peer) for name, peer in peers.items()}
    fastest = min(timed, key=timed.get)
    same = min(found, timed[fastest][1]) / max(found, timed[fastest][1])
    return Line(work, sizes, seconds, fastest, timed[fastest][0], target, same)


def similar_embeddings(similarity=0.9):
    import faiss

    rows = np.vstack(data.minilm())
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)

    def ours(rows=rows):
        return knndist.radius_neighbors(rows, rows, 1 - similarity, "cosine").nnz

    def blocked():
        blocks = (rows[at : at + BLOCK_ROWS] for at in range(0, len(rows), BLOCK_ROWS))
        return sum(len(np.flatnonzero(block @ rows.T >= similarity)) for block in blocks)

    def flat():
        index = faiss.IndexFlatIP(rows.shape[1])
        index.add(rows)
        return len(index.range_search(rows, similarity)[1])

    def brute():
        # Between unit rows this is the same radius, and Euclidean distance is the faster there.
        index = neighbors.NearestNeighbors(radius=np.sqrt(2 - 2 * similarity), algorithm="brute")
        return index.fit(rows).radius_neighbors_graph(rows).nnz

    ours(rows[:5000])
    peers = {"NumPy": blocked, "FAISS": flat, "scikit-learn": brute}
    return measure("MiniLM, similarity 0.9", (len(rows), *rows.shape), ours, peers, 15)


def places(count=1_000_000, each=10):
    random, radius = np.random.default_rng(0), np.sqrt(4 * each / count)
    angles = np.c_[np.arcsin(random.uniform(-1, 1, count)), random.uniform(-np.pi, np.pi, count)]
    chord = 2 * np.sin(radius / 2)

    def ours(angles=angles):
        return knndist.radius_neighbors(angles, angles, radius, "haversine").nnz

    def tree():
        (cos_lat, cos_lon), (sin_lat, sin_lon) = np.cos(angles.T), np.sin(angles.T)
        return cKDTree(np.c_[cos_lat * cos_lon, cos_lat * sin_lon, sin_lat])

    def by_point():
        built = tree()
        return sum(map(len, built.query_ball_point(built.data, chord, workers=-1)))

    def by_tree():
        built = tree()
        return len(built.sparse_distance_matrix(built, chord, output_type="ndarray"))

    ours(angles[:20_000])
    peers = {"cKDTree, by point": by_point, "cKDTree, by tree": by_tree}
    return measure("Places within a radius", (count, count, 2), ours, peers, 2)


def small_fit(train_rows, test_rows, width):
    train, test = data.gaussian(train_rows, test_rows, width)

    def run(module):
        return len(module.KNeighborsClassifier().fit(train, train[:, 0] > 0).predict(test))

    own, theirs = (best_of(lambda m=m: run(m), tries=30)[0] for m in (knndist, neighbors))
    return Line("Fit and predict", (train_rows, test_rows, width), own, "scikit-learn", theirs, 1)


if __name__ == "__main__":
    print(f"{cpu_name()}\n\n{HEADING}", flush=True)
    for sizes in ((100, 10, 4), (150, 50, 4), (1400, 400, 64), (5000, 1000, 3), (10_000, 10, 50)):
        print(small_fit(*sizes), flush=True)
    for line in (places, similar_embeddings):
        print(line(), flush=True)
