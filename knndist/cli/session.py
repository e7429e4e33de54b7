"""From flags to a job and a runner, and from failures to one message and an exit status."""

import gc
import json
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NoReturn

from knndist.cli.options import JOB_KEYS
from knndist.cli.progress import display
from knndist.cli.figures import printable
from knndist.errors import InputError, KnndistError, redacted
from knndist.job import Job, overridden

if TYPE_CHECKING:
    from knndist.pipeline.runner import Runner

Result = dict[str, Any]
Summary = Callable[[Result, Job], str]

_RESUME = "The same command goes on from the last checkpoint."


@contextmanager
def session(
    flags: dict[str, Any],
) -> Iterator[tuple[Job, "Runner", Callable[[Result, Summary], None]]]:
    outputs: list[str] = []
    with failures():
        job = _job(flags)
        from knndist.pipeline.cluster import Resources
        from knndist.pipeline.runner import Runner

        def show(result: Result, summary: Summary) -> None:
            as_json = flags["as_json"]
            outputs.append(
                json.dumps(result) if as_json else printable(redacted(summary(result, job)))
            )

        resources = Resources(**{field.name: flags[field.name] for field in fields(Resources)})
        with display() as observer, closing(Runner(resources, observer)) as runner:
            yield job, runner, show
    print(*outputs)


@contextmanager
def failures() -> Iterator[None]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    gc.set_threshold(100_000)  # by default, much of the imports' time goes to collecting
    warnings.filterwarnings("ignore", "Port .* is already in use")
    try:
        yield
    except InputError as error:
        _fail(2, str(error))
    except KeyboardInterrupt:
        _fail(1, f"interrupted. {_RESUME}")
    except (KnndistError, OSError, MemoryError) as error:
        _fail(1, f"{str(error).rstrip('.') or 'out of memory'}. {_RESUME}")
    except Exception:
        _fail(1, f"knndist failed unexpectedly. {_RESUME}\n{traceback.format_exc()}")


def _job(flags: dict[str, Any]) -> Job:
    given = {key: flags[flag] for flag, key in JOB_KEYS.items() if flags.get(flag) is not None}
    verbatim = ("out", "input.label")
    overrides = [
        f"{key}={json.dumps(value, ensure_ascii=False) if key in verbatim else value}"
        for key, value in given.items()
    ]
    overrides += flags["overrides"]
    if "job_file" in flags:
        return Job.from_file(flags["job_file"], overrides)
    settings = {key: flags[key] for key in ("train", "test", "command") if key in flags}
    return Job.checked(overridden(settings, overrides))


def _fail(status: int, message: str) -> NoReturn:
    print(f"error: {printable(redacted(message))}", file=sys.stderr)
    sys.exit(status)
