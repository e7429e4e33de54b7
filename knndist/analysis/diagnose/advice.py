"""A few plain sentences that follow from a diagnosis."""

import math
from collections.abc import Iterator

from knndist.analysis.study import Result
from knndist.errors import quoted_list
from knndist.runs.projecting import PROJECTABLE

CLEAR, BLURRED = 0.5, 0.75
"""Ratios of the nearest to the typical distance: the unit cube's near 20 and 70 dimensions."""

MANY_DUPLICATES, DOMINANT = 0.1, 0.9
FEW_COLUMNS = 64
"""Up to here a search is so quick that a projection has little to save."""

FAITHFUL = 0.8
"""The share of neighbors to keep, where the errors are nothing to go by."""


def advice(findings: Result) -> list[str]:
    topics = (_on_distances, _on_scale, _on_errors, _on_projection, _on_containment)
    return [sentence for topic in topics for sentence in topic(findings)]


def _on_distances(findings: Result) -> Iterator[str]:
    curse = findings["curse"]
    if (ratio := curse["ratio"]) is None:
        yield "The rows are all alike, so distances tell nothing. Check which columns are features."
        return
    nearest = f"the nearest row is at {ratio:.0%} of the typical distance"
    if ratio < CLEAR:
        yield f"Distances mean something here: {nearest}."
    elif ratio < BLURRED:
        yield f"Distances are somewhat blurred: {nearest}. Another metric or scaling may do better."
    else:
        yield (
            f"Distances say little: {nearest}. Drop columns that do not bear on the class, or try "
            "another metric; a random projection keeps distances, so it will not cure this."
        )
    if curse["duplicates"] >= MANY_DUPLICATES:
        yield (
            f"{curse['duplicates']:.0%} of the rows have a twin at distance 0, which lowers that "
            "figure, and flatters leave-one-out if the twins are copies."
        )


def _on_scale(findings: Result) -> Iterator[str]:
    if (column := findings["dominant_column"]) and column["share"] >= DOMINANT:
        yield (
            f"Column {column['name']!r} has {column['share']:.0%} of the variance, so the others "
            'hardly count. If that comes from its unit, set features.scale = "standard".'
        )


def _on_errors(findings: Result) -> Iterator[str]:
    errors, guessing = (
        findings["curse"]["error_rate"],
        findings["projection"]["majority_error_rate"],
    )
    if not guessing:
        return
    rates = (
        f"under {findings['curse']['metric']} they are wrong for {errors:.1%} of the rows, "
        f"against {guessing:.1%} for always answering the largest class"
    )
    if not _beats_guessing(errors, findings):
        yield f"The neighbors add little or nothing: {rates}."
    elif (findings["curse"]["ratio"] or 0) >= CLEAR:
        yield f"The neighbors still tell the classes apart: {rates}."


def _on_projection(findings: Result) -> Iterator[str]:
    columns, sizes = findings["columns"], findings["projection"]["sizes"]
    errors = findings["projection"]["error_rate"]
    if (metric := findings["metric"]) not in PROJECTABLE:
        yield f"With {metric} there can be no projection."
        return
    if columns <= FEW_COLUMNS:
        yield f"The rows are only {columns} wide, so a projection has little to save."
        return

    def is_harmless(size: Result) -> bool:
        if errors is None or not _beats_guessing(errors, findings):
            return bool(size["neighbors_kept"] >= FAITHFUL)
        return bool(size["error_rate"] <= errors + _chance(errors, findings["sample"]))

    def outcome(size: Result) -> str:
        kept = f"keeps {size['neighbors_kept']:.0%} of the neighbors"
        if errors is None:
            return kept
        return f"{kept}, and takes the error from {errors:.1%} to {size['error_rate']:.1%}"

    safe = [size for at, size in enumerate(sizes) if all(map(is_harmless, sizes[at:]))]
    if safe:
        yield (
            f"If the search is too slow, set projection.dimensions = {safe[0]['dimensions']}: "
            f"that {outcome(safe[0])}."
        )
    else:
        widest = sizes[-1]
        yield f"Project only if you must: even one to {widest['dimensions']:,} {outcome(widest)}."


def _on_containment(findings: Result) -> Iterator[str]:
    flagged, found = findings["non_monotonic"], findings["containment"]
    if flagged:
        yield (
            f"The class rate is not monotonic in {len(flagged):,} of the columns "
            f"({quoted_list(flagged, 5)}), as when one class lies inside another. Expect a linear "
            "model to do worse than k-NN or squared terms; knndist compare will tell."
        )
    elif found and found["tested"]:
        yield (
            "No column alone shows one class inside another, so a linear model may do as well as "
            "k-NN; knndist compare will tell."
        )


def _beats_guessing(error_rate: float, findings: Result) -> bool:
    guessing: float = findings["projection"]["majority_error_rate"]
    return error_rate < guessing - _chance(guessing, findings["sample"])


def _chance(rate: float, rows: int) -> float:
    """How far an error rate on so many rows may be off: two standard errors, or one row."""
    return max(2 * math.sqrt(rate * (1 - rate) / rows), 1 / rows)
