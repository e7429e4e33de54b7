"""What the tests of readers and stores share: ingest a file, and look at what came of it."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pytest

from knndist.config.job import Job
from knndist.data.datasets import Dataset
from knndist.data.formats.batch import Request
from knndist.data.ingest import dataset


def request(source, like=None, **settings):
    return Request(str(source), Job(train=source, out="unused", input=settings), like)


@dataclass
class Seen:
    dataset: Dataset

    @property
    def schema(self):
        return self.dataset.schema

    @property
    def x(self):
        block = self.dataset.features.read()
        return block if isinstance(block, np.ndarray) else block.toarray()

    @property
    def cells(self):
        """Categories as their texts, and gaps as None."""
        texts = self.schema.categories
        return [
            [
                None if v != v else texts[at][int(v)] if at in texts else v
                for at, v in enumerate(row)
            ]
            for row in self.x.tolist()
        ]

    def column(self, role="label"):
        return self.dataset.columns[role].read().tolist()


@pytest.fixture
def read(tmp_path):
    """Takes a path, or the content of a file to be made."""
    numbers = count()

    def read(source, *, name="data.csv", like=None, labels=None, **settings):
        folder = tmp_path / f"read{next(numbers)}"
        folder.mkdir()
        if not isinstance(source, Path):
            content, source = source, folder / name
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        asked = request(source, like and like.schema, **settings)
        return Seen(dataset(asked, str(folder / "scratch.zarr"), labels and str(labels)))

    return read


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a file of a few kilobytes take the paths of a huge one."""
    monkeypatch.setattr("knndist.data.formats.lines.BLOCK_BYTES", 1024)
    monkeypatch.setattr("knndist.storage.arrays.CHUNK_BYTES", 4096)
    monkeypatch.setattr("knndist.storage.appending.BUFFER_BYTES", 6000)
