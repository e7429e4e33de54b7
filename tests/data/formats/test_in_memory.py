import email
import io
import sys
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse

import knndist
from knndist.data import sources
from knndist.data.in_memory import content_digest, read_in_memory
from knndist.data.schema import locate_rows
from knndist.errors import InputError
from knndist.runs.reopen import open_run
from tests.support.ingesting import Seen, request

FRAME = pd.DataFrame(
    {
        "size": [1.5, None, 3.0],
        "region": pd.Categorical(["NA", "EU", None]),
        "color": ["red", "blue", "red"],
        "when": pd.to_datetime(["1970-01-01", "1970-01-02", "1970-01-03"]),
        "label": [0, 1, 0],
    }
)
MAIL = b"Message-ID: <1@a.org>\nFrom: =?utf-8?Q?Ren=C3=A9?=\nSubject: Cheap\n pills\n\nBuy now\n"


def from_data(data, like=None, labels=None, **settings):
    asked = replace(request("data", like and like.schema, **settings), data=data)
    return Seen(read_in_memory(asked, labels))


def from_path(path, like=None, labels=None, **fields):
    return Seen(read_in_memory(replace(request(path, like and like.schema), **fields), labels))


def details(seen):
    return {name: column.read().tolist() for name, column in seen.dataset.details.items()}


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.Table.from_pandas, pl.from_pandas])
def test_a_data_frame_reads_as_its_parquet_file(read, convert):
    stored, held = read(FRAME.to_parquet(), name="a.parquet"), from_data(convert(FRAME))
    assert held.cells == [
        [1.5, "NA", "red", 0],
        [None, "EU", "blue", 86400],
        [3, None, "red", 172800],
    ]
    assert (held.schema, held.x.dtype) == (stored.schema, stored.x.dtype)
    assert held.column() == stored.column() == ["0", "1", "0"]


def test_the_index_is_the_id_and_columns_that_arrow_cannot_type_are_text():
    columns = {0: [1, "two", None], "s": pd.arrays.SparseArray([0, 0, 2.0])}
    frame = pd.DataFrame(columns, index=["a", "b", "c"])
    seen = from_data(frame, labels=pd.Series([2**60 + 1, None, 3], dtype="Int64"))
    assert seen.cells == [["1", 0], ["two", 0], [None, 2]]
    assert (seen.column("id"), seen.column()) == (["a", "b", "c"], [str(2**60 + 1), "", "3"])
    assert frame[0].tolist() == [1, "two", None]


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_anndata(layout):
    x = np.array([[0, 1], [2, 0]], np.float32)
    obs = pd.DataFrame({"kind": pd.Categorical(["B", None])}, index=["c1", "c2"])
    cells = anndata.AnnData(layout(x), obs, pd.DataFrame(index=["g1", "g2"]), obsm={"pca": x + 1})
    seen = from_data(cells, label="kind")
    assert (seen.x.tolist(), seen.schema.names) == (x.tolist(), ("g1", "g2"))
    assert (seen.column(), seen.column("id")) == (["B", ""], ["c1", "c2"])
    assert from_data(cells, features="pca").x.tolist() == (x + 1).tolist()


def test_arrays_and_their_labels(tmp_path):
    x = np.arange(6).reshape(3, 2)
    (tmp_path / "y.txt").write_text("label\na\nb\na\n")
    np.save(tmp_path / "x.npy", x)
    held, stored = (
        from_data(x, labels=["a", "b", "a"]),
        from_path(tmp_path / "x.npy", None, tmp_path / "y.txt"),
    )
    assert held.x.tolist() == stored.x.tolist() == x.tolist()
    assert held.column() == stored.column() == ["a", "b", "a"]
    assert content_digest(held.dataset) == content_digest(stored.dataset)
    assert content_digest(held.dataset) != content_digest(from_data(x + 1).dataset)
    with pytest.raises(InputError, match="3 rows, but y has 2 labels"):
        from_data(x, labels=[0, 1])


def test_a_mail_reads_alike_from_a_file_a_list_and_standard_input(tmp_path, monkeypatch):
    (tmp_path / "a.eml").write_bytes(MAIL)
    stored = from_path(tmp_path / "a.eml")
    shown = {"message_id": ["<1@a.org>"], "sender": ["René"], "subject": ["Cheap pills"]}
    assert stored.schema.has_mail
    assert shown.items() < details(stored).items()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(MAIL)))
    lists = [MAIL], [MAIL.decode()], [email.message_from_bytes(MAIL)], pd.Series([MAIL.decode()])
    for seen in from_path("-", stored), *map(from_data, lists):
        assert (seen.schema.names, seen.cells) == (stored.schema.names, stored.cells)
        assert details(seen) == details(stored)
    assert not from_data(["plain words"]).schema.has_mail
    with pytest.raises(InputError, match="row 1: None is not a text"):
        from_data(["a", None])


