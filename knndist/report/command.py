"""From what a run's folder holds to report.html, without a pass over the rows."""

import json
import platform
from importlib.metadata import version
from typing import Any

import numpy as np

from knndist.analysis.study import COMPARISON, DIAGNOSIS, inner_run
from knndist.errors import InputError, redacted
from knndist.evaluation.example_file import EXAMPLES_FILE
from knndist.evaluation.region_sample import SAMPLE_FILE, RegionSample, windows
from knndist.report.page import Content, render
from knndist.report.region_plots import Regions
from knndist.report.regions import feature_places, regions_of
from knndist.rows.blocks import Array
from knndist.runs import reuse
from knndist.storage import files, format1
from knndist.storage.arrays import FORMAT
from knndist.storage.artifacts import (
    Dependencies,
    Dependency,
)
from knndist.storage.run_folder import JOB, METRICS, REPORT, RunFolder

Facts = dict[str, Any]

_STUDIES = {COMPARISON: "compare", DIAGNOSIS: "diagnose"}
_SETTINGS = (Dependency.METRIC, Dependency.SCALE, Dependency.WEIGHTING, Dependency.PROJECTION)
_PACKAGES = ("knndist", "numpy", "dask", "zarr", "numba", "matplotlib")
_MOST_DISTANCES = 1 << 20


def write_report(folder: str, features: tuple[str, str] | None) -> str:
    """Returns the line to print."""
    run = RunFolder(folder)
    _refuse_empty(run)
    with run.held():
        content = _content(run, features)
        page = render(content).encode()
        run.claim(REPORT)
        files.write(run.place(REPORT), page)
    place = redacted(f"{folder.rstrip('/')}/{REPORT}")
    return " ".join(
        [f"Wrote {place} ({len(page) / 1000:,.0f} kB).", *map(redacted, content.notices)]
    )


def _refuse_empty(run: RunFolder) -> None:
    if _results(run):
        return
    if JOB in run.recall("owned"):
        raise InputError(
            f"the run in {run.name} has not finished. Wait for it, or resume it with: "
            f"knndist run {run.name.rstrip('/')}/{JOB}"
        )
    cause = "holds no results of knndist" if files.exists(run.url) else "does not exist"
    raise InputError(f"{run.name} {cause}. Give the folder that was the job's --out.")


def _results(run: RunFolder) -> list[str]:
    ours = (name for name in (METRICS, *_STUDIES) if name in run.recall("owned"))
    return [name for name in ours if files.exists(run.place(name))]


def _content(run: RunFolder, features: tuple[str, str] | None) -> Content:
    results = {name: _read(run.place(name)) for name in _results(run)}
    notices = []
    if METRICS not in results and JOB in run.recall("owned"):
        notices.append("The run in this folder has not finished, so it is left out.")
    first, *others = results
    for name in others:
        if change := _difference(_subject(run, results[first]), _subject(run, results[name])):
            del results[name]
            notices.append(
                f"{name} is left out: it is stale, as its {change} is not that of {first}. "
                f"Run knndist {_STUDIES[name]} again."
            )
        elif change := _difference(_settings(run, results[first]), _settings(run, results[name])):
            notices.append(
                f"{name} was made with another {change} than {first}, so their figures differ. "
                f"Run knndist {_STUDIES[name]} again to bring them in line."
            )
    metrics = results.get(METRICS)
    has_voted = metrics is not None and "task" in metrics
    return Content(
        name=run.url.rpartition("/")[2],
        job=(files.read(run.place(JOB)) or b"").decode() if metrics else "",
        versions={name: version(name) for name in _PACKAGES}
        | {"Python": platform.python_version()},
        metrics=metrics,
        exhibits=_read(f"{run.work}/{EXAMPLES_FILE}") if has_voted else None,
        distances=_distances(run) if metrics and not has_voted else None,
        comparison=results.get(COMPARISON),
        diagnosis=results.get(DIAGNOSIS),
        regions=_regions(run, results, features, notices),
        notices=notices,
    )


def _read(url: str) -> Facts:
    try:
        facts: Facts = json.loads(files.read(url) or "")
    except ValueError:
        raise InputError(f"{url} is missing or damaged. Run the job again.") from None
    if facts.get("format", FORMAT) > FORMAT:
        raise InputError(f"{url} was written by a later knndist. Upgrade knndist.")
    return facts


def _sources(run: RunFolder, result: Facts) -> Dependencies:
    return format1.dependencies(result.get("sources") or run.recall("search"))


def _settings(run: RunFolder, result: Facts) -> Facts:
    return {
        key.description or key: value
        for key, value in _sources(run, result).items()
        if key in _SETTINGS
    }


def _subject(run: RunFolder, result: Facts) -> Facts:
    """What a result is about, by the names that a notice uses. A diagnosis reads no test set."""
    sources, train = _sources(run, result), result["input"]["train"]
    subject = {
        "training set": sources[Dependency.TRAIN],
        "label": train["roles"].get("label"),
        "choice of features": [
            train["columns"],
            train["ignored"],
            sources.get(Dependency.FEATURE_COLUMNS),
        ],
    }
    if "advice" not in result:
        subject["test set"] = sources[Dependency.TEST]
    for name, digest in result.get("label_digests", {}).items():
        subject[f"labeling of the {'training' if name == 'train' else name} set"] = digest
    return subject


def _difference(one: Facts, other: Facts) -> str | None:
    return next((key for key in one if key in other and one[key] != other[key]), None)


def _distances(run: RunFolder) -> Array | None:
    store = reuse.stored_neighbors(run)
    if store is None:
        return None
    cuts = windows(store.distances.shape[0], seed=0)
    most = max(1, _MOST_DISTANCES // store.k // len(cuts))
    return np.vstack([store.distances[cut][:most].read() for cut in cuts])


def _regions(
    run: RunFolder, results: dict[str, Facts], asked: tuple[str, str] | None, notices: list[str]
) -> Regions | None:
    """Those that were asked for are drawn or refused; the others may be left out."""
    if "task" in results.get(METRICS, {}):
        voted, metrics = run, results[METRICS]
    elif COMPARISON in results:
        voted = RunFolder(inner_run(run))
        metrics = results[COMPARISON] | results[COMPARISON]["models"][-1]
    elif asked:
        raise InputError(
            f"decision regions need classified rows, and {run.name} has none. "
            "Run classify or compare there first, or drop --features."
        )
    else:
        return None
    if not asked and metrics["input"]["train"]["columns"] != {"number": 2}:
        return None
    try:
        sample = RegionSample(**_read(f"{voted.work}/{SAMPLE_FILE}"))
        dataset = sample.dataset(voted)
        places = feature_places(dataset, asked) if asked else [0, 1]
        return regions_of(sample, dataset, places, metrics["k"])
    except (InputError, OSError) as error:
        if asked:
            raise
        notices.append(f"The decision regions are left out: {error}")
        return None
