from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.data.matching import Matcher, match_key


@pytest.mark.parametrize(
    "spellings",
    [
        ["7", "7.0", "+7", " 7 ", "7.", "7.000000000000000000e+00", 7, 7.0, np.float32(7), b"7"],
        ["100000", "1e+05", "1.0E5"],
        ["0", "-0.0", "0.00", -0.0],
        ["0.1", ".10", 0.1, np.float32(0.1)],
        ["1e-05", "0.00001", 1e-5],
        [str(2**60 + 1), f"{2**60 + 1}.0", 2**60 + 1],
        ["true", "TRUE", True, np.True_],
        ["Jos\u00e9", "Jose\u0301"],
        ["", " ", None, float("nan")],
    ],
)
def test_spellings_of_one_value_share_a_key(spellings):
    assert len(set(map(match_key, spellings))) == 1


def test_different_values_have_different_keys():
    values = ["7", "007", "07.0", "70", "7,0", "7e0", "-7", "p7", "P7", "1", "true", ".", "+", ""]
    values += [f"{2**60}.0", f"{2**60 + 1}.0", "1" * 40 + ".0", "1" * 39 + "2.0", "1e+999999999"]
    assert len(set(map(match_key, values))) == len(values)


def test_a_decimal_comma_counts_only_where_the_file_has_one():
    assert match_key("2,0", ",") == match_key("2.0", ",") == match_key("2")
    assert match_key("2,50", ",") == match_key(2.5)
    assert match_key("1.000", ",") not in (match_key("1"), match_key("1,000", ","))


@given(*[st.from_regex(r"[+-]?(0|[12][01]?)(\.[01]{0,2})?(e[+-][012])?", fullmatch=True)] * 2)
def test_numbers_share_a_key_exactly_when_they_are_equal(one, other):
    assert (match_key(one) == match_key(other)) == (Fraction(one) == Fraction(other))


def test_the_closest_kind_of_match_wins_and_an_ambiguous_one_finds_nothing():
    known = Matcher(["a", "A", "Spam", "1.1", "1.10", "2,5"], ",")
    found = [known.find(value) for value in ("A", "SPAM", "1.10", 1.1, "2.50", "ham")]
    assert found == ["A", "Spam", "1.10", None, "2,5", None]
    assert known.candidates(1.1) == ["1.1", "1.10"]
    assert known.lookalikes() == [["1.1", "1.10"]]
