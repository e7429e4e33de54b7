import json
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial import KDTree

from knndist.evaluation.near_copies import NearCopyRule
from knndist.search.store import NeighborStore
from tests.support.voting import Jobs, blobs


@pytest.mark.parametrize("k", [1, 5])
@pytest.mark.parametrize("width", [1, 2, 3, 5, 20])
def test_independent_rows_have_no_near_copies(tmp_path, width, k):
    train, test = np.random.default_rng(0).normal(size=(2, 1000, width))
    store = NeighborStore.create(f"{tmp_path}/found", f"{tmp_path}/saved", 1000, k, 1000)
    store.finish(everyone := slice(0, 1000), *KDTree(train).query(test, k + 1))
    assert not NearCopyRule.of(store, k).flags(store.read(everyone, k)).any()


def test_near_copies_are_counted_apart_from_exact_ones_and_listed(tmp_path):
    jobs, (train, labels), (test, _) = Jobs(tmp_path), blobs(300, width=12), blobs(60, 2, 1, 12)
    train[200:210] = train[200] + 1e-6 * np.arange(10)[:, None]  # These are more than k.
    test[:5] = train[[7, 8, 9, 10, 200]] + np.array([0, 0.03, 0.02, 0.01, -1e-4])[:, None]
    result = jobs.run(jobs.store(train, labels), jobs.store(test))
    assert (result["also_in_training"], result["near_copies"]) == (1, 4)
    listed = json.loads(Path(result.out, "knndist-work/exhibits.json").read_text())["near_copies"]
    pairs = [(pair["row"], pair["neighbor_row"]) for pair in listed]
    assert pairs == [(4, 200), (3, 10), (2, 9), (1, 8)]
