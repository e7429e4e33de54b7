"""The result of a run, as Python callers see it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from knndist.config.job import Job
from knndist.errors import InputError
from knndist.model.from_run import read_run
from knndist.model.predictor import prediction_tables
from knndist.report.summary import run_summary
from knndist.report.terminal import as_html, wrapped
from knndist.runs.reopen import FinishedRun, open_run
from knndist.search.lists import read_blocks
from knndist.storage.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class Result(Mapping[str, Any]):
    """A finished run. It is a read-only mapping of the fields of metrics.json.

    Attributes
    ----------
    out : str or None
        The run's folder, or None if none was kept.
    metrics : dict
        What metrics.json holds.
    predictions, neighbors : pandas.DataFrame
        The predictions table and the neighbor table. They are read when first used.

    Examples
    --------
    >>> import knndist
    >>> result = knndist.classify([[0], [1], [9]], [[2]], y=["low", "low", "high"], k=1)
    >>> result["k"], result.predictions["predicted"].tolist()
    (1, ['low'])
    """

    out: str | None
    metrics: dict[str, Any]
    _job: Job | None = field(default=None, compare=False)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> Self:
        """Open the finished run in this folder."""
        job, metrics = read_run(RunFolder(os.fspath(folder)))
        return cls(os.fspath(folder), metrics, job)

    @cached_property
    def predictions(self) -> "pd.DataFrame":
        from knndist.api.frames import predictions_frame

        with self._opened() as (model, queries, store):
            if model.labels.train is None:
                raise InputError(f"{self.out} is a search, which predicts nothing. Use classify.")
            tables = prediction_tables(model, queries, read_blocks(store, model.choices.k))
            return predictions_frame(tables, model, queries)

    @cached_property
    def neighbors(self) -> "pd.DataFrame":
        from knndist.api.frames import neighbors_frame
        from knndist.voting.neighbor_table import NeighborTable

        with self._opened() as (model, queries, store):
            table = NeighborTable(model.train, queries.dataset, queries.labels)
            return neighbors_frame(table.parts(store, model.choices.k), model, queries)

    def without_folder(self) -> Self:
        """Return the result with its tables in memory, so that its folder can be removed."""
        detached = type(self)(None, self.metrics, self._job)
        vars(detached).update(predictions=self.predictions, neighbors=self.neighbors)
        return detached

    def _opened(self) -> AbstractContextManager[FinishedRun]:
        assert self.out is not None
        if read_run(RunFolder(self.out))[1]["timings"] != self.metrics["timings"]:
            raise InputError(f"{self.out} has been run again. Open it with knndist.Result.load.")
        return open_run(self.out)

    def __getitem__(self, key: str) -> Any:
        return self.metrics[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __repr__(self) -> str:
        if self._job is None:
            return f"Result(out={self.out!r})"
        return wrapped(run_summary(self.metrics, self._job.model_copy(update={"out": self.out})))

    def _repr_html_(self) -> str:
        return as_html(repr(self))
