"""features.scale = "auto": standard scaling is used if it clearly improves the votes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from knndist.config.job import Job, Vote
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.features.column_statistics import Moments, moments_of
from knndist.features.encodings import Scaling
from knndist.features.fitting import default_metric
from knndist.metrics import registry
from knndist.rows.blocks import Array, gather, is_sparse, stack_blocks
from knndist.rows.encoded import rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.rows.sampling import sample_runs, take_rows
from knndist.search.chunk_pair import search
from knndist.search.scan import SearchParams
from knndist.search.top_k import NO_ROW
from knndist.storage.artifacts import Dependency
from knndist.voting import votes

TRIAL_K = 5
MIN_ROWS = 20
"""A table with fewer labeled rows than this is left unscaled."""
DOMINANT_SHARE = 0.9
"""A column with this share of the variance all but decides the distances."""
_SAMPLE_ROWS, _SAMPLE_CELLS = 4000, 1 << 20
_WIDE_SAMPLE_ROWS, _WIDE_SAMPLE_CELLS = 200, 1 << 22
"""A wide table gets a sample of more cells, so that it has enough rows for the test."""
_VARIANCE_CELLS, _VARIANCE_ROWS, _VARIANCE_COLUMNS = 1 << 18, 256, 1 << 20


@dataclass(frozen=True)
class ScalingTrial:
    """The leave-one-out errors of a sample, with and without standard scaling."""

    rows: int
    unscaled: float
    standard: float
    """Both are error rates, or in a regression root mean squared errors."""
    choice: Literal["none", "standard"]


class ScaleChoice(NamedTuple):
    name: str
    lines: list[str]
    """What the summary says about the choice."""
    trial: ScalingTrial | None = None


def choose_scale(
    job: Job, train: Dataset, labels: Labels, recorded: Mapping[str, Any] | None
) -> ScaleChoice:
    """Settle features.scale. `recorded` describes the search that the run's folder holds.

    That search's choice is kept, so that other labels or another vote do not need a new one.
    """
    metric = registry.REGISTRY[job.search.metric or default_metric(job, train)]
    if job.features.scale != "auto":
        return ScaleChoice(job.features.scale, [])
    if train.schema.kind == "words" or metric.encoding or not metric.allows_scaling:
        return ScaleChoice("none", [])
    trial = None if job.search.metric else _try_scaling(job, train, labels)
    if trial is None:
        return ScaleChoice("none", _dominant_column_note(train))
    form = "{:.1%}" if labels.classes else "{:.4g}"
    errors = (
        f"on {trial.rows:,} training rows the {'error' if labels.classes else 'RMSE'} was "
        f"{form.format(trial.standard)} with scaling and {form.format(trial.unscaled)} without"
    )
    earlier = recorded or {}
    kept = earlier.get(Dependency.SCALE) if earlier.get(Dependency.TRAIN) == train.digest else None
    if kept not in ("none", "standard") or kept == trial.choice:
        return ScaleChoice(trial.choice, [f"--scale {trial.choice} was chosen: {errors}"], trial)
    line = (
        f"--scale {kept} is kept from the earlier run, though {errors}. --overwrite chooses again"
    )
    return ScaleChoice(kept, [line], trial)


def _try_scaling(job: Job, train: Dataset, labels: Labels) -> ScalingTrial | None:
    """Compare the votes with and without scaling. Return None for data that is left as it is.

    The sample depends on the seed and the number of rows alone, so no chunking changes the choice.
    """
    schema, targets = train.schema, labels.train_all_classes or labels.train
    is_table = schema.kind == "table" and bool(schema.heading) and not is_sparse(train.features)
    size = min(_sample_size(train.width), labels.usable)
    if not is_table or schema.has_vector or targets is None or size < MIN_ROWS:
        return None
    numbers = sample_runs(labels.labeled, labels.usable, size, job.search.seed)
    sample = take_rows(train.features, numbers)
    if ((sample == 0) | (sample == 1) | np.isnan(sample)).all():
        return None
    groups = None if labels.train_groups is None else gather(labels.train_groups, numbers)
    metadata, truth = RowMetadata(train.name, range(size), groups=groups), gather(targets, numbers)
    moments = moments_of(sample)
    if schema.missing_values:
        sample = Scaling(fill=moments.mean)(sample)
    standardize = Scaling(None, moments.mean, np.where(moments.deviation, moments.deviation, 1))
    losses = [
        _leave_one_out_losses(rows, metadata, truth, job.search.seed)
        for rows in (sample, standardize(sample))
    ]
    unscaled, standard = (
        loss.mean() if labels.classes else math.sqrt(loss.mean()) for loss in losses
    )
    choice: Literal["none", "standard"] = "standard" if _is_clearly_better(*losses) else "none"
    return ScalingTrial(size, float(unscaled), float(standard), choice)


def _sample_size(width: int) -> int:
    usual = min(_SAMPLE_ROWS, _SAMPLE_CELLS // width)
    return max(usual, min(_WIDE_SAMPLE_ROWS, _WIDE_SAMPLE_CELLS // width))


def _leave_one_out_losses(rows: Array, metadata: RowMetadata, truth: Array, seed: int) -> Array:
    """Return 1 for each wrong plain vote and 0 for a right one, or the squared errors."""
    params = SearchParams(TRIAL_K, registry.EUCLIDEAN, "shuffled", seed, leave_one_out=True)
    found = search(rows, metadata, rows, metadata, None, params=params, block_rows=len(rows))
    # Excluded groups can leave a row with fewer than k neighbors in the sample.
    weights = (found["row"] != NO_ROW).astype(float)
    neighbor_labels, distances = truth[found["row"]], found["distance"]
    if truth.dtype.kind == "f":
        predicted = votes.regress(neighbor_labels, weights, distances, Vote())[:, -1]
        return np.asarray(np.nan_to_num((predicted - truth) ** 2))
    rule = votes.DecisionRule(int(truth.max()) + 1)
    predicted = votes.classify(neighbor_labels, weights, distances, rule, Vote()).predicted
    return np.asarray(predicted != truth, float)


def _is_clearly_better(before: Array, after: Array) -> bool:
    """Test the paired gains at two standard errors.

    If scaling mends m votes and spoils s, this is m − s > 2√(m + s).
    """
    gains = (before - after).tolist()
    return math.fsum(gains) > 2 * math.hypot(*gains)


def dominant_column(moments: Moments, dataset: Dataset) -> tuple[str, float] | None:
    """Return the number column with the most variance and its share, if two or more vary."""
    deviations = np.nan_to_num(moments.deviation)
    deviations[list(dataset.schema.categories)] = 0
    if np.count_nonzero(deviations) < 2:
        return None
    at = int(deviations.argmax())
    return dataset.feature_names[at], float(1 / ((deviations / deviations[at]) ** 2).sum())


def _dominant_column_note(train: Dataset) -> list[str]:
    """Return the summary's line on a column that holds nearly all the variance, if there is one.

    It reads only the first and the last rows, which is cheap and also serves a sorted file.
    """
    rows = train.features
    count = min(_VARIANCE_ROWS, rows_within_cells(_VARIANCE_CELLS, rows), train.rows // 2)
    if 2 * count < MIN_ROWS or train.width > _VARIANCE_COLUMNS:
        return []
    with np.errstate(all="ignore"):  # The search refuses infinite values, and names the cell.
        moments = moments_of(stack_blocks([rows[:count].read(), rows[train.rows - count :].read()]))
    found = dominant_column(moments, train)
    if found is None or found[1] < DOMINANT_SHARE:
        return []
    return [
        f"column {found[0]!r} holds nearly all the variance, so the others hardly count. "
        "If that comes from its unit, add --scale standard"
    ]
