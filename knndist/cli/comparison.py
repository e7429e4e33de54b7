"""The summary that `compare` prints."""

from knndist.analysis.results import Comparison, ModelScore
from knndist.config.job import Job
from knndist.errors import pluralize
from knndist.report.terminal import duration, table

MAX_TERMS = 5


def compare_summary(result: Comparison, job: Job) -> str:
    negative, positive = result.classes
    sets = [pluralize(result.train_rows, "training row")]
    if result.test_rows:
        sets.append(pluralize(result.test_rows, "test row"))
    heading = ["model", "coefficients", "log evidence", "training errors", "test errors", ""]
    parts = [
        f"{positive!r} against {negative!r}: {' and '.join(sets)}, "
        f"{pluralize(result.columns, 'column')}",
        table([heading, *(_line(model, result) for model in result.models)], "<>>>><"),
        "\n".join(f"Left out: {model.name}. {model.reason}" for model in result.left_out),
        _largest_weights(result),
        "\n".join(result.verdict),
        "\n".join(result.notes),
        f"Done in {duration(result.seconds)}. The result is in {job.out}/compare.json",
    ]
    return "\n\n".join(filter(None, parts))


def _line(model: ModelScore, result: Comparison) -> list[object]:
    def errors(count: int | None, rows: int | None) -> str:
        return "–" if count is None else f"{count:,} ({100 * count / (rows or 1):.2f} %)"

    is_knn = model.name == "knn"
    return [
        f"k-NN, k = {model.k}" if is_knn else model.name,
        "–" if is_knn else model.coefficients,
        "–" if model.log_evidence is None else f"{model.log_evidence:,.1f}",
        errors(model.train_errors, model.train_scored),
        errors(model.test_errors, result.test_rows),
        "← chosen" if model.name == result.chosen else "",
    ]


def _largest_weights(result: Comparison) -> str:
    """List the largest terms of the chosen model or, failing that, of the best polynomial."""
    candidates = [
        (model.name == result.chosen, model.log_evidence, model.name, model.weights.terms)
        for model in result.models
        if model.weights and model.weights.terms
    ]
    if not candidates:
        return ""
    *_, name, terms = max(candidates, key=lambda candidate: candidate[:2])
    rows = [(term, f"{weight:+.2f}") for term, weight in terms[:MAX_TERMS]]
    return table([(f"largest terms of {name}", "weight"), *rows])
