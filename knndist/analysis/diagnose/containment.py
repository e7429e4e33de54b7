"""Looks for a class that lies inside another: its rate then rises and falls along a column."""

from functools import partial

import numpy as np

from knndist.analysis.diagnose.monotonicity import bin_totals, check_monotonicity
from knndist.analysis.folder import AnalysisFolder
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.results import Bin, Containment, Predictor
from knndist.data.labels.classes import Classes
from knndist.features.class_rates import BINS, bin_edges
from knndist.features.learning import checked
from knndist.model.fitted import Model
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse, load
from knndist.rows.encoded import dense, rows_within_cells
from knndist.rows.sampling import sample_numbers

MAX_COLUMNS, MAX_CLASSES, MAX_PREDICTORS, MIN_BINS = 10_000, 32, 48, 3
EDGE_ROWS, EDGE_CELLS = 100_000, 1 << 23
"""The largest sample from which the deciles are taken."""


def find_containment(
    model: Model, folder: AnalysisFolder
) -> tuple[Containment, list[str], list[str]]:
    """Return the findings, the names of all flagged columns, and notes on what was not tested."""
    train, labels, classes = model.train, model.labels, model.labels.classes
    assert labels.train is not None
    assert classes is not None
    rows: LazyRows = checked(train)
    stored, notes = train.features, []
    if not is_sparse(rows) and train.width > MAX_COLUMNS:
        rows, stored = rows[:, :MAX_COLUMNS], stored[:, :MAX_COLUMNS]
        notes.append(f"Containment was tested in the first {MAX_COLUMNS:,} columns only.")
    size = min(EDGE_ROWS, rows_within_cells(EDGE_CELLS, stored))
    numbers = sample_numbers(labels.labeled, labels.usable, size, model.job.search.seed)
    sample = load(folder.sample("deciles", stored, numbers, model))
    numeric = np.delete(np.arange(rows.shape[1]), list(train.schema.categories))
    # A column that is nearly all zeros cannot fill three bins. Skipping it keeps sparse rows small.
    nonzero = np.asarray((sample != 0).sum(axis=0))[numeric]
    columns = numeric[nonzero * BINS >= sample.shape[0]][:MAX_COLUMNS]
    values = dense(sample[:, columns]).astype(float)
    edges, tested = bin_edges(values), _classes_to_test(classes)
    if classes.positive is None and np.count_nonzero(classes.sizes) > len(tested):
        notes.append(f"Containment was tested for the {len(tested)} largest classes only.")

    recoded = np.full(len(classes.names), len(tested))
    recoded[tested] = np.arange(len(tested))
    count = partial(_block_totals, columns, edges, recoded, len(tested) + 1)
    totals = StreamedRows(rows, labels.train, None, folder.workspace.runner).total(count)
    names, tests = [classes.names[code] for code in tested], len(numeric) * len(tested)
    lowest = np.fmin.reduce(values)
    bounds = np.r_[[lowest], np.maximum(edges, lowest), [np.fmax.reduce(values)]].T
    column_names = train.feature_names
    found = (
        _predictor(column_names[at], column_totals, column_bounds, names, tests)
        for at, column_totals, column_bounds in zip(columns, totals, bounds, strict=True)
    )
    predictors = sorted(filter(None, found), key=lambda each: (not each.flagged, -each.g))
    containment = Containment(
        columns=len(numeric),
        tested=len(predictors),
        classes=names,
        predictors=predictors[:MAX_PREDICTORS],
    )
    return containment, [each.name for each in predictors if each.flagged], notes


def _classes_to_test(classes: Classes) -> list[int]:
    """Return the positive class or, if there is none, the largest classes."""
    if classes.positive is not None:
        return [classes.positive]
    largest = np.argsort(np.negative(classes.sizes), kind="stable")[:MAX_CLASSES]
    return sorted(code for code in largest.tolist() if classes.sizes[code])


def _block_totals(
    columns: Array, edges: Array, recoded: Array, classes: int, block: Block, labels: Array
) -> Array:
    return bin_totals(dense(block[:, columns]).astype(float), recoded[labels], edges, classes)


def _predictor(
    name: str, totals: Array, bounds: Array, classes: list[str], tests: int
) -> Predictor | None:
    """Describe the class that is furthest from monotonic, if the column fills enough bins."""
    rows = totals[:, :-1].sum(axis=1)
    used = np.flatnonzero(rows)
    if len(used) < MIN_BINS:
        return None
    results = [check_monotonicity(rows[used], totals[used, at]) for at in range(len(classes))]
    worst, test = max(enumerate(results), key=lambda pair: (pair[1].is_flagged(tests), pair[1].g))
    bins = [
        Bin(
            low=bounds[at],
            high=bounds[at + 1],
            mean=totals[at, -1] / rows[at],
            rows=int(rows[at]),
            rate=totals[at, worst] / rows[at],
            monotone=monotone,
        )
        for at, monotone in zip(used, test.monotone, strict=True)
    ]
    return Predictor(
        name=name,
        class_name=classes[worst],
        flagged=test.is_flagged(tests),
        g=test.g,
        p_value=test.p_value,
        bins=bins,
    )
