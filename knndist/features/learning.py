"""Passes over the training set, whose results are kept with the run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import digest
from knndist.data.stamps import source_stamp
from knndist.features import class_rates, whitening
from knndist.features.column_statistics import Moments, combine_moments, moments_of
from knndist.features.folds import folds_of, sample_flags
from knndist.features.vocabulary import Vocabulary, document_counts
from knndist.rows.blocks import Array, Block, LazyRows, load, spans
from knndist.rows.checks import refuse_non_finite
from knndist.rows.encoded import Check, EncodedRows, dense, rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
    cached_arrays,
)
from knndist.storage.views import TEXT

T = TypeVar("T")

BLOCK_CELLS, TASK_BLOCKS = 1 << 20, 16
"""They fix the order of every sum, so changing them changes the last bits of results."""

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 1 << 23


def checked(dataset: Dataset, *checks: Check) -> EncodedRows:
    """Only a table's reader makes gaps. Any other NaN is a fault in the user's array."""
    finite = () if dataset.schema.gaps else (refuse_non_finite,)
    return EncodedRows.of(dataset.features, dataset.name, *finite, *checks)


@dataclass(frozen=True)
class Learner:
    job: Job
    train: Dataset
    url: str
    runner: Runner

    def moments(self) -> Moments:
        def learn() -> dict[str, Array]:
            held = self.train.schema.categories
            return self._total(moments_of, combine_moments, checked(self.train))._asdict() | {
                "categories": np.array([text for at in held for text in held[at]], TEXT),
                "category_columns": np.array([at for at in held for _ in held[at]], np.int64),
            }

        learned = self._kept("columns", learn)
        return Moments(*(learned[name] for name in Moments._fields))

    def vocabulary(self) -> Vocabulary:
        settings, train, encoding = self.job.text, self.train, self.job.input.encoding

        def learn() -> dict[str, Array]:
            holders = self._total(document_counts, add, train.features)
            words = train.schema.names or ()
            found = Vocabulary.learn(words, holders, train.rows, settings, encoding)
            return {"words": np.array(found.words, TEXT), "weights": found.weights}

        listed = settings.vocabulary and source_stamp(settings.vocabulary) + (encoding or "")
        chosen_by = {Dependency.WORD_LIST: listed, Dependency.MIN_COUNT: settings.min_count}
        learned = self._kept("vocabulary", learn, chosen_by)
        return Vocabulary(tuple(learned["words"].tolist()), learned["weights"], settings.weighting)

    def empty_rows(self, name: str, rows: LazyRows, dependencies: Dependencies) -> Array:
        """Return the numbers of the sparse rows that hold no value."""

        def learn() -> dict[str, Array]:
            metadata = RowMetadata(name, range(rows.shape[0]))
            return {"rows": np.concatenate(self._total(_empty_rows, add, rows, metadata))}

        return self._kept(f"empty_{name}_row_numbers", learn, dependencies)["rows"]

    def whitening(self, standardized: LazyRows) -> Array:
        def learn() -> dict[str, Array]:
            total = self._total(whitening.products, add, standardized)
            return {"matrix": whitening.whitening_matrix(total)}

        return self._kept("whitening", learn)["matrix"]

    def sample_share(self, columns: int) -> float:
        return min(SAMPLE_ROWS, SAMPLE_CELLS // columns) / self.train.rows

    def bin_edges(self, numeric: Array) -> Array:
        """From all the rows or, if they are many, a seeded sample."""
        if not len(numeric):
            return np.empty((0, 0))
        train, seed = self.train, self.job.search.seed
        share = self.sample_share(len(numeric))
        rows = checked(train).then(dense, train.features.dtype, train.width)

        def learn() -> dict[str, Array]:
            pick = partial(_sample, numeric, share, seed)
            parts = self._total(pick, add, rows, RowMetadata(train.name, range(train.rows)))
            return {"edges": class_rates.bin_edges(np.concatenate(parts))}

        return self._kept("bins", learn, {Dependency.SAMPLE_SEED: seed})["edges"]

    def class_counts(
        self, levels: LazyRows, labels: LazyRows, groups: LazyRows | None, shape: tuple[int, int]
    ) -> Array:
        """Folds × levels × classes."""
        search, metadata = self.job.search, RowMetadata("", range(self.train.rows), groups=groups)

        def learn() -> dict[str, Array]:
            count = partial(_class_counts, shape, search.seed)
            return {"counts": self._total(count, add, levels, labels, metadata)}

        dependencies = {
            Dependency.METRIC: search.metric,
            Dependency.FOLD_SEED: search.seed,
            Dependency.METRIC_LABELS: digest(labels),
            Dependency.TRAIN_GROUPS: digest(groups),
        }
        return self._kept("class_counts", learn, dependencies)["counts"]

    def _kept(
        self, name: str, learn: Callable[[], dict[str, Array]], more: Dependencies | None = None
    ) -> dict[str, Array]:
        dependencies = {Dependency.TRAIN: self.train.stamp, **(more or {})}
        return cached_arrays(self.url, name, dependencies, learn)

    def _total(
        self, part: Callable[..., T], combine: Callable[[T, T], T], rows: LazyRows, *beside: Any
    ) -> T:
        """Blocks and their order follow from the shape alone, so no chunking changes a bit."""
        height = rows_within_cells(BLOCK_CELLS, rows)
        shares = (
            [column[span] for column in (rows, *beside)]
            for span in spans(rows.shape[0], height * TASK_BLOCKS)
        )
        task = partial(_share_total, part, combine, height)
        return reduce(combine, self.runner.map("learn", task, shares))


def _share_total(
    part: Callable[..., T], combine: Callable[[T, T], T], height: int, share: list[Any]
) -> T:
    blocks = spans(share[0].shape[0], height)
    return reduce(combine, (part(*(load(column[span]) for column in share)) for span in blocks))


def _empty_rows(block: Any, metadata: RowMetadata) -> list[Array]:
    return [metadata.listed()[np.diff(block.indptr) == 0]]


def _sample(
    numeric: Array, share: float, seed: int, block: Block, metadata: RowMetadata
) -> list[Array]:
    return [block[sample_flags(metadata, share, seed)][:, numeric]]


def _class_counts(
    shape: tuple[int, int], seed: int, levels: Array, labels: Array, metadata: RowMetadata
) -> Array:
    return class_rates.class_counts(levels, labels, folds_of(metadata, seed), shape)
