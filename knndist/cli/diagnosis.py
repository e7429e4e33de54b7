"""The summary that `diagnose` prints."""

from knndist.analysis.results import Containment, Contrast, DataContrast, Diagnosis, ProjectionCost
from knndist.config.job import Job
from knndist.errors import pluralize
from knndist.report.terminal import decimal, duration, percent, table, wrapped

MAX_PREDICTORS = 12
_BARS = "▁▂▃▄▅▆▇█"


def diagnose_summary(result: Diagnosis, job: Job) -> str:
    parts = [
        f"{pluralize(result.rows, 'training row')}, {pluralize(result.columns, 'column')}",
        _curse(result.curse),
        _projection(result.projection, result.columns),
        _containment(result.containment, len(result.non_monotonic)),
        "\n".join(result.notes),
        f"Done in {duration(result.seconds)}. The result is in {job.out}/diagnose.json",
        "\n".join(["Advice", *(wrapped(f"- {advice}", indent=2) for advice in result.advice)]),
    ]
    return "\n\n".join(filter(None, parts))


def _curse(curse: DataContrast) -> str:
    def line(name: str, found: Contrast) -> list[str]:
        means = decimal(found.nearest.mean), decimal(found.typical.mean)
        return [name, *means, "–" if found.ratio is None else f"{found.ratio:.2f}"]

    return table(
        [
            ["Distances", "nearest", "typical", "ratio"],
            line(f"this data, {curse.metric}", curse),
            *(line(f"unit cube, d = {cube.dimensions:,}", cube) for cube in curse.cube),
        ]
    )


def _projection(projection: ProjectionCost, columns: int) -> str:
    if not projection.sizes:
        return ""
    heading = ["Projection to", "median distortion", "worst", "bound", "neighbors kept"]
    rows = [[*heading, f"error, k = {projection.k}"]]
    for size in projection.sizes:
        bound = f"{size.epsilon:.2f}" if size.epsilon < 1 else "none"
        distortions = (
            "–" if value is None else f"{value:.2f}" for value in (size.median, size.worst)
        )
        shares = percent(size.neighbors_kept), percent(size.error_rate)
        rows.append([pluralize(size.dimensions, "column"), *distortions, bound, *shares])
    rows.append([f"all {columns:,}", "", "", "", "", percent(projection.error_rate)])
    needs = ", ".join(f"{at.dimensions:,} for {at.epsilon}" for at in projection.bound)
    return f"{table(rows)}\nColumns that the Johnson–Lindenstrauss bound asks for: {needs}."


def _containment(found: Containment | None, flagged: int) -> str:
    if found is None:
        return ""
    if not found.tested:
        return "Containment: no column has enough different numbers to fill three bins."
    rows = [["Containment", "class", "rate by decile", "lowest", "highest", "G", ""]]
    for predictor in found.predictors[:MAX_PREDICTORS]:
        rates = [entry.rate for entry in predictor.bins]
        bars = "".join(_BARS[round(7 * rate / (max(rates) or 1))] for rate in rates)
        ends = percent(min(rates)), percent(max(rates))
        flag = "not monotonic" if predictor.flagged else ""
        rows.append([predictor.name, predictor.class_name, bars, *ends, f"{predictor.g:.1f}", flag])
    count = f"Not monotonic: {flagged:,} of the {pluralize(found.tested, 'column')} tested."
    return f"{table(rows, '<<<>>><')}\n{count}"
