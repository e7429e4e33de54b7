"""The flags that several commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

Command = Callable[..., Any]
_COUNT = click.IntRange(min=1)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


def _key_option(flag: str, metavar: str, help: str, **more: Any) -> Callable[[Command], Command]:
    """Return a job key's flag. It keeps every value, so that two different ones can be refused."""
    return click.option(flag, metavar=metavar, help=help, multiple=True, **more)


setting = click.option(
    "--set", "overrides", metavar="SECTION.KEY=VALUE", multiple=True, help="Set any job key."
)
reading = _together(
    _key_option(
        "--label",
        "COLUMN",
        'The column to predict. A COLUMN is a name, a number from 1, "first" or "last".',
    ),
    _key_option("--id", "COLUMN", "The column that identifies each row in the results."),
    _key_option("--ignore", "COLUMN", "A column to leave out. Repeat the flag for more."),
    _key_option("--features", "COLUMN", "Use only these columns as features. Repeat for more."),
    _key_option("--text", "COLUMN", "The column of text whose words are the features."),
    setting,
)
searching = _together(
    _key_option("-k", "K", 'The number of neighbors, or "auto" to choose it.  [default: 5]'),
    _key_option(
        "--radius", "R", "Take all rows within this distance, and at most K if -k is given."
    ),
    _key_option("--metric", "NAME", "The distance, such as euclidean, cosine or jaccard."),
    _key_option(
        "--scale", "NAME", "How to scale columns: auto, none, standard or range.  [default: auto]"
    ),
    reading,
)
voting = _together(
    _key_option("--positive", "CLASS", "The class to detect, against all the others."),
    _key_option(
        "--weights",
        "NAME",
        "How to weight the neighbors' votes: uniform, distance, gaussian or softmax.  "
        "[default: uniform]",
    ),
    _key_option(
        "--threshold",
        "SHARE",
        "Predict the positive class above this share of the votes.  [default: 0.5]",
    ),
    _key_option(
        "--max-false-alarm",
        "RATE",
        "Choose the threshold so that at most this share of negatives is called positive.",
        type=click.FloatRange(0, 1),
    ),
)
overwriting = click.option(
    "--overwrite",
    is_flag=True,
    help="Read the inputs again, and replace results that came from other data or settings.",
)
printing = click.option(
    "--json", "as_json", is_flag=True, help="Print the result as one JSON object."
)
placing = _together(
    click.option("--workers", type=_COUNT, metavar="N", help="The number of worker processes."),
    click.option("--threads", type=_COUNT, metavar="N", help="Threads for each worker."),
    click.option("--memory", metavar="SIZE", help="Memory for each worker, such as 4GB."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="Find the scheduler in this file."),
    click.option(
        "--cluster",
        type=click.Choice(["slurm", "srun"]),
        help="Submit Slurm jobs for the workers, or start them on this Slurm job's nodes.",
    ),
    click.option(
        "--dashboard",
        metavar="[HOST:]PORT",
        help='Where to serve the Dask dashboard, or "off".  [default: 127.0.0.1:8787]',
    ),
    click.option(
        "--performance-report",
        type=click.Path(dir_okay=False, writable=True),
        metavar="FILE",
        help="Save Dask's performance report, as one HTML file.",
    ),
)
chunking = _together(
    _key_option("--train-chunk", "ROWS", "Override the planned training chunk size.", type=_COUNT),
    _key_option("--test-chunk", "ROWS", "Override the planned test chunk size.", type=_COUNT),
)
running = _together(printing, placing, chunking)
sources = _together(
    click.argument("train"),
    click.argument("test", required=False),
    _key_option("--out", "RUN", "The folder for the results.", required=True),
)
out = _key_option("--out", "RUN", "The folder for the results, in place of a job file's own.")
sources_or_job = _together(
    click.argument("train_or_job", metavar="TRAIN|JOB.toml"),
    click.argument("test", required=False),
    out,
)
training = _together(
    click.argument("train_or_job", metavar="TRAIN|JOB.toml"),
    _key_option("--out", "MODEL", "The folder for the model.", required=True),
)
predicting = _together(
    click.argument("model"),
    click.argument("test", metavar="NEW"),
    _key_option("--out", "RUN", "Keep the results in this folder, and print a summary."),
    _key_option("--id", "COLUMN", "The column that identifies each row in the results."),
    _key_option("-k", "K", "The number of neighbors, in place of the model's."),
    _key_option("--threshold", "SHARE", "The threshold, in place of the model's."),
    click.option(
        "--train", metavar="STORE", help="The new place of the Zarr store that MODEL refers to."
    ),
    setting,
)
