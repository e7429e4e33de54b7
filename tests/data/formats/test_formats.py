import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits, load_svmlight_file

from knndist.data.ingest import dataset
from knndist.errors import InputError
from tests.support.ingesting import Seen, request

ARFF = r"""% a comment
@RELATION weather
@attribute 'wind speed' NUMERIC
@attribute sky {'partly, cloudy', clear, 'it\'s wet'}
@attribute doors {2,4}
@attribute play {yes,no}
@data
1.5, 'partly, cloudy', 2, yes
% another
?,clear,4,no % why not
{0 3, 1 'it\'s wet'}
"""

SPARSE_ARFF = """@relation words
@attribute cat numeric
@attribute dog {0,1}
@attribute kind {ham,spam}
@data
{0 2.5}
{1 1, 2 spam}
{}
?,0,spam
"""


def test_the_digits(tmp_path):
    seen, digits = Seen(dataset(request("example:digits"), str(tmp_path / "s"))), load_digits()
    np.testing.assert_array_equal(seen.x, digits.data)
    assert seen.column() == digits.target.astype(str).tolist()


@pytest.mark.parametrize("name", ["data.arff", "data.txt"])
def test_arff(read, name):
    seen = read(ARFF, name=name)
    assert seen.schema.names == ("wind speed", "sky", "doors")
    assert seen.cells == [[1.5, "partly, cloudy", "2"], [None, "clear", "4"], [3, "it's wet", "2"]]
    assert seen.column() == ["yes", "no", "yes"]


def test_arff_values_may_be_parted_by_tabs(read):
    rows = "1.5\t'partly, cloudy'\t2\tyes\n?\tclear \t4\tno\n3,\t'clear'\t,2,no\n"
    seen = read(ARFF[: ARFF.index("1.5")] + rows, name="data.arff")
    assert seen.cells == [[1.5, "partly, cloudy", "2"], [None, "clear", "4"], [3, "clear", "2"]]
    assert seen.column() == ["yes", "no", "no"]


def test_an_empty_sparse_row_may_have_a_comment(read):
    assert read(SPARSE_ARFF + "{ } % nothing\n", name="data.arff").cells[-1] == [0, 0]


def test_sparse_arff_stays_sparse(read):
    seen = read(SPARSE_ARFF, name="data.arff")
    assert (seen.dataset.features.values_per_row, seen.schema.missing_values) == (0.75, 1)
    assert seen.cells == [[2.5, 0], [0, 1], [0, 0], [None, 0]]
    assert seen.column() == ["ham", "spam", "ham", "spam"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (ARFF + "1,clear\n", "line 12: 2 values"),
        (ARFF + "fast,clear,2,no\n", "line 12: 'fast'"),
        (SPARSE_ARFF + "{7 1}\n", "line 10: '7 1}'"),
        (SPARSE_ARFF + "{0 x}\n", "line 10: 'x'"),
        (SPARSE_ARFF + "{0 1,", "line 10: the row has no closing brace"),
        ("@relation nothing\n", "no @attribute"),
    ],
)
def test_broken_arff(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, name="data.arff")


def test_svmlight(read):
    seen = read("# note\n+1 qid:3 3:0.5 1:2 # why\n-1\n1.0\t999999:1 \n", name="data.txt")
    block = seen.dataset.features.read()
    assert (seen.schema.kind, block.shape) == ("indexed", (3, 1_000_000))
    assert (block.indices.tolist(), block.data.tolist()) == ([1, 3, 999999], [2, 0.5, 1])
    assert seen.column() == ["1", "-1", "1"]
    assert not read("1:2 3:4\n", name="data.svm").dataset.columns


@pytest.mark.parametrize("content", ["+1 1:0.5\n", "# made today\n+1 1:0.5\n"])
def test_svmlight_of_one_row_is_known_by_its_content(read, content):
    seen = read(content, name="query.txt")
    assert (seen.cells, seen.column()) == ([[0, 0.5]], ["1"])


@pytest.mark.parametrize("pairs", ["1:x", "3", "-1:2", "1:1 1:2", "1:nan", "1:2:3", "1.5:1"])
def test_broken_svmlight_is_refused_by_line(read, pairs):
    with pytest.raises(InputError, match="line 4: "):
        read(f"1 1:1\n\n0 2:1\n1 {pairs}\n0 1:1\n", name="data.svm")


@pytest.mark.parametrize("file", ["heart_scale", "agaricus.txt.test"])
def test_public_svmlight_reads_as_in_scikit_learn(read, public_data, file, monkeypatch):
    monkeypatch.setattr("knndist.data.formats.lines.BLOCK_BYTES", 4096)
    x, y = load_svmlight_file(public_data / "libsvm" / file, zero_based=True)
    seen = read(public_data / "libsvm" / file)
    np.testing.assert_array_equal(seen.x, x.toarray())
    assert seen.column() == y.astype(int).astype(str).tolist()


def test_parquet(read):
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "flag": [True, False],
            "doors": pd.Categorical(["2", "4"]),
            "color": ["red", None],
            "vector": [np.float32([0.1, 2]), np.float32([3, 4])],
            "label": [1.0, np.nan],
        },
        index=["r", "s"],
    )
    seen = read(frame.to_parquet(), name="data.parquet", features=list(frame)[:-1])
    assert seen.schema.names == ("count", "flag", "doors", "color", "vector[0]", "vector[1]")
    assert seen.cells == [[1, 1, "2", "red", np.float32(0.1), 2], [None, 0, "4", None, 3, 4]]
    assert (seen.column(), seen.column("id")) == (["1", ""], ["r", "s"])


def test_parquet_that_cannot_be_features(read):
    ragged = pd.DataFrame({"a": [1, 2], "v": [[1], [1, 2]], "s": [{"k": 1}] * 2}).to_parquet()
    with pytest.raises(InputError, match="row 1: the list in column 'v' has 2 values"):
        read(ragged, name="data.parquet", features="v")
    with pytest.raises(InputError, match=r"column 's' holds struct.*input\.ignore"):
        read(ragged, name="data.parquet", ignore="v")
    assert read(ragged, name="data.parquet", ignore=["v", "s"]).cells == [[1], [2]]
    with pytest.raises(InputError, match="cannot be read as Parquet"):
        read(ragged[:-9], name="data.parquet")


def test_parquet_partitioned_by_its_label(read, tmp_path):
    frame = pd.DataFrame({"a": [1.5, 2.5], "label": ["ham", "sp am"]})
    frame.to_parquet(tmp_path / "parts", partition_cols=["label"], index=False)
    seen = read(tmp_path / "parts")
    assert (seen.cells, seen.column()) == ([[1.5], [2.5]], ["ham", "sp am"])


def test_formats_that_are_not_read(read, tmp_path):
    with pytest.raises(InputError, match=r"does not read \.feather files. Save the data as CSV"):
        read(b"ARROW1", name="data.feather")
    (folder := tmp_path / "mixed").mkdir()
    for name in ("a.csv", "b.parquet"):
        (folder / name).write_text("1,2\n")
    with pytest.raises(InputError, match="several kinds"):
        read(folder)
