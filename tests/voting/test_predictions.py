"""The predictions table, and the texts that get no prediction."""

import numpy as np
import pytest
from pyarrow import parquet

from knndist.evaluation import stage
from knndist.tuning import params
from tests import oracle
from tests.support.voting import Jobs, blobs, table

TEXTS = """body,label
cheap pills,spam
cheap watches,spam
team meeting,ham
team lunch,ham
team agenda,ham
!!!,ham
"""
SETTINGS = {"input": {"text": "body"}, "text": {"min_count": 1}}


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


@pytest.mark.parametrize(
    "settings",
    [{}, {"search": {"metric": "euclidean"}}, {"projection": {"dimensions": 4}}],
    ids=str,
)
def test_a_text_without_a_known_word_gets_no_prediction(jobs, settings):
    test = jobs.text("body,label\nzebra crossing,ham\ncheap pills,spam\n")
    result = jobs.run(jobs.text(TEXTS), test, 1, **SETTINGS, **settings)
    assert (table(result)["predicted"], table(result)["score"]) == (["", "spam"], ["", "1.0"])
    assert (result["abstained"], result["scored"]) == (1, 1)


def test_neighbors_that_share_no_word_have_no_vote(jobs):
    result = jobs.run(jobs.text(TEXTS), jobs.text("body,id\nwatches,1\n"), 5, **SETTINGS)
    assert table(result)["predicted"] == ["spam"]


def test_a_training_text_without_words_has_no_vote(jobs):
    test, search = jobs.text("body,id\nwatches,1\n"), {"metric": "euclidean"}
    result = jobs.run(jobs.text(TEXTS), test, 2, search=search, **SETTINGS)
    assert table(result)["score"] == ["1.0"]


def test_texts_with_no_word_in_common_abstain_in_leave_one_out(jobs):
    result = jobs.run(jobs.text(TEXTS + "zebra crossing,spam\n"), None, 3, **SETTINGS)
    assert table(result)["predicted"] == ["spam", "spam", "ham", "ham", "ham", "", ""]


@pytest.mark.parametrize("most_queries", [6, 100])
def test_texts_without_words_play_no_part_in_tuning(jobs, monkeypatch, most_queries):
    monkeypatch.setattr(params, "MAX_QUERIES", most_queries)
    train = jobs.text(TEXTS.replace("label\n", "label\nteam news,\n"))
    search, test = {"metric": "euclidean"}, jobs.text("body,id\nzebra,1\n")
    last = jobs.run(train, test, "auto", search=search, **SETTINGS)["tuning"]["by_k"][-1]
    assert (last["tp"] + last["fn"], last["fp"] + last["tn"]) == (2, 3)


def test_the_score_is_the_positive_share_and_comes_last(jobs):
    rows, labels = blobs(40, 3)
    train, vote = jobs.store(rows, labels), {"positive": 2}
    shares = (labels[oracle.neighbors(rows, k=5)[1]] == 2).mean(axis=1)
    assert "score" not in table(jobs.run(train, out="run"))
    name, cells = table(jobs.run(train, out="run", vote=vote)).popitem()
    assert (name, list(map(float, cells))) == ("score", shares.tolist())
    result = jobs.run(train, out="run", vote=vote, output={"predictions": "parquet"})
    stored = parquet.read_table(f"{result.out}/predictions.parquet").to_pydict()
    assert stored.popitem() == ("score", shares.tolist())


def test_long_ids_are_written_in_parts_that_keep_their_rows(jobs, monkeypatch):
    ids = np.array([f"row {number} " + "x" * number for number in range(40)])
    train = jobs.store(*blobs(40), id=ids)
    whole = table(jobs.run(train, out="run", input={"id": "id"}))
    monkeypatch.setattr(stage, "_TABLE_CHARACTERS", 30)
    monkeypatch.setattr(stage, "_TABLE_ROWS", 25)
    assert table(jobs.run(train, out="run", input={"id": "id"})) == whole
    assert whole["id"] == ids.tolist()
