import gzip

import numpy as np
import pandas as pd
import pytest

from knndist.errors import InputError

TRAIN = "Age,Color,label\n30,red,007\n?,green,7\n50,,\n"


def test_categories_gaps_and_labels(read):
    seen = read(TRAIN)
    assert seen.cells == [[30, "red"], [None, "green"], [50, None]]
    assert (seen.schema.missing_values, seen.column()) == (2, ["007", "7", ""])


def test_an_accent_is_the_same_however_it_is_stored(read):
    seen = read("color,label\ngr\u00fcn,a\ngru\u0308n,b\n")
    assert (seen.schema.categories, seen.schema.notes) == ({0: ("gr\u00fcn",)}, ())


@pytest.mark.parametrize("other", ["RED", "red.", "\uff52\uff45\uff44"])
def test_categories_that_look_alike_are_noted(read, other):
    seen = read(f"color,code,label\nred,a,x\n{other},A,y\n")
    assert seen.cells == [["red", "a"], [other, "A"]]
    (note,) = seen.schema.notes
    assert note.startswith(f"'red' and '{other}' in column 'color'")


def test_na_is_no_label_among_numbers_but_a_class_among_names(read):
    assert read("a,label\n1,-1\n2,NA\n").column() == ["-1", ""]
    seen = read("a,label\n1,EU\n2,NA\n3,?\n")
    assert (seen.column(), len(seen.schema.notes)) == (["EU", "NA", ""], 1)


def test_a_test_set_is_matched_by_name_and_keeps_the_kinds(read):
    train = read("Age,Doors,kind\n30,2,a\n40,5more,b\n", label="last")
    test = read("DOORS,note, age\n2,x,35\n", like=train, label="last")
    assert (test.schema.names, test.cells) == (("Age", "Doors"), [[35, "2"]])
    assert not test.dataset.columns
    assert read("Kind,doors,age\nb,4,35\n", like=train, label="last").column() == ["b"]
    with pytest.raises(InputError, match="lacks the training set's column 'Doors'"):
        read("age,kind\n35,a\n", like=train)
    with pytest.raises(InputError, match="'old' in column 'Age' is not a number"):
        read("age,doors\nold,2\n", like=train)


def test_a_test_set_without_a_header_may_lack_its_label(read):
    train = read("a,1,2\nb,3,4\n", label="first")
    test = read("5,6\n", like=train, label="first")
    assert (test.schema.names, test.cells, test.dataset.columns) == (("2", "3"), [[5, 6]], {})
    assert read("5,6,\n", like=read("a,1,2,\nb,3,4,\n", label="first")).cells == [[5, 6]]
    assert read(",5,\n", like=train).cells == [[5, None]]
    with pytest.raises(InputError, match="has 4 columns, but the training set has 3"):
        read("a,1,2,3\n", like=train)


def test_the_index_of_pandas_and_an_id_are_not_features(read):
    frame = pd.DataFrame({"a": [1.5, 2.5], "y": [0, 1]}, index=[7, 3])
    seen = read(frame.to_csv())
    assert (seen.schema.names, seen.column("id")) == (("a",), ["7", "3"])
    seen = read(frame.assign(Id=["=1+1", "<script>"]).to_csv())
    assert (seen.schema.names, seen.column("id")) == (("a",), ["=1+1", "<script>"])
    assert read("id,a\n5,1\n", keep="id").schema.names == ("id", "a")


def test_roles_are_found_by_name_or_place(read):
    seen = read("x,y,w,Kind\n1,2,0.5,a\n", label="kind", weight=3, ignore="first")
    assert (seen.schema.names, seen.column(), seen.column("weight")) == (("y",), ["a"], [0.5])
    assert read("x,y,class\n1,2,a\n").schema.names == ("x", "y")
    with pytest.raises(InputError, match="each of 'class', 'target' could be the label"):
        read("a,class,target\n1,2,3\n")
    with pytest.raises(InputError, match=r"no such column\. Its columns are 'a', 'b'"):
        read("a,b\n1,2\n", label="c")


def test_a_column_that_counts_the_rows_is_refused(read):
    def table(rows):
        return "a,row\n" + "".join(f"{row % 7},{row + 1}\n" for row in range(rows))

    with pytest.raises(InputError, match=r"'row' only numbers.*input\.ignore.*input\.keep"):
        read(table(100))
    assert read(table(100), keep="row").x.shape == (100, 2)
    assert read(table(99)).x.shape == (99, 2)


