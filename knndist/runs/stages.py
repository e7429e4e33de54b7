"""A whole job: read, project, search, choose, vote. Run again, it does only what is left."""

import json
import logging
import time
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.ingest import is_read_in_place
from knndist.data.job_sources import check_paths
from knndist.data.stamps import input_versions
from knndist.errors import DamageError, InputError, redacted
from knndist.evaluation.label_digests import label_digests
from knndist.evaluation.region_sample import RegionSample
from knndist.evaluation.stage import predict_and_score
from knndist.runs import reuse
from knndist.runs.choosing import choice_of
from knndist.runs.inputs import Inputs, read_inputs
from knndist.runs.planning import plan_of
from knndist.runs.projecting import projected, projector_of
from knndist.runs.warm_up import compile_kernels
from knndist.search.filters import backends as kernels
from knndist.search.stage import SearchOutcome, SearchStage
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.run_folder import JOB, METRICS, NEIGHBORS, PREDICTIONS, TABLES, RunFolder
from knndist.voting.voter import TextEvidence, Voter

log = logging.getLogger(__name__)


def run_job(job: Job, runner: Runner, *, overwrite: bool = False) -> dict[str, Any]:
    """Returns what it wrote to metrics.json."""
    kernels.forced()  # a wrong KNNDIST_KERNEL is refused before any work
    check_paths(job)
    sources, mended = input_versions(job), set[str]()
    with RunFolder(job.out).held() as folder, runner.working_in(folder, job.train, job.test):
        while True:
            try:
                return _Run(folder, runner, overwrite).whole(job, sources)
            except DamageError as error:
                part = _own_part(folder, error.url)
                if part is None or part in mended:
                    raise
                log.warning("%s is damaged, so that work is done again.", part)
                mended.add(part)
                if part.endswith(".zarr") and part.startswith(folder.work):
                    files.remove(part)  # the others are checked or written anew by every run


def _own_part(folder: RunFolder, url: str) -> str | None:
    """Return the store that contains `url`, if the run wrote that store."""
    if url.startswith(f"{folder.work}/"):
        name = url.removeprefix(f"{folder.work}/").partition("/")[0]
        return f"{folder.work}/{name}"
    stores = map(folder.place, (NEIGHBORS, PREDICTIONS))
    return next((store for store in stores if files.is_within(url, store)), None)


def _refuse_changed_inputs(job: Job, before: dict[str, str]) -> None:
    for source, stamp in input_versions(job).items():
        if stamp != before.get(source):
            raise InputError(
                f"the input changed during the run ({source}). Run it again, with --overwrite."
            )


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    runner: Runner
    overwrite: bool

    def whole(self, job: Job, sources: dict[str, str]) -> dict[str, Any]:
        started, folder, runner = time.perf_counter(), self.folder, self.runner
        stage = runner.observer.stage
        # A large Zarr store is known by its files' metadata alone, so --overwrite redoes a finished
        # run on one. An unfinished run goes on, or a requeued batch script would never end.
        in_place = map(is_read_in_place, filter(None, (job.train, job.test)))
        starts_over = self.overwrite and any(in_place) and files.exists(folder.place(METRICS))
        if starts_over:
            reuse.discard_derived_data(folder)
        inputs = read_inputs(
            job, folder.work, runner, overwrite=self.overwrite, recorded=folder.recall("search")
        )
        features = reuse.of_features(inputs)
        dependencies = reuse.of_search(inputs, features)
        store = reuse.reusable(folder, dependencies, inputs.k, overwrite=self.overwrite)
        store = None if starts_over else store
        plan = plan_of(inputs, runner.workers, store)

        self._begin(inputs.job)
        if starts_over:
            folder.note(**{reuse.TUNING.key: None})
        store = store or reuse.MAIN.begin(folder, dependencies, plan)
        with stage("compile"):
            compile_kernels()
        facts: dict[str, Any] = {"input": inputs.summary()}
        facts["label_digests"] = label_digests(inputs.job, inputs.train, inputs.test)
        if projector := projector_of(inputs):
            with stage("project"):
                inputs, facts["projection"] = projected(
                    inputs, projector, features, folder.work, runner
                )
        with stage("search"):
            searched = SearchStage(*inputs.search(), plan, store).run(runner)
        if searched.pairs_by_kernel:
            folder.note(kernel=searched.pairs_by_kernel.most_common(1)[0][0])
        choice = choice_of(inputs, store, dependencies, folder, runner)
        metrics = _heading(inputs, choice.k)
        if job.command == "classify":
            with stage("vote"):
                wordless, labels = inputs.features.wordless, inputs.labels
                of_train = wordless.get("train")
                text = TextEvidence.of(inputs.job, of_train, wordless.get("test", of_train))
                voter = Voter(labels, inputs.job.vote, choice.k, choice.threshold, text)
                metrics |= predict_and_score(
                    inputs.job, inputs.train, inputs.queries, labels, voter, store, folder, runner
                ).to_json()
                RegionSample.of(inputs.job, inputs.train, labels).store(folder)
            if choice.evidence:
                metrics["tuning"] = choice.evidence

        _refuse_changed_inputs(job, sources)
        metrics |= facts | self._account(searched, started)
        files.write(folder.place(METRICS), json.dumps(metrics, allow_nan=False).encode() + b"\n")
        return metrics

    def _begin(self, job: Job) -> None:
        """The first change to an earlier result. Whatever can be refused has been."""
        votes = [PREDICTIONS, *filter(None, [TABLES.get(job.output.predictions)])]
        outputs = [JOB, NEIGHBORS, METRICS, *(votes if job.command == "classify" else [])]
        has_votes = PREDICTIONS in self.folder.recall("owned")
        if job.command == "search" and has_votes and not self.overwrite:
            raise InputError(
                f"{job.out} holds predictions, which a search would remove. "
                "Give another --out, or add --overwrite."
            )
        self.folder.claim(*outputs)
        self.folder.remove_results(claims=outputs)
        files.write(self.folder.place(JOB), redacted(job.to_toml(in_out=True)).encode())

    def _account(self, searched: SearchOutcome, started: float) -> dict[str, Any]:
        seconds = {**self.runner.observer.seconds, "total": time.perf_counter() - started}
        return {
            "kernel": self.folder.recall("kernel"),
            "chunks_searched": searched.chunks_searched,
            "chunks_reused": searched.chunks_reused,
            "timings": {name: round(value, 3) for name, value in seconds.items()},
            "version": version("knndist"),
        }


def _heading(inputs: Inputs, k: int) -> dict[str, Any]:
    search = inputs.job.search
    return {
        "format": FORMAT,
        "rows": inputs.queries.rows,
        "k": k,
        "metric": search.metric,
        "ties": search.ties,
        "leave_one_out": inputs.test is None,
    }
