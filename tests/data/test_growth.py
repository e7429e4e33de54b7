"""Appending to a store, lists of sources, and inputs that gain rows."""

import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import zarr

import knndist
from knndist.data import ingest
from knndist.data.append import Appended
from knndist.data.datasets import open_dataset
from knndist.data.formats.mail import messages
from knndist.data.reading import read_source
from knndist.data.source_set import ListRequest
from knndist.storage import files, growth, local
from knndist.storage.run_folder import RunFolder
from tests.support.ingesting import Seen, request, small_blocks  # noqa: F401

FIRST = "n,color,label\n1,red,a\n2,blue,b\n4,red,a\n"
SECOND = "color,label,n\ngreen,c,0.1\nblue,a,\nred,b,7\n"
BOTH = FIRST + "0.1,green,c\n,blue,a\n7,red,b\n"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return str(path)


def mail(path, body):
    write(path, f"From: a@example.org\nSubject: about {body}\n\n{body}\n")


def append(source, store="store.zarr", labels=None):
    return ingest.append(request(source), store, labels)[1]


def content(dataset):
    """Return each row's values or words, and all other columns, whatever their codes."""
    seen = Seen(dataset)
    rows = seen.cells
    if dataset.schema.kind == "words":
        names = dataset.schema.names
        rows = [{names[at]: n for at, n in enumerate(row) if n} for row in rows]
    columns = {name: column.read().tolist() for name, column in dataset.all_columns.items()}
    return rows, columns, dataset.features.dtype, dataset.schema.missing_values


def held(store="store.zarr"):
    return content(open_dataset(store))


def fresh(source):
    shutil.rmtree("fresh.zarr", ignore_errors=True)
    return content(ingest.ingest(request(source), "fresh.zarr"))


def in_run(source, like=None, name="train"):
    with RunFolder("run").held() as folder:
        return ingest.dataset(request(source, like), f"{folder.work}/{name}.zarr")


def test_a_table_gains_categories_gaps_and_a_wider_type():
    assert append(write("a.csv", FIRST)) == Appended(3, 0, 0)
    before = ingest.dataset(request("store.zarr"), "unused.zarr")
    old_rows = before.features.read()
    assert append(write("b.csv", SECOND)) == Appended(3, 0, 0)
    assert held() == fresh(write("both.csv", BOTH))
    after = ingest.dataset(request("store.zarr"), "unused.zarr")
    assert after.earlier == {before.digest: 3}
    assert after.schema.files == (("a.csv", 3), ("b.csv", 3))
    np.testing.assert_array_equal(before.features.read(), old_rows)
    assert append(write("renamed.csv", FIRST)) == Appended(0, 1, 0)
    assert sorted(path.name for path in Path().glob("store*")) == ["store.zarr"]


def test_a_list_of_sources_is_one_set():
    first = request(write("a.csv", FIRST))
    both = ListRequest(first.source, first.job, later_sources=(write("b.csv", SECOND),))
    assert content(ingest.dataset(both, "copy.zarr")) == fresh(write("both.csv", BOTH))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("b.csv", "n,color\n1,red\n", "only one of them has labels"),
        ("b.csv", "n,label\n1,a\n", "lacks .*'color'"),
        ("b.csv", "n,color,label\nmany,red,a\n", "many"),
        ("a.csv", BOTH, "has grown since it was ingested"),
    ],
)
def test_rows_that_do_not_fit_change_nothing(name, text, message):
    append(write("a.csv", FIRST))
    before = files.listing_digest("store.zarr")
    with pytest.raises(knndist.InputError, match=message):
        append(write(name, text))
    assert files.listing_digest("store.zarr") == before


@pytest.mark.usefixtures("small_blocks")
def test_many_appends_leave_the_chunks_of_a_fresh_store():
    random, parts, labels = np.random.default_rng(0), [], []
    for number, rows in enumerate([3, 1, 200, 57, 300, 2]):
        parts.append(random.integers(9, size=(rows, 8)).astype("f8" if number == 4 else "u1"))
        labels += [f"class{number}"] * rows
        np.save("part.npy", parts[-1])
        append("part.npy", labels=write("y.txt", f"class{number}\n" * rows))
    store = zarr.open_group("store.zarr", mode="r")
    np.testing.assert_array_equal(store["X"][:], np.concatenate(parts))
    assert store["y"][:].tolist() == labels
    assert store["X"].chunks[0] in (64, 65)


@pytest.mark.usefixtures("small_blocks")
def test_a_reader_from_before_an_append_keeps_its_values_when_the_type_widens():
    np.save("a.npy", first := np.arange(2000).reshape(-1, 2))
    np.save("b.npy", np.full((2, 2), 0.5))
    append("a.npy")
    reader = open_dataset("store.zarr").features
    append("b.npy")
    np.testing.assert_array_equal(reader.read(), first)


def test_sparse_rows_may_be_wider():
    append(write("a.svm", "1 1:2\n0 2:1\n"))
    append(write("b.svm", "1 1:1 5:3\n"))
    assert held() == fresh(write("both.svm", "1 1:2\n0 2:1\n1 1:1 5:3\n"))


