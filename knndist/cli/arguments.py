"""From a command's arguments and flags to its job."""

from collections.abc import Iterator
from typing import Any

from knndist.config.flags import JOB_KEYS
from knndist.config.job import Job
from knndist.config.overrides import Override, parse_overrides, toml_value
from knndist.errors import InputError

_ARGUMENT_KEYS = {
    "train": "train",
    "test": "test",
    "store": "out",
    "command": "command",
    "model": "model",
}


def job_from(flags: dict[str, Any]) -> Job:
    """Return the job that click's parameters describe, with or without a job file."""
    if (first := flags.get("train_or_job")) is not None:
        flags = flags | {"job_file" if first.lower().endswith(".toml") else "train": first}
    overrides = parse_overrides(_overrides(flags), Job)
    if "job_file" in flags:
        if flags.get("test") is not None:
            raise InputError(
                f"{flags['job_file']} is a job file, which names its own sets. "
                f"To use another test set, write --set test={flags['test']}."
            )
        if flags["ignore"]:
            # Replacing the file's list would turn its ignored columns back into features.
            others = _overrides(flags | {"ignore": ()})
            ignored = Job.from_file(flags["job_file"], others).input.ignore
            overrides.insert(0, Override("input.ignore", list(ignored), flags["job_file"]))
        return Job.from_file(flags["job_file"], overrides)
    if "default_out" not in flags and all(override.key != "out" for override in overrides):
        raise InputError("there is no folder for the results. Name one with --out.")
    job = Job.from_overrides(overrides, {"out": flags.get("default_out")})
    if "store" in flags:
        job.check_unused(["test", "command"], "ingest only converts one source")
    return job


def _overrides(flags: dict[str, Any]) -> Iterator[str | Override]:
    for name, key in _ARGUMENT_KEYS.items():
        if flags.get(name) is not None:
            yield Override(key, flags[name], flags[name])
    for flag, key in JOB_KEYS.items():
        for typed in flags.get(flag.lstrip("-").replace("-", "_"), ()):
            yield Override(key, _value(flag, typed), f"{flag} {typed}")
    yield from flags["overrides"]


def _value(flag: str, typed: Any) -> Any:
    """Return a flag's value. Names stay as they were typed, even if they look like numbers."""
    if flag == "--max-false-alarm":
        return {"max_false_alarm": typed}
    return toml_value(typed) if flag in ("-k", "--radius", "--threshold") else typed
