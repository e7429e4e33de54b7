"""From the rows as they were read to the rows that are compared."""

from dataclasses import dataclass, field
from typing import Any

from knndist.errors import InputError
from knndist.job import Job
from knndist.methods import metrics
from knndist.pipeline.labels import Labels
from knndist.pipeline.runner import Runner
from knndist.rows import LazyRows
from knndist.storage.datasets import Dataset


@dataclass(frozen=True)
class Features:
    train: LazyRows
    test: LazyRows | None
    held_out: LazyRows
    """The training rows, for searches among themselves."""

    metric: metrics.Metric
    depends_on: dict[str, Any] = field(default_factory=dict)
    """What shaped them beside the files, by the name that a refusal to resume should use."""

    summary: dict[str, Any] = field(default_factory=dict)


def default_metric(job: Job, train: Dataset) -> str:
    return "euclidean"


def prepare_features(
    job: Job, train: Dataset, test: Dataset | None, labels: Labels, url: str, runner: Runner
) -> Features:
    """`url` is where to keep what is learnt."""
    if test and test.width != train.width:
        raise InputError(
            f"{test.name} has {test.width:,} columns, but {train.name} has {train.width:,}. "
            "Give both the same features."
        )
    assert job.search.metric is not None
    metric = metrics.named(job.search.metric)
    return Features(train.features, test.features if test else None, train.features, metric)
