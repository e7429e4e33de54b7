import numpy as np
import zarr
from hypothesis import given
from hypothesis import strategies as st

from knndist.storage import arrays
from knndist.storage.arrays import StoredArray, open_node

VALUES = np.arange(23 * 17).reshape(23, 17)
ENDS = st.lists(st.integers(0, 23), min_size=2, max_size=2).map(lambda ends: slice(*sorted(ends)))


@given(st.sampled_from([(4, 17), (23, 2), (5, 3)]), st.integers(1, 3000), ENDS, ENDS)
def test_a_window_reads_the_same_in_tiles_of_any_size(monkeypatch, chunks, room, rows, columns):
    monkeypatch.setattr(arrays, "DECODED_BYTES", room)
    stored = StoredArray.of(zarr.create_array({}, data=VALUES, chunks=chunks))
    np.testing.assert_array_equal(stored[rows, columns].read(), VALUES[rows, columns])


def test_shards_are_read_by_their_byte_ranges(tmp_path):
    zarr.create_array(tmp_path, data=VALUES, chunks=(2, 17), shards=(8, 17))
    stored = StoredArray.of(open_node(str(tmp_path)))
    np.testing.assert_array_equal(stored[3:11].read(), VALUES[3:11])
