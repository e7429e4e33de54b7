"""Several sources as one data set. Words and categories keep their codes, and new ones follow."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from knndist.data.alignment import Alignment, Columns
from knndist.data.dataset_writer import DatasetWriter
from knndist.data.datasets import ArraySelection, Dataset, open_dataset
from knndist.data.formats.batch import Batch, Request, WithSchema
from knndist.data.reading import read_source
from knndist.data.schema import ROLE_KEYS, Schema, match_spellings
from knndist.errors import InputError, redacted
from knndist.rows.blocks import Array, Block, LazyRows, is_sparse, load, spans
from knndist.rows.encoded import rows_within_cells
from knndist.storage import files, updates

log = logging.getLogger(__name__)

PROGRESS_SECONDS = 3.0
MAX_NOTES = 1000
_BLOCK_CELLS = 1 << 20

Piece = Batch | Dataset
Recode = Callable[[Any], Block]
RowFilter = Callable[[Dataset, Recode], Array]
"""Flags the rows to keep, given a part and the function that puts its blocks in the set's codes."""


class Concatenation:
    """Adds sources to a writer, and keeps the schema of all that the writer holds.

    `schema` and `name` describe the rows that the writer holds already, if any. With
    `ignore_labels`, the sources' own labels are left out, as a label file replaces them.
    """

    def __init__(
        self,
        writer: DatasetWriter,
        schema: Schema | None = None,
        name: str = "",
        *,
        ignore_labels: bool = False,
    ) -> None:
        self.writer, self.schema, self.name = writer, schema or Schema(), name
        self._ignored = {"label"} if ignore_labels else set()

    def read(self, request: Request, choice: ArraySelection, keep: RowFilter | None = None) -> None:
        """Add the rows of a source, which is read as the rows before it were."""
        if not self.writer.rows:
            reader = WithSchema(read_source(request, choice))
            with closing(_with_progress(reader, request.source)) as pieces:
                for piece in pieces:
                    self.writer.append(piece.features, self._columns_of(piece))
            self.schema, self.name = reader.schema, file_name(request)
            return
        reader = WithSchema(read_source(replace(request, like=request.like or self.schema), choice))
        with (
            temporary_writer(self.writer) as incoming,
            closing(_with_progress(reader, request.source)) as pieces,
        ):
            for piece in pieces:
                if isinstance(piece, Dataset):
                    self.add(piece, keep)
                else:
                    incoming.append(piece.features, self._columns_of(piece))
            if part := closed(incoming, reader.schema, file_name(request)):
                self.add(part, keep)

    def _columns_of(self, piece: Piece) -> dict[str, Any]:
        columns = [*piece.columns.items(), *piece.details.items()]
        return {name: rows for name, rows in columns if name not in self._ignored}

    def add(self, part: Dataset, keep: RowFilter | None = None) -> None:
        """Add the rows of a data set, or those that `keep` flags."""
        columns = self._columns_of(part)
        self._refuse_unlike(part, set(columns))
        before = self.schema
        recode = self.extend_schema(part)
        kept = keep(part, recode or load) if keep else None
        count = part.rows if kept is None else int(kept.sum())
        if not count:
            self.schema = before
            return
        if "id" not in columns:
            self._list_files(part, count)
        if recode is None and count == part.rows:
            self.writer.append(part.features, columns)
            return
        for span in blocks_of(part.features):
            chosen = slice(None) if kept is None else kept[span]
            block = (recode or load)(part.features[span].read())[chosen]
            if block.shape[0]:
                values = {name: rows[span].read()[chosen] for name, rows in columns.items()}
                self.writer.append(block, values)

    def extend_schema(self, part: Dataset) -> Recode | None:
        """Learn a part's words and categories. Return what recodes its blocks, if they need it."""
        held, new = self.schema, part.schema
        notes = tuple(dict.fromkeys(held.notes + new.notes))[-MAX_NOTES:]
        changed: dict[str, Any] = {
            "missing_values": held.missing_values + new.missing_values,
            "notes": notes,
        }
        if held.kind == "words":
            codes = {word: code for code, word in enumerate(held.names or ())}
            places = np.array([codes.setdefault(word, len(codes)) for word in new.names or ()])
            changed |= {"names": tuple(codes), "roles": new.roles | held.roles}
            changed["has_mail"] = held.has_mail or new.has_mail
            self.schema = held.model_copy(update=changed)
            return lambda block: _renumbered(block, places, len(codes))
        self.schema = held.model_copy(update=changed | {"categories": _all_categories(held, new)})
        if held.kind == new.kind == "indexed":
            return None
        return _table_recoder(part, Columns(self.name, self.schema, self.writer.width))

    def _list_files(self, part: Dataset, count: int) -> None:
        held = self.schema.files or ((self.name, self.writer.rows),)
        new = part.schema.files if count == part.rows else ()
        new = new or ((part.name.rstrip("/").rpartition("/")[2], count),)
        self.schema = self.schema.model_copy(update={"files": held + new})

    def _refuse_unlike(self, part: Dataset, columns: set[str]) -> None:
        differing = (columns ^ self.writer.column_names) & ROLE_KEYS.keys() - self._ignored
        if (self.schema.kind == "words") != (part.schema.kind == "words"):
            cause = "only one of them holds text"
        elif self.writer.is_sparse != is_sparse(part.features):
            cause = "only one of them is sparse"
        elif differing and not holds_documents(self.schema):
            cause = f"only one of them has {min(differing)}s"
        else:
            return
        raise InputError(
            f"{part.name} cannot follow the rows of {self.name}: {cause}. "
            "Give all parts of a set the same columns."
        )


