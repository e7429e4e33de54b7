import doctest
import re
from pathlib import Path

import knndist
from tests.support.voting import Jobs, blobs

DOCS = Path(__file__).parents[1] / "docs/reference"


def test_the_examples_give_what_the_page_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failed, tried = doctest.testfile(str(DOCS / "python.md"), False, encoding="utf-8")
    assert (failed, tried > 10) == (0, True)


def named_in(page):
    return set(re.findall(r"`(\w+)`", (DOCS / page).read_text(encoding="utf-8")))


def test_every_public_name_is_documented():
    assert set(knndist.__all__) <= named_in("python.md")


def test_every_field_of_the_metrics_is_documented(tmp_path):
    jobs = Jobs(tmp_path)
    for task in ("classification", "regression"):
        result = jobs.run(jobs.store(*blobs(30)), k="auto", vote={"task": task})
        assert set(result) <= named_in("results.md")
