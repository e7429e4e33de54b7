"""The commands. They import the stages only when called, so that --help is instant."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from knndist.cli import options


class _Program(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Keep the arguments as typed, so that an error can suggest a corrected command."""
        ctx.meta["arguments"] = tuple(args)
        return super().parse_args(ctx, args)

    def __call__(self, *arguments: Any, **settings: Any) -> None:
        """Run a command, then exit without waiting for Python's slow teardown."""
        # Looking for pydantic's plugins reads the metadata of every installed package.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
        try:
            self.main(*arguments, **settings)
        except SystemExit as end:
            if sys.gettrace() or sys.getprofile():  # A profiler or debugger has yet to report.
                raise
            with suppress(OSError):
                sys.stdout.flush()
                os._exit(int(end.code or 0))
            raise


@click.group(
    cls=_Program,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="knndist")
def main() -> None:
    """Exact k-nearest-neighbor classification, on a laptop or a cluster.

    Try: knndist classify example:digits --out run
    """


@main.command()
@options.sources
@options.searching
@options.voting
@options.overwriting
@options.running
def classify(**flags: Any) -> None:
    """Classify TEST by its neighbors in TRAIN, and score the result.

    Without TEST, each training row is classified from the others. Run again with the same RUN to
    resume, or to vote with another threshold or a smaller k.
    """
    _run(flags)


@main.command()
@options.training
@options.searching
@options.voting
@options.overwriting
@options.running
def fit(**flags: Any) -> None:
    """Learn from TRAIN once, and save a model for predict.

    It takes the flags of classify, or a job file. The model holds all that it needs, so it can be
    moved. Run it again after TRAIN has gained rows.
    """
    from knndist.cli.session import session

    with session(flags) as (job, runner, show):
        from knndist.report.summary import fit_summary
        from knndist.runs.fit import fit_job

        show(fit_job(job, runner, overwrite=flags["overwrite"]), fit_summary)


@main.command()
@options.predicting
@options.overwriting
@options.running
def predict(**flags: Any) -> None:
    """Predict the rows of NEW with a MODEL from fit, or with a finished classify run.

    The predictions are printed as CSV. NEW may be - for one mail or one table on standard input.
    With --out, it is a run like any other: distributed, resumable, and scored if NEW has labels.
    """
    flags["train"] = flags["train"] or flags["model"]
    if any(out.lower().endswith(".csv") and not Path(out).is_dir() for out in flags["out"]):
        raise click.UsageError(
            "--out names a folder. For one CSV file, leave it out and redirect the output: "
            "knndist predict MODEL NEW > FILE.csv"
        )
    if flags["out"]:
        _run(flags)
    else:
        from knndist.cli.predicting import print_predictions

        print_predictions(flags)


@main.command()
@options.sources
@options.searching
@options.overwriting
@options.running
def search(**flags: Any) -> None:
    """Find the nearest neighbors without voting. No labels are needed."""
    _run(flags | {"command": "search"})


@main.command()
@click.argument("job_file", metavar="JOB.toml")
@options.out
@options.searching
@options.voting
@options.overwriting
@options.running
def run(**flags: Any) -> None:
    """Run a job file. Flags override its keys."""
    _run(flags)


@main.command()
@options.sources_or_job
@options.searching
@options.voting
@options.running
def plan(**flags: Any) -> None:
    """Check a job, and estimate its memory, disk and time.

    Give the arguments of classify, or a job file. The job is not run, so --out is optional.
    """
    from knndist.cli.session import session

    with session(flags | {"default_out": "run"}) as (job, runner, show):
        from knndist.analysis.forecast.command import describe
        from knndist.report.summary import plan_summary

        show(describe(job, runner), plan_summary)


@main.command()
@click.argument("train", metavar="SOURCE")
@click.argument("store")
@options.reading
@click.option("--overwrite", is_flag=True, help="Replace a STORE that holds another source.")
@click.option(
    "--append", is_flag=True, help="Add the files and mails that STORE does not hold yet."
)
@options.printing
@options.placing
def ingest(**flags: Any) -> None:
    """Convert SOURCE to a Zarr store, for later jobs to reuse."""
    from knndist.cli.session import session

    if flags["append"] and flags["overwrite"]:
        raise click.UsageError("--append keeps STORE and --overwrite replaces it. Give only one.")
    with session(flags) as (job, runner, show):
        from knndist.data.job_sources import ingest_source
        from knndist.report.summary import ingest_summary

        result = ingest_source(job, runner, overwrite=flags["overwrite"], append=flags["append"])
        show(result, ingest_summary)


