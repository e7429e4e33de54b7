"""A store in format 1 can be appended to."""

import pytest

from tests.data.test_growth import append, fresh, held
from tests.format1.test_format1 import stored  # noqa: F401


@pytest.mark.parametrize(
    ("store", "old", "new"),
    [
        ("mail.zarr", "mail-train", "mail-test"),
        ("table.zarr", "table-train.csv", "table-test.csv"),
        ("sparse.zarr", "sparse-train.svm", "sparse-test.svm"),
    ],
)
def test_a_store_in_format_1_knows_what_it_holds_and_grows(store, old, new):
    before = held(store)
    assert append(old, store).rows == 0
    added = append(new, store).rows
    rows, columns, *_ = held(store)
    assert (added, len(rows)) == (len(fresh(new)[0]), len(before[0]) + added)
    assert columns["label"] == before[1]["label"] + fresh(new)[1]["label"]
    assert append(new, store).rows == 0
