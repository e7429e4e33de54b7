"""A job's inputs at a glance. Of a Zarr store, only the metadata and a sample are read."""

from collections.abc import Callable
from dataclasses import replace

from knndist.cluster.runner import Runner
from knndist.config.job import Job, Vote
from knndist.data import ingest, sources
from knndist.data.array_sources import choice_for, open_arrays, refuse_column_settings
from knndist.data.datasets import Dataset, as_dataset
from knndist.data.idle_keys import check_reading_keys
from knndist.data.job_sources import request_for
from knndist.data.labels.targets import Labels, read_labels
from knndist.data.schema import Role
from knndist.features.prepare import prepare_features
from knndist.rows.blocks import Block, LazyRows, MappedRows, stack_blocks
from knndist.rows.encoded import rows_within_cells
from knndist.runs.inputs import Inputs, filled_in, neighbors_needed
from knndist.storage.chunks import refuse_missing_rows

_LEARNING_CELLS, _MOST_RUNS = 1 << 21, 8
_MOST_LISTED_ROWS = 1 << 21
_FROM_LABELS = ("hvdm", "optimal")


def open_sets(job: Job, work: str, runner: Runner) -> tuple[Dataset, Dataset | None]:
    """The training and test sets. Files that are not Zarr are ingested into `work`."""
    train = _opened(job.train, job, f"{work}/train.zarr", runner)
    test = _opened(job.test, job, f"{work}/test.zarr", runner, like=train) if job.test else None
    return train, test


def preview(
    job: Job, train: Dataset, test: Dataset | None, scale: str, work: str, runner: Runner
) -> Inputs:
    """The features have their whole length, but are encoded as learned from the sample."""
    job = filled_in(job, train, Labels(train.rows), scale)
    k, learns = neighbors_needed(job, train, Labels(train.rows)), _needs_labels(job)
    few_train, few_test = _few(train, "label" if learns else None), _few(test) if test else None
    labels = Labels(few_train.rows)
    if learns:
        labels = read_labels(_labels_only(job), few_train, None, f"{work}/labels.zarr")
    few = prepare_features(job, few_train, few_test, labels, f"{work}/learnt.zarr", runner)
    features = replace(
        few,
        train=_whole(few.train, few_train, train),
        held_out=_whole(few.held_out, few_train, train),
        test=_whole(few.test, few_test, test) if few.test and few_test and test else None,
    )
    return Inputs(job, train, test, labels, features, k)


def spread(rows: LazyRows, count: int) -> list[slice]:
    """At most `count` rows in a few runs, far apart, that decode as few stored chunks as can be."""
    total, stored = rows.shape[0], rows.stored_chunk[0]
    if total <= count:
        return [slice(0, total)]
    runs = max(1, min(_MOST_RUNS, count // stored))
    length = count // runs // stored * stored or count
    starts = (total * run // runs // stored * stored for run in range(runs))
    return [slice(start, min(start + length, total)) for start in starts]


def picked(
    rows: LazyRows, runs: list[slice], check: Callable[[Block, int], None] = lambda *_: None
) -> Block:
    """`check` is given each run's rows, and the number of the first."""
    blocks = [rows[run].read() for run in runs]
    for block, run in zip(blocks, runs, strict=True):
        check(block, run.start)
    return stack_blocks(blocks)


def _opened(
    source: str, job: Job, scratch: str, runner: Runner, like: Dataset | None = None
) -> Dataset:
    """A store is not stamped, and a long one is not listed, as that can take minutes."""
    labels = job.input.test_labels if like else job.input.train_labels
    request = request_for(source, job, runner, like)
    if labels or not ingest.is_read_in_place(source):
        return ingest.dataset(request, scratch, labels)
    choice = choice_for(request, labeled=False)
    with open_arrays(sources.resolved(source)) as node:
        found = as_dataset(node, source, choice)
    refuse_column_settings(found, request)
    check_reading_keys(found.schema, request)
    if not choice.fill_missing and found.rows <= _MOST_LISTED_ROWS:
        refuse_missing_rows(found.features, source)
    return found


def _needs_labels(job: Job) -> bool:
    return job.search.metric in _FROM_LABELS and not job.features.probabilities


def without_class_names(job: Job) -> Job:
    """The job without the settings that name a class, which a sample may lack."""
    return job.model_copy(update={"vote": Vote(task=job.vote.task)})


def _labels_only(job: Job) -> Job:
    """The job without the settings that need a certain class, weights or groups."""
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
    return replace(dataset, features=sample_of(rows, runs), columns=columns)


def sample_of(whole: LazyRows, runs: list[slice]) -> LazyRows:
    """These runs of rows, held in memory."""
    block = picked(whole, runs)
    return MappedRows(block, _same, block.dtype, whole.shape[1:], whole.values_per_row)


def _same(block: Block) -> Block:
    return block


def _whole(encoded: LazyRows, few: Dataset, dataset: Dataset) -> LazyRows:
    if encoded is few.features:
        return dataset.features
    assert isinstance(encoded, MappedRows)
    return replace(encoded, source=dataset.features)