def holds_documents(schema: Schema) -> bool:
    """Return whether the rows are mails or text files, and not the lines of a table."""
    return schema.kind == "words" and not schema.heading


def file_name(request: Request) -> str:
    """Return the name of the one file that a request reads, or else that of its source."""
    source = request.files[0] if request.files and len(request.files) == 1 else request.source
    return redacted(source).rstrip("/").rpartition("/")[2]


def blocks_of(rows: LazyRows) -> Iterator[slice]:
    """Cut rows into blocks that fit in memory, each of whole stored chunks."""
    height = rows.stored_chunk[0]
    return spans(rows.shape[0], height * max(1, rows_within_cells(_BLOCK_CELLS, rows) // height))


@contextmanager
def temporary_writer(beside: DatasetWriter) -> Iterator[DatasetWriter]:
    """Hold rows within another writer's store, until their reader says what their codes mean."""
    try:
        yield DatasetWriter(updates.staging_folder(beside.url))
    finally:
        files.remove(f"{beside.url}/{updates.PENDING}")


def closed(writer: DatasetWriter, schema: Schema, name: str) -> Dataset | None:
    """Finish a temporary writer, and return what it holds, or None if that is no row."""
    if not writer.rows:
        return None
    if not writer.width:  # No document has a word, but a stored matrix needs a column.
        schema = schema.model_copy(update={"names": ()})
        writer.append(csr_array((0, 1), dtype=np.float32), {})
    writer.finish(schema)
    found = open_dataset(writer.url)
    assert found is not None
    return replace(found, name=name)


def _with_progress(pieces: WithSchema[Piece], name: str) -> Generator[Piece, None, None]:
    reported, rows = time.monotonic(), 0
    with closing(iter(pieces)) as reader:
        for piece in reader:
            yield piece
            rows += piece.features.shape[0]
            if time.monotonic() - reported > PROGRESS_SECONDS:
                reported = time.monotonic()
                log.info("Reading %s: %s rows so far", redacted(name), f"{rows:,}")


def _renumbered(block: Any, places: Array, width: int) -> Block:
    indices = places[block.indices].astype(block.indices.dtype)
    shape = block.shape[0], max(1, width)
    return csr_array((block.data, indices, block.indptr), shape=shape).sorted_indices()


def _all_categories(held: Schema, new: Schema) -> dict[int, tuple[str, ...]]:
    theirs: dict[Any, tuple[str, ...]] = dict(new.categories)
    if held.headed and new.headed and held.categories:
        names = match_spellings(new.names or (), held.names or ())
        by_name = {names[place]: texts for place, texts in new.categories.items()}
        theirs = {place: by_name.get((held.names or ())[place], ()) for place in held.categories}
    return {
        place: tuple(dict.fromkeys(texts + theirs.get(place, ())))
        for place, texts in held.categories.items()
    }


def _table_recoder(part: Dataset, whole: Columns) -> Recode | None:
    from knndist.data.formats.table.cells import downcast, number

    alignment = Alignment.of(Columns(part.name, part.schema, part.width), whole, number)
    if alignment.places is None and not alignment.recodings and part.width == whole.width:
        return None

    def recode(block: Block) -> Block:
        aligned = alignment(block)
        if not alignment.recodings:
            return aligned
        if np.isinf(aligned).any():
            raise InputError(
                f"{part.name} has a number where {whole.source} has categories, and it is none of "
                "them. Save it as a table, with the same columns."
            )
        return downcast(aligned)

    return recode
