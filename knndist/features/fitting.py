"""Fits the transform that a job's settings ask for, on the training set alone."""

from dataclasses import replace

from knndist.config.job import Job
from knndist.data.alignment import Columns
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import Labels
from knndist.errors import InputError, pluralize
from knndist.features import embeddings
from knndist.features.embeddings import TrainingTable
from knndist.features.learning import Learner
from knndist.features.transforms import TableTransform, TextTransform, Transform
from knndist.metrics import registry
from knndist.storage.artifacts import Dependencies, Dependency


def default_metric(job: Job, train: Dataset) -> str:
    if job.features.probabilities:
        return "optimal"
    if train.schema.kind == "words":
        return "cosine"
    if train.schema.categories:
        return "hvdm" if _has_classes(job) else "gower"
    return "euclidean"


def fit_transform(learner: Learner, labels: Labels) -> Transform:
    """Return the fitted transform. What it measures is left in `learner.statistics`.

    A learner that holds those statistics already gives the same transform without reading a row.
    """
    _refuse_conflicts(learner.job, learner.train)
    if learner.train.schema.kind == "words":
        return _fit_text(learner)
    return _fit_table(TrainingTable(learner, labels))


def with_fill(transform: Transform, learner: Learner, labels: Labels) -> Transform:
    """Return the transform, made able to fill empty cells with the training means.

    Rows that need no transform are not read at all by `fit_transform`, so this may take a pass.
    """
    if not isinstance(transform, TableTransform) or transform.can_fill:
        return transform
    return replace(transform, fill=TrainingTable(learner, labels).fill_step())


def _has_classes(job: Job) -> bool:
    return job.command == "classify" and job.vote.task == "classification"


def _refuse_conflicts(job: Job, train: Dataset) -> None:
    metric, settings, is_text = str(job.search.metric), job.features, train.schema.kind == "words"
    spec = registry.REGISTRY[metric]
    if is_text and spec.is_learned:
        raise InputError(f"{metric} is for tables, but {train.name} holds text. Use cosine.")
    if not is_text and (idle := job.text.model_dump(exclude_defaults=True)):
        raise InputError(
            f"text.{next(iter(idle))} is for text, but {train.name} was read as a table. "
            "Name its text column in input.text, or drop the key."
        )
    if settings.probabilities and spec.encoding != "optimal":
        raise InputError(
            f'features.probabilities is for metric = "optimal", not {metric}. Drop one of them.'
        )
    if spec.needs_labels and not (_has_classes(job) or settings.probabilities):
        task = "search" if job.command == "search" else "regression"
        raise InputError(f"{metric} is learned from classes, which a {task} lacks. Use gower.")
    unscalable = {
        "text": is_text,
        metric: not spec.allows_scaling,
        "features.probabilities": settings.probabilities,
    }
    for what, applies in unscalable.items():
        if applies and settings.scale != "none":
            raise InputError(f"features.scale has no meaning with {what}. Drop it.")


def _fit_text(learner: Learner) -> TextTransform:
    job, vocabulary = learner.job, learner.vocabulary()
    origin = "as listed" if job.text.vocabulary else "from the training set"
    words = pluralize(len(vocabulary.words), "word")
    return TextTransform(
        learner.train.name,
        vocabulary,
        registry.named(str(job.search.metric), job.search.p),
        [f"{words} {origin}, with {job.text.weighting} weights"],
    )


def _fit_table(table: TrainingTable) -> TableTransform:
    job, train = table.learner.job, table.learner.train
    name, scale, supplied = str(job.search.metric), job.features.scale, job.features.probabilities
    encoding = registry.REGISTRY[name].encoding
    depends_on: Dependencies
    if encoding is None:
        embedding = embeddings.ordinary(table, scale, registry.named(name, job.search.p))
        depends_on = {Dependency.SCALE: scale}
    else:
        embed = embeddings.supplied_probabilities if supplied else embeddings.ENCODINGS[encoding]
        embedding = embed(table)
        if scale != "none":
            embedding.lines.append(f"features.scale makes no difference to {name}")
        depends_on = {Dependency.METRIC: name, Dependency.PROBABILITIES: supplied}
    if embedding.uses_sample:
        depends_on[Dependency.SAMPLE_SEED] = job.search.seed
    fillings = []
    if train.width > len(table.categories):
        fillings.append(embedding.missing_number)
    if table.categories:
        fillings.append("a category of their own")
    columns = Columns(train.name, train.schema, train.width)
    return TableTransform(
        columns, embedding, job.input.date_order, supplied, depends_on, " or ".join(fillings)
    )
