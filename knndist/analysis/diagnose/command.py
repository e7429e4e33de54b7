"""Do distances mean anything here? What would projection cost? Is one class inside another?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knndist.analysis.diagnose.advice import advice
from knndist.analysis.diagnose.monotonicity import containment
from knndist.analysis.diagnose.probes import Probe
from knndist.analysis.labeled_rows import StreamedRows
from knndist.analysis.study import DIAGNOSIS, Result, studying
from knndist.cluster.runner import Runner
from knndist.config.job import NOT_DISTANCES, Job
from knndist.features.learning import checked
from knndist.metrics import registry as metrics
from knndist.rows.encoded import rows_within_cells
from knndist.rows.sampling import sample_numbers
from knndist.runs.inputs import Inputs
from knndist.runs.projecting import projector_of
from knndist.runs.warm_up import compile_kernels

SAMPLE_ROWS = (256, 5000)
"""The least and the most. Between them, as many as have SAMPLE_CELLS."""

SAMPLE_CELLS = 1 << 26


def diagnose_data(job: Job, runner: Runner, *, overwrite: bool = False) -> Result:
    """Looks at the training set alone. Returns what it wrote to diagnose.json."""
    stage = runner.observer.stage
    with studying(job, DIAGNOSIS, runner) as study:
        inputs = study.read(job, training_only=True, overwrite=overwrite)
        plain, labels = study.as_numbers(inputs), inputs.labels
        projector_of(inputs)  # a projection that the job could not run is refused here too
        bends, flagged, notes = None, list[str](), list[str]()
        with stage("containment"):
            if labels.classes:
                bends, flagged, notes = containment(inputs, study)
            else:
                _check_every_row(inputs, runner)
        with stage("compile"):
            compile_kernels()
        size = int(np.clip(rows_within_cells(SAMPLE_CELLS, plain.features.train), *SAMPLE_ROWS))
        numbers = sample_numbers(labels.labeled, labels.usable, size, job.search.seed)
        with stage("distances"):
            curse = Probe(_with_distances(inputs, plain), study, numbers).curse()
        with stage("projection"):
            projection = Probe(plain, study, numbers).projection()
        findings: Result = {
            "rows": labels.usable,
            "columns": plain.features.train.shape[1],
            "sample": len(numbers),
            "metric": inputs.job.search.metric,
            "curse": curse,
            "dominant_column": Probe(inputs, study, numbers).dominant_column(),
            "projection": projection,
            "containment": bends,
            "non_monotonic": flagged,
        }
        notes = [*_notes(findings, job), *notes]
        return study.publish(inputs, findings | {"advice": advice(findings), "notes": notes})


def _check_every_row(inputs: Inputs, runner: Runner) -> None:
    """A fault that is first met in a sample would be named by its place in the sample."""
    if inputs.train.features.dtype.kind == "f" and inputs.train.rows > SAMPLE_ROWS[0]:
        everyone = np.broadcast_to(np.int8(0), inputs.train.rows)
        StreamedRows(checked(inputs.train), everyone, None, runner).total(lambda *_: 0)


def _with_distances(inputs: Inputs, plain: Inputs) -> Inputs:
    """A ratio of two scores says nothing unless they are distances."""
    if inputs.job.search.metric not in NOT_DISTANCES:
        return inputs
    search = plain.job.search.model_copy(update={"metric": "euclidean"})
    features = replace(plain.features, metric=metrics.EUCLIDEAN)
    return replace(plain, job=plain.job.model_copy(update={"search": search}), features=features)


def _notes(findings: Result, job: Job) -> Iterator[str]:
    if findings["sample"] < findings["rows"]:
        yield (
            f"Distances and projections were measured within a seeded sample of "
            f"{findings['sample']:,} of the {findings['rows']:,} rows. Among all of them the "
            "nearest is nearer, and errors are usually fewer."
        )
    if unused := [key for key in job.keys_set("vote") if key not in ("vote.positive", "vote.task")]:
        yield f"Errors are those of a plain majority vote, without {' or '.join(unused)}."
    metric = findings["metric"]
    if findings["curse"]["metric"] != metric:
        yield f"{metric} does not put a row at 0 from itself, so the distances are euclidean."
    if findings["projection"]["metric"] != metric:
        yield f"A projection does not keep {metric}, so its cost was measured under euclidean."
    if findings["containment"] is None:
        yield "Errors and containment need classes, which this job has none of."
