"""What each column of a table is taken for, and that its values arrive unchanged."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from knndist.data.alignment import Alignment, Columns
from knndist.data.formats.table.cells import number
from knndist.errors import InputError

BIG = 2**60
ARFF = "@relation r\n@attribute a {}\n@attribute c {}\n@data\n{}\n"


def test_a_vector_beside_other_features_is_refused_with_both_ways(read):
    frame = pd.DataFrame({"image_id": [7, 9], "width": [640, 480], "embedding": [[1.0, 2]] * 2})
    with pytest.raises(InputError, match="--features width --features embedding") as refusal:
        read(frame.to_parquet(), name="t.parquet")
    assert refusal.value.flags == ("--features", "embedding")
    alone = read(frame.to_parquet(), name="t.parquet", features="embedding")
    assert (alone.cells, alone.schema.has_vector) == ([[1, 2]] * 2, True)
    assert read(frame.to_parquet(), name="t.parquet", like=alone).cells == alone.cells
    assert not read(frame.to_parquet(), name="t.parquet", features="width").schema.has_vector


def test_features_names_the_only_feature_columns(read):
    content = "a,b,y,label\n1,2,3,x\n"
    seen = read(content, features=["Y", "first"])
    assert (seen.schema.names, seen.schema.ignored, seen.column()) == (("a", "y"), ("b",), ["x"])
    with pytest.raises(InputError, match=r"input\.label and input\.features both name 'y'"):
        read(content, features="y", label="y")


def saved(values):
    """Return a column of these values in each format, with the name of a file for it."""
    lines = "".join(f"{value},x\n" for value in values)
    sparse = "".join(f"{{0 {value}}}\n" for value in values)
    typed = (values, [Decimal(value) for value in values], [[value] for value in values])
    return [
        ("a,label\n" + lines, "t.csv"),
        *((ARFF.format("numeric", "{x}", rows), "t.arff") for rows in (lines, sparse)),
        *((pd.DataFrame({"a": column}).to_parquet(), "t.parquet") for column in typed),
    ]


@pytest.mark.parametrize("form", range(6))
def test_an_integer_that_float64_cannot_hold_is_refused(read, form):
    content, name = saved([BIG, BIG + 1])[form]
    with pytest.raises(InputError, match=f"(line [36]|row 1): '{BIG + 1}'.*more digits"):
        read(content, name=name)
    content, name = saved([BIG, BIG + 256])[form]
    assert read(content, name=name).cells == [[BIG], [BIG + 256]]


def test_long_ids_labels_and_categories_stay_exact(read):
    frame = pd.DataFrame(dict.fromkeys(["id", "c", "label"], (BIG, BIG + 1))).assign(x=1e23)
    for content, name in ((frame.to_csv(index=False), "t.csv"), (frame.to_parquet(), "t.parquet")):
        seen, texts = read(content, name=name, categorical="c"), [str(BIG), str(BIG + 1)]
        assert seen.column() == seen.column("id") == list(seen.schema.categories[0]) == texts


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("a\tb\nr1\t0.5\t1.5\nr2\t0.6\t1.4\n", ("a", "b")),
        ("1\t2\nr1\t0.5\t1.5\nr2\t0.6\t1.4\n", ("1", "2")),
        ('"","1","2"\n"r1",0.5,1.5\n"r2",0.6,1.4\n', ("1", "2")),
        ('"";"400";"410"\n"r1";0,5;1,5\n"r2";0,6;1,4\n', ("400", "410")),
    ],
)
def test_the_row_names_of_r_are_ids(read, content, names):
    seen = read(content)
    assert (seen.schema.names, seen.column("id")) == (names, ["r1", "r2"])
    assert seen.cells == [[0.5, 1.5], [0.6, 1.4]]


@pytest.mark.parametrize(
    "index", [pd.Index([10, 12], name="n"), pd.RangeIndex(10, 14, 2, name="n")]
)
def test_a_named_index_of_pandas_is_the_id(read, index):
    seen = read(pd.DataFrame({"a": [0.5, 1]}, index=index).to_parquet(), name="t.parquet")
    assert (seen.cells, seen.column("id")) == ([[0.5], [1]], ["10", "12"])


@pytest.mark.parametrize("pattern", ["", "*/*", "label=*/*"])
@pytest.mark.parametrize(("top", "file"), [("data", "data_0.parquet"), ("spam", "part.csv")])
def test_partition_folders_give_a_column(read, tmp_path, top, file, pattern):
    root, frame = tmp_path / "run=1" / top, pd.DataFrame({"a": [0.5]})
    for label in ("ham", "spam"):
        (root / f"label={label}").mkdir(parents=True)
        save = frame.to_csv if file.endswith("csv") else frame.to_parquet
        save(root / f"label={label}" / file, index=False)
    seen = read(root / pattern)
    assert (seen.cells, seen.column()) == ([[0.5], [0.5]], ["ham", "spam"])


def test_na_is_a_category_where_the_format_marks_gaps_otherwise(read):
    arff = ARFF.format("{NA,EU,null}", "{NA,1}", "NA,NA\nEU,1\nnull,1\n?,?")
    frame = pd.DataFrame({"a": ["NA", "EU", "null", None]})
    for seen in (read(frame.to_parquet(), name="t.parquet"), read(arff, name="t.arff")):
        assert seen.cells == [["NA"], ["EU"], ["null"], [None]]
        assert read("a\nNA\nN/A\n", like=seen).cells == [["NA"], [None]]
    assert seen.column() == ["NA", "1", "1", ""]


@pytest.mark.parametrize("rows", ["0,x\n1,z", "0,x\n2,x", "{0 1}\n{1 z}", "{0 1}\n{0 2}"])
def test_an_undeclared_arff_value_is_refused(read, rows):
    with pytest.raises(InputError, match=r"line 6: '[z2]' is not among the values"):
        read(ARFF.format("{0,1}", "{x,y}", rows), name="t.arff")


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", ["{}.5", "2024-01-{}"])
def test_a_placeholder_is_refused_whether_it_comes_first_or_last(read, form):
    values, unknown = [f"{form.format(day)},x\n" for day in range(10, 30)], ["unknown,x\n"] * 500
    for rows, line in ((unknown + values, 2), (values + unknown, 22)):
        with pytest.raises(InputError, match=f"line {line}: 'unknown' in column 'a' is not a"):
            read("a,label\n" + "".join(rows))


def test_all_columns_that_need_a_role_are_refused_at_once(read):
    rows = (
        f"{n + 1},Mr. N{n},{n % 7},{'PC ' if n % 4 == 0 else ''}{n // 2 * 37},{n % 2}\n"
        for n in range(200)
    )
    content = "PassengerId,Full name,age,Ticket,label\n" + "".join(rows)
    with pytest.raises(InputError, match=r"--id PassengerId --ignore 'Full name' --ignore Ticket$"):
        read(content)
    assert read(content, id="PassengerId", ignore=["Full name", "Ticket"]).schema.names == ("age",)


def test_a_category_is_matched_by_value_between_parts_and_sets(read, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    (folder / "1.csv").write_text("c,label\n7,a\n007,a\n1.1,a\n")
    (folder / "2.csv").write_text("c,label\n7.0,a\n1.10,a\n1.1,a\n")
    train = read(folder, categorical="c")
    assert train.schema.categories == {0: ("7", "007", "1.1", "1.10")}
    test = read("c;label\n7,0;a\n1.10;a\n8,0;a\n", like=train)
    sets = (Columns("set", seen.schema, 1) for seen in (test, train))
    assert Alignment.of(*sets, number)(test.x).ravel().tolist() == [0, 3, np.inf]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t", "quoting": 1}])
def test_wide_rows_read_as_narrow_ones_do(read, monkeypatch, options):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 9))).add_prefix("x")
    frame = frame.mask(frame > 1).assign(c=["a,;\nb", 'say "x"'] * 20, flag=True, label="007")
    frame.to_csv(text := io.StringIO(), **options)
    content = text.getvalue().replace("\n7", "\n\n7")
    narrow = read(content)
    monkeypatch.setattr("knndist.data.formats.csv.parser.WIDE_COLUMNS", 1)
    wide = read(content)
    assert (wide.cells, wide.column(), wide.schema) == (narrow.cells, ["007"] * 40, narrow.schema)
    with pytest.raises(InputError, match="1 value, but the other rows have 13"):
        read(content + "1\n")


def test_too_many_columns_are_refused(read, monkeypatch):
    monkeypatch.setattr("knndist.data.formats.csv.dialect.MAX_COLUMNS", 3)
    with pytest.raises(InputError, match="line 1: 4 columns, but a table may have at most 3"):
        read("1,2,3,4\n")
    assert read('a,label\n1,"w,x,y,z"\n').cells == [[1]]


def test_stores_that_disagree_on_na_are_refused(read):
    frame = pd.DataFrame({"region": ["NA", "EU", "EU"]})
    sets = read(frame.to_parquet(), name="a.parquet"), read(frame.to_csv(index=False), header=True)
    for test, train in sets, sets[::-1]:
        with pytest.raises(InputError, match="'NA' was read as a category in one set"):
            Alignment.of(Columns("test", test.schema, 1), Columns("train", train.schema, 1), number)


def test_the_encoding_reaches_every_text_format(read, tmp_path):
    arff = "@relation r\n@attribute x real\n@attribute y {Иван}\n@data\n1,Иван\n"
    files = {"a.csv": "x,y\n1,Иван\n", "a.arff": arff, "a.jsonl": '{"x": 1, "y": "Иван"}\n'}
    for name, text in files.items():
        assert read(text.encode("cp866"), name=name, encoding="cp866").column() == ["Иван"]
    (tmp_path / "y.txt").write_text("Иван\n", "cp866")
    assert read("x\n1\n", labels=tmp_path / "y.txt", encoding="cp866").column() == ["Иван"]
