"""A seeded sample of labeled training rows, whose features the report can fetch later."""

import json
from dataclasses import asdict, dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from knndist.config.job import Job
from knndist.data.dataset_writer import finished_metadata
from knndist.data.datasets import ArraySelection, Dataset, open_dataset
from knndist.data.ingest import open_in_place
from knndist.data.labels.targets import Labels, has_label
from knndist.errors import InputError, redacted
from knndist.metrics.registry import REGISTRY
from knndist.rows.blocks import Array, gather
from knndist.rows.sampling import spread_runs
from knndist.storage import files
from knndist.storage.run_folder import RunFolder
from knndist.storage.trees import is_zarr

MAX_ROWS, MAX_WINDOWS, WINDOW_ROWS = 600, 32, 1024

SAMPLE_FILE = "sample.json"
"""It lies in the run's work folder."""


def windows(rows: int, seed: int) -> list[slice]:
    """Return a window from each equal part of the file, which may be sorted by class."""
    return spread_runs(rows, MAX_WINDOWS, WINDOW_ROWS, seed)


@dataclass(frozen=True)
class RegionSample:
    """The rows on which the report draws decision regions. Its fields are part of format 1."""

    source: str
    array: str | None
    stamp: str
    total: int
    seed: int
    rows: list[int]
    """The rows' numbers, in random order."""

    labels: list[float]
    """Indices into `classes`, or a regression's targets."""

    classes: list[str] | None
    positive: int | None
    scaled: bool
    """Whether the job brings its features to one scale."""

    @classmethod
    def of(cls, job: Job, train: Dataset, known: Labels) -> Self:
        """Draw the sample from the training set and its labels."""
        classes, metric = known.classes, REGISTRY[job.search.metric or ""]
        assert known.train is not None
        numbers = np.r_[*windows(train.rows, job.search.seed)]
        labels = gather(known.train, numbers)
        labeled = np.flatnonzero(has_label(labels))
        kept = np.random.default_rng(job.search.seed).permutation(labeled)[:MAX_ROWS]
        return cls(
            source=redacted(files.absolute(train.name)),
            array=job.input.feature_array,
            stamp=train.digest,
            total=train.rows,
            seed=job.search.seed,
            rows=numbers[kept].tolist(),
            labels=labels[kept].tolist(),
            classes=list(classes.names) if classes else None,
            positive=classes.positive if classes else None,
            scaled=job.features.scale != "none" or metric.is_scale_free,
        )

    def store(self, folder: RunFolder) -> None:
        """Write the sample to the run's work folder."""
        files.write(f"{folder.work}/{SAMPLE_FILE}", json.dumps(asdict(self)).encode())

    def dataset(self, folder: RunFolder) -> Dataset:
        """Open the run's copy of the training set, or else the user's store if it is unchanged."""
        copy = f"{folder.work}/train.zarr"
        if finished_metadata(copy).get("stamp") == self.stamp and (found := open_dataset(copy)):
            return found
        if is_zarr(self.source):
            found = open_in_place(self.source, ArraySelection(self.array, fill_missing=True), copy)
            if found.digest == self.stamp:
                return found
        raise InputError(f"{self.source} has moved or changed since the run. Run the job again.")

    def column(self, dataset: Dataset, place: int) -> Array:
        """Read one feature of the sampled rows."""
        cuts = windows(self.total, self.seed)
        blocks = (dataset.features[cut, place : place + 1].read() for cut in cuts)
        values = np.vstack([b.toarray() if isinstance(b, csr_array) else b for b in blocks])
        return np.asarray(values[np.searchsorted(np.r_[*cuts], self.rows), 0], float)
