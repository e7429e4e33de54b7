"""The shape of the voting graph at default settings."""

from collections import Counter

import numpy as np
import pytest
from dask.utils import key_split

from knndist.config.job import Vote
from knndist.data.labels.targets import Labels
from knndist.search import lists
from knndist.search.store import NeighborStore
from knndist.voting import graph
from knndist.voting.voter import Voter


def voter(targets=(1.0, 2.0), k=5):
    return Voter(Labels(len(targets), np.array(targets)), Vote(task="regression"), k)


def predictions(block):
    return block.votes.predicted.tolist()


def empty_store(folder, rows, k=5):
    return NeighborStore.create(f"{folder}/neighbors.zarr", f"{folder}/saved", rows, k, 4096)


def tasks(array):
    return Counter(map(key_split, array.dask))


def test_a_million_rows_are_voted_on_blockwise_and_summed_in_a_tree(tmp_path):
    total = graph.vote_graph(empty_store(tmp_path, 1_000_000), voter(), predictions)
    counts = tasks(total)
    assert counts["neighbors"] == counts["vote"] == 31
    assert (counts["score-partial"], counts["score-aggregate"], total.npartitions) == (2, 1, 1)


def test_the_graph_is_bounded_for_any_test_set(tmp_path):
    total = graph.vote_graph(empty_store(tmp_path, 10**11), voter(), predictions)
    assert graph.MAX_CHUNKS / 2 < tasks(total)["vote"] <= graph.MAX_CHUNKS


def test_keys_follow_the_arguments(tmp_path):
    store = empty_store(tmp_path, 100)
    voters = voter(), voter(), voter(k=4), voter((1.0, 3.0))
    first, again, *others = (graph.vote_graph(store, one, predictions) for one in voters)
    assert set(first.dask) == set(again.dask)
    assert not any(set(first.dask) & set(other.dask) for other in others)


@pytest.mark.parametrize("max_chunks", [3, 4096])
def test_the_graph_sums_the_blocks_in_order_and_agrees_with_memory(
    tmp_path, monkeypatch, max_chunks
):
    monkeypatch.setattr(lists, "BLOCK_CELLS", 20)
    monkeypatch.setattr(graph, "MAX_CHUNKS", max_chunks)
    random, store = np.random.default_rng(0), empty_store(tmp_path, 83)
    distances, indices = np.sort(random.random((83, 6))), random.integers(0, 9, (83, 6))
    store.finish(slice(0, 83), distances, indices)
    one = voter(random.random(9))
    in_memory = one.vote(distances[:, :5], indices[:, :5]).predicted
    assert graph.vote_graph(store, one, predictions).compute().item() == in_memory.tolist()
