"""What a command prints when it is done."""

import shlex
from collections.abc import Iterator

from knndist.config.job import Job
from knndist.errors import pluralize, quoted_list
from knndist.report.terminal import (
    WIDTH,
    Result,
    decimal,
    duration,
    percent,
    shortened,
    size,
    table,
)
from knndist.report.text import width

Line = tuple[str, str]

MAX_SHOWN = 12
"""The most classes that are listed. With more, the confusion matrix is left to metrics.json."""

_RATES = {
    "error_rate": "Error rate",
    "detection_rate": "Detection rate",
    "false_alarm_rate": "False-alarm rate",
    "precision": "Precision",
}


def run_summary(result: Result, job: Job) -> str:
    parts = [table([*_input_lines(result), *_method_lines(result, job)], "<")]
    if result.get("scored") == 0:
        parts.append("No row with a label was answered, so there are no scores.")
    elif "per_class" in result:
        parts += [_confusion(result), _per_class(result), _rates(result)]
    elif "rmse" in result:
        names = {"rmse": "RMSE", "mae": "MAE", "r2": "R²"}
        parts.append(table((name, decimal(result[key])) for key, name in names.items()))
    elif "predicted" in result:
        parts.append(_predicted(result))
    elif result["rows"]:
        command = shlex.join(["knndist", "export", job.out, "neighbors.parquet"])
        parts.append(f"For a table of the neighbors with their ids, run:\n  {command}")
    parts.append(_baseline_warning(result))
    parts.append("\n".join([*_remarks(result), _ending(result, job)]))
    return "\n\n".join(filter(None, parts))


def fit_summary(result: Result, job: Job) -> str:
    seconds = duration(result["timings"]["total"])
    ending = f"Done in {seconds}. To use the model: knndist predict {shlex.quote(job.out)} NEW"
    return f"{model_table(result, job)}\n\n{ending}"


def model_table(result: Result, job: Job) -> str:
    lines = [*_input_lines(result), *_method_lines(result, job)]
    if tuning := result.get("tuning"):
        scores = tuning.get("chosen") or tuning["by_k"][result["k"] - 1]
        rates = [f"{_RATES[key].lower()} {percent(scores[key])}" for key in _RATES if key in scores]
        lines += [("Expected", ", ".join(rates))] if rates else []
    return table(lines, "<")


def ingest_summary(result: Result, job: Job) -> str:
    if (appended := result.get("appended")) is None:
        return table([*_set_lines("Read", result), ("Wrote", job.out)], "<")
    added = (
        f"{pluralize(appended['rows'], 'row')}; {appended['skipped']:,} skipped as already there, "
        f"{appended['relabeled']:,} relabeled"
    )
    if unlabeled := appended["unlabeled"]:
        added += (
            f". No label was found for {pluralize(unlabeled, 'row')}, which will not vote. "
            "Append them again from folders that are named after their classes"
        )
    return table([("Added", added), *_set_lines("Store", result | {"source": job.out})], "<")


def plan_summary(plan: Result, job: Job) -> str:
    def chunks(side: str) -> str:
        rows, count = plan[f"{side}_rows"], pluralize(plan[f"{side}_chunks"], "chunk")
        return f"{pluralize(rows, 'row')} in {count} of {plan[f'{side}_chunk']:,}"

    pairs, merges = (
        pluralize(plan["pair_tasks"], "chunk pair"),
        pluralize(plan["merge_tasks"], "merge"),
    )
    peak, limit = size(plan["peak_memory_bytes"]), size(plan["memory_limit_bytes"])
    lines = [
        ("Search", f"k = {plan['k']}, {plan['metric']}, {pluralize(plan['columns'], 'column')}"),
        ("Test", chunks("test")),
        ("Training", f"{chunks('train')}, read {plan['block_rows']:,} at a time"),
        ("Tasks", f"{pairs}, about {merges} in {pluralize(plan['merge_levels'], 'level')}"),
        ("Checkpoints", f"{plan['windows']:,} for each test chunk"),
        ("Workers", f"{plan['workers']:,} × {pluralize(plan['threads'], 'thread')}"),
        ("Memory", f"at most {peak} of {limit} for each worker"),
        ("Disk", f"about {size(plan['disk_bytes'])}"),
        ("Reading", f"{size(plan['read_bytes'])} of training rows, over all passes"),
        ("Time", f"about {duration(plan['search_seconds'])} for the search"),
    ]
    if partition := plan.get("partition"):
        copy = f"an ordered copy of {size(partition['bytes'])}"
        lines.insert(3, ("Partition", f"{pluralize(partition['cells'], 'cell')}, in {copy}"))
    if projection := plan.get("projection"):
        widths = f"{projection['from']:,} to {projection['dimensions']:,} columns"
        lines.insert(0, ("Projection", f"{widths}, in {pluralize(projection['tasks'], 'task')}"))
        lines.append(("", f"and {duration(projection['seconds'])} for the projection"))
    if "labels" in plan:
        lines.insert(0, ("Labels", _label_check(plan["labels"])))
    if "tuning_seconds" in plan:
        lines.append(("", f"and {duration(plan['tuning_seconds'])} to tune on the training set"))
    return table(lines, "<")


