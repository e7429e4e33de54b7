"""Do distances mean anything here? What would projection cost? Is one class inside another?"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knndist.cluster.runner import Runner
from knndist.job import NOT_DISTANCES, Job
from knndist.methods.features.encoded import rows_in
from knndist.methods.neighbours import metrics
from knndist.pipeline.inputs.learning import checked
from knndist.pipeline.inputs.reading import Inputs
from knndist.pipeline.inputs.sampling import drawn
from knndist.pipeline.projecting import projector_of
from knndist.pipeline.studies.advice import advice
from knndist.pipeline.studies.bends import containment
from knndist.pipeline.studies.examples import Streamed
from knndist.pipeline.studies.probes import Probe
from knndist.pipeline.studies.study import DIAGNOSIS, Result, studying
from knndist.pipeline.warm_up import compile_kernels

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
        size = int(np.clip(rows_in(SAMPLE_CELLS, plain.features.train), *SAMPLE_ROWS))
        numbers = drawn(labels.labelled, labels.usable, size, job.search.seed)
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
        Streamed(checked(inputs.train), everyone, None, runner).total(lambda *_: 0)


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
