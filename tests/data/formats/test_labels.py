"""Files of labels, which are read a block at a time."""

import pytest

from knndist.data.formats import lines
from knndist.data.labels.stored_files import stored_labels
from knndist.errors import InputError


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 16)

    def labels(text, rows, encoding="utf-8"):
        (path := tmp_path / "labels.txt").write_text(text, encoding)
        return stored_labels(str(path), rows, encoding, f"{tmp_path}/labels.zarr").read().tolist()

    return labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("label\n" + "1\n" * 20 + "NA\n2.000000e+00\n", ["1"] * 20 + ["", "2"]),
        ("1\n" * 20 + "NA\n?\nEU\n", ["1"] * 20 + ["NA", "", "EU"]),
        ("class\n" + "b\n" * 20 + "class\n", ["class"] + ["b"] * 20 + ["class"]),
        ("species\n" + "red oak\n" * 20, ["red oak"] * 20),
        (",y\n" + "".join(f"{row},a\n" for row in range(20)), ["a"] * 20),
    ],
)
def test_what_the_last_block_shows_holds_for_the_first(read, text, expected):
    assert read(text, len(expected)) == expected


def test_the_encoding_can_be_named(read):
    assert read("Иван\nИвана\n", 2, "cp866") == ["Иван", "Ивана"]


def test_a_line_of_another_width_is_named(read):
    with pytest.raises(InputError, match="line 22: 1 value"):
        read("id,y\n" + "1,a\n" * 20 + "b\n", 21)
