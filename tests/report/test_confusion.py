import numpy as np

from knndist.report.confusion import Confusion


def test_of_many_classes_the_table_keeps_the_most_confused():
    counts = 10 * np.eye(30, dtype=int)
    counts[25, 3], counts[3, 25], counts[8, 9] = 30, 1, 5
    confusion = Confusion([f"c{place}" for place in range(30)], counts)
    assert confusion.pairs()[:2] == [("c25", "c3", 30, 0.75), ("c8", "c9", 5, 1 / 3)]
    assert {name: [cell.rows for cell in cells] for name, cells in confusion.table()} == {
        "c25": [10, 30, 0, 0],
        "c3": [1, 10, 0, 0],
        "c8": [0, 0, 10, 5],
        "c9": [0, 0, 0, 10],
    }
