"""The file that holds a run's examples with their ids, so that the report needs no inputs."""

import json
from typing import Any

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.classes import Classes
from knndist.data.matching import as_text
from knndist.evaluation.examples import AGREEMENT, MIN_NEIGHBORS, Example, Examples
from knndist.rows.blocks import gather
from knndist.storage import files
from knndist.storage.run_folder import RunFolder

EXAMPLES_FILE = "exhibits.json"
"""It lies in the run's work folder. Its name and its keys are part of format 1."""

_LISTS = ("mistakes", "unsure", "suspects", "dissenters")


def store_examples(
    examples: Examples, train: Dataset, queries: Dataset, classes: Classes | None, folder: RunFolder
) -> None:
    """Write the examples, with the names of their rows and classes."""
    lists: dict[str, list[Example]] = {name: getattr(examples, name) for name in _LISTS}
    everyone = [example for shown in lists.values() for example in shown]
    of_query = describe_rows(queries, [example.row for example in everyone])
    of_neighbor = describe_rows(train, [row for example in everyone for row in example.neighbors])

    def named(label: float | None) -> str | float | None:
        return classes.names[int(label)] if classes and label is not None else label

    def described(example: Example) -> dict[str, Any]:
        return of_query[example.row] | {
            "rank": example.rank,
            "confidence": example.confidence,
            "label": named(example.label),
            "predicted": named(example.predicted),
            "neighbours": [
                of_neighbor[row] | {"label": named(label), "distance": distance, "weight": weight}
                for row, label, distance, weight in zip(*example[-4:], strict=True)
            ],
        }

    stored: dict[str, Any] = {name: list(map(described, shown)) for name, shown in lists.items()}
    stored |= {"suspected": examples.suspect_count, "points": examples.points}
    stored |= {"fewest_witnesses": MIN_NEIGHBORS, "agreement": AGREEMENT}
    files.write(f"{folder.work}/{EXAMPLES_FILE}", json.dumps(stored).encode())


def describe_rows(dataset: Dataset, rows: list[int]) -> dict[int, dict[str, Any]]:
    """Return each row's number, its id or None, and for mail its subject."""
    described: dict[int, dict[str, Any]] = {row: {"row": row, "id": None} for row in rows}
    for name, column in [*dataset.columns.items(), *dataset.details.items()]:
        if rows and name in ("id", "subject"):
            for row, value in zip(rows, gather(column, np.array(rows)).tolist(), strict=True):
                described[row][name] = as_text(value)
    return described
