"""Keys that would have no effect on a job. `Job.check_unused` refuses them, or logs a note."""

from knndist.config.job import Job
from knndist.data import sources
from knndist.data.formats import registry
from knndist.data.formats.batch import Request
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.storage import trees

_COLUMN_KEYS = ("id", "ignore", "keep", "categorical", "text", "features")


def check_job_keys(job: Job) -> None:
    """Check the keys that the job's other settings leave unused."""
    if job.command == "search":
        job.check_unused(["vote", "output", "input.classes"], "search does not vote")
    elif job.vote.task == "regression":
        job.check_unused(["input.classes"], "a regression has no classes")
    if job.text.vocabulary:
        job.check_unused(["text.min_count"], "text.vocabulary lists the words")


def check_reading_keys(schema: Schema, request: Request) -> None:
    """Check the keys that neither set uses. It does nothing until the last set has been read."""
    job = request.job
    if job.model or not job.keys_set("input") or (job.test and request.like is None):
        return
    unused = _unused_by(request.source, schema, job)
    if request.like is not None:
        train = job.train if isinstance(job.train, str) else job.train[0]
        by_train = _unused_by(train, request.like, job)
        unused = {key: reason for key, reason in by_train.items() if key in unused}
    for reason in dict.fromkeys(unused.values()):
        job.check_unused([f"input.{key}" for key in unused if unused[key] == reason], reason)


def _unused_by(source: str, schema: Schema, job: Job) -> dict[str, str]:
    """Return the keys of `[input]` that do not apply to this source, each with the reason."""
    try:
        urls = sources.matches(source)
    except InputError:  # The rows were given in memory, or a model has outlived its files.
        return {}
    is_zarr = any(map(trees.is_zarr, urls))
    unused = {}
    if not is_zarr and ".zip" not in map(sources.compression, urls):
        unused["missing_chunks"] = f"{source} is not a Zarr store"
    format_keys = {key for entry in registry.FORMATS for key in getattr(entry, "keys", ())}
    formats = {registry.by_name(url) for url in urls}
    if schema.kind == "words" and not schema.heading:
        keys = [*_COLUMN_KEYS, *format_keys, "date_order", "decimal"]
        reason = "holds mail or texts, which have no columns"
    elif is_zarr or all(isinstance(entry, registry.ArrayFormat) for entry in formats):
        has_text_files = job.input.train_labels or job.input.test_labels or job.text.vocabulary
        used = {"text": schema.text, "keep": schema.heading, "encoding": has_text_files}
        keys = [*format_keys, "date_order", *(key for key in used if not used[key])]
        reason = "holds arrays, which are used as they are"
    elif None not in formats:
        keys = [*format_keys.difference(*(getattr(entry, "keys", ()) for entry in formats))]
        reason = "is in a format that does not need it"
    else:
        return unused
    return unused | dict.fromkeys(sorted(keys), f"{source} {reason}")
