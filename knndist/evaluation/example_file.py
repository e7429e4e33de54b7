"""The file that holds a run's examples with their ids, so that the report needs no inputs."""

import json
from typing import Any

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.classes import Classes
from knndist.data.matching import as_text
from knndist.evaluation.examples import AGREEMENT, MIN_NEIGHBORS, Example, Examples, Pair
from knndist.evaluation.reasons import find_reasons, values_read
from knndist.features.transforms import Transform
from knndist.rows.blocks import gather
from knndist.storage import files
from knndist.storage.run_folder import RunFolder
from knndist.voting.table import copied_columns

EXAMPLES_FILE = "exhibits.json"
"""It lies in the run's work folder. Its name and its keys are part of format 1."""

_LISTS = ("mistakes", "unsure", "suspects", "dissenters")

_MAX_VALUES = 100_000
"""For wider rows, reading the examples again would take longer than the run did."""


def store_examples(
    examples: Examples,
    transform: Transform,
    train: Dataset,
    queries: Dataset,
    classes: Classes | None,
    folder: RunFolder,
) -> None:
    """Write the examples, with the names of their rows and classes."""
    lists: dict[str, list[Example]] = {name: getattr(examples, name) for name in _LISTS}
    everyone = [example for shown in lists.values() for example in shown]
    of_query = describe_rows(queries, [example.row for example in everyone])
    pairs = [(example.row, row) for example in everyone for row in example.neighbors]
    of_neighbor, reasons = describe_rows(train, [row for _, row in pairs]), {}
    # Unnamed columns tell a reader nothing.
    if train.schema.names and not train.schema.has_vector and values_read(train) <= _MAX_VALUES:
        reasons = dict(zip(pairs, find_reasons(transform, train, queries, pairs), strict=True))

    def named(label: float | None) -> str | float | None:
        return classes.names[int(label)] if classes and label is not None else label

    def described(example: Example) -> dict[str, Any]:
        return of_query[example.row] | {
            "rank": example.rank,
            "confidence": example.confidence,
            "label": named(example.label),
            "predicted": named(example.predicted),
            "neighbours": [
                of_neighbor[row]
                | {"label": named(label), "distance": distance, "weight": weight}
                | {"reasons": reasons.get((example.row, row), [])}
                for row, label, distance, weight in zip(*example[-4:], strict=True)
            ],
        }

    stored: dict[str, Any] = {name: list(map(described, shown)) for name, shown in lists.items()}
    stored |= {"suspected": examples.suspect_count, "points": examples.points}
    stored |= {"fewest_witnesses": MIN_NEIGHBORS, "agreement": AGREEMENT}
    stored["near_copies"] = describe_pairs(examples.near_copies, train, queries)
    write_example_file(folder, stored)


def write_example_file(folder: RunFolder, content: dict[str, Any]) -> None:
    """Replace the run's file of examples."""
    files.write(f"{folder.work}/{EXAMPLES_FILE}", json.dumps(content).encode())


def describe_pairs(pairs: list[Pair], train: Dataset, queries: Dataset) -> list[dict[str, Any]]:
    """Return the pairs with the column names of the neighbor table."""
    of_query = describe_rows(queries, [pair.row for pair in pairs])
    of_neighbor = describe_rows(train, [pair.neighbor for pair in pairs])
    return [
        of_query[row]
        | {f"neighbor_{name}": value for name, value in of_neighbor[neighbor].items()}
        | {"distance": distance}
        for distance, row, neighbor in pairs
    ]


def describe_rows(dataset: Dataset, rows: list[int]) -> dict[int, dict[str, Any]]:
    """Return each row's number, its id or None, and for mail its subject."""
    described: dict[int, dict[str, Any]] = {row: {"row": row, "id": None} for row in rows}
    for name, column in copied_columns(dataset).items():
        if rows and name in ("id", "subject"):
            for row, value in zip(rows, gather(column, np.array(rows)).tolist(), strict=True):
                described[row][name] = as_text(value)
    return described
