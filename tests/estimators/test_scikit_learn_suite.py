"""Runs the installed scikit-learn's own tests of its neighbors estimators against knndist's."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

MODULES = ("test_neighbors", "test_graph", "test_neighbors_pipeline")

REFUSAL = "DID NOT RAISE"
ALLOWED_FAILURES = {
    # These demand a refusal where knndist can answer, such as a k-d tree with sparse rows.
    "test_neighbors_metrics": REFUSAL,
    "test_neighbors_validate_parameters": REFUSAL,
    "test_predict_sparse_ball_kd_tree": REFUSAL,
    # These demand the wording of a message.
    "test_nearest_neighbors_validate_params": "Regex pattern did not match",
    "test_KNeighborsClassifier_raise_on_all_zero_weights": "Regex pattern did not match",
    # Its last lines demand the second of two equal rows, where ties="first" gives the first.
    "test_k_and_radius_neighbors_duplicates": "ACTUAL: array([[1],\n       [0],\n       [0]])",
    # This reads the private `_fit_method`, to see which tree was chosen.
    "test_auto_algorithm": "assert 'brute' ==",
}


@pytest.mark.slow
def test_only_the_allowed_tests_fail_and_for_their_reasons(tmp_path):
    paths = os.pathsep.join(str(Path(__file__).parents[up]) for up in (0, 2))
    options = ["-p", "swap_estimators", "--junitxml=results.xml", "--pyargs"]
    modules = [f"sklearn.neighbors.tests.{name}" for name in MODULES]
    subprocess.run(
        [sys.executable, "-m", "pytest", *options, *modules],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        check=False,
    )
    cases = list(ElementTree.parse(tmp_path / "results.xml").iter("testcase"))
    unexpected = {
        case.get("name"): failure.get("message")
        for case in cases
        for failure in case.findall("failure") + case.findall("error")
        if ALLOWED_FAILURES.get(case.get("name").partition("[")[0], "\0")
        not in failure.get("message")
    }
    assert not unexpected
    assert sum(len(case) == 0 for case in cases) > 500
