"""Which settings a prediction may choose, and which its model has fixed."""

from dataclasses import replace
from operator import attrgetter
from typing import Any

from knndist.config.job import Job
from knndist.errors import InputError
from knndist.model.fitted import Model

_FREE = (
    *("test", "out", "model", "output", "chunks"),
    *("search.k", "vote.threshold", "vote.abstain_below", "vote.abstain_beyond"),
    *("input.label", "input.id", "input.ignore", "input.text", "input.test_labels"),
    *("input.encoding", "input.header", "input.separator", "input.sheet"),
    *("input.missing_chunks", "input.shared_features"),
)


def with_prediction_settings(model: Model, job: Job) -> Model:
    """Return the model as `job` wants to predict with it. A setting that needs a fit is refused."""
    if model.job.command == "search":
        raise InputError(f"{job.model} is a search, which has no labels to predict. Use fit.")
    given, settings = job.model_dump(), model.job.model_dump(exclude={"test", "chunks"})
    settings["input"]["test_labels"] = None
    for key in job.keys_set(*Job.model_fields):
        section, name, *_ = *key.split("."), ""
        if section in _FREE:
            settings[section] = given[section]
        elif f"{section}.{name}" in _FREE:
            settings[section][name] = given[section][name]
        elif key != "train" and _value(given, key) != _value(settings, key):
            raise InputError(f"{key} was fixed when {job.model} was fitted. Fit it again.")
    wanted, fitted = Job.checked(settings), model.job
    if wanted.search.k != fitted.search.k:
        model = model.with_choices(most_k=_number(wanted, "search.k"), k=wanted.search.k)
    if wanted.vote.threshold != fitted.vote.threshold:
        if not (model.labels.classes and model.labels.classes.positive is not None):
            raise InputError(f"{job.model} has no positive class, so it takes no threshold.")
        model = model.with_choices(threshold=_number(wanted, "vote.threshold"))
    if not wanted.is_tuned:
        model = model.with_choices(tuning=None)
    return replace(model, job=wanted)


def _value(settings: Any, key: str) -> Any:
    for name in key.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings


def _number(job: Job, key: str) -> float:
    value = attrgetter(key)(job)
    if not isinstance(value, int | float):
        raise InputError(f"a prediction tunes nothing. Give {key} a number, or fit again.")
    return value
