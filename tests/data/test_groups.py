"""Groups and labels are matched however each file spells them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from knndist import InputError
from knndist.data.labels import columns, factorize
from knndist.data.labels.columns import new_arrays
from knndist.data.labels.groups import GroupColumn, learn_groups, match_groups
from knndist.storage import arrays
from knndist.storage.views import TEXT, Sliceable
from tests.support.voting import Jobs, table


@pytest.fixture
def jobs(tmp_path):
    return Jobs(tmp_path)


def column(values, decimal=None):
    values = np.asarray(values)
    values = values.astype(TEXT) if values.dtype.kind == "U" else values
    return GroupColumn("set", Sliceable.holding(values), decimal)


def codes(folder, train, test, labeled=None):
    store = new_arrays(str(folder / "groups.zarr"))
    stored, known = learn_groups(column(train), labeled, store)
    test_codes, largest = match_groups(column(test), stored, known, store)
    return stored["groups"].read().tolist(), test_codes.read().tolist(), known.largest, largest


@given(st.lists(st.lists(st.integers(0, 150), max_size=90), min_size=1, max_size=4))
def test_keys_are_numbered_as_a_dictionary_would(blocks):
    def keys(values):
        return np.array([str(value) for value in values], factorize.KEY)

    everything = [value for block in blocks for value in block]
    order = [value for value in dict.fromkeys(everything) if value]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(factorize, "PARTITION_KEYS", 16)
        parts = [(keys(block), np.ones(len(block), int)) for block in blocks]
        found = list(factorize.factorize(parts, len(everything), keys([0])))
    for block, (numbers, counts) in zip(blocks, found, strict=True):
        assert numbers.tolist() == [order.index(value) if value else -1 for value in block]
        assert counts.tolist() == [everything.count(value) if value else 0 for value in block]


def test_groups_are_numbered_and_counted_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 256)
    monkeypatch.setattr(columns, "_MAX_TEXTS", 10)
    random = np.random.default_rng(0)
    train, test = random.integers(0, 40, 150).tolist(), random.integers(35, 50, 70).tolist()
    order, labeled = list(dict.fromkeys(train + test)), random.random(150) < 0.7
    sizes = np.bincount(train, labeled, 50)
    spelled = [f"{value}.0" if at % 2 else str(value) for at, value in enumerate(train)]
    assert codes(tmp_path, spelled, list(map(str, test)), Sliceable.holding(labeled)) == (
        list(map(order.index, train)),
        list(map(order.index, test)),
        sizes.max(),
        sizes[test].max(),
    )


@pytest.mark.parametrize(
    ("train", "test", "expected"),
    [
        ([8, 7, 8], ["7.0", "007", ""], ([1, 0, 1], [0, 2, -1])),
        (["7", "NA", "8"], [8.0, np.nan, 7.5], ([0, -1, 1], [1, -1, 2])),
        (["NA", "EU"], ["NA"], ([0, 1], [0])),
        ([2**60, 2**60 + 1], [f"{2**60 + 1}.0", f"{2**60 + 2}"], ([0, 1], [1, 2])),
        (np.float32([0.1, 0.2]), ["0.2"], ([0, 1], [1])),
    ],
)
def test_typed_and_text_groups_match(tmp_path, train, test, expected):
    assert codes(tmp_path, train, test)[:2] == expected


@pytest.mark.parametrize("rounded", [[2.0**60], ["1.152921504606847e+18"]])
def test_long_ids_that_one_file_rounded_are_refused(tmp_path, rounded):
    with pytest.raises(InputError, match="rounded to floating point"):
        codes(tmp_path, [2**60 + 1], rounded)


@pytest.mark.parametrize(
    "test", ["x,patient,label\n1.1,7.0,a\n", "x;patient;label\n1,1;7,0;a\n"], ids=["point", "comma"]
)
def test_a_patient_does_not_vote_under_another_spelling(jobs, test):
    train = jobs.text("x,patient,label\n1,7,a\n5,8,b\n")
    result = jobs.run(train, jobs.text(test), 1, search={"exclude": "patient"})
    assert table(result)["predicted"] == ["b"]


def test_nor_in_another_part_of_the_set(jobs):
    jobs.text("x,patient,label\n1,7,a\n5,8,b\n")
    jobs.text("x,patient,label\n1.1,7.0,a\n")
    result = jobs.run(jobs.folder / "set*.csv", None, 1, search={"exclude": "patient"})
    assert table(result)["predicted"] == ["b", "a", "b"]


def test_labels_under_a_decimal_comma_are_treated_as_under_a_point(jobs):
    with pytest.raises(InputError, match="'2' and '2,0', which may be one class"):
        jobs.run(jobs.text("x;label\n1,1;2\n1,2;2,0\n1,3;2\n"), k=1)
    train = jobs.text("x,label\n1.5,2\n5.5,2.5\n")
    result = jobs.run(train, jobs.text("x;label\n1,1;2,0\n5,1;2,50\n9,1;3\n9,2;3,0\n"), 1)
    assert table(result)["label"] == ["2", "2.5", "3", "3"]


def test_numbers_with_a_decimal_comma_sort_as_numbers_or_are_refused_as_quantities(jobs):
    result = jobs.run(jobs.text("x;label\n1,1;10\n1,2;2,5\n1,3;2\n"), k=1)
    assert result["classes"] == ["2", "2,5", "10"]
    with pytest.raises(InputError, match="numbers that occur once"):
        jobs.run(jobs.text("x;label\n" + "".join(f"{n},1;{n},5\n" for n in range(30))))


@pytest.mark.parametrize("marks", [(",", None), (None, ","), (".", ",")])
def test_the_same_text_is_the_same_group_whatever_the_decimal_marks(tmp_path, marks):
    store, groups = new_arrays(str(tmp_path / "groups.zarr")), ["1,2", "1.234"]
    stored, known = learn_groups(column(groups, marks[0]), None, store)
    assert match_groups(column(groups, marks[1]), stored, known, store)[0].read().tolist() == [0, 1]


def test_a_renamed_label_is_renamed_under_every_spelling(jobs):
    train, test = jobs.text("x,label\n1,1\n5,2\n"), jobs.text("x,label\n1,1.0\n5,2.0\n")
    result = jobs.run(train, test, 1, input={"classes": {"low": ["1"]}})
    assert table(result)["label"] == ["low", "2"]


def test_too_many_labels_are_refused_before_all_are_read(tmp_path):
    store = new_arrays(str(tmp_path / "labels.zarr"))
    with pytest.raises(columns.TooManyValuesError) as raised:
        columns.store_codes(column(np.arange(100_000)).values, store, "train", most=50)
    assert len(raised.value.values) == 51
