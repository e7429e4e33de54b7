"""Predictions for rows in memory. Nothing is stored, and small work needs no Dask graph."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.targets import restore_labels
from knndist.errors import InputError
from knndist.features.transforms import TextTransform
from knndist.metrics.registry import COSINE
from knndist.model.building import on_shared_features
from knndist.model.fitted import Model, Queries
from knndist.projection.projector import partial_product, projected_dtype, sum_and_scale
from knndist.rows.blocks import Array, Block, Rows, load, spans, stack_blocks
from knndist.rows.encoded import cells_per_row, rows_within_cells
from knndist.rows.held import HeldRows
from knndist.rows.metadata import RowMetadata
from knndist.search import shortlist
from knndist.search.chunk_pair import PreparedRows, prepare, search
from knndist.search.radius import USUAL_LENGTH, RadiusLists, TooManyPairsError
from knndist.search.radius_store import Blocks, padded_blocks
from knndist.search.scan import SearchParams
from knndist.search.store import Neighbors
from knndist.search.top_k import CANDIDATE, NO_ROW, tie_salts
from knndist.voting.table import Table, copied_columns, prediction_table

_BLOCK_CELLS = 1 << 22
_HELD_CELLS = 1 << 28
"""The most training values that a predictor keeps in memory, with their index."""

_HELD_LABELS = 1 << 26

_ONE_THREAD_WORK = 1 << 30
"""Pairs × values in a row. Up to this, a search takes less time than starting a graph does."""

_UNFILTERED_PAIRS = 1024
"""So few pairs are scored sooner than a filter is set up."""

_VOTED_CELLS = 1 << 20
_RADIUS_QUERIES, _RADIUS_PAIRS = 1 << 14, 1 << 22


@dataclass(frozen=True)
class Predictor:
    """Gives the same bits as a run with the same model."""

    model: Model
    is_reused: bool = False
    """Whether more predictions will follow, so that the training rows are worth keeping."""

    @classmethod
    def for_repeated_use(cls, model: Model) -> "Predictor":
        """Return a predictor that holds the labels in memory, and the rows once they are used."""
        labels = model.labels
        if model.train.rows > _HELD_LABELS:
            return cls(model)
        arrays = {name: HeldRows(column.read()) for name, column in labels.arrays.items()}
        labels = restore_labels(model.job, model.train, labels.summary, arrays)
        return cls(replace(model, labels=labels), is_reused=True)

    def on_shared_features(self, new: Dataset) -> "Predictor":
        """Return the predictor for these rows, which differs only under input.shared_features."""
        model = on_shared_features(self.model, new)
        if model is self.model:
            return self
        if model.projector:
            raise InputError(
                f"{new.name} lacks some columns, so the training rows must be projected again. "
                "Use knndist predict with --out, or classify."
            )
        return Predictor(model)

    def predict(self, new: Dataset) -> tuple[Queries, Iterator[Table]]:
        """Return the prepared queries, and their predictions table in parts."""
        queries, blocks = self.neighbors(new)
        return queries, prediction_tables(self.model, queries, blocks)

    def neighbors(self, new: Dataset) -> tuple[Queries, Blocks]:
        """Return the prepared queries, and their neighbors. No rows give one empty block."""
        model, queries = self.model, self.model.queries(new)
        if not new.rows:
            return queries, self._blocks(np.empty((0, model.choices.k), CANDIDATE))
        rows = self._projected(queries) if model.projector else queries.rows
        groups = queries.labels.test_groups
        metadata = RowMetadata(new.name, range(new.rows), groups=groups)
        if model.job.search.radius is not None and model.job.search.limit is None:
            return queries, self._within_radius(rows, metadata, _RADIUS_QUERIES)
        return queries, self._blocks(self._nearest(rows, metadata))

    def _nearest(self, rows: Rows, metadata: RowMetadata) -> Array:
        model, count, groups = self.model, rows.shape[0], metadata.groups
        if groups is None and count <= shortlist.MAX_QUERIES and self._shortlist:
            return self._among_shortlist(self._shortlist, load(rows), metadata)
        width = max(cells_per_row(rows), cells_per_row(model.rows))
        fits = self.is_reused and model.train.rows * cells_per_row(model.rows) <= _HELD_CELLS
        is_small = count * model.train.rows * width <= _ONE_THREAD_WORK
        if not is_small and not (fits and count <= 64):
            from knndist.model.search import search_in_memory

            return search_in_memory(model, rows, metadata, self._params)
        train = model.metadata(with_groups=groups is not None)
        return search(
            rows, metadata, self._prepared if fits and groups is None else model.rows, train, None,
            params=self._params, block_rows=self._block_rows,
        )  # fmt: skip

    def _blocks(self, found: Array) -> Blocks:
        """Cut the k nearest into blocks, and leave out those beyond the model's radius."""
        radius = self.model.job.search.radius
        for span in spans(max(len(found), 1), max(1, _VOTED_CELLS // found.shape[1])):
            distances, indices = found["distance"][span], found["row"][span]
            if radius is not None:
                indices = np.where(distances <= radius, indices, NO_ROW)
                distances = np.where(distances <= radius, distances, np.inf)
            yield span, Neighbors(distances, indices, np.full(len(indices), np.nan))

    def _within_radius(self, rows: Rows, metadata: RowMetadata, height: int) -> Blocks:
        """Search `height` queries at a time, and fewer wherever their lists are too long."""
        radius = self.model.job.search.radius
        assert radius is not None
        most = _RADIUS_PAIRS if height > 1 else None
        params = replace(self._params, k=USUAL_LENGTH, radius=radius, max_pairs=most)
        train = self.model.metadata(with_groups=metadata.groups is not None)
        for span in spans(rows.shape[0], height):
            part, known = rows[span], metadata[span]
            try:
                pairs = search(
                    part, known, self.model.rows, train, None,
                    params=params, block_rows=self._block_rows,
                )  # fmt: skip
            except TooManyPairsError:
                yield from self._within_radius(part, known, max(1, height // 4))
            else:
                lists = RadiusLists.of(
                    pairs, tie_salts(params.ties, params.seed, known.row_numbers())
                )
                yield from padded_blocks(lists, known.first, _VOTED_CELLS, radius)

    @property
    def _params(self) -> SearchParams:
        model, settings = self.model, self.model.job.search
        return SearchParams(model.choices.k, model.metric, settings.ties or "first", settings.seed)

    @property
    def _block_rows(self) -> int:
        return rows_within_cells(_BLOCK_CELLS, self.model.rows)

    @cached_property
    def _prepared(self) -> PreparedRows:
        model = self.model
        return prepare(
            model.rows, model.metadata(with_groups=False),
            params=self._params, queries=model.train.rows, block_rows=self._block_rows,
        )  # fmt: skip

    def _among_shortlist(
        self, index: shortlist.CosineShortlist, queries: Block, metadata: RowMetadata
    ) -> Array:
        params = self._params
        numbers = index.candidates(queries, params.k)
        if len(numbers) * queries.shape[0] <= _UNFILTERED_PAIRS:
            params = replace(params, metric=replace(COSINE, filter_kind=None))
        train = RowMetadata(self.model.train.name, numbers)
        rows = index.rows[numbers]
        return search(queries, metadata, rows, train, None, params=params, block_rows=len(numbers))

    @cached_property
    def _shortlist(self) -> shortlist.CosineShortlist | None:
        """The fast path for a few texts, if the model is of that kind and fits in memory."""
        model = self.model
        is_text = isinstance(model.transform, TextTransform) and model.projector is None
        cells = model.train.rows * cells_per_row(model.rows)
        if not is_text or model.metric is not COSINE or cells > _HELD_CELLS / 16:
            return None
        eligible = model.metadata(with_groups=False).eligible()
        return shortlist.CosineShortlist(model.rows.read(), eligible)

    def _projected(self, queries: Queries) -> Rows:
        rows, name = queries.transformed.rows, queries.dataset.name
        assert self.model.projector is not None
        projector = replace(self.model.projector, dtype=projected_dtype(rows.dtype))
        blocks = []
        for span in spans(rows.shape[0], rows_within_cells(_BLOCK_CELLS, rows)):
            sums = partial_product([load(rows[span])], projector, name, span.start, 0)
            blocks.append(sum_and_scale([sums], projector, name, span.start))
        return stack_blocks(blocks)


def prediction_tables(model: Model, queries: Queries, blocks: Blocks) -> Iterator[Table]:
    """Vote, and yield the predictions table in parts. There is one for each block."""
    voter, labels, new = model.voter(queries), queries.labels, queries.dataset
    copied = copied_columns(new)
    for span, found in blocks:
        votes = voter.vote(found.distances, found.indices, span.start)
        columns = {name: load(column[span]) for name, column in copied.items()}
        truth = None if labels.test is None else load(labels.test[span])
        yield prediction_table(votes, labels.classes, truth, columns, span.start)
