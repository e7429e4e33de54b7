"""`explain`, and the same reasons in the report's examples."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from knndist.cli.commands import main
from knndist.errors import InputError
from knndist.runs.explain import explain
from tests.support.voting import Jobs, table

PEOPLE = """id,income,age,city,label
7,50000,30,Oslo,yes
0,52000,60,Oslo,no
x,90000,31,Rome,no
x,20000,59,Rome,yes
"""


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def examples(result):
    return json.loads(Path(result.out, "knndist-work/exhibits.json").read_text())


def test_columns_are_ranked_in_the_metrics_own_scale(jobs):
    test = jobs.text("city,age,income,id,label\nBern,30,51000,new,no\n")
    settings = {"search": {"metric": "gower"}, "vote": {"weights": "distance"}}
    result = jobs.run(jobs.text(PEOPLE), test, 2, **settings)
    found = explain(result.out, "new")
    assert [(one.id, one.label, one.reasons) for one in found.neighbors] == [
        ("7", "yes", ["city: a new category vs Oslo", "income: 51000 vs 50000"]),
        ("x", "no", ["city: a new category vs Rome", "income: 51000 vs 90000", "age: 30 vs 31"]),
    ]
    near, far = found.neighbors
    assert (near.weight, far.weight) == (1, near.distance / far.distance)
    assert found.vote.predicted == table(result)["predicted"][0] == "yes"
    assert found.vote.shares["yes"] == float(table(result)["score"][0])
    shown = examples(result)["mistakes"][0]["neighbours"]
    assert [one["reasons"] for one in shown] == [near.reasons, far.reasons]


def test_an_id_comes_before_a_row_number(jobs):
    out = jobs.run(jobs.text(PEOPLE), k=1, command="search").out
    rows = explain(out, "0").row, explain(out, "0", by_number=True).row, explain(out, "3").row
    assert rows == (1, 0, 3)
    with pytest.raises(InputError, match=r"rows 2 and 3 .* --row"):
        explain(out, "x")
    with pytest.raises(InputError, match="from 0 to 3"):
        explain(out, "4")


def test_a_regression_on_numbers_is_explained(jobs):
    train = jobs.store([[0, 0], [1, 3], [9, 9]], [1.0, 2.0, 4.0])
    found = explain(jobs.run(train, k=2, vote={"task": "regression"}).out, "0")
    assert (found.label, found.vote.predicted) == (1, 3)
    assert found.neighbors[0].reasons == ["column 2: 0 vs 3", "column 1: 0 vs 1"]


def test_mail_is_explained_by_its_subject_and_its_shared_words(jobs):
    bodies = {"spam": ["cheap cash", "cheap cash gold"], "ham": ["team lunch", "zebra"]}
    for label, texts in bodies.items():
        (folder := jobs.folder / "mail" / label).mkdir(parents=True)
        for number, body in enumerate(texts):
            head = f"Message-ID: <{label}{number}@x>\nSubject: =\nFrom: a@b\n"
            (folder / f"{number}.eml").write_text(f"{head}\n{body}\n")
    result = jobs.run(jobs.folder / "mail", k=1, text={"min_count": 1})
    columns = table(result)
    assert list(columns)[-4:] == ["message_id", "sender", "subject", "score"]
    assert set(columns["subject"]) == {"'="}
    neighbor = explain(result.out, "spam0@x").neighbors[0]
    assert (neighbor.subject, set(neighbor.reasons[:2])) == ("=", {"cheap", "cash"})
    printed = CliRunner().invoke(main, ["explain", result.out, "spam0@x"]).output
    assert "spam 100.00 %; spam needs more than 50.00 %" in printed
    assert "cheap" in printed


@pytest.mark.parametrize(
    ("body", "vote", "cause"),
    [
        ("zebra", {}, "no neighbor has a vote"),
        ("cash", {"abstain_beyond": 0.01}, "the nearest neighbor is farther than 0.01"),
        ("cash", {"abstain_below": 0.6}, "the confidence is below 0.6"),
    ],
)
def test_an_abstention_has_its_cause(jobs, body, vote, cause):
    train = jobs.text("body,label\ncheap cash,spam\nteam cash,ham\n")
    settings = {"input": {"text": "body"}, "text": {"min_count": 1}, "vote": vote}
    out = jobs.run(train, jobs.text(f"body,id\n{body},a\n"), 2, **settings).out
    found = json.loads(CliRunner().invoke(main, ["explain", out, "a", "--json"]).output)["vote"]
    assert (found["predicted"], found["abstained_because"]) == (None, cause)
