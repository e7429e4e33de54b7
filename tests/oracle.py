"""A plain float64 k-NN that shares no code with knndist."""

import numpy as np


def total(terms):
    """Column j goes to partial sum j mod 8, and the eight are added pairwise."""
    parts = np.zeros((*terms.shape[:-1], 8))
    for column in range(terms.shape[-1]):
        parts[..., column % 8] += terms[..., column]
    while parts.shape[-1] > 1:
        parts = parts[..., ::2] + parts[..., 1::2]
    return parts[..., 0]


def cosine(q, x):
    squares = total(q * q) * total(x * x)
    similarity = total(q * x) / np.sqrt(np.where(squares > 0, squares, 1))
    return np.clip(1 - similarity, 0, 2)


def centered(rows):
    shifted = rows - rows[..., :1]
    return shifted - (total(shifted) / rows.shape[-1])[..., None]


def jaccard(q, x):
    q, x = q != 0, x != 0
    return (q ^ x).sum(axis=-1) / np.maximum((q | x).sum(axis=-1), 1)


FORMULAS = {
    "euclidean": lambda q, x: np.sqrt(total((q - x) ** 2)),
    "cosine": cosine,
    "correlation": lambda q, x: cosine(centered(q), centered(x)),
    "inner_product": lambda q, x: 0 - total(q * x),
    "manhattan": lambda q, x: total(np.abs(q - x)),
    "chebyshev": lambda q, x: np.abs(q - x).max(axis=-1),
    "hamming": lambda q, x: (q != x).mean(axis=-1),
    "jaccard": jaccard,
}


def distances(train, test, metric="euclidean"):
    """Test rows × training rows."""
    train, test = np.asarray(train, float), np.asarray(test, float)
    step = max(1, 2**21 // train.size)
    slabs = (test[at : at + step, None] for at in range(0, len(test), step))
    return np.concatenate([FORMULAS[metric](slab, train[None]) for slab in slabs])


def neighbors(train, test=None, k=1, metric="euclidean", allowed=None):
    """The first row wins a tie. Without `test`, a row is not its own neighbor."""
    table = distances(train, train if test is None else test, metric)
    barred = (
        np.zeros(table.shape, bool) if allowed is None else ~np.broadcast_to(allowed, table.shape)
    )
    if test is None:
        barred = barred | np.eye(len(table), dtype=bool)
    indices = np.lexsort((table, barred), axis=1)[:, :k]
    return np.take_along_axis(table, indices, axis=1), indices


def majority(labels):
    """The most votes win; among equals, the class that has the nearest neighbor."""
    return [max(row, key=list(row).count) for row in labels]