def _label_check(check: Result) -> str:
    if not check["checked"]:
        return "not checked, because their stored chunks are too large to sample"
    found = f"; {pluralize(check['classes'], 'class', 'classes')}" if check["classes"] else ""
    if check["checked"] == check["rows"]:
        return f"checked in every row{found}"
    return f"checked in a sample of {check['checked']:,} of {check['rows']:,} rows{found}"


def _set_lines(title: str, facts: Result) -> Iterator[Line]:
    kinds = [
        pluralize(count, kind, "categories" if kind == "category" else None)
        for kind, count in facts["columns"].items()
    ]
    details = [f"{pluralize(facts['rows'], 'row')} × {' and '.join(kinds)}"]
    details += [f"{role} {name!r}" for role, name in facts["roles"].items()]
    if facts["ignored"]:
        details.append(f"ignoring {quoted_list(facts['ignored'])}")
    if facts["cells_filled"]:
        details.append(f"{pluralize(facts['cells_filled'], 'cell')} empty")
    yield title, f"{facts['source']}: {', '.join(details)}"
    yield from (("", note) for note in facts["notes"][:MAX_SHOWN])
    if len(facts["notes"]) > MAX_SHOWN:
        yield "", f"and {len(facts['notes']) - MAX_SHOWN:,} more notes, which --json lists"


def _input_lines(result: Result) -> Iterator[Line]:
    read = result["input"]
    yield from _set_lines("Training", read["train"])
    if unlabeled := read["unlabelled_training_rows"]:
        yield "", f"{pluralize(unlabeled, 'row')} without a label, never used as a neighbor"
    if "test" in read:
        yield from _set_lines("Test", read["test"])
    elif result.get("leave_one_out"):
        yield "Test", "each training row, from the others (leave-one-out)"
    for place, line in enumerate(read.get("features", [])):
        yield "" if place else "Features", line
    if "classes" in result:
        names = quoted_list([*map(_short, result["classes"][:10]), *result["classes"][10:]], 10)
        positive = _if(result["positive"], "; positive is {!r}")
        yield "Classes", f"{len(result['classes']):,}: {names}{positive}"


def _method_lines(result: Result, job: Job) -> Iterator[Line]:
    if projection := result.get("projection"):
        yield "Projection", "{kind}, from {from:,} to {dimensions:,} columns".format_map(projection)
        if (found := projection["distortion"])["median"] is not None:
            moved = f"{found['median']:.1%} (median), {found['worst']:.1%} at worst"
            yield "", f"in a sample of {found['sample']:,} rows, squared distances moved by {moved}"
            yield (
                "",
                f"and {found['neighbors_kept']:.1%} of the {found['k']} true neighbors were kept",
            )
    search = job.search
    settings = [_if(result["k"], "k = {}"), _if(search.radius, "radius {:g}")]
    settings += [result["metric"] + _if(search.p, " (p = {:g})")]
    settings += [f"ties {result['ties']}", _if(search.exclude, "no neighbor of the same {!r}")]
    yield "Method", ", ".join(filter(None, settings))
    if "pairs" in result:
        yield "Found", f"{pluralize(result['pairs'], 'pair')} within the radius"
    if job.command == "classify":
        yield "Vote", ", ".join(filter(None, _vote_settings(result, job)))
    if tuning := result.get("tuning"):
        chosen = ["k"] if search.k == "auto" else []
        if not isinstance(job.vote.threshold, float):
            chosen.append("the threshold")
        rows = pluralize(tuning["queries"], "training row")
        yield "Chosen", f"{' and '.join(chosen)}, by leave-one-out on {rows}"
        if result.get("leave_one_out"):
            yield "", "the same rows are scored below, so expect new ones to do a little worse"


def _vote_settings(result: Result, job: Job) -> list[str]:
    vote = job.vote
    scale = _if(vote.bandwidth, " (bandwidth {:g})") + _if(vote.temperature, " (temperature {:g})")
    return [
        "regression" if vote.task == "regression" else "",
        f"{vote.weights} weights{scale}",
        _if(
            vote.class_weight,
            "balanced classes" if vote.class_weight == "balanced" else "class weights",
        ),
        _if(result.get("threshold"), "threshold {:.4g}"),
        _if(vote.abstain_below or None, "abstaining below a confidence of {:g}"),
        _if(vote.abstain_beyond, "abstaining beyond a distance of {:g}"),
    ]


def _if(value: object, template: str) -> str:
    return "" if value is None else template.format(value)


def _score(value: float | None) -> str:
    return "–" if value is None else f"{value:.3f}"


