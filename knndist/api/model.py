"""A fitted model, as Python callers see it."""

import os
from typing import TYPE_CHECKING, Any, Self

from knndist.api.arguments import overrides_from, source_of
from knndist.config.job import Job, is_local
from knndist.data.datasets import Dataset
from knndist.data.formats.batch import Request
from knndist.data.in_memory import read_in_memory
from knndist.errors import InputError
from knndist.model import fitted
from knndist.model.loading import load_model
from knndist.model.predictor import Predictor
from knndist.model.saving import save_model
from knndist.model.settings import with_prediction_settings
from knndist.model.summary import model_summary
from knndist.report.progress import dask_progress
from knndist.report.summary import model_table
from knndist.report.terminal import as_html, wrapped
from knndist.storage.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd

_NAME = "<model>"


class Model:
    """All that was learned from a training set. Get one from `knndist.fit` or `Model.load`.

    Any number of threads may predict with one model.

    Attributes
    ----------
    k : int
        The number of neighbors that vote, as given or as chosen.
    threshold : float or None
        The share of the vote above which the positive class is predicted, if there is one.
    classes : list of str or None
        The names of the classes, or None in a regression.
    summary : dict
        What `knndist fit --json` prints.

    Examples
    --------
    >>> import knndist
    >>> model = knndist.fit([[0], [1], [9], [10]], y=[0, 0, 1, 1], k=1)
    >>> model.predict([[2], [8]])
       row  predicted  confidence  score
    0    0          0         1.0    0.0
    1    1          1         1.0    1.0
    """

    def __init__(self, model: fitted.Model) -> None:
        self._model = model
        self._predictor = Predictor.for_repeated_use(self._with_settings({}))
        self.summary = model_summary(model)
        self.k: int = self.summary["k"]
        self.threshold: float | None = self.summary.get("threshold")
        self.classes: list[str] | None = self.summary.get("classes")

    @classmethod
    def load(
        cls, folder: str | os.PathLike[str], *, train: str | os.PathLike[str] | None = None
    ) -> Self:
        """Open a saved model, or the model of a finished `classify` run.

        Parameters
        ----------
        folder : str or path
        train : str or path, optional
            The new place of a Zarr store that the model refers to, if that has moved.
        """
        return cls(load_model(os.fspath(folder), None if train is None else os.fspath(train)))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the model to a folder, in place of any model that is there."""
        with RunFolder(os.fspath(folder)).held() as held:
            save_model(self._model.with_fill(), held)

    def predict(self, new: Any, **settings: Any) -> "pd.DataFrame":
        """Predict the rows of `new`.

        Parameters
        ----------
        new : path, data frame, Arrow table, AnnData, array, or list of texts or mails
        **settings
            Flags that need no new fit, such as `k`, `threshold` and `id`.

        Returns
        -------
        pandas.DataFrame
            The columns of predictions.csv, with a row for each row of `new`, in order.
        """
        from knndist.api.frames import predictions_frame

        predictor, rows = self._read(new, settings)
        with dask_progress():
            queries, tables = predictor.predict(rows)
        return predictions_frame(tables, predictor.model, queries)

    def neighbors(self, new: Any, **settings: Any) -> "pd.DataFrame":
        """Find the k nearest training rows of each row of `new`.

        The parameters are those of `predict`.

        Returns
        -------
        pandas.DataFrame
            The neighbor table, with a row for each pair.
        """
        from knndist.api.frames import neighbors_frame
        from knndist.voting.neighbor_table import NeighborTable

        predictor, rows = self._read(new, settings)
        with dask_progress():
            queries, blocks = predictor.neighbors(rows)
        table = NeighborTable(predictor.model.train, rows, queries.labels)
        parts = [table.of_block(found.distances, found.indices, at.start) for at, found in blocks]
        return neighbors_frame(parts, predictor.model, queries)

    def _read(self, new: Any, settings: dict[str, Any]) -> tuple[Predictor, Dataset]:
        predictor = Predictor(self._with_settings(settings)) if settings else self._predictor
        job, (source, data) = predictor.model.job, source_of(new, "new")
        if isinstance(source, tuple):
            raise InputError("predict takes one source. Give a folder or a pattern for several.")
        request = Request(source, job, predictor.model.train.schema, data=data)
        try:
            rows = read_in_memory(request, job.input.test_labels)
        except InputError as error:
            is_text = predictor.model.train.schema.kind == "words"
            if is_text and isinstance(new, str) and is_local(new) and not os.path.exists(new):  # noqa: PTH110
                raise InputError(f"{error} To predict one text, put it in a list.") from None
            raise
        return predictor.on_shared_features(rows), rows

    def _with_settings(self, settings: dict[str, Any]) -> fitted.Model:
        sources = {"train": _NAME, "model": _NAME, "test": "<new>", "out": "-"}
        job = Job.from_overrides(overrides_from(settings), sources)
        return with_prediction_settings(self._model, job)

    def __repr__(self) -> str:
        return wrapped(model_table(self.summary, self._model.job))

    def _repr_html_(self) -> str:
        return as_html(repr(self))
