"""The logistic models of a job: fitted to a sample in memory, and then to all rows, streamed."""

import logging
import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from knndist.analysis.compare.expansions import KERNEL, LANDMARKS, coefficients
from knndist.analysis.compare.models import (
    NAMES,
    InMemoryRows,
    LogisticModel,
    column_moments,
    fitted_models,
    refitted,
)
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.study import Study
from knndist.rows.blocks import Array, LazyRows, MappedRows, gather, load
from knndist.rows.encoded import cells_per_row
from knndist.rows.sampling import sample_numbers
from knndist.runs.inputs import Inputs

log = logging.getLogger(__name__)

MOST_COEFFICIENTS = 4096
"""The Hessian has their square, and a task holds a few of those."""

MOST_KERNEL_VALUES = 16_384
"""In one row. Every task holds the landmarks."""

PILOT_ROWS, PILOT_CELLS = 20_000, 1 << 24
"""The most that is fitted in memory."""

_RARE_SHARE = 0.1


@dataclass(frozen=True)
class Fitted:
    models: dict[str, LogisticModel]
    left_out: dict[str, str]
    """The reason, for each model that is missing."""

    pilot_rows: int


def fit_models(inputs: Inputs, origin: object, study: Study) -> Fitted:
    """`origin` changes when the features do."""
    rows, labels, runner = inputs.features.train, inputs.labels, study.runner
    assert labels.train is not None
    assert labels.classes is not None
    positive = labels.classes.positive
    left_out = {name: why for name in NAMES if (why := _too_wide(name, rows))}
    names = [name for name in NAMES if name not in left_out]
    if not names:
        return Fitted({}, left_out, 0)

    terms = max(coefficients(name, rows.shape[1], labels.usable) for name in names)
    size = min(PILOT_ROWS, int(PILOT_CELLS / max(terms, cells_per_row(rows))))
    numbers, shift = _pilot(inputs, max(size, LANDMARKS))
    sample = study.sample("pilot", rows, numbers, origin)
    held = partial(_held, sample, gather(labels.train, numbers) == positive)
    everything = StreamedRows(rows, labels.train, positive, runner)
    moments, each = column_moments(everything), partial(runner.map, "fit")
    models = fitted_models(names, held, moments, inputs.job.search.seed, each)
    if len(numbers) < labels.usable:
        models = _refitted(models, everything, shift)
    if KERNEL in names and KERNEL not in models:
        left_out[KERNEL] = "Its landmarks are all the same row. Give features that vary."
    return Fitted(models, left_out, len(numbers))


def _too_wide(name: str, rows: LazyRows) -> str | None:
    width = rows.shape[1]
    if name == KERNEL:
        if cells_per_row(rows) <= MOST_KERNEL_VALUES:
            return None
        fault = f"A row has {cells_per_row(rows):,.0f} values, and the limit is"
        limit = widest = MOST_KERNEL_VALUES
    else:
        count, limit = coefficients(name, width, 0), MOST_COEFFICIENTS
        if count <= limit:
            return None
        fault = f"On {width:,} columns it has {count:,} coefficients, and the limit is"
        widest = max(d for d in range(limit) if coefficients(name, d, 0) <= limit)
    return f"{fault} {limit:,}. Set projection.dimensions to {widest:,} or less."


def _pilot(inputs: Inputs, size: int) -> tuple[Array, float]:
    """A sample in which neither class is very rare, and how much higher the true log odds are."""
    labels, seed = inputs.labels, inputs.job.search.seed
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


def _held(rows: LazyRows, positive: Array) -> InMemoryRows:
    return InMemoryRows(load(rows), positive)


def _refitted(
    pilots: dict[str, LogisticModel], everything: StreamedRows, shift: float
) -> dict[str, LogisticModel]:
    """Two names share a model where the wider expansion adds no term."""
    done: dict[int, LogisticModel] = {}
    for name, pilot in pilots.items():
        if id(pilot) not in done:
            log.info("Fitting the %s model to all rows", name)
            done[id(pilot)] = refitted(pilot, everything, shift)
    return {name: done[id(pilot)] for name, pilot in pilots.items()}
