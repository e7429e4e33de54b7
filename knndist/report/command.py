"""Writes report.html from the results in a run's folder, without a pass over the rows."""

import json
import platform
from importlib.metadata import version
from typing import TypeVar

import numpy as np

from knndist.analysis.folder import inner_run
from knndist.analysis.results import AnalysisResult, Comparison, Diagnosis
from knndist.errors import InputError, redacted
from knndist.evaluation.example_file import EXAMPLES_FILE
from knndist.evaluation.region_sample import SAMPLE_FILE, RegionSample, windows
from knndist.model.workspace import MAIN_SEARCH
from knndist.report.canvas import Json
from knndist.report.page import Content, render
from knndist.report.region_plots import Regions
from knndist.report.regions import feature_indices, regions_of
from knndist.rows.blocks import Array
from knndist.storage import files, format1
from knndist.storage.arrays import FORMAT
from knndist.storage.artifacts import Dependencies, Dependency
from knndist.storage.run_folder import JOB, METRICS, REPORT, RunFolder

A = TypeVar("A", bound=AnalysisResult)

_SETTINGS = (Dependency.METRIC, Dependency.SCALE, Dependency.WEIGHTING, Dependency.PROJECTION)
_PACKAGES = ("knndist", "numpy", "dask", "zarr", "numba", "matplotlib")
_MAX_DISTANCES = 1 << 20


def write_report(folder: str, features: tuple[str, str] | None) -> str:
    """Write the page, and return the line to print."""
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
    if JOB in run.recorded("owned"):
        raise InputError(
            f"the run in {run.name} has not finished. Wait for it, or resume it with: "
            f"knndist run {run.name.rstrip('/')}/{JOB}"
        )
    cause = "holds no results of knndist" if files.exists(run.url) else "does not exist"
    raise InputError(f"{run.name} {cause}. Give the folder that was the job's --out.")


def _results(run: RunFolder) -> list[str]:
    ours = (
        name for name in (METRICS, Comparison.file, Diagnosis.file) if name in run.recorded("owned")
    )
    return [name for name in ours if files.exists(run.place(name))]


def _content(run: RunFolder, features: tuple[str, str] | None) -> Content:
    results = {name: _read(run.place(name)) for name in _results(run)}
    notices = []
    if METRICS not in results and JOB in run.recorded("owned"):
        notices.append("The run in this folder has not finished, so it is left out.")
    metrics = results.get(METRICS)
    comparison = _current_analysis(Comparison, run, results, notices)
    diagnosis = _current_analysis(Diagnosis, run, results, notices)
    votes = metrics if metrics and "task" in metrics else None
    # A search of format 1 stored no examples.
    examples = f"{run.work}/{EXAMPLES_FILE}"
    return Content(
        name=run.url.rpartition("/")[2],
        job=(files.read(run.place(JOB)) or b"").decode() if metrics else "",
        versions={name: version(name) for name in _PACKAGES}
        | {"Python": platform.python_version()},
        metrics=metrics,
        examples=_read(examples) if votes or (metrics and files.exists(examples)) else {},
        distances=_distances(run) if metrics and not votes else None,
        comparison=comparison,
        diagnosis=diagnosis,
        regions=_regions(run, votes, comparison, features, notices),
        notices=notices,
    )


def _read(url: str) -> Json:
    try:
        stored: Json = json.loads(files.read(url) or "")
    except ValueError:
        raise InputError(f"{url} is missing or damaged. Run the job again.") from None
    if stored.get("format", FORMAT) > FORMAT:
        raise InputError(f"{url} was written by a later knndist. Upgrade knndist.")
    return stored


def _current_analysis(
    kind: type[A], run: RunFolder, results: dict[str, Json], notices: list[str]
) -> A | None:
    """Return this analysis, unless it is missing or is about other data than the first result."""
    if kind.file not in results:
        return None
    first, stored = next(iter(results)), results[kind.file]
    both = results[first], stored
    subjects = [_subject(run, result, with_test=kind is not Diagnosis) for result in both]
    if change := _difference(*subjects):
        notices.append(
            f"{kind.file} is left out: it is stale, as its {change} is not that of {first}. "
            f"Run knndist {kind.command} again."
        )
        return None
    if change := _difference(*(_settings(run, result) for result in both)):
        notices.append(
            f"{kind.file} was made with another {change} than {first}, so their figures differ. "
            f"Run knndist {kind.command} again to bring them in line."
        )
    try:
        return kind.model_validate(stored)
    except ValueError:
        raise InputError(f"{kind.file} is damaged. Run knndist {kind.command} again.") from None


def _sources(run: RunFolder, result: Json) -> Dependencies:
    return format1.dependencies(result.get("sources") or run.recorded("search"))


def _settings(run: RunFolder, result: Json) -> Json:
    sources = _sources(run, result)
    return {key.description or key: sources[key] for key in _SETTINGS if key in sources}


def _subject(run: RunFolder, result: Json, *, with_test: bool) -> Json:
    """Return what identifies a result's data, under the names that a notice uses."""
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
    if with_test:
        subject["test set"] = sources.get(Dependency.TEST)
    for name, digest in result.get("label_digests", {}).items():
        subject[f"labeling of the {'training' if name == 'train' else name} set"] = digest
    return subject


def _difference(one: Json, other: Json) -> str | None:
    return next((key for key in one if key in other and one[key] != other[key]), None)


def _distances(run: RunFolder) -> Array | None:
    store = MAIN_SEARCH.open(run)
    if store is None:
        return None
    cuts = windows(store.distances.shape[0], seed=0)
    most = max(1, _MAX_DISTANCES // store.k // len(cuts))
    return np.vstack([store.distances[cut][:most].read() for cut in cuts])


def _regions(
    run: RunFolder,
    votes: Json | None,
    comparison: Comparison | None,
    asked: tuple[str, str] | None,
    notices: list[str],
) -> Regions | None:
    """Compute the decision regions. A failure is an error only if the user asked for them."""
    if votes and votes.get("radius") is None:
        voted, summary, k = run, votes["input"], votes["k"]
    elif comparison:
        voted, summary, k = inner_run(run), comparison.input, comparison.models[-1].k
    elif asked:
        raise InputError(
            f"decision regions need a vote among the k nearest, and {run.name} has none. "
            "Run classify or compare there first, or drop --features."
        )
    else:
        return None
    if not asked and summary["train"]["columns"] != {"number": 2}:
        return None
    try:
        sample = RegionSample(**_read(f"{voted.work}/{SAMPLE_FILE}"))
        dataset = sample.dataset(voted)
        indices = feature_indices(dataset, asked) if asked else [0, 1]
        return regions_of(sample, dataset, indices, k)
    except (InputError, OSError) as error:
        if asked:
            raise
        notices.append(f"The decision regions are left out: {error}")
        return None
