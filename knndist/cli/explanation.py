"""What `knndist explain` prints."""

from knndist.report.terminal import decimal, percent, table, wrapped
from knndist.runs.explain import ExplainedRow, Explanation, VoteOutcome


def explanation_summary(found: Explanation) -> str:
    """Return the row, the outcome of its vote, and a table of its neighbors."""
    fields = {"Row": str(found.row), "Id": found.id, "Subject": found.subject}
    fields["Label"] = _label(found.label)
    if found.vote:
        fields.update(_outcome(found.vote))
    neighbors = found.neighbors
    columns = {
        "rank": [str(rank) for rank in range(1, len(neighbors) + 1)],
        "row": [str(neighbor.row) for neighbor in neighbors],
        "distance": [decimal(neighbor.distance) for neighbor in neighbors],
        "weight": [decimal(neighbor.weight) if found.vote else "" for neighbor in neighbors],
        "label": [_label(neighbor.label) for neighbor in neighbors],
        "id": [neighbor.id or "" for neighbor in neighbors],
    }
    shown = {name: cells for name, cells in columns.items() if any(cells)}
    parts = [table([field for field in fields.items() if field[1]], "<")]
    if shown:
        align = "".join("<" if name in ("label", "id") else ">" for name in shown)
        lines = table([list(shown), *zip(*shown.values(), strict=True)], align)
        parts.append(f"Neighbors by {found.metric}:\n{lines}")
    if any(neighbor.reasons or neighbor.subject for neighbor in neighbors):
        title = "Columns that differ most (this row vs the neighbor)"
        if found.is_text:
            title = "Shared words that count most"
        separator = ", " if found.is_text else "; "
        reasons = [
            (rank, _subject(neighbor) + (separator.join(neighbor.reasons) or "none"))
            for rank, neighbor in enumerate(neighbors, 1)
        ]
        parts.append(f"{title}:\n{table(reasons, '><')}")
    return wrapped("\n\n".join(parts))


def _outcome(vote: VoteOutcome) -> dict[str, str]:
    predicted = _label(vote.predicted) or f"nothing, because {vote.abstained_because}"
    shares = ", ".join(f"{name} {percent(share)}" for name, share in vote.shares.items())
    if shares and vote.positive is not None:
        shares += f"; {vote.positive} needs more than {percent(vote.threshold)}"
    elif not vote.shares and vote.predicted is not None:
        shares = "the weighted mean of the neighbors' labels"
    return {"Predicted": predicted, "Vote": shares}


def _label(label: str | float | None) -> str:
    return f"{label:.7g}" if isinstance(label, float) else "" if label is None else str(label)


def _subject(row: ExplainedRow) -> str:
    return f'"{row.subject}": ' if row.subject else ""
