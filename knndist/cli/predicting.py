"""`knndist predict` without --out, which prints the predictions and leaves nothing on disk."""

import shutil
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from knndist.cli.arguments import job_from
from knndist.cli.session import failures, importing, is_small_prediction, session
from knndist.errors import InputError


def print_predictions(flags: dict[str, Any]) -> None:
    with failures(resumable=False):
        if flags["as_json"]:
            raise InputError("--json prints the result of a run. Add --out, or drop it.")
        job = job_from(flags | {"default_out": "-"})
        job.check_unused(["output"], "the predictions are printed as CSV")
        with importing():
            from knndist.data.formats.batch import Request
            from knndist.data.in_memory import read_in_memory
            from knndist.model.loading import load_model
            from knndist.model.predictor import Predictor
            from knndist.model.settings import with_prediction_settings
            from knndist.voting.table import write_csv

        assert job.model is not None
        new = flags["test"]
        if new == "-" or is_small_prediction(job, flags):
            model = with_prediction_settings(load_model(job.model, job.moved_store), job)
            request = Request(new, model.job, model.train.schema)
            rows = read_in_memory(request, model.job.input.test_labels)
            _, tables = Predictor(model).on_shared_features(rows).predict(rows)
            with suppress(BrokenPipeError):  # A reader such as `head` may stop early.
                write_csv(sys.stdout.buffer, tables)
                sys.stdout.flush()
            return
    # A large source goes through a temporary run, which streams it.
    with TemporaryDirectory(prefix="knndist-") as folder:
        with session(flags | {"default_out": folder}) as (job, runner, _):
            from knndist.config.job import Output
            from knndist.runs.stages import run_job

            run_job(job.model_copy(update={"output": Output()}), runner)
        with Path(folder, "predictions.csv").open("rb") as table, suppress(BrokenPipeError):
            shutil.copyfileobj(table, sys.stdout.buffer)
