"""Why two rows are neighbors: the words that they share, or the columns in which they differ."""

import math
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import reduce

import numpy as np
from scipy.sparse import csr_array

from knndist.data.datasets import Dataset
from knndist.evaluation.examples import least
from knndist.features.embeddings import EncodingStep
from knndist.features.encodings import Scaling
from knndist.features.transforms import TableTransform, TextTransform, Transform
from knndist.rows.blocks import Array, Block, MappedRows, load, spans, values_per_row
from knndist.rows.sampling import take_rows

MAX_WORDS, MAX_COLUMNS = 5, 3

_MAX_CELLS = 1 << 20
"""The most pairs × columns in a batch, and columns × encoded columns that are tried for a pair."""


def find_reasons(
    transform: Transform, train: Dataset, queries: Dataset, pairs: list[tuple[int, int]]
) -> list[list[str]]:
    """Return short phrases for each pair of a query and a training row, the weightiest first."""
    step = max(1, _MAX_CELLS // math.ceil(values_read(train) + 1))
    batches = (pairs[span] for span in spans(len(pairs), step))
    return [reasons for batch in batches for reasons in _reasons(transform, train, queries, batch)]


def values_read(train: Dataset) -> float:
    """Return how many values of each row the reasons are found from."""
    return values_per_row(train.features) or train.width


def _reasons(
    transform: Transform, train: Dataset, queries: Dataset, pairs: list[tuple[int, int]]
) -> list[list[str]]:
    rows, neighbors = np.array(pairs).T
    if isinstance(transform, TextTransform):
        products = _read(transform, queries, rows) * _read(transform, train, neighbors)
        words = transform.vocabulary.words
        return [[words[at] for at in largest] for largest in _largest(products, MAX_WORDS)]

    # With one step that changes nothing, the transform only aligns the columns and their codes.
    unchanged = EncodingStep(load, np.float64, train.width, keeps_sparse=True)
    aligning = replace(transform, embedding=replace(transform.embedding, steps=(unchanged,)))
    ours, theirs = _read(aligning, queries, rows), _read(aligning, train, neighbors)
    names = train.schema.names

    def phrase(pair: int, column: int) -> str:
        values = (_cell(train, column, side[pair, column]) for side in (ours, theirs))
        return f"{names[column] if names else f'column {column + 1}'}: {' vs '.join(values)}"

    largest = _largest(_differences(transform, ours, theirs), MAX_COLUMNS)
    return [[phrase(pair, column) for column in columns] for pair, columns in enumerate(largest)]


def _read(transform: Transform, dataset: Dataset, rows: Array) -> Block:
    """Return these rows after the transform, which is applied to no others."""
    distinct, places = np.unique(rows, return_inverse=True)
    block = take_rows(dataset.features, distinct)
    features = MappedRows(block, load, block.dtype, block.shape[1:], values_per_row(block))
    few = Dataset(dataset.name, features, schema=dataset.schema)
    return transform.apply(few).rows.read()[places]


def _differences(transform: TableTransform, ours: Block, theirs: Block) -> Block:
    """Return pairs × columns: how far each column moves the two rows apart, once encoded."""
    steps = transform.embedding.steps or tuple(filter(None, [transform.fill]))

    def encode(block: Block) -> Block:
        return reduce(lambda rows, step: step.function(rows), steps, block)

    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        return abs(csr_array(encode(ours)) - csr_array(encode(theirs)))
    if all(isinstance(step.function, Scaling) for step in steps):
        return np.abs(encode(ours) - encode(theirs))
    width, differences = ours.shape[1], np.zeros(ours.shape)
    if width * max(step.width for step in steps) > _MAX_CELLS:
        return differences
    # An encoding may widen or mix columns, so the neighbor's values are tried one at a time.
    for pair, (query, neighbor) in enumerate(zip(ours, theirs, strict=True)):
        changed = encode(np.where(np.eye(width + 1, width, dtype=bool), neighbor, query))
        changed = np.asarray(changed, float)
        differences[pair] = np.linalg.norm(changed[:-1] - changed[-1], axis=1)
    # A matrix product can round two equal rows differently.
    return np.where(ours == theirs, 0, differences)


def _largest(values: Block, count: int) -> list[list[int]]:
    """Return, for each row, the columns of its largest positive values in falling order."""
    sparse, found = csr_array(values), []
    for start, stop in zip(sparse.indptr, sparse.indptr[1:], strict=False):
        keys = -sparse.data[start:stop]
        places = least(count, np.flatnonzero(keys < 0), keys)
        found.append(sparse.indices[start + places[np.lexsort([places, keys[places]])]].tolist())
    return found


def _cell(train: Dataset, column: int, value: float) -> str:
    if np.isnan(value):
        return "empty"
    if (levels := train.schema.categories.get(column)) is not None:
        return levels[int(value)] if 0 <= value < len(levels) else "a new category"
    if column in train.schema.times and -6e10 < value < 2.5e11:  # These are the years 69 to 9892.
        moment = datetime.fromtimestamp(0, UTC) + timedelta(seconds=float(value))
        return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return f"{value:.7g}"
