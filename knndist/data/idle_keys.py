"""Keys that would have no effect on a job. `Job.check_unused` refuses them, or logs a note."""

from knndist.config.job import Job
from knndist.data import sources
from knndist.data.formats import registry
from knndist.data.formats.batch import Request
from knndist.data.schema import Schema
from knndist.storage import trees

_SYNTAX_KEYS = ("input.header", "input.separator")
_PARSING_KEYS = (*_SYNTAX_KEYS, "input.date_order")
_COLUMN_KEYS = (
    "input.id", "input.ignore", "input.keep", "input.categorical", "input.text", "input.features",
)  # fmt: skip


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
        by_train = _unused_by(job.train, request.like, job)
        unused = {key: reason for key, reason in by_train.items() if key in unused}
    for reason in dict.fromkeys(unused.values()):
        job.check_unused([key for key in unused if unused[key] == reason], reason)


def _unused_by(source: str, schema: Schema, job: Job) -> dict[str, str]:
    """The keys that do not apply to this source, each with the reason."""
    places = sources.matches(source)
    formats = {registry.by_name(place) for place in places}
    is_zarr = any(map(trees.is_zarr, places))
    unused = {} if is_zarr else {"input.missing_chunks": f"{source} is not a Zarr store"}
    if schema.kind == "words" and not schema.heading:
        keys = [*_COLUMN_KEYS, *_PARSING_KEYS, "input.decimal"]
        return unused | dict.fromkeys(keys, f"{source} holds mail or texts, which have no columns")
    if is_zarr or all(isinstance(entry, registry.ArrayFormat) for entry in formats):
        keys = list(_PARSING_KEYS)
        if schema.text is None:
            keys.append("input.text")
        if not schema.heading:
            keys.append("input.keep")
        if not (job.input.train_labels or job.input.test_labels or job.text.vocabulary):
            keys.append("input.encoding")
        return unused | dict.fromkeys(keys, f"{source} holds arrays, which are used as they are")
    if None not in formats:
        used = {f"input.{key}" for entry in formats for key in getattr(entry, "keys", ())}
        keys = [key for key in _SYNTAX_KEYS if key not in used]
        return unused | dict.fromkeys(keys, f"{source} declares its own columns")
    return unused
