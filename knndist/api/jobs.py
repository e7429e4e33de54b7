"""`fit`, `classify` and `run`: the commands of the same names, as functions."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

from knndist.api.arguments import job_and_data
from knndist.api.model import Model
from knndist.api.result import Result
from knndist.cluster.runner import Runner
from knndist.config.job import Job, Output
from knndist.data.idle_keys import check_job_keys
from knndist.errors import InputError
from knndist.report.progress import interactive_display
from knndist.runs.fit import fit_job, fit_without_folder
from knndist.runs.stages import run_job

Folder = str | os.PathLike[str]


def fit(
    train: Any,
    y: Any = None,
    *,
    out: Folder | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Learn from a training set, tune, and return the model.

    Parameters
    ----------
    train : path, data frame, Arrow table, AnnData, array, or list of texts or mails
        Any source that the command line takes, or the data itself. A list of `pathlib.Path`
        objects is one set, in that order.
    y : array-like, optional
        The labels, if they are not a column of `train`.
    out : str or path, optional
        A folder to save the model in. Without it, nothing is left on disk.
    overwrite : bool, default False
        Whether to replace a model in `out` that came from other data or settings.
    **settings
        The flags of `knndist fit` as keywords, such as `label="income"` or `k="auto"`, and the
        sections of a job file as dictionaries, such as `vote={"weights": "distance"}`.

    Returns
    -------
    Model

    Examples
    --------
    >>> import knndist, pandas as pd
    >>> train = pd.DataFrame({"size": [1, 2, 8, 9], "kind": ["cat", "cat", "dog", "dog"]})
    >>> model = knndist.fit(train, label="kind", k=1)
    >>> model.predict(pd.DataFrame({"size": [7]}))["predicted"].tolist()
    ['dog']
    """
    job, given = job_and_data({"train": (train, y)}, os.fspath(out or "-"), settings)
    check_job_keys(job)
    with _runner() as runner:
        if out is None:
            return Model(fit_without_folder(job, runner, given))
        fit_job(job, runner, overwrite=overwrite, given=given)
    return Model.load(out)


def classify(
    train: Any,
    test: Any = None,
    *,
    y: Any = None,
    y_test: Any = None,
    out: Folder | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Result:
    """Classify `test` by its neighbors in `train`, and score the result.

    Parameters
    ----------
    train, test : path, data frame, Arrow table, AnnData, array, or list of texts or mails
        Without `test`, each training row is classified from the others.
    y, y_test : array-like, optional
        The labels of each set, if they are not one of its columns.
    out : str or path, optional
        A folder to keep the run in. Without it, nothing is left on disk.
    overwrite : bool, default False
        Whether to replace results in `out` that came from a different search.
    **settings
        As for `fit`.

    Returns
    -------
    Result

    Examples
    --------
    >>> import knndist
    >>> knndist.classify([[0], [1], [9], [10]], y=[0, 0, 1, 1], k=1)["error_rate"]
    0.0
    """
    sets = {"train": (train, y), "test": (test, y_test)}
    job, given = job_and_data(sets, os.fspath(out or "-"), settings)
    check_job_keys(job)
    if out is not None:
        return _run(job, overwrite, given)
    with TemporaryDirectory(prefix="knndist-") as folder:
        job = job.model_copy(update={"out": folder, "output": Output(predictions="none")})
        return _run(job, False, given).without_folder()


def run(job: Job | Folder, *, overwrite: bool = False) -> Result:
    """Run a job on the current Dask client, or else on this process's threads.

    Parameters
    ----------
    job : Job or path
        The job, or its file.
    overwrite : bool, default False
        Whether to replace results in the job's folder that came from a different search.

    Returns
    -------
    Result

    Examples
    --------
    >>> import knndist, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     knndist.run(knndist.Job(train="example:digits", out=folder))["rows"]
    1797
    """
    if isinstance(job, Mapping):
        raise InputError("knndist.run takes a Job or a job file. Write knndist.Job(**settings).")
    return _run(job if isinstance(job, Job) else Job.from_file(job), overwrite, {})


def _run(job: Job, overwrite: bool, given: Mapping[str, Any]) -> Result:
    with _runner() as runner:
        metrics = run_job(job, runner, overwrite=overwrite, given=given)
    return replace(Result.load(job.out), metrics=metrics)


@contextmanager
def _runner() -> Iterator[Runner]:
    with interactive_display() as observer, closing(Runner(observer=observer)) as runner:
        yield runner