@pytest.mark.parametrize(
    ("values", "stray"),
    [
        ([f"{n / 4}" for n in range(300)], "1O.5"),
        (["0", "1"] * 150, "O"),
        (["1.5", "2.5"], "x"),
        ([], "12%"),
        (["1", "17"], "4O"),
        (["1", "2"], "a"),
    ],
)
def test_a_stray_among_numbers_is_refused_by_cell(read, values, stray):
    with pytest.raises(InputError, match=f"line {len(values) + 2}: '{stray}' in column 'a'"):
        read("a,label\n" + "".join(f"{value},x\n" for value in [*values, stray]))


def test_numbered_levels_beside_a_word_are_a_category(read):
    seen = read("doors,label\n" + "2,a\n3,a\n4,b\n5more,b\n" * 50)
    assert seen.schema.categories == {0: ("2", "3", "4", "5more")}


def test_a_column_of_names_is_refused(read):
    table = "name,a,label\n" + "".join(f"n{row},{row % 3},x\n" for row in range(30))
    with pytest.raises(InputError, match=r"'name'.*input\.id, input\.ignore or input\.text"):
        read(table)
    assert len(read(table, categorical="name").schema.categories[0]) == 30


def test_free_text_becomes_counts_of_words(read):
    train = read('label,body\na,"cat, cat\nand dog"\nb,dog bird\n')
    assert (train.schema.kind, train.schema.text, train.column()) == ("words", "body", ["a", "b"])
    assert train.x[:, train.schema.names.index("cat")].tolist() == [2, 0]
    assert read("Body\nbird\n", like=train).schema.names == ("bird",)
    mixed = "label,body,size\na,cat and dog,5\n"
    with pytest.raises(InputError, match=r"'size'.*input\.ignore"):
        read(mixed, text="body")
    assert read(mixed, text="body", ignore="size").x.sum() == 3


def test_a_table_of_text_keeps_its_layout_for_the_test_set(read):
    settings = {"label": "first", "header": False, "separator": ";"}
    train = read("1,5;cat and dog;\n2,5;dog and bird;\n", **settings)
    assert train.schema.decimal == ","
    test = read("cat;\n", like=train, **settings)
    assert (test.schema.names, test.dataset.columns) == (("cat",), {})


def test_parts_are_one_table(read, tmp_path):
    (folder := tmp_path / "parts").mkdir()
    (folder / "part-2.csv").write_text("a,b,label\n1,red,x\n")
    (folder / "part-3.csv").write_text("")
    (folder / "part-10.csv.gz").write_bytes(gzip.compress(b"label;B;A\ny;green;2,5\nx;red;3\n"))
    (folder / "_SUCCESS").touch()
    for source in (folder, folder / "part-*"):
        seen = read(source)
        assert seen.cells == [[1, "red"], [2.5, "green"], [3, "red"]]
        assert seen.column() == ["x", "y", "x"]
    (folder / "part-11.csv").write_text("a,b\n1,red\n")
    with pytest.raises(InputError, match=r"part-11\.csv differs .* 'label'"):
        read(folder)


@pytest.mark.parametrize(
    ("files", "label", "skipped"),
    [
        (["adult/adult.data.gz", "adult/adult.test.gz"], "last", [0, 1]),
        (["mushroom/agaricus-lepiota.data"], "first", [0]),
        (["pendigits/pendigits.tra", "pendigits/pendigits.tes"], "last", [0, 0]),
        (["inf442/mail_test.csv.gz"], "first", [0]),
    ],
)
def test_public_tables_read_as_in_pandas(read, public_data, files, label, skipped):
    seen = None
    for file, skip in zip(files, skipped, strict=True):
        seen = read(public_data / file, label=label, like=seen)
        frame = pd.read_csv(
            public_data / file, header=None, skiprows=skip, skipinitialspace=True, na_values="?"
        )
        labels = frame.pop(frame.columns[0 if label == "first" else -1])
        assert seen.column() == labels.astype(str).tolist()
        assert seen.cells == frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        assert seen.schema.missing_values == frame.isna().to_numpy().sum()


def test_sms_spam_has_a_row_for_every_line(read, public_data):
    seen = read(public_data / "sms_spam/SMSSpamCollection", label="first")
    assert (seen.schema.kind, seen.dataset.rows) == ("words", 5574)
    assert np.unique(seen.column(), return_counts=True)[1].tolist() == [4827, 747]
