"""The passes over the training set that measure what a transform needs."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.labels.targets import digest
from knndist.data.source_versions import source_version
from knndist.features import class_rates, whitening
from knndist.features.column_statistics import Moments, combine_moments, moments_of
from knndist.features.folds import folds_of, sample_flags
from knndist.features.vocabulary import Vocabulary, document_counts
from knndist.rows.blocks import Array, Block, LazyRows
from knndist.rows.checks import refuse_non_finite
from knndist.rows.encoded import Check, EncodedRows, dense, rows_within_cells
from knndist.rows.metadata import RowMetadata
from knndist.rows.reduction import reduce_blocks
from knndist.storage.artifacts import Dependencies, Dependency, cached_arrays
from knndist.storage.views import TEXT

if TYPE_CHECKING:
    from knndist.cluster.runner import Runner

T = TypeVar("T")

Statistics = dict[str, dict[str, Array]]
"""The arrays that each pass has measured, by the name of the pass."""

BLOCK_CELLS, TASK_BLOCKS = 1 << 20, 16
"""They fix the order of every sum, so changing them changes the last bits of results."""

SAMPLE_ROWS, SAMPLE_CELLS = 100_000, 1 << 23


def checked(dataset: Dataset, *checks: Check) -> EncodedRows:
    """Return the features with these checks. NaN is refused unless it marks an empty cell."""
    finite = () if dataset.schema.missing_values else (refuse_non_finite,)
    return EncodedRows.of(dataset.features, dataset.name, *finite, *checks)


@dataclass(frozen=True)
class Learner:
    """Measures each statistic of the training set once."""

    job: Job
    train: Dataset
    url: str | None = None
    """Where the statistics are cached for a rerun, if anywhere."""

    runner: "Runner | None" = None
    """Without one, the passes run on the calling thread."""

    statistics: Statistics = field(default_factory=dict)
    may_write: bool = True
    """False when the cache belongs to a run that is only being read."""

    def moments(self) -> Moments:
        def learn() -> dict[str, Array]:
            held = self.train.schema.categories
            return self._total(moments_of, combine_moments, checked(self.train))._asdict() | {
                "categories": np.array([text for at in held for text in held[at]], TEXT),
                "category_columns": np.array([at for at in held for _ in held[at]], np.int64),
            }

        learned = self._once("columns", learn)
        return Moments(*(learned[name] for name in Moments._fields))

    def vocabulary(self) -> Vocabulary:
        settings, train, encoding = self.job.text, self.train, self.job.input.encoding

        def learn() -> dict[str, Array]:
            holders = self._total(document_counts, add, train.features)
            words = train.schema.names or ()
            found = Vocabulary.learn(words, holders, train.rows, settings, encoding)
            return {"words": np.array(found.words, TEXT), "weights": found.weights}

        def inputs() -> Dependencies:
            listed = settings.vocabulary and source_version(settings.vocabulary) + (encoding or "")
            return {Dependency.WORD_LIST: listed, Dependency.MIN_COUNT: settings.min_count}

        learned = self._once("vocabulary", learn, inputs)
        return Vocabulary(tuple(learned["words"].tolist()), learned["weights"], settings.weighting)

    def empty_rows(self, name: str, rows: LazyRows, inputs: Callable[[], Dependencies]) -> Array:
        """Return the numbers of the sparse rows that hold no value."""

        def learn() -> dict[str, Array]:
            metadata = RowMetadata(name, range(rows.shape[0]))
            return {"rows": np.concatenate(self._total(_empty_rows, add, rows, metadata))}

        return self._once(f"empty_{name}_row_numbers", learn, inputs)["rows"]

    def whitening(self, standardized: LazyRows) -> Array:
        def learn() -> dict[str, Array]:
            total = self._total(whitening.products, add, standardized)
            return {"matrix": whitening.whitening_matrix(total)}

        return self._once("whitening", learn)["matrix"]

    def sample_share(self, columns: int) -> float:
        return min(SAMPLE_ROWS, SAMPLE_CELLS // columns) / self.train.rows

    def bin_edges(self, numeric: Array) -> Array:
        """Return the deciles of these columns, from a seeded sample if the rows are many."""
        if not len(numeric):
            return np.empty((0, 0))
        train, seed = self.train, self.job.search.seed

        def learn() -> dict[str, Array]:
            rows = checked(train).then(dense, train.features.dtype, train.width)
            pick = partial(_sample, numeric, self.sample_share(len(numeric)), seed)
            parts = self._total(pick, add, rows, RowMetadata(train.name, range(train.rows)))
            return {"edges": class_rates.bin_edges(np.concatenate(parts))}

        return self._once("bins", learn, lambda: {Dependency.SAMPLE_SEED: seed})["edges"]

    def class_counts(
        self, levels: LazyRows, labels: LazyRows, groups: LazyRows | None, shape: tuple[int, int]
    ) -> Array:
        """Return the number of rows for each fold, level and class."""
        search, metadata = self.job.search, RowMetadata("", range(self.train.rows), groups=groups)

        def learn() -> dict[str, Array]:
            count = partial(_class_counts, shape, search.seed)
            return {"counts": self._total(count, add, levels, labels, metadata)}

        def inputs() -> Dependencies:
            return {
                Dependency.METRIC: search.metric,
                Dependency.FOLD_SEED: search.seed,
                Dependency.METRIC_LABELS: digest(labels),
                Dependency.TRAIN_GROUPS: digest(groups),
            }

        return self._once("class_counts", learn, inputs)["counts"]

    def _once(
        self,
        name: str,
        learn: Callable[[], dict[str, Array]],
        inputs: Callable[[], Dependencies] = dict,
    ) -> dict[str, Array]:
        """Return the named statistic from memory or from the cache, or else learn it.

        `inputs` returns what else the result depends on. It is called only to ask the cache.
        """
        if name not in self.statistics:
            if self.url is None:
                self.statistics[name] = learn()
            else:
                dependencies = {Dependency.TRAIN: self.train.digest, **inputs()}
                self.statistics[name] = cached_arrays(
                    self.url, name, dependencies, learn, may_write=self.may_write
                )
        return self.statistics[name]

    def _total(
        self, part: Callable[..., T], combine: Callable[[T, T], T], rows: LazyRows, *beside: Any
    ) -> T:
        """Reduce over blocks that follow from the shape alone, so no chunking changes a bit."""
        height = rows_within_cells(BLOCK_CELLS, rows)
        return reduce_blocks(
            partial(self.runner.map, "learn") if self.runner else map,
            part,
            combine,
            [rows, *beside],
            block_rows=height,
            task_rows=height * TASK_BLOCKS,
        )


def _empty_rows(block: Any, metadata: RowMetadata) -> list[Array]:
    return [metadata.row_numbers()[np.diff(block.indptr) == 0]]


def _sample(
    numeric: Array, share: float, seed: int, block: Block, metadata: RowMetadata
) -> list[Array]:
    return [block[sample_flags(metadata, share, seed)][:, numeric]]


def _class_counts(
    shape: tuple[int, int], seed: int, levels: Array, labels: Array, metadata: RowMetadata
) -> Array:
    return class_rates.class_counts(levels, labels, folds_of(metadata, seed), shape)