@pytest.mark.parametrize(
    "content", [b"a,b\n1,2\n", pd.DataFrame({"a": [1], "b": [2]}).to_parquet()]
)
def test_a_table_on_standard_input(monkeypatch, content):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert from_path("-", from_data(pd.DataFrame({"b": [0], "a": [0]}))).cells == [[2, 1]]


def test_an_empty_test_set_has_no_rows_and_an_empty_training_set_is_refused(tmp_path):
    (tmp_path / "Maildir" / "cur").mkdir(parents=True)
    (tmp_path / "inbox").touch()
    train = from_data([MAIL])
    for path in tmp_path / "Maildir", tmp_path / "inbox":
        assert details(from_path(path, train)) == {"message_id": [], "sender": [], "subject": []}
        with pytest.raises(InputError, match=r"no data files|no rows"):
            from_path(path)
    assert from_data([], train).dataset.rows == 0
    assert from_data(FRAME[:0], from_data(FRAME)).x.shape == (0, 4)


def test_a_known_mail_is_skipped_wherever_it_has_moved(tmp_path):
    (known,) = details(from_data([MAIL]))["content_hash"]
    flagged = b"From a Sat Jan  2 10:00:00 2021\nStatus: RO\n" + MAIL + b"\n"
    for name, content in {"ham/1": flagged.replace(b"\n", b"\r\n"), "spam/2": MAIL + b"!"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    asked = []
    seen = from_path(tmp_path, skip=lambda digest, *names: asked.append(names) or digest == known)
    assert asked == [("ham", "ham/1"), ("spam", "spam/2")]
    assert seen.column("id") == ["spam/2"]


def test_the_rows_of_several_files_know_their_file(tmp_path):
    for name, rows in {"part-10.csv": "5,0\n", "part-2.csv": "3,0\n4,0\n"}.items():
        (tmp_path / name).write_text(f"a,b\n{rows}")
    files = from_path(tmp_path).schema.files
    names, numbers = locate_rows(files, np.array([2, 0, 1]))
    assert (names.tolist(), numbers.tolist()) == (
        ["part-10.csv", "part-2.csv", "part-2.csv"],
        [0, 0, 1],
    )
    assert from_path(tmp_path, files=sources.parts(str(tmp_path))[1:]).cells == [[5, 0]]


@pytest.mark.filterwarnings("ignore:.*names are not unique", "ignore:Suffix used")
@pytest.mark.parametrize("genes", [["A", "B", "A"], ["A", "A", "A-1"], ["b", "B", "C"]])
def test_genes_are_matched_by_name_even_if_names_repeat(genes):
    reference = anndata.AnnData(np.eye(3), var=pd.DataFrame(index=genes))
    query = reference.copy()
    query.var_names_make_unique()
    distances, indices = knndist.kneighbors(reference, query[:, ::-1].copy(), k=1)
    assert (indices.compute().ravel().tolist(), distances.compute().max()) == ([0, 1, 2], 0)


@pytest.mark.parametrize(("rows", "ids"), [(slice(1, 3), ["1", "2"]), (slice(0, 3, 2), ["0", "2"])])
def test_a_slice_of_a_data_frame_keeps_its_index_as_the_id(rows, ids):
    assert from_data(FRAME[rows]).column("id") == ids


def test_the_keys_of_a_dictionary_are_not_read_as_texts():
    with pytest.raises(InputError, match="is a dictionary"):
        from_data({"subject": "Cheap pills"})


def test_a_query_that_lacks_genes_is_refused_or_shares_the_rest(tmp_path):
    def write(name, x, genes, **obs):
        matrix, var = sparse.csr_matrix(x, dtype="f4"), pd.DataFrame(index=list(genes))
        anndata.AnnData(matrix, obs or None, var).write_h5ad(tmp_path / name)
        return tmp_path / name

    job = {
        "train": write("reference.h5ad", [[1, 0, 9], [9, 500, 1]], "ABC", label=["u", "v"]),
        "test": write("query.h5ad", [[1, 9, 70]], "CAD"),
        "out": tmp_path / "run",
        "search": {"k": 1},
    }
    with pytest.raises(InputError, match="column 'B'") as refusal:
        knndist.run(knndist.Job(**job))
    assert refusal.value.flags == ("--set", "input.shared_features=true")
    knndist.run(knndist.Job(**job, input={"shared_features": True}))
    assert pd.read_csv(tmp_path / "run" / "predictions.csv")["predicted"].tolist() == ["v"]
    with open_run(str(tmp_path / "run")) as run:
        assert run.model.train.schema.names == ("A", "C")


@pytest.mark.parametrize("inner", ["", "cur"])
def test_an_empty_folder_is_a_class_too(tmp_path, inner):
    for folder in "ham", ".git":
        (tmp_path / folder / inner).mkdir(parents=True)
    (tmp_path / "ham" / inner / "1").write_bytes(MAIL)
    assert "label" not in from_path(tmp_path).dataset.columns
    (tmp_path / "spam" / inner).mkdir(parents=True)
    assert from_path(tmp_path).column() == ["ham"]
