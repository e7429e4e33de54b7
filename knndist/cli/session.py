"""From flags to a job and a runner, and from failures to one message and an exit status."""

import gc
import json
import logging
import os
import shlex
import signal
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NoReturn

import click

from knndist.cli.arguments import job_from
from knndist.cluster.observer import STOP_SIGNALS
from knndist.config.job import Job
from knndist.errors import InputError, KnndistError, redacted
from knndist.report.progress import display
from knndist.report.terminal import Result, printable, wrapped

if TYPE_CHECKING:
    from knndist.cluster.runner import Runner

Summary = Callable[[Result, Job], str]

_SMALL_BYTES = 64 << 20
_CLUSTER_FLAGS = (
    *("workers", "threads", "memory", "scheduler", "scheduler_file"),
    *("cluster", "performance_report"),
)

RESUME = "The same command goes on from the last checkpoint."
GRACE_SECONDS = 15
"""The time allowed for an orderly stop. Slurm and Kubernetes kill after 30 seconds."""


@contextmanager
def session(
    flags: dict[str, Any],
) -> Iterator[tuple[Job, "Runner", Callable[[Result, Summary], None]]]:
    """Yield the job, a runner, and a function that prints a result once the runner is closed."""
    outputs: list[str] = []
    with failures():
        job = job_from(flags)
        with importing():
            import knndist.runs.stages  # noqa: F401
            from knndist.cluster.resources import Resources
            from knndist.cluster.runner import Runner
            from knndist.data.idle_keys import check_job_keys
            from knndist.data.job_sources import may_be_text
            from knndist.planning.memory import share_one_heap

        def show(result: Result, summary: Summary) -> None:
            if flags["as_json"]:
                outputs.append(json.dumps(result))
            else:
                outputs.append(wrapped(summary(result, job)))

        share_one_heap()
        # Dask would log the errors that this command reports itself.
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        resources = Resources(**{field.name: flags.get(field.name) for field in fields(Resources)})
        # Without resources, the runner uses this process's threads and starts no cluster.
        with closing(Runner(None if is_small_prediction(job, flags) else resources)) as runner:
            parsed = job.model_copy(update={"train": job.test}) if job.model else job
            runner.prefork(many_processes=may_be_text(parsed))
            with display() as runner.observer:
                check_job_keys(job)
                yield job, runner, show
            runner.save_report()
    for output in outputs:
        print(output)


def is_small_prediction(job: Job, flags: dict[str, Any]) -> bool:
    """Return whether the job predicts a small source, and no flag asks for a cluster."""
    from knndist.data.source_versions import as_sources, list_source

    if job.model is None or any(flags.get(name) for name in _CLUSTER_FLAGS):
        return False
    listings = (list_source(source) for source in as_sources(job.test) if source != "-")
    return sum(file.size or 0 for found in listings for file in found.values()) <= _SMALL_BYTES


@contextmanager
def importing() -> Iterator[None]:
    """Keep the garbage collector from scanning imported modules, here and in forked workers."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def failures(*, resumable: bool = True) -> Iterator[None]:
    """Turn a failure into one message and an exit status: 2 for bad input, and otherwise 1."""
    resume = f" {RESUME}" if resumable else ""
    gc.set_threshold(100_000)  # Graphs and parsers make many objects, but few cycles.
    warnings.filterwarnings("ignore", "Port .* is already in use")
    try:
        with _stoppable(resume):
            yield
    except InputError as error:
        _fail(2, _with_suggested_command(error))
    except KeyboardInterrupt as stop:
        _fail(1, _interrupted(str(stop)) + resume)
    except (KnndistError, OSError, MemoryError) as error:
        _fail(1, f"{str(error).rstrip('.') or 'out of memory'}.{resume}")
    except Exception:
        _fail(1, f"knndist failed unexpectedly.{resume}\n{traceback.format_exc()}")


@contextmanager
def _stoppable(resume: str) -> Iterator[None]:
    """Make every stop signal unwind the job as Ctrl-C does, unless nohup has it ignored."""
    heeded = [name for name in STOP_SIGNALS if signal.getsignal(name) != signal.SIG_IGN]

    def stop(number: int, frame: object) -> NoReturn:
        for name in heeded:  # Batch systems repeat signals, so only a second Ctrl-C kills.
            signal.signal(name, signal.SIG_DFL if name == signal.SIGINT else signal.SIG_IGN)
        cause = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
        deadline = threading.Timer(GRACE_SECONDS, _give_up, [_interrupted(cause) + resume])
        deadline.daemon = True
        deadline.start()
        raise KeyboardInterrupt(cause)

    before = {name: signal.signal(name, stop) for name in heeded}
    try:
        yield
    finally:
        for name, handler in before.items():
            if signal.getsignal(name) is stop:
                signal.signal(name, handler)


def _give_up(message: str) -> None:
    _tell(message)
    os._exit(1)


def _interrupted(cause: str) -> str:
    return f"interrupted by {cause}." if cause else "interrupted."


def _with_suggested_command(error: InputError) -> str:
    """Return the message and, if some flags would settle the error, the command to paste."""
    flags = getattr(error, "flags", ())
    if not flags:
        return str(error)
    arguments = map(redacted, click.get_current_context().meta["arguments"])
    return f"{error}\n  {shlex.join(['knndist', *arguments, *flags])}"


def _fail(status: int, message: str) -> NoReturn:
    _tell(message)
    sys.exit(status)


def _tell(message: str) -> None:
    with suppress(OSError):  # After SIGHUP there is no terminal.
        print(f"error: {printable(message)}", file=sys.stderr, flush=True)
