"""predictions.zarr, which the voting tasks fill block by block."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from knndist.rows.blocks import Array, spans
from knndist.search.lists import block_rows
from knndist.storage.arrays import Group, StoredArray, create_array
from knndist.voting.table import Table
from knndist.voting.voter import Voter
from knndist.voting.votes import Votes, neighbor_shares, probabilities

MAX_DENSE_CLASSES = 5000
"""Above this many classes, no result has a column for each class."""


@dataclass(frozen=True)
class PredictionStore:
    arrays: dict[str, StoredArray]
    stored_classes: Array | None
    """What to store for each class, and last for a row that abstains. None in a regression."""

    @classmethod
    def create(cls, group: Group, rows: int, voter: Voter, stored_classes: Array | None) -> Self:
        """Create the arrays, with chunks that no two voting tasks share."""

        def array(name: str, dtype: Any = float, *width: int) -> tuple[str, StoredArray]:
            chunks = min(rows, block_rows(max([voter.k, *width]))), *width
            return name, create_array(group, name, (rows, *width), dtype, chunks=chunks)

        if voter.rule is None or stored_classes is None:
            return cls(dict([array("predicted")]), None)
        dtype = stored_classes.dtype
        arrays = [array("predicted", dtype if dtype.kind in "biuf" else str), array("confidence")]
        if voter.rule.class_count <= MAX_DENSE_CLASSES:
            arrays.append(array("probabilities", float, voter.rule.class_count))
        else:
            arrays += [
                array("top_classes", "i4", voter.k),
                array("top_probabilities", float, voter.k),
            ]
        if voter.rule.positive is not None:
            arrays.append(array("score"))
        return cls(dict(arrays), stored_classes)

    def write(self, rows: slice, votes: Votes) -> None:
        """Store the outcome for these rows."""
        predicted = votes.predicted
        if self.stored_classes is not None:
            predicted = self.stored_classes[predicted]
        columns = {"predicted": predicted, "confidence": votes.confidence, "score": votes.score}
        if top := self.arrays.get("top_classes"):
            columns["top_classes"], columns["top_probabilities"] = _top_classes(votes, top.shape[1])
        for name, values in columns.items():
            if values is not None:
                self.arrays[name][rows].write(values)
        if dense := self.arrays.get("probabilities"):
            height, class_count = dense.stored_chunk
            for part in spans(len(predicted), height):
                labels, weights = votes.neighbor_labels[part], votes.weights[part]
                dense[rows][part].write(probabilities(labels, weights, class_count))

    def read(self, rows: slice) -> Table:
        """Return the arrays that have one value for each row."""
        return {name: array[rows].read() for name, array in self.arrays.items() if array.ndim == 1}


def _top_classes(votes: Votes, count: int) -> tuple[Array, Array]:
    """Return the classes that have votes, best first and padded with −1, and their shares."""
    shares = np.nan_to_num(neighbor_shares(votes.neighbor_labels, votes.weights))
    padding = (0, 0), (0, max(0, count - shares.shape[1]))
    shares, labels = np.pad(shares, padding), np.pad(votes.neighbor_labels, padding)
    order = np.argsort(-shares, axis=1, kind="stable")[:, :count]
    shares = np.take_along_axis(shares, order, axis=1)
    classes = np.take_along_axis(labels, order, axis=1)
    return np.where(shares > 0, classes, -1), shares
