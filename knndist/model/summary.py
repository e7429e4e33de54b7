"""How a model and its queries were understood, as the results report it."""

from typing import Any, Literal

from knndist.data.job_sources import describe_dataset
from knndist.features.transforms import TableTransform, counts_by_set, uses_folds
from knndist.model.fitted import Model, Queries

SetName = Literal["train", "test"]


def input_summary(model: Model, queries: Queries | None = None) -> dict[str, Any]:
    """Return the `input` field of metrics.json."""
    test = None if queries is None or queries.leave_one_out else queries
    summary: dict[str, Any] = {"train": describe_dataset(model.train)}
    if test:
        summary["test"] = describe_dataset(test.dataset)
    lines = list(model.transform.lines)
    summary |= {
        "unlabelled_training_rows": model.train.rows - model.labels.usable,
        "features": lines,
        "encoded_columns": model.features.shape[1],
    }
    is_scored_in_folds = model.job.is_tuned or (queries and queries.leave_one_out)
    if isinstance(model.transform, TableTransform):
        if uses_folds(model.transform) and is_scored_in_folds:
            folds = len(model.transform.embedding.without_fold)
            lines.append(f"training rows are scored in {folds} folds, blind to their labels")
        missing = _by_set(
            model.train.schema.missing_values, test.dataset.schema.missing_values if test else None
        )
        if any(missing.values()):
            lines.append(
                f"{counts_by_set(missing, 'cell')} filled with {model.transform.fill_description}"
            )
        if test:
            lines += test.transformed.notes
            summary["unseen_categories"] = test.transformed.unseen_categories
    elif model.wordless is not None:
        in_test = None if test is None or test.wordless is None else len(test.wordless)
        summary["rows_without_features"] = empty = _by_set(len(model.wordless), in_test)
        if any(empty.values()):
            lines.append(f"without a word from the training set: {counts_by_set(empty, 'row')}")
    lines += model.choices.scaling_lines
    if model.choices.scaling_trial:
        summary["scaling_trial"] = model.choices.scaling_trial
    return summary


def model_summary(model: Model) -> dict[str, Any]:
    """Return what `fit` reports. Its fields mean the same as in metrics.json."""
    job, choices, classes = model.job, model.choices, model.labels.classes
    summary: dict[str, Any] = {
        "k": choices.k if job.search.radius is None else job.search.limit,
        "metric": job.search.metric,
        "ties": job.search.ties,
        "task": job.vote.task,
        "weights": job.vote.weights,
        "input": input_summary(model),
    }
    if classes:
        summary["classes"], summary["positive"] = list(classes.names), job.vote.positive
        summary["threshold"] = None if classes.positive is None else choices.threshold
    if choices.tuning:
        summary["tuning"] = choices.tuning
    if model.projector:
        summary["projection"] = projection_summary(model)
    return summary


def projection_summary(model: Model) -> dict[str, Any] | None:
    """Return the `projection` field of metrics.json."""
    projector = model.projector
    if projector is None:
        return None
    return {
        "kind": projector.kind,
        "from": projector.width,
        "dimensions": projector.dimensions,
        "distortion": model.choices.distortion,
    }


def _by_set(train: int, test: int | None) -> dict[SetName, int]:
    return {"train": train} if test is None else {"train": train, "test": test}
