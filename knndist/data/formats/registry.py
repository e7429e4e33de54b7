"""Which reader takes a source. Each is imported only if it does, as their libraries are slow."""

import re
from collections.abc import Sequence
from dataclasses import replace

from knndist.data import sources
from knndist.data.formats.batch import Batches, Request
from knndist.errors import InputError, quoted_list

_FORMATS = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".psv"], "delimited"),
    **dict.fromkeys([".parquet", ".pq"], "parquet"),
    **dict.fromkeys([".svm", ".libsvm", ".svmlight"], "svmlight"),
    ".arff": "arff",
}
_UNREAD = {".xlsx", ".xls", ".ods", ".json", ".jsonl", ".feather", ".mat", ".pkl", ".pickle", ".pt"}

_ARFF = re.compile(rb"(\s|%.*)*+@relation\s", re.IGNORECASE)
_SVMLIGHT = re.compile(rb"\s*([^\s:]+)?(\s*\b(qid|\d+):[-+.\w]+)*+\s*")


def read(request: Request) -> Batches:
    parts = sources.parts(request.source)
    kind = _format(parts, request)
    if kind == "documents":
        from knndist.data.formats.mail import reader as documents

        return documents.read(request)
    if kind == "svmlight":
        from knndist.data.formats import svmlight

        return svmlight.read(parts, request)
    if kind == "arff":
        from knndist.data.formats import arff

        return arff.read(parts, request)

    from knndist.data.formats.csv import reader as delimited
    from knndist.data.formats.table import reader as table

    if kind == "parquet":
        from knndist.data.formats import parquet

        return table.read_table(parts, parquet.open_table, request)
    if request.source == sources.DIGITS:
        request = _with_input(request, label=request.job.input.label or "last", header=False)
    return table.read_table(parts, delimited.open_table, request)


def _with_input(request: Request, **settings: object) -> Request:
    job = request.job
    changed = job.model_copy(update={"input": job.input.model_copy(update=settings)})
    return replace(request, job=changed)


def _format(parts: Sequence[str], request: Request) -> str:
    suffixes = {sources.suffix(part) for part in parts}
    kinds = {_FORMATS.get(suffix) for suffix in suffixes}
    if len(kinds) == 1 and (kind := next(iter(kinds))):
        return kind
    if suffixes <= _UNREAD:
        raise InputError(
            f"{request.source}: knndist does not read {min(suffixes)} files. "
            "Save the data as CSV, Parquet, .npy or Zarr."
        )

    if _follows_documents(request):
        return "documents"  # as the training set is: any text with commas may look like a table

    if len(parts) == 1 and (shown := _format_by_content(parts[0])) != "delimited":
        return shown

    from knndist.data.formats.mail import reader as documents

    if (
        request.job.input.separator is None
        and request.job.input.text is None
        and documents.claims(request.source)
    ):
        return "documents"
    if len({re.sub(r"\d+", "", suffix) for suffix in suffixes}) > 1:
        raise InputError(
            f"{request.source} holds files of several kinds: {quoted_list(sorted(suffixes))}. "
            "Name one file, or give a pattern such as folder/*.csv."
        )
    return _format_by_content(parts[0])


def _follows_documents(request: Request) -> bool:
    like = request.like
    return bool(like and like.kind == "words" and not (like.heading or request.job.input.text))


def _format_by_content(url: str) -> str:
    with sources.opened(url) as file:
        start, is_cut = file.read(1 << 16), bool(file.read(1))
    start = start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
    if start.startswith(b"PAR1"):
        return "parquet"
    if _ARFF.match(start):
        return "arff"
    rows = [row.partition(b"#")[0] for row in start.splitlines()]
    if is_cut:
        rows = rows[:-1] or [row.rpartition(b" ")[0] for row in rows]
    rows = rows[:20]
    paired = [row for row in rows if b":" in row and _SVMLIGHT.fullmatch(row)]
    return "svmlight" if 2 * len(paired) > sum(b" " in row.strip() for row in rows) else "delimited"
