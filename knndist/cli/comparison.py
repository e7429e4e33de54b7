"""What `compare` prints."""

from knndist.cli.figures import Result, duration, table
from knndist.config.job import Job
from knndist.errors import pluralize

MOST_TERMS = 5


def compare_summary(result: Result, job: Job) -> str:
    negative, positive = result["classes"]
    sets = [pluralize(result["train_rows"], "training row")]
    if result["test_rows"]:
        sets.append(pluralize(result["test_rows"], "test row"))
    heading = ["model", "coefficients", "log evidence", "training errors", "test errors", ""]
    parts = [
        f"{positive!r} against {negative!r}: {' and '.join(sets)}, "
        f"{pluralize(result['columns'], 'column')}",
        table([heading, *(_line(model, result) for model in result["models"])], "<>>>><"),
        "\n".join(f"Left out: {model['name']}. {model['reason']}" for model in result["left_out"]),
        _largest_weights(result),
        "\n".join(result["verdict"]),
        "\n".join(result["notes"]),
        f"Done in {duration(result['seconds'])}. The result is in {job.out}/compare.json",
    ]
    return "\n\n".join(filter(None, parts))


def _line(model: Result, result: Result) -> list[object]:
    def errors(count: int | None, rows: int) -> str:
        return "–" if count is None else f"{count:,} ({100 * count / max(rows, 1):.2f} %)"

    is_knn = model["name"] == "knn"
    return [
        f"k-NN, k = {model['k']}" if is_knn else model["name"],
        "–" if is_knn else model["coefficients"],
        "–" if is_knn else f"{model['log_evidence']:,.1f}",
        errors(model["train_errors"], model["train_scored"]),
        errors(model["test_errors"], result["test_rows"]),
        "← chosen" if model["name"] == result["chosen"] else "",
    ]


def _largest_weights(result: Result) -> str:
    """Of the polynomial model with the most evidence, unless the choice fell on another one."""
    readable = [model for model in result["models"] if model.get("weights", {}).get("terms")]
    if not readable:
        return ""
    model = max(readable, key=lambda m: (m["name"] == result["chosen"], m["log_evidence"]))
    terms = [(term, f"{weight:+.2f}") for term, weight in model["weights"]["terms"][:MOST_TERMS]]
    return table([(f"largest terms of {model['name']}", "weight"), *terms])
