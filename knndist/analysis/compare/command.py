"""k-NN with its best k beside four logistic models, and the Bayesian choice among those."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from knndist.analysis.compare.expansions import LANDMARKS, Gaussian, coefficients
from knndist.analysis.compare.fitting import Fitted, fit_models
from knndist.analysis.compare.models import MARGIN, LogisticModel, chosen
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.study import COMPARISON, Result, Study, studying
from knndist.cluster.runner import Runner
from knndist.config.job import Job, Output, Vote
from knndist.errors import InputError, quoted_list
from knndist.features.embeddings import Table
from knndist.features.learning import Learner
from knndist.rows.blocks import Array, Block, LazyRows
from knndist.runs import reuse
from knndist.runs.inputs import Inputs
from knndist.runs.projecting import projected, projector_of
from knndist.runs.stages import run_job
from knndist.storage.artifacts import (
    Dependencies,
)

_SIDED = ("threshold", "class_weight", "abstain_below", "abstain_beyond")
"""Settings of the vote that trade errors for something else."""

_BOUNDARIES = {
    "linear": "a flat boundary",
    "squares": "a curved boundary, such as an upright ellipse",
    "quadratic": "a curved boundary that may be tilted",
    "kernel": "a smooth boundary of any shape",
}


def compare_models(job: Job, runner: Runner, *, overwrite: bool = False) -> Result:
    """Returns what it wrote to compare.json."""
    if job.vote.task == "regression":
        raise InputError('compare is for classes, but vote.task is "regression". Use run.')
    with studying(job, COMPARISON, runner) as study:
        voting = _for_fewest_errors(job, study.inner_run)
        inputs = study.read(voting, overwrite=overwrite)
        classes = _two_classes(inputs)
        knn = run_job(voting, runner, overwrite=overwrite)
        with runner.observer.stage("fit"):
            plain, origin = _features(inputs, study)
            fitted = fit_models(plain, origin, study)
            models = [*_logistic_entries(fitted.models, plain, study), _knn_entry(knn)]
        choice, columns = chosen(fitted.models), plain.features.train.shape[1]
        test_rows = None if knn["leave_one_out"] else knn.get("scored")
        findings = {
            "chosen": choice,
            "models": models,
            "left_out": [
                {
                    "name": name,
                    "coefficients": coefficients(name, columns, LANDMARKS),
                    "reason": why,
                }
                for name, why in fitted.left_out.items()
            ],
            "classes": classes,
            "columns": columns,
            "train_rows": inputs.labels.usable,
            "test_rows": test_rows,
            "verdict": list(_verdict(choice, {model["name"]: model for model in models})),
            "notes": list(_notes(job, inputs, fitted, models[-1])),
        }
        return study.publish(inputs, findings)


def _for_fewest_errors(job: Job, out: str) -> Job:
    """The models are set against each other by their errors, so each goes with the majority."""
    changes = {
        "out": out,
        "command": "classify",
        "search": job.search.model_copy(update={"k": "auto"}),
        "vote": job.vote.model_copy(update={key: getattr(Vote(), key) for key in _SIDED}),
        "output": Output(predictions="none"),
    }
    return job.model_copy(update=changes)


def _two_classes(inputs: Inputs) -> list[str]:
    """The negative one and the positive one."""
    classes, source = inputs.labels.classes, inputs.train.name
    assert classes is not None
    held = [name for name, size in zip(classes.names, classes.sizes, strict=True) if size]
    if len(held) < 2:
        raise InputError(f"{source} has only the class {held[0]!r}. Give rows of two classes.")
    if classes.positive is None or classes.negative is None:
        raise InputError(
            f"compare sets one class against the rest, but {source} has {len(held):,} classes "
            f"({quoted_list(held)}). Name one in vote.positive."
        )
    return [classes.names[classes.negative], classes.names[classes.positive]]


def _features(inputs: Inputs, study: Study) -> tuple[Inputs, Dependencies]:
    """What the logistic models see, and its digest. k-NN has written the projection, if any."""
    plain = study.as_numbers(inputs)
    origin = reuse.of_features(plain)
    if projector := projector_of(plain):
        plain, _ = projected(plain, projector, origin, study.work, study.runner)
    return plain, origin


def _logistic_entries(
    models: dict[str, LogisticModel], inputs: Inputs, study: Study
) -> Iterator[Result]:
    features, labels, name_of = inputs.features, inputs.labels, _column_namer(inputs, study)

    def errors(rows: LazyRows | None, truth: LazyRows | None) -> list[int] | list[None]:
        if rows is None or truth is None or labels.classes is None or not models:
            return [None] * len(models)
        examples = StreamedRows(rows, truth, labels.classes.positive, study.runner)
        return [int(count) for count in examples.total(partial(_errors, [*models.values()]))]

    counts = errors(features.train, labels.train), errors(features.test, labels.test)
    for (name, model), train_errors, test_errors in zip(models.items(), *counts, strict=True):
        yield {
            "name": name,
            "coefficients": coefficients(name, features.train.shape[1], labels.usable),
            "log_evidence": model.fit.log_evidence,
            "train_errors": train_errors,
            "test_errors": test_errors,
            "train_scored": labels.usable,
            "alpha": model.fit.alpha,
            **_particulars(model, name_of),
        }


def _errors(models: list[LogisticModel], block: Block, positive: Array) -> Array:
    return np.array([model.errors(block, positive) for model in models])


def _particulars(model: LogisticModel, name_of: Callable[[int], str]) -> Result:
    expansion = model.design.expansion
    if isinstance(expansion, Gaussian):
        return {"landmarks": expansion.landmarks.shape[0], "bandwidth": expansion.bandwidth}

    def term(factors: tuple[int, ...]) -> str:
        is_square = len(set(factors)) < len(factors)
        return f"{name_of(factors[0])}²" if is_square else " × ".join(map(name_of, factors))

    intercept, *weights = model.fit.weights.tolist()
    pairs = sorted(zip(expansion.factors(), weights, strict=True), key=lambda pair: -abs(pair[1]))
    terms = [[term(factors), weight] for factors, weight in pairs]
    return {"weights": {"intercept": intercept, "terms": terms}}


def _column_namer(inputs: Inputs, study: Study) -> Callable[[int], str]:
    schema, learner = inputs.train.schema, Learner(inputs.job, inputs.train, *study.learning)
    if inputs.job.projection:
        return lambda at: f"projected {at + 1}"
    if schema.kind == "words":
        return learner.vocabulary().words.__getitem__
    if schema.names is None:
        return lambda at: str(at + 1)
    table = Table(learner, inputs.labels, has_gaps=bool(schema.gaps))
    names = [schema.names[at] for at in table.numeric]
    for at, levels in zip(table.levels.columns.tolist(), table.levels.sizes, strict=True):
        values = [*schema.categories[at], "(empty)", "(other)"][:levels]
        names += [f"{schema.names[at]} = {value}" for value in values]
    return names.__getitem__


def _knn_entry(metrics: Result) -> Result:
    tuning = metrics["tuning"]
    best, is_tested = tuning["by_k"][metrics["k"] - 1], not metrics["leave_one_out"]
    return {
        "name": "knn",
        "coefficients": None,
        "log_evidence": None,
        "train_errors": best["errors"],
        "test_errors": metrics["fp"] + metrics["fn"] if is_tested and "fp" in metrics else None,
        "train_scored": sum(best[cell] for cell in ("tp", "fn", "fp", "tn")),
        "k": metrics["k"],
        "metric": metrics["metric"],
    }


def _verdict(choice: str | None, models: dict[str, Result]) -> Iterator[str]:
    if choice is None:
        yield "No logistic model could be fitted, so there is no choice to make."
        return
    if len(models) == 2:
        yield f"Of the logistic models, only {choice} could be fitted."
    else:
        yield (
            f"The evidence chooses {choice}, the simplest model within {MARGIN} nats of the best: "
            f"{_BOUNDARIES[choice]}."
        )
    ours, theirs = models["knn"]["test_errors"], models[choice]["test_errors"]
    if ours is None:
        return
    if abs(ours - theirs) <= 2 * math.sqrt(ours + theirs):
        outcome = "too close to call"
    else:
        outcome = f"{'k-NN' if ours < theirs else choice} does better"
    yield f"The test errors are {ours:,} for k-NN and {theirs:,} for {choice}: {outcome}."
    best = min(models.values(), key=lambda model: model["test_errors"])
    if best["test_errors"] < min(ours, theirs):
        yield f"The fewest are those of {best['name']}, with {best['test_errors']:,}."


def _notes(job: Job, inputs: Inputs, fitted: Fitted, knn: Result) -> Iterator[str]:
    rows = inputs.labels.usable
    sampled = f", on {knn['train_scored']:,} of the rows" * (knn["train_scored"] < rows)
    yield (
        f"k-NN's training errors are leave-one-out{sampled}. Those of the logistic models are on "
        "the rows that they were fitted to, which flatters them."
    )
    if knn["test_errors"] is None:
        yield "To set k-NN fairly against the logistic models, give a test set with labels."
    if unused := [
        f"vote.{key}" for key in _SIDED if getattr(job.vote, key) != getattr(Vote(), key)
    ]:
        yield f"Every model answers the more probable class, without {' or '.join(unused)}."
    if job.keys_set("search.k") and job.search.k != "auto":
        yield f"k-NN's k is chosen by leave-one-out, so k = {job.search.k} is not used."
    if inputs.labels.weights is not None:
        yield "Row weights count in k-NN's votes only."
    if "kernel" in fitted.models and fitted.pilot_rows < rows:
        yield f"The kernel's bandwidth was chosen on a sample of {fitted.pilot_rows:,} rows."
