"""Fits the logistic models to a pilot sample in memory, and then to all rows in passes."""

import logging
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from knndist.analysis.compare.expansions import KERNEL, LANDMARKS
from knndist.analysis.compare.models import (
    NAMES,
    InMemoryRows,
    LogisticModel,
    column_moments,
    count_coefficients,
    fit_in_memory,
    refit,
)
from knndist.analysis.folder import AnalysisFolder
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.results import SkippedModel
from knndist.model.fitted import Model
from knndist.rows.blocks import Array, LazyRows, MappedRows, gather, load
from knndist.rows.encoded import cells_per_row
from knndist.rows.sampling import sample_numbers

log = logging.getLogger(__name__)

MAX_COEFFICIENTS = 4096
"""A task holds a few Hessians, each of which has this number squared of entries."""

MAX_KERNEL_VALUES = 16_384
"""The most values in a row for the kernel model, whose landmarks every task holds."""

PILOT_ROWS, PILOT_CELLS = 20_000, 1 << 24
"""The largest sample that is fitted in memory."""

_RARE_SHARE = 0.1


@dataclass(frozen=True)
class FittedModels:
    models: dict[str, LogisticModel]
    skipped: list[SkippedModel]
    pilot_rows: int


def fit_models(knn: Model, folder: AnalysisFolder) -> FittedModels:
    """Fit the k-NN model's training rows with every logistic model that allows their width."""
    rows, labels, runner = knn.rows, knn.labels, folder.workspace.runner
    assert labels.train is not None
    assert labels.classes is not None
    positive = labels.classes.positive
    skipped = [_skipped(name, rows, why) for name in NAMES if (why := _too_wide(name, rows))]
    names = [name for name in NAMES if not _too_wide(name, rows)]
    if not names:
        return FittedModels({}, skipped, 0)

    terms = max(count_coefficients(name, rows.shape[1], labels.usable) for name in names)
    size = min(PILOT_ROWS, int(PILOT_CELLS / max(terms, cells_per_row(rows))))
    numbers, shift = _pilot(knn, max(size, LANDMARKS))
    sample = folder.sample("pilot", rows, numbers, knn)
    load_sample = partial(_load_sample, sample, gather(labels.train, numbers) == positive)
    everything = StreamedRows(rows, labels.train, positive, runner)
    moments, map_tasks = column_moments(everything), partial(runner.map, "fit")
    models = fit_in_memory(names, load_sample, moments, knn.job.search.seed, map_tasks)
    if len(numbers) < labels.usable:
        models = _refit_all(models, everything, shift)
    if KERNEL in names and KERNEL not in models:
        reason = "Its landmarks are all the same row. Give features that vary."
        skipped.append(_skipped(KERNEL, rows, reason))
    return FittedModels(models, skipped, len(numbers))


def _skipped(name: str, rows: LazyRows, reason: str) -> SkippedModel:
    coefficients = count_coefficients(name, rows.shape[1], LANDMARKS)
    return SkippedModel(name=name, coefficients=coefficients, reason=reason)


def _too_wide(name: str, rows: LazyRows) -> str | None:
    """Return the reason, if the rows are too wide for this model."""
    width = rows.shape[1]
    if name == KERNEL:
        if cells_per_row(rows) <= MAX_KERNEL_VALUES:
            return None
        fault = f"A row has {cells_per_row(rows):,.0f} values, and the limit is"
        limit = widest = MAX_KERNEL_VALUES
    else:
        count, limit = count_coefficients(name, width, 0), MAX_COEFFICIENTS
        if count <= limit:
            return None
        fault = f"On {width:,} columns it has {count:,} coefficients, and the limit is"
        widest = max(d for d in range(limit) if count_coefficients(name, d, 0) <= limit)
    return f"{fault} {limit:,}. Set projection.dimensions to {widest:,} or less."


def _pilot(knn: Model, size: int) -> tuple[Array, float]:
    """Return a sample in which neither class is very rare, and the true log odds less its own."""
    labels, seed = knn.labels, knn.job.search.seed
    assert labels.train is not None
    assert labels.classes is not None
    counts = {code: count for code, count in enumerate(labels.classes.sizes) if count}
    rare, common = sorted(counts, key=counts.__getitem__)
    quota = min(counts[rare], math.ceil(size * max(counts[rare] / labels.usable, _RARE_SHARE)))
    picks = {}
    for code, share in ((rare, quota), (common, size - quota)):
        members = MappedRows(labels.train, partial(np.equal, code), np.dtype(bool))
        picks[code] = sample_numbers(members, counts[code], share, seed)
    thinning = {code: math.log(counts[code] / len(picks[code])) for code in picks}
    shift = sum(by if code == labels.classes.positive else -by for code, by in thinning.items())
    return np.sort(np.concatenate(list(picks.values()))), shift


def _load_sample(rows: LazyRows, positive: Array) -> InMemoryRows:
    return InMemoryRows(load(rows), positive)


def _refit_all(
    pilots: dict[str, LogisticModel], everything: StreamedRows, shift: float
) -> dict[str, LogisticModel]:
    """Refit each model once. Two names share a model if the wider expansion adds no term."""
    done: dict[int, LogisticModel] = {}
    for name, pilot in pilots.items():
        if id(pilot) not in done:
            log.info("Fitting the %s model to all rows", name)
            done[id(pilot)] = refit(pilot, everything, shift)
    return {name: done[id(pilot)] for name, pilot in pilots.items()}
