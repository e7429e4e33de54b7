"""Containment in a job's data: the class rate against each number column, over all rows."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from knndist.analysis.diagnose.containment import BINS, LEAST_BINS, bend, binned, deciles
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.study import Result, Study
from knndist.features.learning import checked
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse, load
from knndist.rows.encoded import dense, rows_within_cells
from knndist.rows.sampling import sample_numbers
from knndist.runs.inputs import Inputs

MOST_COLUMNS, MOST_CLASSES, MOST_SHOWN = 10_000, 32, 48
EDGE_ROWS, EDGE_CELLS = 100_000, 1 << 23
"""The most that the deciles are taken from."""


def containment(inputs: Inputs, study: Study) -> tuple[Result, list[str], list[str]]:
    """The findings, the names of the flagged columns, and notes on what was left out."""
    train, labels = inputs.train, inputs.labels
    assert labels.train is not None
    assert labels.classes is not None
    rows: LazyRows = checked(train)
    stored, notes = train.features, []
    if not is_sparse(rows) and train.width > MOST_COLUMNS:
        rows, stored = rows[:, :MOST_COLUMNS], stored[:, :MOST_COLUMNS]
        notes.append(f"Containment was tested in the first {MOST_COLUMNS:,} columns only.")
    size = min(EDGE_ROWS, rows_within_cells(EDGE_CELLS, stored))
    numbers = sample_numbers(labels.labeled, labels.usable, size, inputs.job.search.seed)
    sample = load(study.sample("deciles", stored, numbers, train.stamp))
    numeric = np.delete(np.arange(rows.shape[1]), list(train.schema.categories))
    columns = _worth_testing(sample, numeric)
    values = dense(sample[:, columns]).astype(float)
    edges, tested = deciles(values), _tested_classes(inputs)
    if labels.classes.positive is None and np.count_nonzero(labels.classes.sizes) > len(tested):
        notes.append(f"Containment was tested for the {len(tested)} largest classes only.")

    places = np.full(len(labels.classes.names), len(tested))
    places[tested] = np.arange(len(tested))
    count = partial(_binned, columns, edges, places, len(tested) + 1)
    tallies = StreamedRows(rows, labels.train, None, study.runner).total(count)
    names = [labels.classes.names[code] for code in tested]
    ends = np.r_[[np.fmin.reduce(values)], edges, [np.fmax.reduce(values)]].T
    found = [
        {"name": train.schema.names[at] if train.schema.names else str(at + 1), **predictor}
        for at, tally, bounds in zip(columns.tolist(), tallies, ends, strict=True)
        for predictor in _worst_bend(tally, bounds, names, len(numeric) * len(names))
    ]
    found.sort(key=lambda predictor: (not predictor["flagged"], -predictor["g"]))
    findings = {"columns": len(numeric), "tested": len(found), "classes": names}
    flagged = [predictor["name"] for predictor in found if predictor["flagged"]]
    return findings | {"predictors": found[:MOST_SHOWN]}, flagged, notes


def _worth_testing(sample: Block, numeric: Array) -> Array:
    """A column that is nearly all zeros cannot fill three bins, so sparse rows stay narrow."""
    filled = np.asarray((sample != 0).sum(axis=0))[numeric]
    worth: Array = numeric[filled * BINS >= sample.shape[0]][:MOST_COLUMNS]
    return worth


def _tested_classes(inputs: Inputs) -> list[int]:
    """The positive class; or, without one, each of the largest."""
    classes = inputs.labels.classes
    assert classes is not None
    if classes.positive is not None:
        return [classes.positive]
    largest = np.argsort(np.negative(classes.sizes), kind="stable")[:MOST_CLASSES]
    return sorted(code for code in largest.tolist() if classes.sizes[code])


def _binned(
    columns: Array, edges: Array, places: Array, classes: int, block: Block, codes: Array
) -> Array:
    return binned(dense(block[:, columns]).astype(float), places[codes], edges, classes)


def _worst_bend(tally: Array, bounds: Array, classes: list[str], tests: int) -> Iterator[Result]:
    """Of one column, if it has enough bins: the class that is furthest from monotonic."""
    rows = tally[:, :-1].sum(axis=1)
    used = np.flatnonzero(rows)
    if len(used) < LEAST_BINS:
        return
    rows, tally = rows[used], tally[used]
    bends = [bend(rows, tally[:, at]) for at in range(len(classes))]
    at = max(range(len(bends)), key=lambda at: (bends[at].is_flagged(tests), bends[at].g))
    table = {
        "low": bounds[used],
        "high": bounds[used + 1],
        "mean": tally[:, -1] / rows,
        "rows": rows.astype(int),
        "rate": tally[:, at] / rows,
        "monotone": bends[at].monotone,
    }
    yield {
        "class": classes[at],
        "flagged": bends[at].is_flagged(tests),
        "g": bends[at].g,
        "p_value": bends[at].p_value,
        "bins": [{key: table[key][b].item() for key in table} for b in range(len(used))],
    }
