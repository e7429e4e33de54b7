"""Runs of format 1 can be explained and exported."""

import pandas as pd
import pytest

from knndist.runs.explain import explain
from knndist.runs.export import export
from tests.format1.test_format1 import FINISHED, answers, stored  # noqa: F401


@pytest.mark.parametrize("run", FINISHED)
def test_a_run_is_explained_and_exported(run):
    found, earlier = explain(run, "1", by_number=True), answers(run)
    rows = [neighbor.row for neighbor in found.neighbors]
    assert rows == earlier["indices"][1][: len(rows)] != []
    if found.vote:
        assert str(found.vote.predicted) == earlier["predicted"][1]
    export(run, "pairs.csv")
    assert pd.read_csv("pairs.csv").query("row == 1")["neighbor_row"].tolist() == rows
