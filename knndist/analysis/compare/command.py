"""Compares k-NN, at its best k, with four logistic models, and chooses among those by evidence."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from knndist.analysis.compare.expansions import Gaussian
from knndist.analysis.compare.fitting import fit_models
from knndist.analysis.compare.models import LogisticModel, choose_model, count_coefficients
from knndist.analysis.compare.verdict import TRADE_OFF_KEYS, notes, verdict
from knndist.analysis.folder import open_analysis
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.results import Comparison, ModelScore, Weights
from knndist.cluster.runner import Runner
from knndist.config.job import Job, Output, Vote
from knndist.data.labels.classes import Classes
from knndist.errors import InputError, quoted_list
from knndist.features.embeddings import TrainingTable
from knndist.model.fitted import Model
from knndist.model.fitting import project, project_queries
from knndist.model.workspace import Workspace
from knndist.rows.blocks import Array, Block, LazyRows
from knndist.runs.stages import read_job, run_job


class _ErrorCounts(NamedTuple):
    errors: list[int]
    """The errors of each logistic model."""

    negatives: int
    positives: int


def compare_models(job: Job, runner: Runner, *, overwrite: bool = False) -> Comparison:
    """Fit and score every model, and write the result to compare.json."""
    job = job.without_radius("compare works with the k nearest neighbors")
    if job.vote.task == "regression":
        raise InputError('compare is for classes, but vote.task is "regression". Use run.')
    with open_analysis(job, Comparison, runner, overwrite=overwrite) as folder:
        workspace = folder.workspace
        knn_job = _majority_vote_job(job, workspace.folder.url)
        with runner.observer.stage("read"):
            knn, queries = read_job(knn_job, workspace)
        labels, classes = queries.labels, queries.labels.classes
        assert classes is not None
        names = _negative_and_positive(classes, knn.train.name)
        knn_metrics = run_job(knn_job, runner, overwrite=overwrite)
        with runner.observer.stage("fit"):
            # The logistic models see the rows as this model has prepared them.
            plain = project(folder.projectable(knn), workspace)
            fitted = fit_models(replace(plain, labels=labels), folder)
            count = partial(_count_errors, [*fitted.models.values()], classes.positive, runner)
            train, test = count(plain.rows, labels.train), None
            if not queries.leave_one_out:
                prepared = project_queries(
                    plain, plain.queries(queries.dataset, workspace), workspace
                )
                test = count(prepared.rows, labels.test)
        assert train is not None
        columns, name_of = plain.rows.shape[1], _column_namer(plain, workspace)
        scores = [
            ModelScore(
                name=name,
                coefficients=count_coefficients(name, columns, labels.usable),
                log_evidence=model.fit.log_evidence,
                train_errors=train.errors[at],
                test_errors=test.errors[at] if test else None,
                train_scored=labels.usable,
                alpha=model.fit.alpha,
                **_describe_terms(model, name_of),
            )
            for at, (name, model) in enumerate(fitted.models.items())
        ]
        scores.append(_knn_score(knn_metrics, classes, test))
        chosen = choose_model(fitted.models)
        return folder.save(
            Comparison,
            knn,
            queries,
            chosen=chosen,
            models=scores,
            left_out=fitted.skipped,
            classes=names,
            columns=columns,
            train_rows=labels.usable,
            test_rows=test.negatives + test.positives if test else None,
            verdict=list(verdict(chosen, scores)),
            notes=list(notes(job, labels, fitted, scores[-1], knn_metrics["abstained"])),
        )


def _majority_vote_job(job: Job, out: str) -> Job:
    """Return the k-NN job. Models are compared by their errors, so it takes the majority."""
    changes = {
        "out": out,
        "command": "classify",
        "search": job.search.model_copy(update={"k": "auto"}),
        "vote": job.vote.model_copy(update={key: getattr(Vote(), key) for key in TRADE_OFF_KEYS}),
        "output": Output(predictions="none"),
    }
    return job.model_copy(update=changes)


def _negative_and_positive(classes: Classes, source: str) -> tuple[str, str]:
    present = [name for name, size in zip(classes.names, classes.sizes, strict=True) if size]
    if len(present) < 2:
        raise InputError(f"{source} has only the class {present[0]!r}. Give rows of two classes.")
    if classes.positive is None or classes.negative is None:
        raise InputError(
            f"compare sets one class against the rest, but {source} has {len(present):,} classes "
            f"({quoted_list(present)}). Name one in vote.positive."
        )
    return classes.names[classes.negative], classes.names[classes.positive]


def _count_errors(
    models: list[LogisticModel],
    positive: int | None,
    runner: Runner,
    rows: LazyRows,
    labels: LazyRows | None,
) -> _ErrorCounts | None:
    if labels is None:
        return None
    streamed = StreamedRows(rows, labels, positive, runner)
    *errors, negatives, positives = streamed.total(partial(_block_errors, models)).tolist()
    return _ErrorCounts(errors, negatives, positives)


def _block_errors(models: list[LogisticModel], block: Block, positive: Array) -> Array:
    errors = [model.errors(block, positive) for model in models]
    return np.array([*errors, *np.bincount(positive, minlength=2)])


def _describe_terms(model: LogisticModel, name_of: Callable[[int], str]) -> dict[str, Any]:
    """Return the fields of ModelScore that only this kind of model has."""
    expansion = model.design.expansion
    if isinstance(expansion, Gaussian):
        return {"landmarks": expansion.landmarks.shape[0], "bandwidth": expansion.bandwidth}

    def term(factors: tuple[int, ...]) -> str:
        is_square = len(set(factors)) < len(factors)
        return f"{name_of(factors[0])}²" if is_square else " × ".join(map(name_of, factors))

    intercept, *weights = model.fit.weights.tolist()
    terms = zip(map(term, expansion.factors()), weights, strict=True)
    largest_first = sorted(terms, key=lambda pair: -abs(pair[1]))
    return {"weights": Weights(intercept=intercept, terms=largest_first)}


def _column_namer(model: Model, workspace: Workspace) -> Callable[[int], str]:
    schema, learner = model.train.schema, workspace.learner(model.job, model.train)
    if model.job.projection:
        return lambda at: f"projected {at + 1}"
    if schema.kind == "words":
        return learner.vocabulary().words.__getitem__
    if schema.names is None:
        return lambda at: str(at + 1)
    table = TrainingTable(learner, model.labels)
    names = [schema.names[at] for at in table.numeric]
    for at, levels in zip(table.levels.columns.tolist(), table.levels.sizes, strict=True):
        values = [*schema.categories[at], "(empty)", "(other)"][:levels]
        names += [f"{schema.names[at]} = {value}" for value in values]
    return names.__getitem__


def _knn_score(
    metrics: Mapping[str, Any], classes: Classes, test: _ErrorCounts | None
) -> ModelScore:
    """Score k-NN on every labeled test row. Where it abstained, it answers the larger class."""
    test_errors = None
    if test:
        if 2 * classes.sizes[classes.positive or 0] > sum(classes.sizes):
            test_errors = metrics.get("fn", 0) + test.negatives - metrics.get("tn", 0)
        else:
            test_errors = metrics.get("fp", 0) + test.positives - metrics.get("tp", 0)
    best = metrics["tuning"]["by_k"][metrics["k"] - 1]
    return ModelScore(
        name="knn",
        coefficients=None,
        log_evidence=None,
        train_errors=best["errors"],
        test_errors=test_errors,
        train_scored=sum(best[cell] for cell in ("tp", "fn", "fp", "tn")),
        k=metrics["k"],
        metric=metrics["metric"],
    )