def _predicted(result: Result) -> str:
    counts = zip(result["classes"], result["predicted"], strict=True)
    given = sorted(counts, key=lambda count: -count[1])
    if len(rest := given[MAX_SHOWN:]) > 1:
        given[MAX_SHOWN:] = [(f"{len(rest):,} others", sum(rows for _, rows in rest))]
    return table([("Predicted", "rows"), *((_short(name), rows) for name, rows in given)])


def _short(name: str) -> str:
    return shortened(name, 24)


def _confusion(result: Result) -> str:
    """Return the matrix, with numbered columns if the names are too wide, or "" if it still is."""
    if len(result["classes"]) > MAX_SHOWN:
        return ""
    names = list(map(_short, result["classes"]))
    numbers = [f"({place})" for place in range(1, len(names) + 1)]
    numbered = [f"{number} {name}" for number, name in zip(numbers, names, strict=True)]
    for across, down in ((names, names), (numbers, numbered)):
        rows = ([name, *row] for name, row in zip(down, result["confusion"], strict=True))
        matrix = table([["true \\ predicted", *across], *rows])
        if max(map(width, matrix.splitlines())) <= WIDTH:
            return matrix
    return ""


def _per_class(result: Result) -> str:
    def line(name: str, support: object, scores: Result) -> list[object]:
        rates = (
            percent(scores[key]) for key in ("detection_rate", "false_alarm_rate", "precision")
        )
        return [name, support, *rates, _score(scores["f_score"])]

    classes, title = result["per_class"], "class"
    if len(classes) == 2 and result["positive"] is not None:
        return ""
    if len(classes) > 2 * MAX_SHOWN:
        tested = (row for row in classes if row["support"])
        classes, title = (
            sorted(tested, key=lambda row: row["f_score"])[:MAX_SHOWN],
            "worst classes",
        )
    return table(
        [
            [title, "rows", "detection", "false alarms", "precision", "F-score"],
            *(line(_short(row["class"]), row["support"], row) for row in classes),
            line("average", "", result["macro"]),
            line("weighted", result["scored"], result["weighted"]),
        ]
    )


def _rates(result: Result) -> str:
    rows = []
    for key in (key for key in _RATES if key in result):
        bounds = result["intervals"][key]
        remark = f"95 % interval {100 * bounds[0]:.2f} to {100 * bounds[1]:.2f}" if bounds else ""
        if key == "error_rate":
            remark += f"; {result['errors']:,} of {pluralize(result['scored'], 'row')}"
        rows.append((_RATES[key], percent(result[key]), remark))
    if result["positive"] is None or len(result["classes"]) > 2:
        rows.insert(1, ("Accuracy", percent(result["accuracy"]), ""))
    if result["positive"] is None:
        rows.append(("Balanced accuracy", percent(result["balanced_accuracy"]), ""))
        if len(result["classes"]) > 5:
            rows.append(("Top-5 accuracy", percent(result["top5_accuracy"]), ""))
    else:
        areas = {
            "f_score": "F-score",
            "roc_auc": "ROC area",
            "average_precision": "Average precision",
        }
        rows += [(name, _score(result[key]) + "  ", "") for key, name in areas.items()]
    return table(rows, "<><")


def _baseline_warning(result: Result) -> str:
    """Return a warning if a constant answer would do as well on the scored rows."""
    if result.get("scored") and "per_class" in result:
        commonest = max(result["per_class"], key=lambda row: row["support"])
        errors = result["scored"] - commonest["support"]
        if result["errors"] >= errors:
            return (
                "This is no better than always answering the commonest class, "
                f"{_short(commonest['class'])!r}, which makes {pluralize(errors, 'error')}."
            )
    if result.get("r2") is not None and result["r2"] <= 0:
        return "This is no better than always answering the mean of the targets."
    return ""


def _remarks(result: Result) -> Iterator[str]:
    twin = "another training row" if result["leave_one_out"] else "a training row"
    remarks = {
        "abstained": "Abstained, and counted in no score",
        "tied_at_k": "Tied for the last neighbor's place",
        "also_in_training": f"At distance 0 from {twin}",
        "near_copies": f"Near-copies of {twin}, which make scores too good (see the report)",
    }
    for key, remark in remarks.items():
        if result.get(key):
            yield f"{remark}: {pluralize(result[key], 'row')}."


def _ending(result: Result, job: Job) -> str:
    searched, reused = result["chunks_searched"], result["chunks_reused"]
    work = []
    if searched:
        work.append(f"searched {pluralize(searched, 'test chunk')} (kernel {result['kernel']})")
    if reused:
        work.append(f"reused the neighbors of {pluralize(reused, 'test chunk')}")
    seconds = duration(result["timings"]["total"])
    place = f" The results are in {job.out}" if job.out else ""
    return f"Done in {seconds}: {', '.join(work) or 'there were no rows'}.{place}"
