"""The advice that follows from the measurements of a diagnosis."""

import math
from collections.abc import Iterator

from knndist.analysis.results import Findings, ProjectionTrial
from knndist.errors import quoted_list
from knndist.metrics.registry import REGISTRY
from knndist.tuning.scaling import DOMINANT_SHARE

CLEAR, BLURRED = 0.5, 0.75
"""The ratios of nearest to typical distance that a unit cube has at 20 and at 70 dimensions."""

MANY_DUPLICATES = 0.1
FEW_COLUMNS = 64
"""Up to this width, a search is so quick that a projection saves little."""

MIN_NEIGHBORS_KEPT = 0.8
"""The share of neighbors that a projection must keep, if error rates cannot judge it."""


def advice(findings: Findings) -> list[str]:
    topics = (_on_distances, _on_scale, _on_errors, _on_projection, _on_containment)
    return [sentence for topic in topics for sentence in topic(findings)]


def _on_distances(findings: Findings) -> Iterator[str]:
    curse = findings.curse
    if (ratio := curse.ratio) is None:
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
    if curse.duplicates >= MANY_DUPLICATES:
        yield (
            f"{curse.duplicates:.0%} of the rows have another row at distance 0, which lowers that "
            "figure, and flatters leave-one-out if those rows are copies."
        )


def _on_scale(findings: Findings) -> Iterator[str]:
    if (column := findings.dominant_column) and column.share >= DOMINANT_SHARE:
        yield (
            f"Column {column.name!r} has {column.share:.0%} of the variance, so the others "
            'hardly count. If that comes from its unit, set features.scale = "standard".'
        )


def _on_errors(findings: Findings) -> Iterator[str]:
    errors, guessing = findings.curse.error_rate, findings.projection.majority_error_rate
    if errors is None or not guessing:
        return
    rates = (
        f"under {findings.curse.metric} they are wrong for {errors:.1%} of the rows, "
        f"against {guessing:.1%} for always answering the largest class"
    )
    if not _beats_guessing(errors, findings):
        yield f"The neighbors add little or nothing: {rates}."
    elif (findings.curse.ratio or 0) >= CLEAR:
        yield f"The neighbors still tell the classes apart: {rates}."


def _on_projection(findings: Findings) -> Iterator[str]:
    columns, sizes = findings.columns, findings.projection.sizes
    errors = findings.projection.error_rate
    if not REGISTRY[findings.metric].allows_projection:
        yield f"With {findings.metric} there can be no projection."
        return
    if columns <= FEW_COLUMNS:
        yield f"The rows are only {columns} wide, so a projection has little to save."
        return

    def is_harmless(size: ProjectionTrial) -> bool:
        if errors is None or size.error_rate is None or not _beats_guessing(errors, findings):
            return size.neighbors_kept >= MIN_NEIGHBORS_KEPT
        return size.error_rate <= errors + _margin_of_error(errors, findings.sample)

    def outcome(size: ProjectionTrial) -> str:
        kept = f"keeps {size.neighbors_kept:.0%} of the neighbors"
        if errors is None:
            return kept
        return f"{kept}, and takes the error from {errors:.1%} to {size.error_rate:.1%}"

    safe = [size for at, size in enumerate(sizes) if all(map(is_harmless, sizes[at:]))]
    if safe:
        yield (
            f"If the search is too slow, set projection.dimensions = {safe[0].dimensions}: "
            f"that {outcome(safe[0])}."
        )
    else:
        widest = sizes[-1]
        yield f"Project only if you must: even one to {widest.dimensions:,} {outcome(widest)}."


def _on_containment(findings: Findings) -> Iterator[str]:
    flagged, found = findings.non_monotonic, findings.containment
    if flagged:
        yield (
            f"The class rate is not monotonic in {len(flagged):,} of the columns "
            f"({quoted_list(flagged, 5)}), as when one class lies inside another. Expect a linear "
            "model to do worse than k-NN or squared terms; knndist compare will tell."
        )
    elif found and found.tested:
        yield (
            "No column alone shows one class inside another, so a linear model may do as well as "
            "k-NN; knndist compare will tell."
        )


def _beats_guessing(error_rate: float, findings: Findings) -> bool:
    guessing = findings.projection.majority_error_rate or 0
    return error_rate < guessing - _margin_of_error(guessing, findings.sample)


def _margin_of_error(rate: float, rows: int) -> float:
    """Return two standard errors of a rate on this many rows, but at least one row's share."""
    return max(2 * math.sqrt(rate * (1 - rate) / rows), 1 / rows)
