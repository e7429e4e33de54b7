"""Dates and times become seconds, whatever the format, and match between sets."""

from datetime import UTC, date, datetime, time, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist.data import times
from knndist.data.alignment import Alignment, Columns
from knndist.data.formats.table.cells import number
from knndist.errors import InputError

MOMENTS = [datetime(2024, 1, 5, 9, 30), datetime(1999, 12, 31, 23, 5), datetime(2024, 3, 2, 0, 1)]


def utc(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


def table(cells):
    return "when,label\n" + "".join(f'"{cell}",a\n' for cell in cells)


def parquet(cells):
    return pd.DataFrame({"when": cells, "label": "a"}).to_parquet()


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d.%m.%y", "%-m/%-d/%y", "%d-%m-%Y", "%Y-%m"),
        *("%d-%b-%y", "%d %B %Y", "%B %-d, %Y", "%d%b%Y:%H:%M:%S", "%b %Y", "%Y年%-m月%-d日"),
        *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S UTC", "%m/%d/%Y %-I:%M %p", "%Y%m%dT%H%M%S"),
        *("%a, %d %b %Y %H:%M:%S +0000", "%a %b %e %H:%M:%S %Y", "%A, %d %B %Y at %H:%M"),
    ],
)
def test_each_usual_form_is_one_number(read, form):
    cells = [moment.strftime(form) for moment in MOMENTS]
    plain = form.replace("%-", "%").replace("%e", "%d")
    expected = [[datetime.strptime(cell, plain).replace(tzinfo=UTC).timestamp()] for cell in cells]
    seen = read(table([*cells, ""]))
    assert (seen.cells, list(seen.schema.times)) == ([*expected, [None]], [0])


@given(st.datetimes(datetime(1000, 1, 1), datetime(9000, 1, 1)), st.integers(-720, 720))
def test_a_zone_is_subtracted(moment, minutes):
    zone = f"{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"
    expected = (moment.replace(tzinfo=UTC) - timedelta(minutes=minutes)).timestamp()
    assert times.seconds(f"{moment:%d/%m/%Y %H:%M:%S.%f} {zone}", "dmy") == expected
    assert times.seconds(f"{moment.isoformat()}{zone}") == expected


@pytest.mark.parametrize("cells", [["1.2.10", "1.3.11"], ["10-19", "20-29"], ["May", "June"]])
def test_what_only_resembles_a_date_is_a_category(read, cells):
    assert read(table(cells)).schema.categories == {0: tuple(cells)}


def test_a_cell_that_is_no_time_is_refused(read):
    with pytest.raises(InputError, match="line 4: '2023-02-30' in column 'when' is not a date"):
        read(table(["2023-02-27", "2023-02-28", "2023-02-30"]))
    with pytest.raises(InputError, match="line 2: '2023-02-27 10:00 EST'"):
        read(table(["2023-02-27 10:00 EST"]))


@pytest.mark.usefixtures("small_blocks")
def test_the_order_comes_from_any_row_or_the_training_set_or_the_job(read):
    cells = ["01/02/2024"] * 500
    with pytest.raises(InputError, match=r"line 2, column 'when'.*input\.date_order=dmy"):
        read(table(cells))
    assert read(table(cells), date_order="mdy").cells[0] == [utc(2024, 1, 2)]
    train = read(table([*cells, "13/02/2024"]))
    assert train.cells[0] == read(table(cells), like=train).cells[0] == [utc(2024, 2, 1)]
    with pytest.raises(InputError, match="date_order=ymd"):
        read(table(["24-01-15"]))
    with pytest.raises(InputError, match=r"line 3: '02/13/2024'.* in the order dmy"):
        read(table(["13/02/2024", "02/13/2024"]))


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (date(2024, 1, 5), utc(2024, 1, 5)),
        (pd.Timestamp("2024-01-05 01:00:00.123456789+01:00"), utc(2024, 1, 5, 0, 0, 0, 123456)),
        (time(1, 2, 3), 3723),
        (pd.Timedelta(days=-1, hours=2), -79200),
    ],
)
def test_typed_times_equal_those_written_as_text(read, typed, expected):
    assert read(parquet([typed, None]), name="t.parquet").cells == [[expected], [None]]
    assert read(table([typed])).cells == [[expected]]


@pytest.mark.parametrize(
    ("form", "cell"),
    [("", "2024-02-01T00:00:00"), ("dd/MM/yyyy", "01/02/2024"), ("yyyyMMdd", "20240201")],
)
def test_an_arff_date_is_read_by_its_format(read, form, cell):
    arff = f"@relation r\n@attribute when date {form}\n@attribute c {{a}}\n@data\n{cell},a\n?,a\n"
    assert read(arff, name="t.arff").cells == [[utc(2024, 2, 1)], [None]]


def aligned(test, train, date_order=None):
    sets = (Columns("set", seen.schema, 1) for seen in (test, train))
    return Alignment.of(*sets, number, date_order)(test.x).ravel().tolist()


@pytest.mark.parametrize("is_apart", [False, True])
def test_a_test_set_is_matched_to_dates_stored_as_categories(read, is_apart):
    train = read(table(["13/01/2024", "01/02/2024"]), categorical="when")
    like = None if is_apart else train
    days = [datetime(2024, 2, 1), datetime(2024, 1, 13), datetime(2024, 1, 14)]
    for test in (
        read(parquet(days), name="t.parquet", like=like),
        read(table(f"{day:%d/%m/%Y}" for day in days), like=like),
    ):
        assert aligned(test, train) == [1, 0, np.inf]


def test_sets_ingested_apart_match_or_are_refused(read):
    as_times = read(table(["2024-02-01"]))
    as_categories = read(table(["01/02/2024"]), categorical="when")
    with pytest.raises(InputError, match="date_order"):
        aligned(as_categories, as_times)
    assert aligned(as_categories, as_times, "dmy") == [utc(2024, 2, 1)]
    with pytest.raises(InputError, match="holds numbers, but the training set has times"):
        aligned(read(table([20240201])), as_times)
