"""Mail and plain text, from a folder, a tar archive, an mbox, a Maildir, one file or a list."""

from collections.abc import Iterable, Iterator, Sequence
from email.message import Message
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from knndist.data.archives import READ_ERRORS, File, all_files, unpacked
from knndist.data.formats.batch import Batches, Request
from knndist.data.formats.mail import messages
from knndist.data.formats.mail.detection import is_named_as_data
from knndist.data.formats.mail.folders import is_mbox, labeled
from knndist.data.formats.words import Document, DocumentBatch, count_words
from knndist.data.schema import Role
from knndist.data.sources import EmptySourceError
from knndist.data.text import charsets
from knndist.errors import InputError

BATCH_BYTES = 2 * 2**20
BATCH_ROWS = 4096

Content = bytes | str | InputError
"""A document as it is stored, a text that is decoded already, or the reason why reading failed."""


class _Entry(NamedTuple):
    content: Content
    id: str = ""
    label: str = ""


def read(request: Request) -> Batches:
    """Yield a row for each document, in path order. Its name is its id and its folder its label."""
    with all_files(request.source) as found:
        files = labeled(found, request.source)
        _refuse_other_content([file for file, _ in files], request.source)
        roles: dict[Role, str] = {"id": "file"}
        if any(label for _, label in files):
            roles["label"] = "folder"
        entries = (entry for file, label in files for entry in _entries(file, label, len(files)))
        schema = yield from _count(entries, list(roles), request)
    notes = schema.notes
    if "label" in roles and (loose := [_name(file) for file, label in files if not label]):
        notes += (f"{len(loose):,} files, such as {loose[0]}, lie in no class's folder.",)
    return schema.model_copy(update={"roles": roles, "notes": notes})


def read_list(documents: Iterable[object], request: Request) -> Batches:
    """Yield a row for each string, bytes object or `email` message, read as its file would be."""
    entries = (_Entry(_content(one, row, request.source)) for row, one in enumerate(documents))
    return _count(entries, [], request)


def _content(document: object, row: int, source: str) -> Content:
    if isinstance(document, Message):
        try:
            return document.as_bytes()
        except UnicodeError:  # It was parsed from a string that has more than ASCII.
            return document.as_string()
    if not isinstance(document, str | bytes):
        raise InputError(
            f"{source}, row {row}: {document!r:.60} is not a text or a mail. "
            'Give "" for a missing text.'
        )
    return document


def _count(entries: Iterable[_Entry], roles: Sequence[Role], request: Request) -> Batches:
    encoding = request.job.input.encoding
    is_table_text = bool(request.like and request.like.heading)
    parse = partial(_parse, encoding and charsets.checked(encoding), is_table_text)
    batches = _batches(entries, roles, request)
    schema = yield from count_words(batches, request, parse, messages.DETAIL_HEADERS.keys())
    if request.like and request.like.has_mail:  # A model's predictions keep their columns.
        return schema.model_copy(update={"has_mail": True})
    return schema


def _refuse_other_content(files: list[File], source: str) -> None:
    if not files:
        raise EmptySourceError(f"{source} holds no mail or text. Check the path.")
    tables = [file for file in files if is_named_as_data(file.path[-1])]
    if 2 * len(tables) > len(files):
        raise InputError(
            f"{source} holds tables, such as {_name(tables[0])}, and only mail and text are read "
            "from an archive. Unpack it and give the table."
        )


def _batches(
    entries: Iterable[_Entry], roles: Sequence[Role], request: Request
) -> Iterator[DocumentBatch]:
    """Group the documents that `request.skip` leaves, within BATCH_ROWS and BATCH_BYTES."""
    hashed = ((entry, _hash(entry)) for entry in entries)
    if skip := request.skip:
        hashed = ((one, digest) for one, digest in hashed if not skip(digest, one.label, one.id))
    while True:
        batch, hashes, size = [], [], 0
        for entry, digest in islice(hashed, BATCH_ROWS):
            batch.append(entry)
            hashes.append(digest)
            size += 0 if isinstance(entry.content, InputError) else len(entry.content)
            if size >= BATCH_BYTES:
                break
        if not batch:
            return
        columns = {role: np.array([getattr(one, role) for one in batch], object) for role in roles}
        details = {"content_hash": np.array(hashes, object)}
        yield DocumentBatch([entry.content for entry in batch], columns, details)


def _hash(entry: _Entry) -> str:
    """Return the content hash. Unreadable files have no content, so their names stand for it."""
    content = f"\0{entry.id}" if isinstance(entry.content, InputError) else entry.content
    return messages.content_hash(_encoded(content) if isinstance(content, str) else content)


def _entries(file: File, label: str, file_count: int) -> Iterator[_Entry]:
    """Yield the documents of a file. The mails of an mbox are named `inbox#1`, `inbox#2`, …"""
    name, label, contents = _name(file), _printable(label), _contents(file)
    first = list(islice(contents, 2))
    if first == [b""] and (file_count == 1 or is_mbox(file)):
        return  # An empty mailbox holds no mail.
    if len(first) == 1:
        yield _Entry(first[0], name, label)
        return
    for number, content in enumerate(chain(first, contents), 1):
        yield _Entry(content, f"{name}#{number}", label)


def _contents(file: File) -> Iterator[Content]:
    try:
        with unpacked(file) as content:
            yield from messages.split_mbox(content)
    except READ_ERRORS as error:
        yield InputError(f"reading it failed ({getattr(error, 'strerror', None) or error})")


def _parse(encoding: str | None, is_table_text: bool, content: Content) -> Document:
    """Parse a document. A text that stands for a table's cell is never taken for a mail."""
    if isinstance(content, InputError):
        raise content
    if isinstance(content, str):
        return Document(content) if is_table_text else messages.parse(_encoded(content), "utf-8")
    return messages.parse(content, encoding)


def _name(file: File) -> str:
    return _printable("/".join(file.path))


def _printable(name: str) -> str:
    """Escape what is not valid text, which a file's name may hold."""
    return _encoded(name).decode()


def _encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
