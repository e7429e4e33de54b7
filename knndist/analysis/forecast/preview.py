"""Opens a job's sets for a plan. Of a Zarr store, only the metadata and a sample are read."""

from collections.abc import Callable
from dataclasses import replace

from knndist.cluster.runner import Runner
from knndist.config.job import Job, Sources, Vote
from knndist.data import ingest, sources
from knndist.data.alignment import shared_features
from knndist.data.array_sources import choice_for, open_arrays, refuse_column_settings
from knndist.data.datasets import Dataset, as_dataset
from knndist.data.idle_keys import check_reading_keys
from knndist.data.job_sources import request_for
from knndist.data.labels.targets import Labels, fit_labels
from knndist.data.schema import Role
from knndist.features.learning import Learner
from knndist.metrics.registry import REGISTRY
from knndist.model.building import build_model, projector_for
from knndist.model.fitted import Model, Queries, neighbors_needed
from knndist.model.fitting import filled_in, untuned
from knndist.rows.blocks import Block, LazyRows, MappedRows, stack_blocks
from knndist.rows.encoded import rows_within_cells
from knndist.storage.chunks import refuse_missing_rows

_LEARNING_CELLS, _MAX_RUNS = 1 << 21, 8
_MAX_LISTED_ROWS = 1 << 21


def open_sets(job: Job, work: str, runner: Runner) -> tuple[Dataset, Dataset | None]:
    """Open the training and test sets. Files that are not Zarr are ingested into `work`."""
    train = _opened(job.train, job, f"{work}/train.zarr", runner)
    test = _opened(job.test, job, f"{work}/test.zarr", runner, like=train) if job.test else None
    return shared_features(train, test) if test and job.input.shared_features else train, test


def preview(
    job: Job, train: Dataset, test: Dataset | None, scale: str, runner: Runner
) -> tuple[Model, Queries]:
    """Return a model whose transform was fitted on a sample, but whose rows are the whole sets."""
    unread = Labels(train.rows)
    job = filled_in(job, train, unread, scale)
    k = neighbors_needed(job, train, unread, among_themselves=test is None or job.is_tuned)
    learns = _needs_labels(job)
    few_train = _few(train, "label" if learns else None)
    labels = fit_labels(_labels_only(job), few_train, None) if learns else Labels(few_train.rows)
    unprojected = job.model_copy(update={"projection": None})
    few = build_model(Learner(unprojected, few_train, runner=runner), labels, untuned(job, k))
    if test and test.schema.missing_values:
        few = few.with_fill()
    features = few.transform.apply(train).rows
    model = replace(
        few, job=job, train=train, labels=unread, features=features,
        projector=projector_for(job, features),
    )  # fmt: skip
    return model, Queries(test or train, unread, few.transform.apply(test or train), None, not test)


def spread(rows: LazyRows, count: int) -> list[slice]:
    """Return a few runs of at most `count` rows in all, which decode few stored chunks."""
    total, stored = rows.shape[0], rows.stored_chunk[0]
    if total <= count:
        return [slice(0, total)]
    runs = max(1, min(_MAX_RUNS, count // stored))
    length = count // runs // stored * stored or count
    starts = (total * run // runs // stored * stored for run in range(runs))
    return [slice(start, min(start + length, total)) for start in starts]


def picked(
    rows: LazyRows, runs: list[slice], check: Callable[[Block, int], None] = lambda *_: None
) -> Block:
    """Read the runs into one block. `check` is given each run's rows and its first row number."""
    blocks = [rows[run].read() for run in runs]
    for block, run in zip(blocks, runs, strict=True):
        check(block, run.start)
    return stack_blocks(blocks)


def _opened(
    source: Sources, job: Job, scratch: str, runner: Runner, like: Dataset | None = None
) -> Dataset:
    """Open a set without hashing a store or listing a long one, since that can take minutes."""
    labels = job.input.test_labels if like else job.input.train_labels
    request = request_for(source, job, runner, like)
    if labels or not isinstance(source, str) or not ingest.is_read_in_place(source):
        return ingest.dataset(request, scratch, labels)
    choice = choice_for(request, labeled=False)
    with open_arrays(sources.resolved(source)) as node:
        found = as_dataset(node, source, choice)
    refuse_column_settings(found, request)
    check_reading_keys(found.schema, request)
    if not choice.fill_missing and found.rows <= _MAX_LISTED_ROWS:
        refuse_missing_rows(found.features, source)
    return found


def _needs_labels(job: Job) -> bool:
    return REGISTRY[str(job.search.metric)].needs_labels and not job.features.probabilities


def without_class_names(job: Job) -> Job:
    """Return the job without the settings that name a class, which a sample may lack."""
    return job.model_copy(update={"vote": Vote(task=job.vote.task)})


def _labels_only(job: Job) -> Job:
    """Return the job without the settings that need a certain class, weights or groups."""
    return without_class_names(job).model_copy(
        update={
            "input": job.input.model_copy(update={"weight": None}),
            "search": job.search.model_copy(update={"exclude": None}),
        }
    )


def _few(dataset: Dataset, kept: Role | None = None) -> Dataset:
    rows = dataset.features
    runs = spread(rows, rows_within_cells(_LEARNING_CELLS, rows))
    columns = {
        role: sample_of(dataset.columns[role], runs) for role in dataset.columns if role == kept
    }
    schema = dataset.schema.model_copy(update={"roles": {}})
    return replace(
        dataset, features=sample_of(rows, runs), schema=schema, columns=columns, details={}
    )


def sample_of(whole: LazyRows, runs: list[slice]) -> LazyRows:
    """Return these runs of rows, held in memory."""
    block = picked(whole, runs)
    return MappedRows(block, _same, block.dtype, whole.shape[1:], whole.values_per_row)


def _same(block: Block) -> Block:
    return block
