"""Why one row of a finished run got its prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from knndist.data.datasets import Dataset
from knndist.data.labels.columns import value_blocks
from knndist.data.matching import as_text
from knndist.errors import InputError
from knndist.evaluation.example_file import describe_rows
from knndist.evaluation.reasons import find_reasons
from knndist.rows.blocks import LazyRows, gather, spans
from knndist.runs.reopen import FinishedRun, open_run
from knndist.search.lists import read_blocks
from knndist.search.store import Neighbors
from knndist.voting.table import label_names
from knndist.voting.votes import neighbor_shares


@dataclass(frozen=True, kw_only=True)
class ExplainedRow:
    """A row of either set. What is not known is None."""

    row: int
    id: str | None
    subject: str | None = None
    label: str | float | None


@dataclass(frozen=True, kw_only=True)
class ExplainedNeighbor(ExplainedRow):
    distance: float
    weight: float | None
    reasons: list[str]
    """The shared words that count most, or the columns that differ most."""


@dataclass(frozen=True)
class VoteOutcome:
    """How a row's vote came out."""

    predicted: str | float | None
    abstained_because: str | None
    shares: dict[str, float]
    """The share of each class that has a vote, largest first. It is empty in a regression."""

    positive: str | None
    threshold: float | None


@dataclass(frozen=True, kw_only=True)
class Explanation(ExplainedRow):
    metric: str | None
    is_text: bool
    vote: VoteOutcome | None
    """None for a search, which does not vote."""

    neighbors: list[ExplainedNeighbor]


def explain(folder: str, name: str, *, by_number: bool = False) -> Explanation:
    """Explain the row that `name` stands for: an id, a mail's Message-ID, or a row number."""
    with open_run(folder) as run:
        model, queries, labels = run.model, run.queries.dataset, run.queries.labels
        row = _find_row(queries, name, by_number=by_number)
        [(_, found)] = read_blocks(run.neighbors, model.choices.k, range(row, row + 1))
        present = found.indices >= 0
        neighbors, distances = found.indices[present].tolist(), found.distances[present].tolist()

        def named(column: LazyRows | None, rows: list[int]) -> list[str | float | None]:
            if column is None or not rows:
                return [None] * len(rows)
            values = label_names(gather(column, np.array(rows)), labels.classes).tolist()
            return [value if as_text(value) else None for value in values]

        vote, weights = None, [None] * len(neighbors)
        if model.job.command != "search":
            vote, weights = _vote(run, found, row)
        described = describe_rows(model.train, neighbors)
        pairs = [(row, neighbor) for neighbor in neighbors]
        columns = zip(
            neighbors,
            named(labels.train or model.train.columns.get("label"), neighbors),
            distances,
            weights,
            find_reasons(model.transform, model.train, queries, pairs),
            strict=True,
        )
        return Explanation(
            **describe_rows(queries, [row])[row],
            label=named(labels.test if vote else queries.columns.get("label"), [row])[0],
            metric=model.job.search.metric,
            is_text=queries.schema.kind == "words",
            vote=vote,
            neighbors=[
                ExplainedNeighbor(
                    **described[at], label=label, distance=distance, weight=weight, reasons=reasons
                )
                for at, label, distance, weight, reasons in columns
            ],
        )


def _vote(run: FinishedRun, found: Neighbors, row: int) -> tuple[VoteOutcome, list[Any]]:
    """Vote on the row again, and return the outcome and each neighbor's weight."""
    voter, classes = run.model.voter(run.queries), run.queries.labels.classes
    votes, limits = voter.vote(found.distances, found.indices, row), voter.settings
    if not votes.abstained[0]:
        cause = None
    elif found.indices[0, 0] < 0:
        cause = "no training row lies within the radius"
    elif not votes.weights.any():
        cause = "no neighbor has a vote"
    elif limits.abstain_beyond is not None and found.distances[0, 0] > limits.abstain_beyond:
        cause = f"the nearest neighbor is farther than {limits.abstain_beyond:g}"
    else:
        cause = f"the confidence is below {limits.abstain_below:g}"
    shares, positive = {}, None
    if classes:
        each = neighbor_shares(votes.neighbor_labels, votes.weights)[0]
        order = [at for at in np.argsort(-each, kind="stable") if each[at] > 0]
        shares = {classes.names[votes.neighbor_labels[0, at]]: float(each[at]) for at in order}
        positive = None if classes.positive is None else classes.names[classes.positive]
    outcome = VoteOutcome(
        predicted=None if cause else label_names(votes.predicted, classes).tolist()[0],
        abstained_because=cause,
        shares=shares,
        positive=positive,
        threshold=None if positive is None else run.model.choices.threshold,
    )
    return outcome, votes.weights[found.indices >= 0].tolist()


def _find_row(queries: Dataset, name: str, *, by_number: bool) -> int:
    """Return the number of the one row that `name` stands for."""
    keys = [
        (queries.columns.get("id"), {name}),
        (queries.details.get("message_id"), {name, f"<{name}>", name.strip("<>")}),
    ]
    for column, spellings in keys:
        rows = [] if by_number or column is None or not name else _rows_with(column, spellings)
        if len(rows) == 1:
            return rows[0]
        if rows:
            raise InputError(
                f"rows {rows[0]} and {rows[1]} of {queries.name} both have the id {name!r}. "
                "Give the number of one, with --row."
            )
    if name.isdecimal() and int(name) < queries.rows:
        return int(name)
    raise InputError(
        f"no row of {queries.name} has the id or the number {name!r}. Give an id from the run's "
        f"results, or a row number from 0 to {queries.rows - 1}."
    )


def _rows_with(column: LazyRows, spellings: set[str]) -> list[int]:
    """Return the rows that hold one of these texts. The scan stops once it has found two."""
    rows: list[int] = []
    for span in spans(column.shape[0], column.stored_chunk[0]):
        blocks = value_blocks(column[span])
        values = (as_text(value) for block in blocks for value in block.tolist())
        rows += [row for row, text in enumerate(values, span.start) if text in spellings]
        if len(rows) > 1:
            break
    return rows
