"""Adding to a store what it does not hold yet. Files and mails are known by their content."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xxhash

from knndist.data import source_versions
from knndist.data.concatenation import Concatenation, Recode, blocks_of, holds_documents
from knndist.data.dataset_writer import StoreMetadata
from knndist.data.datasets import ArraySelection, Dataset
from knndist.data.formats.batch import Request
from knndist.data.sources import EmptySourceError
from knndist.errors import InputError, redacted
from knndist.rows.blocks import Array, LazyRows, load
from knndist.storage import files, versions

_SHARED_WORDS, _DIGEST_BYTES = 0.9, 16


@dataclass(frozen=True)
class Appended:
    """What an append did: the rows added, the files or mails skipped, and the mails relabeled."""

    rows: int
    skipped: int
    relabeled: int
    unlabeled: int = 0
    """The documents that came without a label to a store that has labels."""


class Part(NamedTuple):
    """What a store records of each file of a table or of arrays that it holds."""

    content: str
    size: int
    path: str
    """A digest of its path."""

    version: str
    """A digest of its metadata, so that an unchanged file is not read again."""


def describe_parts(request: Request, known: Sequence[Part] = ()) -> Iterator[tuple[str, Part]]:
    """Yield the URL of each file of a source, and what identifies it."""
    by_version = {part.version: part for part in known}
    within = _within_file(request)
    for url in source_versions.part_urls(request.source):
        listing = versions.list_files(url)
        version = files.digest([versions.version(listing), within])
        size, path = sum(file.size or 0 for file in listing.values()), files.absolute(url)
        part = by_version.get(version)
        yield (
            url,
            part
            or Part(_content(url, listing, within), size, files.digest([path, within]), version),
        )


def _within_file(request: Request) -> str:
    """Return which member or sheet of each file is read."""
    return f"{source_versions.part_within_archive(request.source)}:{request.job.input.sheet or ''}"


def _content(url: str, listing: versions.Listing, within: str, size: int | None = None) -> str:
    # The folders of a partitioned table, such as year=2024, hold values of its rows.
    values = [folder for folder in files.absolute(url).split("/")[:-1] if "=" in folder]
    hashes = {name: versions.content_hash(file, size) for name, file in listing.items()}
    return files.digest([values, within, hashes])


def add_new(
    whole: Concatenation,
    base: Dataset,
    held: StoreMetadata,
    requests: Sequence[Request],
    choice: ArraySelection,
) -> tuple[Appended, StoreMetadata]:
    """Add what is new in the sources to a store. Return the counts, and the metadata to record."""
    if holds_documents(base.schema):
        documents = _HeldDocuments(base, held.get("former_labels", {}))
        for request in requests:
            documents.source = request.source
            with suppress(EmptySourceError):  # A mailbox may be empty on some nights.
                whole.read(replace(request, skip=documents.skip), choice, documents.flag_new)
        labels = documents.new_labels()
        whole.writer.replace_texts("label", labels | documents.labels_of_added)
        whole.writer.replace_texts("content_hash", documents.learned_hashes)
        added = whole.writer.rows - base.rows
        counts = Appended(added, documents.skipped, len(labels), documents.unlabeled)
        return counts, {"former_labels": documents.former_labels}
    parts = [Part(*part) for part in held.get("parts", ())]
    unlisted = _UnlistedRows(base, held.get("unlisted_rows", 0 if parts else base.rows))
    skipped = 0
    for request in requests:
        contents, by_path = {part.content for part in parts}, {part.path: part for part in parts}
        found = dict(describe_parts(request, parts))
        new = [url for url, part in found.items() if part.content not in contents]
        for url in new:
            _refuse_grown_file(url, found[url], by_path.get(found[url].path), _within_file(request))
        if unlisted.rows:
            for url in new:
                whole.read(replace(request, files=[url]), choice, unlisted.flag_new)
        elif new:
            whole.read(replace(request, files=new), choice)
        parts += [found[url] for url in new]
        skipped += len(found) - len(new)
    counts = Appended(whole.writer.rows - base.rows, skipped + unlisted.skipped, 0)
    return counts, {"parts": parts, "unlisted_rows": unlisted.rows}


def _refuse_grown_file(url: str, part: Part, earlier: Part | None, within: str) -> None:
    if earlier is None or not 0 < earlier.size < part.size:
        return
    if _content(url, versions.list_files(url), within, earlier.size) == earlier.content:
        raise InputError(
            f"{redacted(url)} has grown since it was ingested, so its first rows would be added "
            "twice. Append a file of only the new rows, or ingest it with --overwrite."
        )


class _HeldDocuments:
    """Recognizes the documents that a store holds, and notes the labels that they come with."""

    def __init__(self, base: Dataset, former_labels: dict[str, list[str]]) -> None:
        self._base, self.former_labels = base, dict(former_labels)
        self._rows: dict[str, list[int]] = defaultdict(list)
        for row, content in enumerate(texts_of(base, "content_hash")):
            self._rows[content].append(row)
        self._without_hash = self._rows.pop("", [])
        self._offered: dict[str, list[str]] = defaultdict(list)
        self.learned_hashes: dict[int, str] = {}
        self.labels_of_added: dict[int, str] = {}
        self._labels = texts_of(base, "label")
        self._classes = set(self._labels).union(*former_labels.values())
        self._next_row = base.rows
        self.skipped, self.unlabeled, self.source = 0, 0, ""

    def _class_in_path(self, name: str) -> str:
        """Return the folder above a document that is one of the store's classes, if any.

        A reader finds classes only where folders branch, but corrections may be of one class.
        """
        folders = [files.absolute(self.source).rpartition("/")[2], *name.split("/")[:-1]]
        return next((folder for folder in reversed(folders) if folder in self._classes), "")

    def skip(self, content: str, label: str, name: str) -> bool:
        if content not in self._rows:
            return False
        self.skipped += 1
        if label := label or self._class_in_path(name):
            self._offered[content].append(label)
        return True

    def flag_new(self, part: Dataset, recode: Recode) -> Array:
        """Flag the parsed documents that are new. Rows without a hash are known by their words."""
        contents = texts_of(part, "content_hash")
        if self._without_hash:
            found = zip(contents, texts_of(part, "id"), _words(part, recode), strict=True)
            for content, name, words in found:
                if content and content not in self._rows and (rows := self._match(name, words)):
                    self._rows[content] = rows
                    self.learned_hashes |= dict.fromkeys(rows, content)
        labels, names = texts_of(part, "label"), texts_of(part, "id")
        is_new = ~np.array(list(map(self.skip, contents, labels, names)), bool)
        for at in np.flatnonzero(is_new).tolist():
            if not labels[at] and (label := self._class_in_path(names[at])):
                self.labels_of_added[self._next_row] = label
            elif not labels[at] and any(self._classes):
                self.unlabeled += 1
            self._next_row += 1
        return is_new

    def _match(self, name: str, words: Array) -> list[int]:
        """Return the rows from the first release that hold this document.

        That release cut some texts into other words, mostly outside ASCII. So a row also matches
        if it has the document's file name, and nearly all of its ASCII words are in the document.
        """
        by_words, by_name = self._unhashed
        if rows := by_words.get(words.tobytes()):
            return rows
        row, held = by_name.get(name, (0, np.empty(0)))
        return [row] if len(held) and np.isin(held, words[0]).mean() >= _SHARED_WORDS else []

    @cached_property
    def _unhashed(self) -> tuple[dict[bytes, list[int]], dict[str, tuple[int, Array]]]:
        is_ascii = np.array([word.isascii() for word in self._base.schema.names or ()])
        by_words, by_name, wanted = defaultdict(list), {}, set(self._without_hash)
        rows = zip(texts_of(self._base, "id"), _words(self._base, load), strict=True)
        for row, (name, words) in enumerate(rows):
            if row in wanted:
                by_words[words.tobytes()].append(row)
                by_name[name] = row, words[0][is_ascii[words[0]]]
        return by_words, by_name

    def new_labels(self) -> dict[int, str]:
        """Return the rows whose label changes.

        A mail that was copied to another folder comes under two labels. It takes the one that it
        has never had, and keeps it on later appends.
        """
        labels = self._labels
        changed: dict[int, str] = {}
        for content, offered in self._offered.items():
            rows = self._rows[content]
            current = {labels[row] for row in rows}
            had = current.union(self.former_labels.get(content, ()))
            choices = [label for label in offered if label not in had]
            if not choices and len(current.intersection(offered)) == min(len(current), 2):
                continue
            label = (choices or offered)[-1]
            self.former_labels[content] = sorted(had)
            changed |= {row: label for row in rows if labels[row] != label}
        return changed


class _UnlistedRows:
    """Recognizes a file by its rows, among those whose files the first release did not record."""

    def __init__(self, base: Dataset, rows: int) -> None:
        self._base, self.rows, self.skipped = base, rows, 0

    @cached_property
    def _digests(self) -> bytes:
        return _row_digests(self._base, load)[: self.rows * _DIGEST_BYTES]

    def flag_new(self, part: Dataset, recode: Recode) -> Array:
        is_held = _row_digests(part, recode) in self._digests
        self.skipped += is_held
        return np.full(part.rows, not is_held)


def texts_of(dataset: Dataset, name: str) -> list[str]:
    """Read a column as texts, which are empty if the set lacks it."""
    column: LazyRows | None = dataset.all_columns.get(name)
    return [""] * dataset.rows if column is None else list(map(str, column.read().tolist()))


def _words(dataset: Dataset, recode: Recode) -> Iterator[Array]:
    """Yield each document's word numbers and their counts, as the two rows of an array."""
    for span in blocks_of(dataset.features):
        block: Any = recode(dataset.features[span].read())
        cells = np.stack([block.indices, block.data]).astype(np.int32)
        yield from (cells[:, start:stop] for start, stop in pairwise(block.indptr))


def _row_digests(dataset: Dataset, recode: Recode) -> bytes:
    """Digest each row's id and features, whatever their type, in `_DIGEST_BYTES` for each row."""
    ids, digests = iter(texts_of(dataset, "id")), bytearray()
    for span in blocks_of(dataset.features):
        block: Any = recode(dataset.features[span].read()).astype(np.float64)
        if isinstance(block, np.ndarray):
            rows = list(np.where(np.isnan(block), np.nan, block))
        else:
            cells = np.column_stack([block.indices, block.data])
            rows = [cells[start:stop] for start, stop in pairwise(block.indptr)]
        for row in rows:
            digests += xxhash.xxh3_128_digest(row.tobytes() + next(ids).encode())
    return bytes(digests)
