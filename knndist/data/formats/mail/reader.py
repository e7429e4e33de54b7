"""Mail and plain text, from a folder, a tar archive, an mbox, a Maildir or a single file."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice

import numpy as np

from knndist.data.archives import (
    READ_ERRORS,
    File,
    all_files,
    unpacked,
)
from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.mail import messages
from knndist.data.formats.mail.detection import is_named_as_data
from knndist.data.formats.mail.folders import labeled
from knndist.data.formats.words import Columns, count_parsed
from knndist.data.text import charsets
from knndist.errors import InputError

BATCH_BYTES = 2 * 2**20
BATCH_ROWS = 4096


Content = bytes | InputError
"""A document as it is stored, or why that could not be had."""


def read(request: Request) -> Batches:
    """A row for each document, in path order, with its name as id and its folder as label."""
    encoding = request.job.input.encoding
    parse = partial(_parse, encoding and charsets.checked(encoding))
    with all_files(request.source) as found:
        files = labeled(found, request.source)
        _refuse_other_content([file for file, _ in files], request.source)
        has_classes = any(label for _, label in files)
        schema = yield from count_parsed(parse, _parts(files, has_classes), request)
    notes = schema.notes
    if has_classes and (loose := [_name(file) for file, label in files if not label]):
        notes += (f"{len(loose):,} files, such as {loose[0]}, lie in no class's folder.",)
    roles = {"id": "file", "label": "folder"} if has_classes else {"id": "file"}
    return schema.model_copy(update={"roles": roles, "notes": notes})


def _refuse_other_content(files: list[File], source: str) -> None:
    if not files:
        raise InputError(f"{source} holds no mail or text. Check the path.")
    tables = [file for file in files if is_named_as_data(file.path[-1])]
    if 2 * len(tables) > len(files):
        raise InputError(
            f"{source} holds tables, such as {_name(tables[0])}, and only mail and text are read "
            "from an archive. Unpack it and give the table."
        )


def _parts(
    files: Iterable[tuple[File, str]], has_classes: bool
) -> Iterator[tuple[list[Content], Columns]]:
    documents = ((*found, label) for file, label in files for found in _documents(file))
    while True:
        part, size = [], 0
        for name, content, label in islice(documents, BATCH_ROWS):
            part.append((name, content, label))
            size += len(content) if isinstance(content, bytes) else 0
            if size >= BATCH_BYTES:
                break
        if not part:
            return
        names, contents, labels = zip(*part, strict=True)
        columns: Columns = {"id": np.array(names, dtype=object)}
        if has_classes:
            columns["label"] = np.array([_printable(label) for label in labels], dtype=object)
        yield list(contents), columns


def _documents(file: File) -> Iterator[tuple[str, Content]]:
    """The mails of an mbox are named `inbox#1`, `inbox#2` and so on."""
    name, contents = _name(file), _contents(file)
    first = list(islice(contents, 2))
    if len(first) == 1:
        yield name, first[0]
        return
    for number, content in enumerate(chain(first, contents), 1):
        yield f"{name}#{number}", content


def _contents(file: File) -> Iterator[Content]:
    try:
        with unpacked(file) as content:
            yield from messages.split_mbox(content)
    except READ_ERRORS as error:
        yield InputError(f"reading it failed ({getattr(error, 'strerror', None) or error})")


def _parse(encoding: str | None, content: Content) -> tuple[str, dict[str, str]]:
    if isinstance(content, InputError):
        raise content
    return messages.parse(content, encoding)


def _name(file: File) -> str:
    return _printable("/".join(file.path))


def _printable(name: str) -> str:
    """A file's name need not be valid text."""
    return name.encode(errors="backslashreplace").decode()
