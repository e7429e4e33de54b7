"""A view of a model and its queries, for the analyses that do not take them directly yet."""

from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.model.fitted import Model, Queries


@dataclass(frozen=True)
class Inputs:
    model: Model
    prepared: Queries

    @property
    def job(self) -> Job:
        return self.model.job

    @property
    def train(self) -> Dataset:
        return self.model.train

    @property
    def test(self) -> Dataset | None:
        return None if self.prepared.leave_one_out else self.prepared.dataset

    @property
    def labels(self) -> Labels:
        return self.prepared.labels

    @property
    def k(self) -> int:
        return self.model.k

    @property
    def features(self) -> Any:
        model = self.model
        return SimpleNamespace(
            train=model.rows,
            test=self.test and self.prepared.rows,
            held_out=model.held_out,
            metric=model.metric,
            depends_on=model.transform.depends_on,
        )
