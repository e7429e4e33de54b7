"""A whole job: read, project, search, choose, vote. Run again, it does only what is left."""

import json
import logging
import re
import time
from dataclasses import dataclass, replace
from importlib.metadata import version
from typing import Any

from knndist.errors import DamageError, redacted
from knndist.graphs.neighbours import Side
from knndist.graphs.plan import Plan, plan_search
from knndist.job import Job
from knndist.methods import kernels
from knndist.methods.search import Question
from knndist.pipeline import reuse
from knndist.pipeline.inputs import Inputs, read_inputs
from knndist.pipeline.planning import plan_of
from knndist.pipeline.projecting import projected, projector_of
from knndist.pipeline.runner import Runner
from knndist.pipeline.searching import Search, Searched
from knndist.pipeline.tuning import Choice, choose, tuning_queries
from knndist.pipeline.verdicts import write_verdicts
from knndist.pipeline.warm_up import compile_kernels
from knndist.storage import files
from knndist.storage.arrays import FORMAT
from knndist.storage.neighbours import NeighbourStore
from knndist.storage.run_folder import JOB, METRICS, NEIGHBOURS, PREDICTIONS, TABLES, RunFolder

log = logging.getLogger(__name__)


def run_job(job: Job, runner: Runner, *, overwrite: bool = False) -> dict[str, Any]:
    """Returns what it wrote to metrics.json."""
    kernels.forced()  # a wrong KNNDIST_KERNEL is refused before any work
    sources, remade = reuse.of_sources(job), set()
    with RunFolder(job.out).held() as folder, runner.working_in(folder, job.train, job.test):
        while True:
            try:
                return _Run(folder, runner, overwrite).whole(job, sources)
            except DamageError as error:
                ours = re.match(rf"{re.escape(folder.work)}/[^/]+", str(error))
                if not ours or ours[0] in remade:
                    raise
                log.warning("%s is damaged, so it is made again.", ours[0])
                files.remove(ours[0])
                remade.add(ours[0])