def test_mail_is_known_by_its_content_and_takes_a_new_label():
    for name, body in {"ham/1": "lunch today", "ham/2": "cheap pills", "spam/1": "money"}.items():
        mail(f"box/{name}", body)
    append("box")
    mail("box/spam/2", "wonderful offer")
    assert append("box") == Appended(1, 3, 0)
    assert held() == fresh("box")
    before = ingest.dataset(request("store.zarr"), "unused.zarr")
    shutil.copy("box/ham/2", "box/spam/3")
    for relabeled in (1, 0):
        assert append("box") == Appended(0, 5, relabeled)
        assert held()[1]["label"] == ["ham", "spam", "spam", "spam"]
    Path("box/spam/3").unlink()
    assert append("box") == Appended(0, 4, 1)
    assert held()[1]["label"] == ["ham", "ham", "spam", "spam"]
    assert ingest.dataset(request("store.zarr"), "unused.zarr").digest == before.digest


def test_corrections_of_one_class_take_their_folders_name():
    mail("box/ham/1", "lunch today")
    mail("box/spam/1", "cheap pills")
    append("box")
    mail("corrections/ham/a", "cheap pills")
    mail("corrections/ham/b", "cheap flights")
    assert append("corrections") == Appended(1, 1, 1)
    mail("more/spam/a", "lunch today")
    assert append("more/spam") == Appended(0, 1, 1)
    assert held()[1]["label"] == ["spam", "ham", "ham"]


def test_mail_without_a_label_is_counted_and_takes_one_later():
    mail("box/ham/1", "lunch today")
    mail("box/spam/1", "cheap pills")
    append("box")
    mail("inbox/1", "cheap flights")
    assert append("inbox") == Appended(1, 0, 0, unlabeled=1)
    shutil.copytree("inbox", "corrections/spam")
    assert append("corrections") == Appended(0, 1, 1)
    assert held()[1]["label"] == ["ham", "spam", "spam"]


def test_a_kill_at_any_write_leaves_the_store_as_before_or_after(monkeypatch):
    append(write("a.csv", FIRST), "first.zarr")
    states, snapshots, move = (
        [held("first.zarr"), fresh(write("both.csv", BOTH))],
        count(),
        local.move,
    )

    def snapshot_and_move(*arguments):
        if "pending" not in str(arguments[1]):
            shutil.copytree("store.zarr", f"killed{next(snapshots)}.zarr")
        move(*arguments)

    shutil.copytree("first.zarr", "store.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(local, "move", snapshot_and_move)
        append(write("b.csv", SECOND))
    monkeypatch.setattr("knndist.storage.updates._POLLS", 1)
    killed = [f"killed{number}.zarr" for number in range(next(snapshots))]
    assert [states.index(held(store)) for store in killed] == [0] + [1] * (len(killed) - 1)
    for store in killed[:3]:
        append("b.csv", store)
        assert held(store) == states[1]


def test_a_copy_reads_only_the_new_parts_and_keeps_its_test_set(monkeypatch):
    write("parts/1.csv", FIRST)
    before = in_run("parts")
    in_run(write("test.csv", FIRST), before.schema, "test")
    write("parts/2.csv", "n,color,label\n3,green,c\n")
    expected, read = fresh("parts"), []

    def read_and_note(asked, choice):
        read.append(asked.files)
        return read_source(asked, choice)

    monkeypatch.setattr("knndist.data.concatenation.read_source", read_and_note)
    after = in_run("parts")
    in_run("test.csv", after.schema, "test")
    assert read == [["parts/2.csv"]]
    assert (content(after), after.earlier) == (expected, {before.digest: 3})
    os.utime("parts/1.csv")
    assert in_run("parts").digest == after.digest


@pytest.mark.parametrize(("text", "has_grown"), [(BOTH, True), (BOTH.replace("4,", "5,"), False)])
def test_a_file_that_gained_lines_is_known_to_have_grown(text, has_grown):
    before = in_run(write("a.csv", FIRST))
    assert in_run(write("a.csv", text)).earlier == ({before.digest: 3} if has_grown else {})


@pytest.mark.parametrize(("new", "has_grown"), [("spam/2", True), ("ham/2", False)])
def test_a_copy_of_mail_parses_only_new_mail(monkeypatch, new, has_grown):
    mail("box/ham/1", "lunch today")
    mail("box/spam/1", "cheap pills")
    before = in_run("box")
    mail(f"box/{new}", "cheap lunch offer")
    Path("box/ham/1").rename("box/ham/0")
    expected, parsed, parse = fresh("box"), [], messages.parse
    monkeypatch.setattr(messages, "parse", lambda *given: parsed.append(given) or parse(*given))
    after = in_run("box")
    assert (len(parsed), content(after)) == (1, expected)
    assert after.earlier == ({before.digest: 2} if has_grown else {})


@pytest.mark.parametrize("small_bytes", [0, 1000])
@pytest.mark.parametrize("edited_row", [None, 0, 4])
def test_a_users_store_is_known_to_have_only_grown(monkeypatch, small_bytes, edited_row):
    monkeypatch.setattr(growth, "SMALL_BYTES", small_bytes)
    array = zarr.create_array("user.zarr", data=np.arange(10.0).reshape(5, 2), chunks=(2, 2))
    before = in_run("user.zarr")
    array.append(np.ones((3, 2)))
    if edited_row is not None:
        array[edited_row] = -1
    for _ in range(2):
        assert in_run("user.zarr").earlier == ({before.digest: 5} if edited_row is None else {})
