"""Puts a model together from its labels and statistics, whether measured now or loaded."""

from dataclasses import replace

from knndist.config.job import Job
from knndist.data.alignment import shared_features
from knndist.data.datasets import Dataset
from knndist.data.ingest import is_read_in_place
from knndist.data.labels.targets import Labels, digest
from knndist.errors import InputError
from knndist.features.embeddings import training_classes
from knndist.features.fitting import fit_transform
from knndist.features.learning import Learner
from knndist.features.transforms import TextTransform, Transform, uses_folds
from knndist.metrics.registry import REGISTRY
from knndist.model.fitted import Choices, Model
from knndist.projection.projector import Projector
from knndist.rows.blocks import LazyRows, MappedRows
from knndist.rows.held import HeldRows
from knndist.storage import files
from knndist.storage.artifacts import Dependencies, Dependency
from knndist.storage.chunks import stored_arrays


def build_model(
    learner: Learner,
    labels: Labels,
    choices: Choices,
    dependencies: tuple[Dependencies, Dependencies] | None = None,
    features: LazyRows | None = None,
) -> Model:
    """Fit the transform, and return the model. A loaded model passes what it has saved."""
    job, train, wordless = learner.job, learner.train, None
    transform = fit_transform(learner, labels)
    features = features or transform.apply(train).rows
    if isinstance(transform, TextTransform):
        wordless = learner.empty_rows("train", features, lambda: transform.depends_on)
    projector = projector_for(job, features)
    dependencies = dependencies or (
        _feature_dependencies(job, train, labels, transform),
        _search_dependencies(job, labels),
    )
    return Model(
        job, train, labels, transform, learner.statistics, features, wordless, projector, choices,
        *dependencies,
    )  # fmt: skip


def held_in_memory(model: Model) -> Model:
    """Return the model with all of its stored rows loaded, apart from those of a user's store."""

    def held(rows: LazyRows) -> LazyRows:
        return HeldRows(rows.read()) if stored_arrays(rows) else rows

    train = replace(
        model.train,
        features=model.train.features if model.store else held(model.train.features),
        columns={role: held(column) for role, column in model.train.columns.items()},
        details={name: held(column) for name, column in model.train.details.items()},
    )
    return replace(
        model,
        train=train,
        features=model.transform.apply(train).rows,
        projected=model.projected and held(model.projected),
    )


def on_shared_features(model: Model, test: Dataset) -> Model:
    """With input.shared_features, refit the transform on the columns that `test` has too.

    What was chosen, such as k, stays as it is. A projection has to be made again.
    """
    if not model.job.input.shared_features:
        return model
    train = shared_features(model.train, test)
    if train is model.train:
        return model
    narrowed = build_model(Learner(model.job, train), model.labels, model.choices)
    return replace(narrowed, resource=model.resource)


def store_behind(train: Dataset) -> str | None:
    """Return the user's Zarr store in which the features lie, unless they are a copy."""
    if isinstance(train.features, MappedRows):  # Its columns are not those of the store.
        return None
    arrays = list(stored_arrays(train.features))
    if not arrays or not is_read_in_place(train.name):
        return None
    return files.absolute(train.name)


def projector_for(job: Job, features: LazyRows) -> Projector | None:
    if job.projection is None:
        return None
    if not REGISTRY[str(job.search.metric)].allows_projection:
        allowed = ", ".join(name for name, spec in REGISTRY.items() if spec.allows_projection)
        raise InputError(
            f"a projection keeps only {allowed} distances, not {job.search.metric}. "
            "Use one of those, or drop [projection]."
        )
    return Projector.of(job.projection, features.shape[0], features.shape[1], features.dtype)


def _feature_dependencies(
    job: Job, train: Dataset, labels: Labels, transform: Transform
) -> Dependencies:
    schema = train.schema
    dependencies = {
        Dependency.FEATURE_COLUMNS: files.digest(
            schema.heading and schema.kind == "table" and schema.names
        ),
        Dependency.TRAIN: train.digest,
        **transform.depends_on,
        Dependency.PROJECTION: job.projection and job.projection.model_dump(exclude_none=True),
    }
    if uses_folds(transform):
        dependencies[Dependency.METRIC_LABELS] = digest(training_classes(labels)[0])
    return dependencies


def _search_dependencies(job: Job, labels: Labels) -> Dependencies:
    search = job.search
    return {
        Dependency.METRIC: search.metric,
        Dependency.P: search.p,
        Dependency.TIES: search.ties,
        Dependency.SEED: None if search.ties == "first" else search.seed,
        Dependency.LABELED_ROWS: digest(labels.labeled),
        Dependency.TRAIN_GROUPS: digest(labels.train_groups),
    }
