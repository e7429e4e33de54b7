"""JSON Lines, workbooks, and Parquet's tensors."""

import io
import json
import zipfile
from datetime import date, time

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from knndist.errors import InputError

ROWS = [[1, "red", "2024-01-01", "yes"], [2.5, "blue", "2024-01-02", "no"]]


def json_lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.txt"])
def test_json_lines(read, name):
    records = [{"size": a, "meta": {"color": b}, "id": c, "label": d} for a, b, c, d in ROWS]
    seen = read(json_lines(records), name=name)
    assert (seen.schema.names, seen.cells) == (("size", "meta.color"), [row[:2] for row in ROWS])
    assert (seen.column("id"), seen.column()) == (["2024-01-01", "2024-01-02"], ["yes", "no"])


@pytest.mark.usefixtures("small_blocks")
def test_later_json_lines_may_change_type_and_order_or_leave_a_field_out(read):
    records = [{"a": 1, "b": None, "c": 3}] * 100 + [{"b": "x", "a": 0.5}] * 100
    assert read(json_lines(records), name="a.jsonl").cells[99:101] == [
        [1, None, 3],
        [0.5, "x", None],
    ]
    with pytest.raises(InputError, match="line 201: the field 'd' is not in the file's first"):
        read(json_lines([*records, {"d": 1}]), name="a.jsonl")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1}\n\n{"a": "x"}\n', "line 3: .*changed from number to string"),
        ('{"a": 1}\n{"a": 2\n', "line 2: "),
        ('{"a": 1, "id": 1}\n{"a": 1, "id": 18446744073709551615}\n', "line 2: .*more digits"),
        ('{"e": [1, 2]}\n{"e": [1]}\n', "line 2: the list in column 'e' has 1 values"),
        ('{"a": {"0": 1, "1": 2}}', r"does not read \.json"),
        ('[{"a": 1},\n{"a": 2}]', r"does not read \.json"),
    ],
)
def test_bad_json_is_refused(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content, name="a.json" if "read" in cause else "a.jsonl")


def test_nan_as_python_writes_it_is_a_missing_value(read):
    records = [{"a": float("nan"), "b": 'a "NaN'}, {"a": 1, "b": "x"}]
    assert read(json_lines(records), name="a.jsonl").cells == [[None, 'a "NaN'], [1, "x"]]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    book.active.sheet_state = "hidden"
    for name, cells in sheets.items():
        sheet = book.create_sheet(name)
        for row in cells:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def test_a_sheet_reads_by_the_rules_of_csv(read):
    rows = [[0.1, 'a,\n"b"', date(1970, 1, 2), time(0, 1), 1], ["NA", "c", None, None, 2]]
    table = [["size", "note", "day", "time", "label"], *rows]
    seen = read(workbook(Data=[[], ["My survey"], *([None, *row] for row in table)]), name="a.xlsx")
    assert seen.schema.names == ("size", "note", "day", "time")
    assert seen.cells == [[0.1, 'a, "b"', 86400, 60], [None, "c", None, None]]
    assert seen.column() == ["1", "2"]


def test_the_sheet_is_chosen_by_key_or_path(read, tmp_path):
    path = tmp_path / "a.xlsx"
    path.write_bytes(workbook(Train=[[1, 2], [3, 4]], Test=[[5, 6]], Empty=[]))
    assert read(path).cells == [[1, 2], [3, 4]]
    assert "first sheet of 'Train', 'Test'" in read(path).schema.notes[0]
    assert read(path, sheet="test").cells == read(path / "Test").cells == [[5, 6]]
    for sheet, cause in ("Dev", "no sheet 'Dev'"), ("Empty", "no rows"):
        with pytest.raises(InputError, match=cause):
            read(path, sheet=sheet)


def test_a_workbook_names_the_row_of_a_bad_cell_and_has_a_limit(read, monkeypatch):
    content = workbook(Data=[[], [], ["a", "b"], [1.25, 2], ["1,500", 3]])
    with pytest.raises(InputError, match=r"line 5: '1,500'.*input\.decimal"):
        read(content, name="a.xlsx")
    assert read(content, name="a.xlsx", decimal=",").cells == [[1.25, 2], [1.5, 3]]
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read(content[:-100], name="a.xlsx")
    monkeypatch.setattr("knndist.data.formats.workbook.MAX_UNPACKED_BYTES", len(content))
    with pytest.raises(InputError, match="Save the sheet as CSV"):
        read(content, name="a.xlsx")


def test_opendocument(read):
    cell = '<table:table-cell office:value-type="float" office:value="{}"/>'.format
    rows = "".join(f"<table:table-row>{cell(i)}{cell(0.5)}</table:table-row>" for i in (3, 1))
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="A">{rows}</table:table>')
    assert read(content.getvalue(), name="a.ods").cells == [[3, 0.5], [1, 0.5]]


TENSORS = np.arange(24, dtype=np.float32).reshape(4, 2, 3)


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS), TENSORS),
        (pa.FixedShapeTensorArray.from_numpy_ndarray(TENSORS.mT), TENSORS.mT),
        (pa.array(TENSORS.tolist()), TENSORS),
        (pa.array((TENSORS[:, 0] > 7).tolist()), TENSORS[:, 0] > 7),
    ],
)
def test_parquet_tensors_and_lists_of_booleans(read, tmp_path, column, expected):
    parquet.write_table(pa.table({"image": column}), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").x.tolist() == expected.reshape(4, -1).tolist()
