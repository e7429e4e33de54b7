"""The sources of one data set, and all that decides what is read from them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from knndist.data import source_versions, sources
from knndist.data.array_sources import choice_for
from knndist.data.concatenation import Concatenation, holds_documents
from knndist.data.dataset_writer import DatasetWriter, StoreMetadata
from knndist.data.datasets import ArraySelection
from knndist.data.formats.batch import Request
from knndist.data.idle_keys import check_reading_keys
from knndist.data.schema import Schema
from knndist.errors import InputError
from knndist.storage import files, trees, versions
from knndist.storage.artifacts import Dependencies, Dependency

_KEYS_BESIDE_READING = {"classes", "train_labels", "test_labels", "shared_features"}


@dataclass(frozen=True)
class ListRequest(Request):
    """A request for several sources as one set. `source` is the first of them."""

    later_sources: tuple[str, ...] = ()


class SourceSet:
    """The sources that a request names. `labels` is a file with one label for each row."""

    def __init__(self, request: Request, labels: str | None = None) -> None:
        names = [request.source, *getattr(request, "later_sources", ())]
        for path in filter(None, (*names, labels)):
            sources.matches(path)  # This refuses a wrong path.
        self.requests = [replace(request, source=name) for name in names]
        self.sources, self.name, self.labels = names, " + ".join(names), labels
        self.choice: ArraySelection = choice_for(request, labeled=labels is not None)

    @cached_property
    def listing(self) -> versions.Listing:
        return source_versions.list_source(*self.sources)

    @cached_property
    def dependencies(self) -> Dependencies:
        """What a store of these sources depends on. Keys at their defaults do not count."""
        request = self.requests[0]
        settings = [
            request.job.input.model_dump(exclude_defaults=True, exclude=_KEYS_BESIDE_READING),
            self.choice.roles,
            request.like and _guidance(request.like),
            list(filter(None, map(source_versions.part_within_archive, self.sources))),
        ]
        return {
            Dependency.READ_SETTINGS: files.digest(settings),
            Dependency.SOURCE_FILES: versions.version(self.listing),
        }

    @property
    def metadata(self) -> StoreMetadata:
        return {"dependencies": self.dependencies, "features": self.choice.features}

    @property
    def holds_files_of_documents(self) -> bool:
        """Whether documents would be parsed from these sources, and not copied from a store."""
        return not any(trees.is_zarr(url) for name in self.sources for url in sources.matches(name))

    def part_versions(self) -> list[tuple[int, str, str]]:
        """Return each file in row order: the number of its source, its URL and its version."""
        by_url = {file.url: file for file in self.listing.values()}
        found = []
        for number, source in enumerate(self.sources):
            for url in source_versions.part_urls(source):
                file = by_url.get(files.absolute(url))
                listing = {"": file} if file else versions.list_files(url)
                found.append((number, url, versions.version(listing)))
        return found

    def read(self, writer: DatasetWriter, *, ignore_labels: bool = False) -> Concatenation:
        """Write all rows of the sources."""
        _ = self.dependencies  # The files are listed first, so that a later change is noticed.
        whole = Concatenation(writer, ignore_labels=ignore_labels)
        for request in self.requests:
            whole.read(request, self.choice)
        return whole

    def check(self, whole: Concatenation) -> None:
        """Refuse a set that is empty, has changed while it was read, or leaves keys unused."""
        self.check_keys(whole.schema)
        if not whole.writer.rows or not whole.writer.width:
            lacking = "features" if whole.writer.rows else "rows"
            error = InputError if whole.writer.rows else sources.EmptySourceError
            raise error(f"{self.name} is empty: it has no {lacking}. Check the file.")
        now = versions.version(source_versions.list_source(*self.sources))
        if now != self.dependencies[Dependency.SOURCE_FILES]:
            raise InputError(f"{self.name} changed while it was read. Run this again.")

    def check_keys(self, schema: Schema) -> None:
        _refuse_unused_label(schema, self.requests[0])
        check_reading_keys(schema, self.requests[0])


def _guidance(train: Schema) -> dict[str, Any]:
    """Return what a test set's reader uses of the training schema. New rows seldom change it."""
    used = train.model_dump(
        exclude_defaults=True, exclude={"names", "categories", "missing_values", "notes", "files"}
    )
    if train.kind == "words":
        return used
    # A short category such as NA is read as missing, unless the training set has it.
    short = {
        place: sorted(filter(_may_mean_missing, texts)) for place, texts in train.categories.items()
    }
    return used | {"names": train.names, "categories": short, "gaps": bool(train.missing_values)}


def _may_mean_missing(text: str) -> bool:
    from knndist.data.formats.table.cells import MISSING_TEXTS

    return text in MISSING_TEXTS


def _refuse_unused_label(schema: Schema, request: Request) -> None:
    """Refuse --label for documents. The other set may be a table, so the last one read decides."""
    job, like = request.job, request.like
    if job.input.label is None or (job.test and like is None):
        return
    if not all(holds_documents(one) for one in (schema, like) if one):
        return
    if job.input.label != (like or schema).roles.get("label"):
        raise InputError(
            f"--label names {job.input.label!r}, but {request.source} has no columns: the class of "
            "a mail or a text is its folder or mbox. Drop --label, or input.label from the job."
        )
