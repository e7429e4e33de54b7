"""What the tests of features share: a quick run, and the learned metrics written out plainly.

PYTEST_DONT_REWRITE: tests import it before pytest loads its fixtures.
"""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import knndist
from knndist.config.job import overridden
from knndist.data.ingest import ingest
from tests.support.ingesting import request
from tests.support.runs import neighbors


@dataclass
class Ran:
    result: knndist.Result
    distances: np.ndarray
    indices: np.ndarray

    @property
    def lines(self):
        return "\n".join(self.result["input"]["features"])

    @property
    def bits(self):
        return self.distances.tobytes(), self.indices.tobytes()

    def learned(self, path):
        return zarr.open_group(f"{self.result.out}/knndist-work/learnt.zarr", mode="r")[path][:]

    def assert_nearest(self, table, atol=1e-9):
        """`table` has the distances, test rows × training rows. Ties may fall either way."""
        k, asked = self.indices.shape[1], len(table)
        least = np.sort(np.partition(table, k - 1, axis=1)[:, :k], axis=1)
        found = np.take_along_axis(table, self.indices[:asked], axis=1)
        np.testing.assert_allclose(self.distances[:asked], least, rtol=1e-9, atol=atol)
        np.testing.assert_allclose(found, least, rtol=1e-9, atol=atol)


@pytest.fixture
def save(tmp_path):
    """A table or a text as a file. With `apart`, as a store that was ingested by itself."""
    numbers = count()

    def save(content, suffix="csv", apart=False, **settings):
        path = content
        if not isinstance(content, Path | type(None)):
            path = tmp_path / f"set{next(numbers)}.{suffix}"
            path.write_text(content if isinstance(content, str) else content.to_csv(index=False))
        if apart:
            store = tmp_path / f"store{next(numbers)}.zarr"
            ingest(request(path, **settings), str(store))
            return store
        return path

    return save


@pytest.fixture
def run(tmp_path, save):
    """Settings are written as after --set."""
    numbers = count()

    def run(train, test=None, *settings, out=None):
        job = {"train": save(train), "test": save(test)}
        job["out"] = tmp_path / (out or f"run{next(numbers)}")
        result = knndist.run(knndist.Job.checked(overridden(job, settings)))
        return Ran(result, *neighbors(result.out))

    return run


def mixed(rows, seed):
    """Numbers and categories that bear on three classes, with gaps in both."""
    random = np.random.default_rng(seed)
    label = random.integers(0, 3, rows)
    table = pd.DataFrame(
        {
            "size": random.normal(label, 1, rows).round(3),
            "color": np.array(["red", "green", "blue", "grey"])[
                label + random.integers(0, 2, rows)
            ],
            "mass": random.normal(1000 - 50 * label, 90, rows).round(1),
            "shape": random.choice(["box", "ball"], rows),
        }
    ).mask(random.random((rows, 4)) < [0.1, 0.1, 0, 0])
    return table.assign(label=np.array(["a", "b", "c"])[label])


def parts(table, train):
    """Its numbers, with the training mean in gaps, and its categories, with a gap as a value."""
    numeric = train.drop(columns="label").select_dtypes("number").columns
    others = train.columns.drop(["label", *numeric])
    return table[numeric].fillna(train[numeric].mean()), table[others].fillna("?")


def hvdm(table, train, labeled=None):
    """The embedding, with class rates from the rows `labeled`, by default all."""
    (numbers, categories), labeled = parts(table, train), train if labeled is None else labeled
    columns = [numbers / (4 * train[numbers.columns].std(ddof=0))]
    prior = labeled["label"].value_counts(normalize=True).sort_index()
    for name in categories:
        counts = pd.crosstab(labeled[name].fillna("?"), labeled["label"])
        counts = counts.reindex(categories[name], fill_value=0)
        columns.append((counts + prior).to_numpy() / (counts.to_numpy().sum(axis=1)[:, None] + 1))
    return np.hstack(columns)


def gower(test, train):
    """The distances."""
    (x, a), (z, b) = parts(test, train), parts(train, train)
    terms = [abs(x[[c]].to_numpy() - z[c].to_numpy()) / np.ptp(z[c]) for c in x]
    terms += [a[[c]].to_numpy(str) != b[c].to_numpy(str) for c in a]
    return sum(terms) / len(terms)
