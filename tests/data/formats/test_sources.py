from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest

from knndist.data import sources
from knndist.data.formats import lines
from knndist.errors import InputError

NAMES = ["Иван", "Ивана", "Петр", "аИван", "ИванЕ", "Ив"]


def cells(path, content, encoding=None):
    path.write_bytes(content)
    text = b"".join(block.text for block in lines.blocks(str(path), encoding)).decode()
    return [line.strip() for line in text.split("\n")[:-1]]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("encoding", ["cp866", "cp1251", "koi8-r", "utf-16-le", "iso2022_jp"])
def test_a_named_encoding_is_used(tmp_path, encoding):
    assert cells(tmp_path / "a", "\n".join(NAMES * 99).encode(encoding), encoding) == NAMES * 99


def test_a_byte_order_mark_overrules_the_named_encoding(tmp_path):
    assert cells(tmp_path / "a", "Иван".encode("utf-8-sig"), "cp866") == ["Иван"]


@pytest.mark.parametrize(("encoding", "message"), [("utf-8", "not all utf-8"), ("hex", "'hex'")])
def test_a_wrong_encoding_is_refused(tmp_path, encoding, message):
    with pytest.raises(InputError, match=message):
        cells(tmp_path / "a", "Иван".encode("cp866"), encoding)


@pytest.mark.usefixtures("small_blocks")
def test_words_of_an_unnamed_code_page_are_distinct_and_alike_in_every_file(tmp_path):
    alone = [cells(tmp_path / "a", name.encode("cp866"))[0] for name in NAMES]
    assert len(set(alone)) == len(NAMES)
    assert cells(tmp_path / "a", "\n".join(NAMES * 300).encode("cp866")) == alone * 300


def test_labels_in_cp866_are_three_classes(read):
    assert len(set(read("x,label\n1,Иван\n2,Ивана\n3,Петр\n".encode("cp866")).column())) == 3


def test_a_no_break_space_in_windows_1252_is_still_a_space(tmp_path):
    content = "café\xa0\n\xa0\n1\xa0234".encode("cp1252")
    assert cells(tmp_path / "a", content) == ["café", "", "1\xa0234"]


def test_documents_are_read_in_the_named_encoding(read, tmp_path):
    for name, content in {"a/1.txt": "привет", "b/1.eml": "Subject: да\n\nмир"}.items():
        (tmp_path / "texts" / name).parent.mkdir(parents=True)
        (tmp_path / "texts" / name).write_text(content, encoding="cp866")
    assert read(tmp_path / "texts", encoding="cp866").schema.names == ("привет", "да", "мир")


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/00000.json", "Delta Lake"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize("source", ["", "t", "t/data", "t/data/day=1", "t/data/*/*.parquet"])
def test_a_table_with_a_log_is_refused(tmp_path, log, kind, source):
    part = tmp_path / "t/data/day=1/part.parquet"
    for path in (tmp_path / "t" / log, part):
        path.parent.mkdir(parents=True)
        path.touch()
    with pytest.raises(InputError, match=kind):
        sources.parts(str(tmp_path / source))
    assert sources.parts(str(part)) == [str(part)]


def test_a_linked_subfolder_is_read_once(read, tmp_path):
    for value, folder in enumerate(["parts", "elsewhere"]):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.csv").write_text(f"x,label\n{value},a\n")
    (tmp_path / "parts/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/loop").symlink_to(tmp_path / "parts")
    assert read(tmp_path / "parts").cells == [[0], [1]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2 1:1", "line 2: '1,2'.*multi-label"),
        (f"1 3:-{2**60 + 1}", f"line 2: index 3 has the integer -{2**60 + 1}"),
    ],
)
def test_svmlight_that_would_be_misread_is_refused(read, line, message):
    with pytest.raises(InputError, match=message):
        read(f"1 1:1\n{line}\n", name="data.svm")


def test_svmlight_keeps_large_numbers_that_it_can_hold(read):
    seen = read(f"{2**60} 0:{2**60}\n+{2**60 + 1} 0:1e23\n", name="data.svm")
    assert seen.cells == [[2**60], [1e23]]
    assert seen.column() == [str(2**60), str(2**60 + 1)]


class WithoutIndexPages(SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)


def test_a_store_is_found_on_a_web_server_without_index_pages(tmp_path):
    (tmp_path / "rows.zarr").mkdir()
    (tmp_path / "rows.zarr/zarr.json").write_text("{}")
    with HTTPServer(("127.0.0.1", 0), partial(WithoutIndexPages, directory=tmp_path)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/rows.zarr"
        assert sources.matches(url) == [url]
        server.shutdown()
