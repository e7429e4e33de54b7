import io
import sys
from itertools import takewhile

import pytest
from rich.cells import cell_len

import knndist
from knndist.report.summary import run_summary
from knndist.report.terminal import table, wrapped
from tests.support.voting import Jobs, blobs


@pytest.fixture
def summary(tmp_path):
    """Its lines after those on the input, with single spaces."""
    jobs = Jobs(tmp_path)

    def run(train, test=None, *arguments, **settings):
        job = jobs.job(jobs.store(*train), test and jobs.store(*test), *arguments, **settings)
        text = run_summary(knndist.run(job).metrics, job)
        assert "None" not in text
        lines = wrapped(text).splitlines()
        assert max(map(cell_len, lines)) <= 100
        first = next(at for at, line in enumerate(lines) if line.startswith(("Classes", "Method")))
        return [" ".join(line.split()) for line in lines[first:]]

    return run


def before_ending(lines):
    return list(takewhile(lambda line: not line.startswith("Done in"), lines))


def test_two_classes(summary):
    lines = summary(([0, 9], ["ham", "spam"]), ([0, 1, 8, 4.5], ["ham", "spam", "spam", ""]), 1)
    assert before_ending(lines) == [
        "Classes 2: 'ham', 'spam'; positive is 'spam'",
        "Method k = 1, euclidean, ties shuffled",
        "Vote uniform weights, threshold 0.5",
        "",
        "true \\ predicted ham spam",
        "ham 1 0",
        "spam 1 1",
        "",
        "Error rate 33.33 % 95 % interval 6.15 to 79.23; 1 of 3 rows",
        "Detection rate 50.00 % 95 % interval 9.45 to 90.55",
        "False-alarm rate 0.00 % 95 % interval 0.00 to 79.35",
        "Precision 100.00 % 95 % interval 20.65 to 100.00",
        "F-score 0.667",
        "ROC area 0.750",
        "Average precision 0.833",
        "",
        "This is no better than always answering the commonest class, 'spam', which makes 1 error.",
        "",
        "Tied for the last neighbor's place: 1 row.",
        "At distance 0 from a training row: 1 row.",
    ]


def test_a_few_classes(summary):
    lines = summary(([0, 1, 5, 6, 9], list("aabbc")), None, 1)
    assert {"c 0 1 0", "b 2 100.00 % 33.33 % 66.67 % 0.800", "Balanced accuracy 66.67 %"} < {*lines}


def test_many_classes_fit_on_a_screen(summary):
    train = range(40), range(40)
    scored, unscored = summary(train, train, 1), summary(train, [range(40)], 1)
    assert len(scored) < 32
    assert "worst classes rows detection false alarms precision F-score" in scored
    assert "Accuracy 100.00 %" in scored
    assert "Top-5 accuracy 100.00 %" in scored
    assert {"Predicted rows", "28 others 28"} < {*unscored}


def test_a_regression(summary):
    lines = summary(([0, 9], [1, 5]), ([1, 8], [2, 6]), 1, vote={"task": "regression"})
    assert {"Vote regression, uniform weights", "RMSE 1.000", "MAE 1.000", "R² 0.750"} < {*lines}


def test_what_was_set_and_what_was_chosen(summary):
    vote = {"weights": "gaussian", "bandwidth": 2, "class_weight": "balanced"}
    search = {"metric": "minkowski", "p": 3}
    lines = summary(blobs(50), None, "auto", search=search, vote=vote | {"threshold": "f_score"})
    assert lines[1].endswith("minkowski (p = 3), ties shuffled")
    assert lines[2].startswith("Vote gaussian weights (bandwidth 2), balanced classes, threshold 0")
    assert lines[3] == "Chosen k and the threshold, by leave-one-out on 50 training rows"
    assert lines[4].startswith("the same rows are scored below")


def test_a_run_in_which_every_row_abstains(summary):
    assert before_ending(summary(blobs(20), vote={"abstain_beyond": 0}))[2:] == [
        "Vote uniform weights, threshold 0.5, abstaining beyond a distance of 0",
        "",
        "No row with a label was answered, so there are no scores.",
        "",
        "Abstained, and counted in no score: 20 rows.",
    ]


def test_a_bare_search(summary):
    method, *lines = summary(blobs(20), command="search")
    assert method == "Method k = 5, euclidean, ties first"
    assert any(line.startswith("knndist export ") for line in lines)
    assert any(line.startswith("Done in") for line in lines)


@pytest.mark.parametrize(
    ("labels", "task", "is_no_better"),
    [
        (["a", "b", "b"], "classification", False),
        (["a", "a", "a"], "classification", True),
        ([1, 5, 6], "regression", False),
        ([5, 1, 2], "regression", True),
    ],
)
def test_it_says_when_a_constant_answer_does_as_well(summary, labels, task, is_no_better):
    known = [1, 5] if task == "regression" else ["a", "b"]
    lines = summary(([0, 9], known), ([1, 8, 9], labels), 1, vote={"task": task})
    assert any("no better than always answering" in line for line in lines) == is_no_better


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_wide_class_names_are_numbered_in_the_matrix(summary, monkeypatch, encoding):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    train = range(12), [f"{'とても長い名前' * 9}{number:02}" for number in range(12)]
    lines = summary(train, train, 1)
    assert "\n".join(lines).encode(encoding)
    heading = lines.index("true \\ predicted " + " ".join(f"({n})" for n in range(1, 13)))
    assert lines[heading + 2].startswith("(2) ")
    assert lines[heading + 2].endswith("01 0 1" + " 0" * 10)


def test_a_long_url_is_wrapped_whole_but_without_its_secrets():
    path = "host/" + "folder/" * 40
    lines = table([("Read", f"https://me:{'secret' * 30}@{path}?key=secret")], "<").splitlines()
    assert max(map(len, lines)) == 100
    assert "".join(line[6:] for line in lines) == f"https://{path}"
