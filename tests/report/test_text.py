import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.report.text import number, percent, short


@pytest.mark.parametrize(
    ("share", "expected"),
    [(0, "0.00"), (1, "100.00"), (0.103, "10.30"), (2e-6, "0.0002"), (1 - 2e-6, "99.9998")],
)
def test_a_rate_reads_as_all_or_none_only_if_it_is(share, expected):
    assert percent(share).split() == [expected, "%"]


@pytest.mark.parametrize(
    ("value", "expected"),
    [(None, "–"), (12345, "12,345"), (70.6, "70.60"), (999.99, "1,000"), (-0.5, "−0.5000")],
)
def test_numbers(value, expected):
    assert number(value) == expected


def test_a_long_name_keeps_both_ends_within_its_columns():
    assert short("a" * 11, 11) == "a" * 11
    assert short("start-of-a-long-name", 11) == "start…-name"
    assert short("猫と犬のとても長い名前", 11) == "猫と…名前"


@given(st.text(st.characters(max_codepoint=0xFFFF)) | st.just("\udcff\x00\u202e"))
def test_any_name_can_be_written_and_cannot_turn_the_text_after_it(name):
    written = short(name, 20).encode().decode()
    assert len(written) <= 20
    assert not set(written) & set("\x00\x1b\n\u202e")
