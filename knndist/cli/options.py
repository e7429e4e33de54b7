"""The flags that several commands share."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import click

Command = Callable[..., Any]
_COUNT = click.IntRange(min=1)


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: reduce(lambda inner, option: option(inner), reversed(options), command)


JOB_KEYS = {
    "out": "out",
    "k": "search.k",
    "label": "input.label",
    "metric": "search.metric",
    "threshold": "vote.threshold",
    "train_chunk": "chunks.train",
    "test_chunk": "chunks.test",
}
"""The job key that each flag sets."""

reading = _together(
    click.option("--label", metavar="COLUMN", help='A name, a number from 1, "first" or "last".'),
    click.option(
        "--set", "overrides", metavar="SECTION.KEY=VALUE", multiple=True, help="Any job key."
    ),
)
searching = _together(
    click.option("-k", metavar="K", help='How many neighbours, or "auto".  [default: 5]'),
    click.option("--metric", metavar="NAME", help="Such as euclidean, cosine or jaccard."),
    reading,
)
voting = click.option(
    "--threshold", metavar="T", help="Positive above this share of the votes.  [default: 0.5]"
)
overwriting = click.option(
    "--overwrite", is_flag=True, help="Give up neighbours that RUN holds from another search."
)
printing = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
placing = _together(
    click.option("--workers", type=_COUNT, metavar="N", help="How many worker processes."),
    click.option("--threads", type=_COUNT, metavar="N", help="Threads for each worker."),
    click.option("--memory", metavar="SIZE", help="Memory for each worker, such as 4GB."),
    click.option("--scheduler", metavar="ADDRESS", help="Use a running Dask scheduler."),
    click.option("--scheduler-file", metavar="FILE", help="The same, from its scheduler file."),
    click.option(
        "--cluster",
        type=click.Choice(["slurm", "srun"]),
        help="Submit Slurm jobs for the workers, or start them on this Slurm job's nodes.",
    ),
    click.option("--dashboard", metavar="[HOST:]PORT", help='Or "off".  [default: 127.0.0.1:8787]'),
    click.option(
        "--performance-report",
        type=click.Path(dir_okay=False, writable=True),
        metavar="FILE",
        help="Save Dask's performance report, as one HTML file.",
    ),
)
chunking = _together(
    click.option("--train-chunk", type=_COUNT, metavar="ROWS", help="For experts."),
    click.option("--test-chunk", type=_COUNT, metavar="ROWS", help="For experts."),
)
running = _together(printing, placing, chunking)
sources = _together(
    click.argument("train"),
    click.argument("test", required=False),
    click.option("--out", metavar="RUN", required=True, help="The folder for the results."),
)
elsewhere = click.option("--out", metavar="RUN", help="In place of the job's own folder.")
