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
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

import click

from knndist.cli.arguments import job_from
from knndist.cli.figures import Result, printable, wrapped
from knndist.cli.progress import display
from knndist.cluster.observer import STOP_SIGNALS
from knndist.config.job import Job
from knndist.errors import InputError, KnndistError, redacted

if TYPE_CHECKING:
    from knndist.cluster.runner import Runner

Summary = Callable[[Result, Job], str]

RESUME = "The same command goes on from the last checkpoint."
GRACE_SECONDS = 15
"""For stopping in order. Slurm and Kubernetes allow 30 before they kill."""


@contextmanager
def session(
    flags: dict[str, Any],
) -> Iterator[tuple[Job, "Runner", Callable[[Result, Summary], None]]]:
    outputs: list[str] = []
    with failures():
        job = job_from(flags)
        with _importing():
            import_module("knndist.runs.stages")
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
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would repeat our message
        resources = Resources(**{field.name: flags.get(field.name) for field in fields(Resources)})
        with closing(Runner(resources)) as runner:
            runner.stand_by(many_processes=may_be_text(job))
            with display() as runner.observer:
                check_job_keys(job)
                yield job, runner, show
            runner.save_report()
    print(*outputs)


@contextmanager
def _importing() -> Iterator[None]:
    """Keep the garbage collector from scanning imported modules, here and in forked workers."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()


@contextmanager
def failures() -> Iterator[None]:
    gc.set_threshold(100_000)  # graphs and parsers make many objects, and few cycles
    warnings.filterwarnings("ignore", "Port .* is already in use")
    try:
        with _stoppable():
            yield
    except InputError as error:
        _fail(2, _with_suggested_command(error))
    except KeyboardInterrupt as stop:
        _fail(1, _interrupted(str(stop)))
    except (KnndistError, OSError, MemoryError) as error:
        _fail(1, f"{str(error).rstrip('.') or 'out of memory'}. {RESUME}")
    except Exception:
        _fail(1, f"knndist failed unexpectedly. {RESUME}\n{traceback.format_exc()}")


@contextmanager
def _stoppable() -> Iterator[None]:
    """Every stop signal unwinds the job as Ctrl-C does. One that nohup ignores stays ignored."""
    heeded = [name for name in STOP_SIGNALS if signal.getsignal(name) != signal.SIG_IGN]

    def stop(number: int, frame: object) -> NoReturn:
        for name in heeded:  # batch systems repeat themselves; only a second Ctrl-C means haste
            signal.signal(name, signal.SIG_DFL if name == signal.SIGINT else signal.SIG_IGN)
        cause = "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
        deadline = threading.Timer(GRACE_SECONDS, _give_up, [cause])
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


def _give_up(cause: str) -> None:
    _tell(_interrupted(cause))
    os._exit(1)


def _interrupted(cause: str) -> str:
    return f"interrupted by {cause}. {RESUME}" if cause else f"interrupted. {RESUME}"


def _with_suggested_command(error: InputError) -> str:
    """The message and, if the error knows flags that would settle it, the command to paste."""
    flags = getattr(error, "flags", ())
    if not flags:
        return str(error)
    arguments = map(redacted, click.get_current_context().meta["arguments"])
    return f"{error}\n  {shlex.join(['knndist', *arguments, *flags])}"


def _fail(status: int, message: str) -> NoReturn:
    _tell(message)
    sys.exit(status)


def _tell(message: str) -> None:
    with suppress(OSError):  # after SIGHUP there is no terminal
        print(f"error: {printable(message)}", file=sys.stderr, flush=True)
