import bz2
import csv
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import fsspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knndist.data.formats.csv.records import normalize_blocks, split_records
from knndist.data.formats.lines import LineBlock
from knndist.data.ingest import dataset
from knndist.errors import InputError
from tests.support.ingesting import Seen, request

CLEAN = "size,weight,label\n1.5,2.25,ham\n3,-4,späm\n1250.5,0.1,ham\n"
CELLS = [[1.5, 2.25], [3, -4], [1250.5, 0.1]]
LABELS = ["ham", "späm", "ham"]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED_AS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned": "  " + CLEAN.replace(",", "  \t "),
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "german": GERMAN,
    "thousands": GERMAN.replace("1250", "1.250"),
    "spreadsheet": (
        "\ufeffMail of May;;;;\r\n;;;;\r\n"
        + "".join(f";{line};\r\n" for line in GERMAN.splitlines())
        + ";;;;\r\n;;\r\n"
    ),
    "titles": "Export, May 2024\nby the lab\n\n" + CLEAN,
    "numpy header": "# made today\n# " + CLEAN,
    "quoted and padded": '"' + CLEAN.strip().replace(",", '", "').replace("\n", '"\n"') + '"',
    "rows end in a separator": CLEAN.replace("m\n", "m,\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "utf-16 be": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "utf-32": CLEAN.encode("utf-32"),
    "joined from two files": "\ufeff" + CLEAN.replace("\n3", "\n\ufeff3"),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(read, form):
    seen = read(SAVED_AS[form])
    assert (seen.schema.names, seen.cells, seen.column()) == (("size", "weight"), CELLS, LABELS)


def test_symbols_are_not_taken_for_another_encoding(read):
    assert read("a,label\n1,€\n2,£\n").column() == ["€", "£"]
    assert read("1.5\t2\n−4.7\t3\n").cells == [[1.5, 2], [-4.7, 3]]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-be"])
@pytest.mark.parametrize("name", ["a", "ab", "abc", "abcd"])
def test_the_end_of_a_block_does_not_hide_the_encoding(read, encoding, name):
    text = "\ufeff" * (encoding != "utf-8") + f"{name},label\n" + "1,€€€\n" * 3000
    assert read(text.encode(encoding)).column() == ["€€€"] * 3000


def test_a_title_and_empty_columns_around_a_table_without_a_header(read):
    seen = read("\ufeffMy mail;;;\r\n1,5;2,25;ham;\r\n3;4;spam;\r\n;;;\r\n", label="last")
    assert (seen.cells, seen.column()) == ([[1.5, 2.25], [3, 4]], ["ham", "spam"])
    assert "My mail" in seen.schema.notes[0]


def zipped(content, names=("data.csv",)):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        ("GZ", gzip.compress),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zip", zipped),
        ("zst", lambda raw: pa.compress(raw, "zstd", asbytes=True)),
    ],
)
def test_compression(read, suffix, pack):
    packed = pack(CLEAN.encode())
    assert read(packed, name=f"data.csv.{suffix}").cells == CELLS
    with pytest.raises(InputError, match="cannot be read"):
        read(packed[:-12], name=f"data.csv.{suffix}")


def test_a_url(tmp_path):
    fsspec.filesystem("memory").pipe("/delimited/part-1.csv.gz", gzip.compress(CLEAN.encode()))
    found = dataset(request("memory://delimited/*.gz"), str(tmp_path / "scratch"))
    assert Seen(found).cells == CELLS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1,2,3\n4,5,6\n\n7,8\n1,2,3\n", "line 4: 2 values, but the other rows have 3"),
        ("1,2\n4,5,6\n7,8,9\n", "line 1: 2 values"),
        ('a,label\n1,"two\nlines"\n2,x\n3,x,y\n', "line 5: 3 values"),
        ("a\tb\n1,234\t2\n5,678\t3\n", "line 2: '1,234' is 1234 or 1.234.*input.decimal"),
        ("a,b\n1,2\n3,inf\n", "line 3: the value in column 'b' is infinite"),
        ("a,b,a\n1,2,3\n", "two columns named 'a'"),
        ("red,round\ngreen,long\n", "could be a header or a row"),
        ("id,a,label\nr,1,x\ns,2,y\nTotal,3,\n\n", "line 4: this is a total"),
        ("", "no rows"),
        ("a,label\n", "no rows"),
        (bytes(range(256)), "not text"),
    ],
)
def test_refusals(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_zip_of_two_tables_is_refused(read):
    with pytest.raises(InputError, match="Unpack it"):
        read(zipped(CLEAN, ["a.csv", "b.csv"]), name="data.csv.zip")


def test_settings_settle_what_is_ambiguous(read):
    assert read("a\tb\n1,234\t2\n", decimal=",").cells == [[1.234, 2]]
    assert read("a\tb\n1,234\t2\n", decimal=".").cells == [[1234, 2]]
    assert read("red,round\ngreen,long\n", header=True).cells == [["green", "long"]]
    assert read("1:2\n3:4\n", separator=":").cells == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("content", "names", "rows"),
    [
        ("0,1,2\n3,4,5\n", ("1", "2", "3"), 2),
        ("0,1,2\n0.5,0.25,1.5\n2.5,0.1,0.2\n", ("0", "1", "2"), 2),
        ("0,1,2\n0.5,0.25,1\n2.5,0.1,0\n", ("0", "1", "2"), 2),
        ("New York,,,x\nParis,1,2,x\nRome,4,5,y\n", ("1", "2", "3", "4"), 3),
        ('" 0.1 0.2\nof 0.3 0.2\n" 1.5 2\n', ("1", "2", "3"), 3),
        ("400,402,label\n1,2,a\n", ("400", "402"), 1),
        ("color,shape\n" + "red,round\ngreen,long\n" * 10, ("color", "shape"), 20),
        ("y,round\ngreen,long\n" * 10, ("1", "2"), 20),
        ('"a" "b"\n"1" 5 6\n"2" 7 9\n"3" 1 1\n', ("a", "b"), 3),
    ],
)
def test_headers_are_told_from_rows(read, content, names, rows):
    seen = read(content)
    assert (seen.schema.names, len(seen.x)) == (names, rows)