@dataclass(frozen=True)
class _Run:
    folder: RunFolder
    runner: Runner
    overwrite: bool

    def whole(self, job: Job, sources: reuse.Fingerprint) -> dict[str, Any]:
        started, folder, stage = time.perf_counter(), self.folder, self.runner.observer.stage
        reuse.reusable(folder, sources, None, overwrite=self.overwrite)
        inputs = read_inputs(job, folder.work, self.runner)
        features = reuse.of_features(inputs, sources)
        fingerprint = reuse.of_search(inputs, features)
        store = reuse.reusable(folder, fingerprint, inputs.k, overwrite=self.overwrite)
        projector, plan = projector_of(inputs), plan_of(inputs, self.runner, store)
        self._begin(inputs.job)
        store = store or self._new_store(inputs, plan, fingerprint)

        with stage("compile"):
            compile_kernels()
        facts: dict[str, Any] = {"input": inputs.summary()}
        if projector:
            with stage("project"):
                inputs, facts["projection"] = projected(
                    inputs, projector, files.digest(features), folder.work, self.runner
                )
        with stage("search"):
            searched = self._search(inputs, plan, store)
        choice = self._choose(inputs, store, fingerprint)
        metrics = self._heading(inputs, choice.k)
        if job.command == "classify":
            with stage("vote"):
                metrics |= write_verdicts(inputs, store, choice, folder, self.runner)
        metrics |= facts | self._account(searched, started)
        files.write(folder.place(METRICS), json.dumps(metrics, allow_nan=False).encode() + b"\n")
        return metrics

    def _begin(self, job: Job) -> None:
        votes = [PREDICTIONS, *filter(None, [TABLES.get(job.output.predictions)])]
        outputs = [JOB, NEIGHBOURS, METRICS, *(votes if job.command == "classify" else [])]
        self.folder.claim(*outputs)
        self.folder.withdraw_verdicts(claims=outputs)
        files.write(self.folder.place(JOB), redacted(job.to_toml()).encode())

    def _new_store(
        self, inputs: Inputs, plan: Plan, fingerprint: reuse.Fingerprint
    ) -> NeighbourStore:
        folder = self.folder
        folder.note(search=None, kernel=None)
        store = NeighbourStore.create(
            folder.place(NEIGHBOURS), f"{folder.work}/checkpoints",
            inputs.queries.rows, inputs.k, plan.test_chunk,
        )  # fmt: skip
        folder.note(search=fingerprint)
        return store

    def _search(self, inputs: Inputs, plan: Plan, store: NeighbourStore) -> Searched:
        train, question = _held_out(inputs)
        test = train
        if inputs.features.test is not None:
            test = Side.whole(
                inputs.features.test, inputs.queries.name, groups=inputs.labels.test_groups
            )
            train = replace(train, rows=inputs.features.train)
            question = replace(question, leave_one_out=False)
        searched = Search(test, train, question, plan, store).run(self.runner)
        if searched.pairs_by_kernel:
            self.folder.note(kernel=searched.pairs_by_kernel.most_common(1)[0][0])
        return searched

    def _choose(
        self, inputs: Inputs, store: NeighbourStore, fingerprint: reuse.Fingerprint
    ) -> Choice:
        job, truth = inputs.job, inputs.labels.train
        if not job.is_tuned or truth is None:
            return Choice(
                inputs.k, job.vote.threshold if isinstance(job.vote.threshold, float) else 0.5
            )
        with self.runner.observer.stage("tune"):
            if job.test:
                store, truth = self._search_training_rows(inputs, fingerprint)
            return choose(inputs, store, truth, self.runner)

    def _search_training_rows(
        self, inputs: Inputs, fingerprint: reuse.Fingerprint
    ) -> tuple[NeighbourStore, Any]:
        folder, (train, question) = self.folder, _held_out(inputs)
        recipe = files.digest([fingerprint, inputs.job.search.seed])
        queries, truth = tuning_queries(
            inputs, train, recipe, f"{folder.work}/sample.zarr", self.runner
        )
        places = f"{folder.work}/tuning.zarr", f"{folder.work}/tuning-checkpoints"
        store = NeighbourStore.open(*places) if folder.recall("tuning") == recipe else None
        if store and store.k < inputs.k:
            store = None
        k = store.k if store else inputs.k
        plan = plan_search(queries.rows, train.rows, k + 1, self.runner.workers, inputs.job.chunks)
        if store is None:
            folder.note(tuning=None)
            store = NeighbourStore.create(*places, len(queries), k, plan.test_chunk)
            folder.note(tuning=recipe)
        Search(queries, train, question, plan, store).run(self.runner)
        return store, truth

    def _heading(self, inputs: Inputs, k: int) -> dict[str, Any]:
        search = inputs.job.search
        return {
            "format": FORMAT,
            "rows": inputs.queries.rows,
            "k": k,
            "metric": search.metric,
            "ties": search.ties,
            "leave_one_out": inputs.test is None,
        }

    def _account(self, searched: Searched, started: float) -> dict[str, Any]:
        seconds = {**self.runner.observer.seconds, "total": time.perf_counter() - started}
        return {
            "kernel": self.folder.recall("kernel"),
            "chunks_searched": searched.chunks_searched,
            "chunks_reused": searched.chunks_reused,
            "timings": {name: round(value, 3) for name, value in seconds.items()},
            "version": version("knndist"),
        }


def _held_out(inputs: Inputs) -> tuple[Side, Question]:
    """The training rows, and the question for a search among themselves."""
    search, labels, features = inputs.job.search, inputs.labels, inputs.features
    train = Side.whole(
        features.held_out, inputs.train.name, labelled=labels.labelled, groups=labels.train_groups
    )
    return train, Question(inputs.k, features.metric, search.ties or "first", search.seed, True)
