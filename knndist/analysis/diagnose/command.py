"""Checks whether k-NN suits a training set: its distances, its projections and its classes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knndist.analysis.diagnose.advice import advice
from knndist.analysis.diagnose.containment import find_containment
from knndist.analysis.diagnose.curse import measure_contrast
from knndist.analysis.diagnose.projection_cost import measure_projections
from knndist.analysis.diagnose.sample_search import SampleSearch
from knndist.analysis.folder import open_analysis
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.results import Diagnosis, DominantColumn, Findings
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.labels.targets import check_members
from knndist.features.column_statistics import moments_of
from knndist.features.learning import checked
from knndist.metrics.registry import REGISTRY
from knndist.model.fitted import Model
from knndist.model.fitting import learn
from knndist.model.workspace import Workspace
from knndist.rows.blocks import is_sparse, load
from knndist.rows.encoded import rows_within_cells
from knndist.rows.sampling import sample_numbers
from knndist.runs.warm_up import compile_kernels
from knndist.storage.artifacts import Dependency
from knndist.tuning.scaling import dominant_column

SAMPLE_ROWS, SAMPLE_CELLS = (256, 5000), 1 << 26
"""The sample has as many rows as fit in SAMPLE_CELLS, within the limits of SAMPLE_ROWS."""


def diagnose_data(job: Job, runner: Runner, *, overwrite: bool = False) -> Diagnosis:
    """Examine the training set alone, and write the result to diagnose.json."""
    job = job.without_radius("diagnose works with the k nearest neighbors")
    stage = runner.observer.stage
    with open_analysis(job, Diagnosis, runner, overwrite=overwrite) as folder:
        with stage("read"):
            model = _learn(job, folder.workspace)
            queries, labels, plain = model.queries(None), model.labels, folder.projectable(model)
        containment, flagged, containment_notes = None, list[str](), list[str]()
        with stage("containment"):
            if labels.classes:
                containment, flagged, containment_notes = find_containment(model, folder)
            else:
                _check_every_row(model, runner)
        with stage("compile"):
            compile_kernels()
        size = int(np.clip(rows_within_cells(SAMPLE_CELLS, plain.features), *SAMPLE_ROWS))
        numbers = sample_numbers(labels.labeled, labels.usable, size, job.search.seed)
        sample = SampleSearch(model, folder, numbers)
        with stage("distances"):
            # A ratio of two values makes sense only if they are distances.
            is_distance = REGISTRY[str(model.job.search.metric)].is_distance
            measured = model if is_distance else folder.with_euclidean(model)
            contrast = measure_contrast(replace(sample, model=measured))
        with stage("projection"):
            projection = measure_projections(replace(sample, model=plain))
        findings = Findings(
            rows=labels.usable,
            columns=plain.features.shape[1],
            sample=len(numbers),
            metric=str(model.job.search.metric),
            curse=contrast,
            dominant_column=_dominant_column(sample),
            projection=projection,
            containment=containment,
            non_monotonic=flagged,
        )
        notes = [*_notes(findings, job), *containment_notes]
        return folder.save(
            Diagnosis, model, queries, **dict(findings), advice=advice(findings), notes=notes
        )


def _learn(job: Job, workspace: Workspace) -> Model:
    """Return the job's model, without reading its test set."""
    alone = job.model_copy(update={"test": None})
    model = learn(alone, workspace.read_train(alone), workspace, leave_one_out=True)
    # With a test set, a label that input.classes names may occur in that set alone.
    if model.labels.classes and job.test is None:
        check_members(job, model.labels.classes)
    return model


def _check_every_row(model: Model, runner: Runner) -> None:
    """Refuse a bad cell now, since a later error would give its row number within the sample."""
    if model.train.features.dtype.kind == "f" and model.train.rows > SAMPLE_ROWS[0]:
        one_class = np.broadcast_to(np.int8(0), model.train.rows)
        StreamedRows(checked(model.train), one_class, None, runner).total(lambda *_: 0)


def _dominant_column(sample: SampleSearch) -> DominantColumn | None:
    """Return the column with the most variance, if the rows are dense and not scaled."""
    train, settings = sample.model.train, sample.model.transform.depends_on
    if settings.get(Dependency.SCALE) != "none" or is_sparse(train.features):
        return None
    with np.errstate(all="ignore"):
        moments = moments_of(load(sample.stored("probe", train.features, sample.numbers)))
    found = dominant_column(moments, train)
    return found and DominantColumn(name=found[0], share=found[1])


def _notes(findings: Findings, job: Job) -> Iterator[str]:
    if findings.sample < findings.rows:
        yield (
            f"Distances and projections were measured within a seeded sample of "
            f"{findings.sample:,} of the {findings.rows:,} rows. Among all of them the "
            "nearest is nearer, and errors are usually fewer."
        )
    if unused := [key for key in job.keys_set("vote") if key not in ("vote.positive", "vote.task")]:
        yield f"Errors are those of a plain majority vote, without {' or '.join(unused)}."
    metric = findings.metric
    if findings.curse.metric != metric:
        yield f"{metric} does not put a row at 0 from itself, so the distances are euclidean."
    if findings.projection.metric != metric:
        yield f"A projection does not keep {metric}, so its cost was measured under euclidean."
    if findings.containment is None:
        yield "This job has no classes, so errors and containment were not measured."