def test_a_mistake_in_the_first_row_does_not_make_it_a_header(read):
    with pytest.raises(InputError, match=r"line 1: '1O\.5'"):
        read("1O.5,2,3\n" + "1.5,2,3\n" * 5)


def test_stray_quotes_swallow_no_rows(read):
    rows = ['a\t"open one', "b\tplain words", 'a\tclosed here"', 'b\t"this" and "that"']
    assert read("\n".join(rows[:3]), label="first", header=False).column() == ["a", "b", "a"]
    assert read("\n".join(rows), label="first", header=False).column() == ["a", "b", "a", "b"]


@given(
    st.lists(st.tuples(*[st.text('ab,"\n;', max_size=5).map(lambda text: f"x{text}x")] * 3)),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.integers(1, 4),
)
@settings(max_examples=300)
def test_records_are_those_of_the_csv_module_wherever_blocks_end(rows, quoting, step):
    csv.writer(text := io.StringIO(), quoting=quoting, lineterminator="\n").writerows(rows)
    lines = text.getvalue().encode().splitlines(keepends=True)
    blocks = [
        LineBlock(b"".join(lines[at : at + step]), at + 1) for at in range(0, len(lines), step)
    ]
    records = [
        record for block in normalize_blocks(blocks, ",") for record in split_records(block, ",")
    ]
    assert [tuple(record.cells) for record in records] == rows


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("last", "dtype"), [(255, np.uint8), (-0.5, np.float32), (0.1, np.float64), (2**24 + 1, float)]
)
def test_numbers_are_kept_exactly_in_the_narrowest_type(read, last, dtype):
    values = np.random.default_rng(0).integers(0, 256, (1500, 9)).astype(float)
    values[1000, 0], values[-1, -1] = 0.5 if dtype is not np.uint8 else 0, last
    seen = read("\n".join(",".join(map(repr, row)) for row in values.tolist()))
    assert seen.x.dtype == dtype
    np.testing.assert_array_equal(seen.x, values)


@pytest.mark.usefixtures("small_blocks")
def test_what_changes_far_down_is_read_or_refused_by_line(read):
    top = "a,b,label\n" + "1,,x\n" * 2000
    seen = read((top + "2,red,é\n").encode("cp1252"))
    assert (seen.cells[-2:], seen.column()[-1]) == ([[1, None], [2, "red"]], "é")
    assert read(top + "2,0.1,x\n").cells[-1] == [2, 0.1]
    with pytest.raises(InputError, match=r"line 2002: '5more' in column 'a'.*input\.categorical"):
        read(top + "5more,,x\n")
    with pytest.raises(InputError, match="line 2001: column 2 has a value"):
        read("1,,5\n" * 2000 + "1,2,5\n")
    assert read(top + "5more,,x\n", categorical="a").schema.categories == {0: ("1", "5more")}


def test_reading_imports_neither_pandas_nor_scikit_learn(tmp_path):
    (tmp_path / "data.csv").write_text("id,a,b,label\nr,1,red,x\ns,?,green,y\n")
    script = f"""
import sys
from knndist.config.job import Job
from knndist.data.ingest import Request, dataset
for source in ("example:digits", "{tmp_path}/data.csv"):
    dataset(Request(source, Job(train=source, out="unused")), "{tmp_path}/scratch")
print({{"pandas", "sklearn"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
