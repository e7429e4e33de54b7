import doctest
from pathlib import Path

import pytest

from knndist import estimators
from knndist.estimators import supervised, unsupervised

PAGE = Path(__file__).parents[2] / "docs/reference/estimators.md"


def test_the_examples_give_what_the_page_shows():
    failed, tried = doctest.testfile(str(PAGE), False, encoding="utf-8")
    assert (failed, tried > 20) == (0, True)
    assert all(f"`{name}`" in PAGE.read_text(encoding="utf-8") for name in estimators.__all__)


@pytest.mark.parametrize("module", [supervised, unsupervised])
def test_the_examples_in_the_docstrings(module):
    failed, tried = doctest.testmod(module)
    assert (failed, tried > 6) == (0, True)