@main.command()
@options.sources_or_job
@options.searching
@options.voting
@options.overwriting
@options.running
def compare(**flags: Any) -> None:
    """Compare k-NN, at its best k, with four logistic models.

    Give the arguments of classify, or a job file. With more than two classes, add --positive.
    """
    from knndist.cli.session import session

    with session(flags | {"command": "classify"}) as (job, runner, show):
        from knndist.analysis.compare.command import compare_models
        from knndist.cli.comparison import compare_summary

        result = compare_models(job, runner, overwrite=flags["overwrite"])
        show(result.as_json(), lambda *_: compare_summary(result, job))


@main.command()
@options.sources_or_job
@options.searching
@options.voting
@options.overwriting
@options.running
def diagnose(**flags: Any) -> None:
    """Check whether k-NN suits the training set, and give advice.

    It measures how well distances separate the rows, what a projection would cost, and whether one
    class lies inside another. Give the arguments of classify, or a job file.
    """
    from knndist.cli.session import session

    with session(flags) as (job, runner, show):
        from knndist.analysis.diagnose.command import diagnose_data
        from knndist.cli.diagnosis import diagnose_summary

        result = diagnose_data(job, runner, overwrite=flags["overwrite"])
        show(result.as_json(), lambda *_: diagnose_summary(result, job))


@main.command()
@click.argument("folder", metavar="RUN")
@click.option("--features", nargs=2, metavar="X Y", help="Draw decision regions over two columns.")
def report(folder: str, features: tuple[str, str] | None) -> None:
    """Write RUN/report.html, a single page that works offline."""
    from knndist.cli.session import failures

    with failures():
        from knndist.report.command import write_report
        from knndist.report.terminal import printable

        print(printable(write_report(folder, features)))


@main.command()
@click.argument("folder", metavar="RUN")
@click.argument("name", metavar="ID")
@click.option("--row", "by_number", is_flag=True, help="Take ID as a row number, never as an id.")
@options.printing
def explain(folder: str, name: str, by_number: bool, as_json: bool) -> None:
    """Show why a row of RUN got its prediction.

    ID is the row's id, a mail's Message-ID, or else a row number from 0.
    """
    from knndist.cli.session import failures

    with failures():
        from knndist.cli.explanation import explanation_summary
        from knndist.evaluation.records import to_json
        from knndist.runs.explain import explain

        found = explain(folder, name, by_number=by_number)
    print(json.dumps(to_json(found)) if as_json else explanation_summary(found))


@main.command()
@click.argument("folder", metavar="RUN")
@click.argument("target", metavar="FILE")
@click.option("--suspects", is_flag=True, help="Write all rows with a suspect label instead.")
@click.option("--overwrite", is_flag=True, help="Replace FILE if it exists.")
@click.option("--memory", metavar="SIZE", help="Accepted for scripts; an export needs under 1 GB.")
def export(folder: str, target: str, suspects: bool, overwrite: bool, memory: str | None) -> None:
    """Write the neighbors of RUN to FILE, whose suffix gives the format.

    .parquet and .csv hold a table with ids and labels, .npz a SciPy CSR matrix of the distances,
    and .ivecs the ground truth for an approximate index.
    """
    from knndist.cli.session import failures

    with failures():
        from knndist.report.terminal import printable
        from knndist.runs.export import export

        export(folder, target, suspects=suspects, overwrite=overwrite)
        print(printable(target))


@main.command()
@click.argument("folder", metavar="RUN")
@options.printing
def status(folder: str, as_json: bool) -> None:
    """Show the state and the progress of the job in RUN."""
    from knndist.cli.session import failures

    with failures():
        from knndist.cli.status import status_summary
        from knndist.cluster.status import status_of

        found = status_of(folder)
        print(json.dumps(found) if as_json else status_summary(found))


def _run(flags: dict[str, Any]) -> None:
    from knndist.cli.session import session

    with session(flags) as (job, runner, show):
        from knndist.model.from_run import read_run
        from knndist.model.workspace import GivenSet
        from knndist.report.summary import run_summary
        from knndist.runs.stages import run_job
        from knndist.storage.run_folder import RunFolder

        given = {"test": GivenSet(None, None)} if job.test == "-" else {}
        result = run_job(job, runner, overwrite=flags["overwrite"], given=given)
        if job.model:  # The summary shows the model's settings, which the run has recorded.
            job = read_run(RunFolder(job.out))[0].model_copy(update={"out": job.out})
        show(result, lambda *_: run_summary(result, job))
