import errno
from pathlib import Path

import numba
import pytest

from knndist.kernels.numba_internals import cache_in


def double(value):
    return 2 * value


def was_cached(folder, value=21):
    """Call a new dispatcher, as a new process would, and say whether it skipped compiling."""
    dispatcher = numba.njit(double)
    cache_in(lambda: folder, dispatcher)
    assert dispatcher(value) == 2 * value
    return bool(dispatcher.stats.cache_hits)


def flip_a_byte(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def test_each_signature_is_compiled_once(tmp_path):
    assert [was_cached(tmp_path, value) for value in (1, 0.25, 1, 0.25)] == [0, 0, 1, 1]


@pytest.mark.parametrize("damage", [lambda _: b"", lambda content: content[:99], flip_a_byte])
def test_a_damaged_file_is_compiled_again_and_replaced(tmp_path, damage):
    was_cached(tmp_path)
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert not was_cached(tmp_path)
    assert was_cached(tmp_path)


def test_a_full_disk_stops_nothing_and_leaves_nothing(tmp_path, monkeypatch):
    def write_to_full_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_to_full_disk)
    assert not was_cached(tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_stops_nothing(tmp_path):
    (tmp_path / "file").touch()
    assert not was_cached(tmp_path / "file" / "cache")
